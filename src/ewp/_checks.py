"""Checks of arguments, with errors that name them."""

from __future__ import annotations

from contextlib import ContextDecorator
from functools import partial
from operator import index
from types import FunctionType, MethodType

from ewp._core import as_seconds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from datetime import timedelta
    from typing import Any

    type Duration = float | timedelta

MOST_WORKERS = 32_768
LARGEST_CAPACITY = 1_000_000_000
# The flags of a code object, without `inspect`, which is slow to import.
_GENERATOR, _COROUTINE, _ASYNC_GENERATOR = 0x20, 0x80, 0x200
_LAZY = _GENERATOR | _COROUTINE | _ASYNC_GENERATOR


def count(value: Any, name: str, least: int, most: int | None = None) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = index(value)
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    if most is not None and number > most:
        raise ValueError(f"{name} must be at most {most:,}")
    return number


def worker_range(min_workers: int, max_workers: int) -> tuple[int, int]:
    most = count(max_workers, "max_workers", 1, MOST_WORKERS)
    least = count(min_workers, "min_workers", 0, MOST_WORKERS)
    if least > most:
        raise ValueError(f"min_workers ({least}) must not be above max_workers ({most})")
    return least, most


def optional_seconds(duration: Duration | None, name: str) -> float | None:
    return None if duration is None else as_seconds(duration, name)


def positive_seconds(duration: Duration, name: str) -> float:
    seconds = as_seconds(duration, name)
    if not seconds:
        raise ValueError(f"{name} must be more than zero seconds")
    return seconds


def function(value: object, name: str, *, optional: bool = False) -> None:
    if not callable(value) and not (optional and value is None):
        raise TypeError(f"{name} must be callable, not {type(value).__name__}")


def plain_function(value: object, name: str, *, optional: bool = False) -> None:
    """Calling a generator or coroutine function runs none of it."""
    if value is None and optional:
        return
    function(value, name)
    if _code_flags(value) & _LAZY:
        raise TypeError(f"{name} must be a plain function, not a generator or `async def` function")


def context_maker(value: object, name: str) -> None:
    """What a `@contextmanager` function returns is callable too, as a decorator."""
    plain_function(value, name, optional=True)
    if isinstance(value, ContextDecorator):
        raise TypeError(f"{name} must return a context manager, and not be one")


def is_generator_function(value: object) -> bool:
    return bool(_code_flags(value) & _GENERATOR)


def _code_flags(fn: object) -> int:
    if type(fn) is FunctionType:
        return fn.__code__.co_flags
    while isinstance(fn, partial | MethodType | staticmethod):
        fn = fn.func if isinstance(fn, partial) else fn.__func__
    if not hasattr(fn, "__code__") and isinstance(method := type(fn).__call__, FunctionType):
        fn = method
    flags = getattr(getattr(fn, "__code__", None), "co_flags", 0)
    return flags if isinstance(flags, int) else 0


def optional_instance(value: object, name: str, kind: type) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


def map_arguments(buffersize: int | None) -> None:
    """In the stdlib's words, which its tests look for."""
    if buffersize is not None and not isinstance(buffersize, int):
        raise TypeError("buffersize must be an integer or None")
    if buffersize is not None and buffersize < 1:
        raise ValueError("buffersize must be None or > 0")
