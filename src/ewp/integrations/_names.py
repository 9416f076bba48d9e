"""Names for keys: the same in every process, and equal just where the keys are equal."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from dataclasses import fields, is_dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from hashlib import sha256
from numbers import Rational
from pathlib import PurePath
from types import MethodType, ModuleType
from typing import Any
from uuid import UUID


def digest(name: str) -> str:
    return sha256(name.encode()).hexdigest()


def name_of(key: Hashable) -> str:
    """ASCII text. Other versions of ewp may hold keys under these names, so never change one."""
    match key:
        case None:
            return "None"
        case str():
            return ascii(str.__str__(key))
        case tuple():
            return f"({','.join(map(name_of, key))})"
        case bytes():
            return bytes.__repr__(key)
        case Rational() | float() | Decimal():
            return _number(key)
        case frozenset():
            return f"frozenset({','.join(sorted(map(name_of, key)))})"
        case Enum():
            return f"{_definition(type(key))}[{key.name!a}]"
        case UUID():
            return f"UUID({key.hex})"
        case PurePath():
            return f"Path({key.as_posix()!a})"
        case datetime() if key.utcoffset() is not None:
            return f"date({key.astimezone(UTC).isoformat()})"
        case date():
            return f"date({key.isoformat()})"
        case timedelta():
            return f"timedelta({key // timedelta.resolution})"
        case MethodType():
            return f"{name_of(key.__self__)}.{_definition(key.__func__)}"
    return _object(key)


def _number(number: Any) -> str:
    """1, 1.0 and True are one key, as in a dict."""
    try:
        return str(Fraction(number))
    except OverflowError:
        return str(float(number))
    except ValueError:
        raise ValueError("a key that processes share cannot hold NaN") from None


def _object(key: Any) -> str:
    kind = type(key)
    if is_dataclass(kind) and kind.__eq__ is not object.__eq__:
        values = tuple(getattr(key, field.name) for field in fields(kind) if field.compare)
        return _definition(kind) + name_of(values)
    owner = getattr(key, "__self__", None)
    if callable(key) and hasattr(key, "__qualname__") and isinstance(owner, ModuleType | None):
        return _definition(key)
    raise TypeError(
        f"a key of type {kind.__qualname__} has no name that other processes would know; "
        "pass a `key` made of strings, numbers and tuples"
    )


def _definition(thing: Any) -> str:
    """Where a function or class is defined."""
    name: str = thing.__qualname__
    if "<" in name:
        raise TypeError(
            f"{name} is not defined at the top level of a module or class, so other processes "
            "would not know it as a key; pass a `key` made of strings, numbers and tuples"
        )
    module = getattr(thing, "__module__", None)
    if module in ("__main__", "__mp_main__"):
        module = _name_when_imported(sys.modules[module])
    return f"<{ascii(f'{module}:{name}')[1:-1]}>"


def _name_when_imported(main: ModuleType) -> str:
    """One process may run as a script the file that another imports."""
    if main.__spec__ is not None:
        return main.__spec__.name
    return PurePath(getattr(main, "__file__", None) or "__main__").stem
