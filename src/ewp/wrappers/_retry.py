"""Trying again."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

from ewp import _checks
from ewp._core import Call, Task, as_seconds
from ewp.backoff import exponential, fibonacci, jitter
from ewp.wrappers._wrap import Decorator, Steps, decorator, is_failure

if TYPE_CHECKING:
    from types import UnionType

    from ewp._checks import Duration

    Kind = type[BaseException]
    Errors = Kind | UnionType | tuple[Kind, ...] | Callable[[Any], object]

_EXPONENTIAL = exponential()
_MAKERS: tuple[object, ...] = (exponential, fibonacci, jitter)


def retry(
    attempts: int = 3,
    *,
    on: Errors = Exception,
    backoff: Duration | Callable[[int], Duration] = _EXPONENTIAL,
    retry_after: Callable[[Any], Duration | None] | None = None,
) -> Decorator:
    """Call again after a failure, up to `attempts` calls in all. The last error comes out.

    on: the exception classes to retry, or a predicate of the exception.
    backoff: the wait, or a function from the retry's number (1 for the first) to the wait.
    retry_after: given the exception, returns a wait to use instead, or None.

    Cancellation, `Duplicate`, `SystemExit` and `KeyboardInterrupt` are never retried.
    """
    total = _checks.count(attempts, "attempts", 1)
    matches = matcher(on)
    if not callable(backoff):
        backoff = as_seconds(backoff, "backoff")
    elif backoff in _MAKERS:
        name = backoff.__name__
        raise TypeError(f"backoff must be what `{name}()` returns, not `{name}` itself")
    else:
        _checks.plain_function(backoff, "backoff")
    _checks.plain_function(retry_after, "retry_after", optional=True)
    return decorator(_Retry(total, matches, backoff, retry_after).steps)


class _Retry:
    """One object, where closures would be a dozen for the collector to visit in each queued job."""

    def __init__(
        self,
        attempts: int,
        matches: Callable[[BaseException], object],
        backoff: float | Callable[[int], Duration],
        retry_after: Callable[[Any], Duration | None] | None,
    ) -> None:
        self.attempts, self.matches = attempts, matches
        self.backoff, self.retry_after = backoff, retry_after

    def steps(self, job: Task, call: Call) -> Steps:
        attempt = 1
        while True:
            job.attempt = attempt
            try:
                return (yield call)
            except BaseException as error:
                if attempt == self.attempts or job.stopping or not self.matches(error):
                    raise
                wait = self.wait_after(error, attempt)
            yield wait
            attempt += 1

    def wait_after(self, error: BaseException, attempt: int) -> float:
        if self.retry_after is not None and (asked := self.retry_after(error)) is not None:
            # A date that a server sent may have passed.
            return max(as_seconds(asked, "the result of retry_after", True), 0.0)
        if callable(self.backoff):
            return as_seconds(self.backoff(attempt), "the result of backoff")
        return self.backoff


def matcher(on: Errors) -> Callable[[BaseException], object]:
    """Whether an exception is a failure that `on` selects."""
    members = (on,) if isinstance(on, type) else get_args(on)  # a union may be callable too
    if callable(on) and not members:
        _checks.plain_function(on, "on")
        return lambda error: is_failure(error) and on(error)
    kinds: tuple[Any, ...] = members or (
        tuple(on) if isinstance(on, tuple | list | set | frozenset) else (on,)
    )
    for kind in kinds:
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise TypeError(f"on must be exception classes or a predicate, not {on!r}")
    return partial(_is_failure_of, kinds)


def _is_failure_of(kinds: tuple[Kind, ...], error: BaseException) -> bool:
    return isinstance(error, kinds) and is_failure(error)
