"""The one mechanism that every wrapper is made with."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError
from enum import IntEnum
from functools import update_wrapper
from typing import Any, Protocol

from ewp import _checks
from ewp._core import Call, Task, Wrapped
from ewp._errors import Duplicate

type Steps = Generator[Any, Any, Any]
"""What a wrapper's generator function returns."""

_NOT_FAILURES = (GeneratorExit, CancelledError, Duplicate, KeyboardInterrupt, SystemExit)


class Decorator(Protocol):
    """Takes a function, and returns one with the same signature."""

    def __call__[**P, T](self, fn: Callable[P, T], /) -> Callable[P, T]: ...


class Priority(IntEnum):
    """Which queued jobs start first. Each level gets a share, so none is starved."""

    LOW = -1
    NORMAL = 0
    HIGH = 1


def wrap[**P, T](
    fn: Callable[P, T],
    steps: Callable[[Task, Call], Steps],
    *,
    at_submit: bool | None = None,
    priority: Priority | None = None,
) -> Callable[P, T]:
    """`fn`, with the generator function `steps(job, call)` around each call.

    The steps yield what they need: a Call, a call with a time limit, a duration or a Future.
    What they return or raise is the outcome.

    at_submit: whether they start on the submitter's thread, or on a worker. None does as `fn` does.
    priority: the job's, unless an outer wrapper sets one.
    """
    _checks.function(steps, "steps")
    if not _checks.is_generator_function(steps):
        raise TypeError("steps must be a generator function")
    _checks.optional_instance(at_submit, "at_submit", bool)
    _checks.optional_instance(priority, "priority", Priority)
    return _wrap(fn, steps, at_submit, priority)


def _wrap(
    fn: Any, steps: Callable[[Task, Call], Steps], at_submit: bool | None, priority: Priority | None
) -> Callable[..., Any]:
    _checks.plain_function(fn, "fn")
    wrapped = function_for(Wrapped(fn, steps, at_submit, priority))
    update_wrapper(wrapped, fn)
    if not hasattr(fn, "__qualname__"):
        set_name(wrapped, Call(fn).name)
    return wrapped


def function_for(wrapped: Wrapped) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapped(*args, **kwargs)

    wrapped.adopt(call)
    return call


def decorator(
    steps: Callable[[Task, Call], Steps],
    *,
    at_submit: bool | None = None,
    priority: Priority | None = None,
) -> Decorator:
    def decorate(fn: Any = None, /, *args: object, **kwargs: object) -> Any:
        if args or kwargs or not callable(fn) or isinstance(fn, staticmethod):
            # A bare `@unique` takes the function for its key, and leaves this in its place.
            raise TypeError(
                "fn must be callable, and a wrapper's only argument; as a decorator, a wrapper "
                "needs its parentheses, as in `@unique()`, and goes below `@classmethod` "
                "and `@staticmethod`"
            )
        return _wrap(fn, steps, at_submit, priority)

    return decorate


def set_name(fn: Any, name: str) -> None:
    fn.__name__ = fn.__qualname__ = name


def is_failure(error: BaseException) -> bool:
    """False for what only stops a job, and says nothing of its work."""
    asyncio = sys.modules.get("asyncio.exceptions")
    return not isinstance(error, (_NOT_FAILURES, getattr(asyncio, "CancelledError", ())))
