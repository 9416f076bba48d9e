"""Jobs that end together."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import CancelledError
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from ewp import _checks
from ewp._core import CancelToken, Future, Lookout, current_job

if TYPE_CHECKING:
    from ewp._pool import Pool


class Group:
    """A `with` block that outlasts its jobs. Made by `Pool.group`.

    The first failure cancels the other jobs, and the failures come out as an `ExceptionGroup`.
    """

    __module__ = "ewp"

    # There is no lock: each side writes its own field and then reads the other's.

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._lookout = Lookout(pool._supervisor.engine)
        self._pending: dict[Future[Any], None] = {}
        self._failed: dict[Future[Any], None] = {}
        self._entered = self._open = self._cancelled = False
        self._cut_short = False  # whether the pool, in stopping, has cancelled one of the jobs
        self._urgent = False  # whether the block has held up a worker of the pool
        self._outer: CancelToken | None = None  # of the job that the block is in

    @property
    def cancelled(self) -> bool:
        """Whether the group has stopped taking on work, after a failure or `cancel`."""
        return self._cancelled

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """As `Pool.submit`. Once the group is cancelled, so is the future, and nothing runs."""
        if not self._open:
            raise RuntimeError(
                "a group takes jobs only from the start of its `with` block to the end"
            )
        if self._cancelled:
            return _never_run(fn)
        try:
            future: Future[T] = self._lookout.submit(self._pool.submit, (fn, *args), kwargs)
        except CancelledError:
            if self.cancelled:  # as it waited for room
                return _never_run(fn)
            raise
        if not isinstance(future, Future):
            raise TypeError("a group needs a subclass's `submit` to return an ewp.Future")
        self._pending[future] = None
        future.add_done_callback(self._note_end)
        if self._cancelled or not self._open:
            future.interrupt()
        elif self._urgent:
            future._promote()
        return future

    def cancel(self) -> None:
        """Cancel the jobs that have not started, and the tokens of those that are running."""
        self._cancelled = True
        self._lookout.call_off()
        for future in reversed(self._pending.copy()):  # so that no freed worker finds a job
            future.interrupt()

    def __enter__(self) -> Self:
        if self._entered:
            raise RuntimeError("a group can be entered only once")
        self._entered = self._open = True
        try:
            self._outer = current_job().token
        except RuntimeError:
            return self
        self._unlink = self._outer.on_cancel(self.cancel)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if error is not None:
                self.cancel()
            if not isinstance(error, KeyboardInterrupt):
                self._wait()
        except BaseException:
            self.cancel()
            raise
        finally:
            self._open = False
            failed, self._failed = self._failed, {}
            if self._outer is not None:
                self._unlink()
        if error is not None and not isinstance(error, Exception):
            return  # an exit is never wrapped; the failures stay unread, and so are logged
        if failed:
            raise _combined(list(failed), error) from None
        if error is None and self._outer is not None:
            self._outer.check()
        if error is None and self._cut_short:
            raise CancelledError("the pool was stopped before the group's jobs were done")

    def _wait(self) -> None:
        while self._pending:  # jobs may add jobs
            for future in self._pending.copy():
                if self._outer is not None and not self._urgent and future._would_stall():
                    self._urgent = True
                    for member in self._pending.copy():  # this one may be waiting for those
                        member._promote()
                future._wait()
                self._note_end(future)  # its callback may not have run yet

    def _note_end(self, future: Any) -> None:
        if future not in self._pending:
            return
        if future.cancelled():
            if not self._cancelled and self._pool._supervisor.drops_jobs:
                self._cut_short = True
                self.cancel()
        elif self._cancelled and isinstance(future._exception, CancelledError):
            future.exception()  # not to be logged: it saw another job cancelled ahead of itself
        elif future._failed():
            self._failed[future] = None
            if not self._cancelled:
                self.cancel()
        self._pending.pop(future, None)


def _never_run[T](fn: Callable[..., T]) -> Future[T]:
    _checks.function(fn, "fn")
    future: Future[T] = Future()
    future.cancel()
    return future


def _combined(failed: list[Future[Any]], own: Exception | None) -> BaseExceptionGroup[Any]:
    """The jobs' errors, then the block's `own` unless it only came from reading their futures."""
    errors = {id(error): error for future in failed if (error := future.exception()) is not None}
    if own is not None and not isinstance(own, CancelledError):
        errors[id(own)] = own
    return BaseExceptionGroup("a group of jobs failed", list(errors.values()))
