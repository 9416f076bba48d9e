"""Wrappers that join functions, watch outcomes and set the order of jobs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, overload

from ewp import _checks
from ewp._core import Call, Task, Wrapped
from ewp._errors import Duplicate
from ewp.wrappers._wrap import (
    Decorator,
    Priority,
    Steps,
    decorator,
    function_for,
    is_failure,
    set_name,
)

_LONGEST_NAMES = 1000


def on_result(
    success: Callable[[Any], object] | None = None,
    failure: Callable[[BaseException], object] | None = None,
) -> Decorator:
    """Call `success(value)` or `failure(error)`. The outcome passes on, even if they raise.

    A job that is cancelled or discarded calls neither.
    """
    _checks.plain_function(success, "success", optional=True)
    _checks.plain_function(failure, "failure", optional=True)

    def steps(job: Task, call: Call) -> Steps:
        try:
            value = yield call
        except BaseException as error:
            is_foreign = isinstance(error, Duplicate) and not job._is_discarded_by(error)
            if failure is not None and (is_failure(error) or is_foreign):
                _tell(job, failure, error)
            raise
        if success is not None:
            _tell(job, success, value)
        return value

    return decorator(steps)


def _tell(job: Task, callback: Callable[[Any], object], outcome: object) -> None:
    try:
        callback(outcome)
    except BaseException as error:
        job.report(error)


def priority(level: Priority) -> Decorator:
    """Queue the job at `Priority.HIGH`, `NORMAL` or `LOW`."""
    if not isinstance(level, Priority):
        raise TypeError(f"level must be a Priority, not {level!r}")
    return decorator(_just_call, priority=level)


def _just_call(job: Task, call: Call) -> Steps:
    return (yield call)


@overload
def chain[**P, T](a: Callable[P, T], /) -> Callable[P, T]: ...
@overload
def chain[**P, T](a: Callable[P, object], b: Callable[..., T], /) -> Callable[P, T]: ...
@overload
def chain[**P, T](
    a: Callable[P, object], b: Callable[..., object], c: Callable[..., T], /
) -> Callable[P, T]: ...
@overload
def chain[**P](
    a: Callable[P, object],
    b: Callable[..., object],
    c: Callable[..., object],
    d: Callable[..., object],
    /,
    *rest: Callable[..., object],
) -> Callable[P, Any]: ...
def chain(*steps: Callable[..., Any]) -> Callable[..., Any]:
    """One job that calls each step in turn with its arguments, and gives the last value."""
    return _sequence("chain", steps, lambda call, step, _value: call.to(step))


@overload
def pipeline[**P, T](a: Callable[P, T], /) -> Callable[P, T]: ...
@overload
def pipeline[**P, A, T](a: Callable[P, A], b: Callable[[A], T], /) -> Callable[P, T]: ...
@overload
def pipeline[**P, A, B, T](
    a: Callable[P, A], b: Callable[[A], B], c: Callable[[B], T], /
) -> Callable[P, T]: ...
@overload
def pipeline[**P, A, B, C, T](
    a: Callable[P, A], b: Callable[[A], B], c: Callable[[B], C], d: Callable[[C], T], /
) -> Callable[P, T]: ...
@overload
def pipeline[**P, A, B, C, T](
    a: Callable[P, A],
    b: Callable[[A], B],
    c: Callable[[B], C],
    d: Callable[[C], T],
    e: Callable[[T], Any],
    /,
    *rest: Callable[[Any], Any],
) -> Callable[P, Any]: ...
def pipeline(*steps: Callable[..., Any]) -> Callable[..., Any]:
    """As `chain`, but each later step is given the value of the one before."""
    return _sequence("pipeline", steps, lambda _call, step, value: Call(step, value))


def _sequence(
    kind: str,
    functions: tuple[Callable[..., Any], ...],
    next_call: Callable[[Call, Callable[..., Any], object], Call],
) -> Callable[..., Any]:
    if not functions:
        raise TypeError(f"{kind} needs at least one step")
    for number, fn in enumerate(functions, 1):
        _checks.plain_function(fn, f"step {number}")
    first, *later = functions

    def steps(job: Task, call: Call) -> Steps:
        attempt = job.attempt
        value = yield call
        for fn in later:
            job.attempt = attempt  # one step's retries are not the next one's
            value = yield next_call(call, fn, value)
        return value

    # Not `wrap`: this is a new function, with a name and a default key of its own.
    sequence = function_for(Wrapped(first, steps))
    names = ", ".join(Call(fn).name for fn in functions)
    if len(names) > _LONGEST_NAMES:  # nested ones would each repeat all that is inside them
        names = f"{names[:_LONGEST_NAMES]}<...>"  # shared lockers refuse a name with brackets
    set_name(sequence, f"{kind}({names})")
    return sequence
