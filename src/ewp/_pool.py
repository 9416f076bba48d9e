"""The public pool."""

from __future__ import annotations

import itertools
from concurrent.futures import Executor

from ewp import _checks, _process
from ewp._core import CancelToken, Clock, Intake, as_seconds, asyncio_part, specialize, start_map
from ewp._errors import ShutdownTimeout
from ewp._supervisor import Supervisor, Tether

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from contextlib import AbstractContextManager
    from datetime import datetime
    from types import TracebackType
    from typing import Any, Self

    from ewp._checks import Duration
    from ewp._core import Future, Job, Results
    from ewp._group import Group
    from ewp._leftovers import Leftovers
    from ewp._schedule import Schedule
    from ewp._stats import Stats
    from ewp.controllers import PoolController


_pool_numbers = itertools.count()


@specialize
class Pool(Intake, Executor):
    """An elastic pool of worker threads. Creating one starts no thread.

    max_workers: the most jobs that run at once.
    min_workers: how many workers stay when idle, once any has started.
    capacity: how many accepted jobs may be not yet running; None for no bound.
    idle_timeout: how long a worker waits for a job before it retires; None for ever.
    controller: sets the size every `control_interval`, in place of growth on demand.
    on_error: called as `on_error(error, job)` for each failure, in place of logging.
    worker_context: returns a context manager that each worker enters once.
    stop_on: a token that shuts the pool down when it fires.
    shutdown_timeout: the default `timeout` of `shutdown`, also at exit.
    name: the prefix of the workers' thread names.
    clock: an `ewp.testing.ManualClock`, for tests.
    """

    __module__ = "ewp"
    _undone: Leftovers | None = None  # by the last shutdown, if that timed out

    def __init__(
        self,
        max_workers: int = 32,
        *,
        min_workers: int = 0,
        capacity: int | None = 10_000,
        idle_timeout: Duration | None = 5.0,
        controller: PoolController | None = None,
        control_interval: Duration = 0.1,
        on_error: Callable[[BaseException, Job | None], object] | None = None,
        worker_context: Callable[[], AbstractContextManager[object]] | None = None,
        stop_on: CancelToken | None = None,
        shutdown_timeout: Duration | None = None,
        name: str | None = None,
        clock: Clock | None = None,
    ) -> None:
        if capacity is not None:
            capacity = _checks.count(capacity, "capacity", 1, _checks.LARGEST_CAPACITY)
        interval = _checks.positive_seconds(control_interval, "control_interval")
        _checks.plain_function(on_error, "on_error", optional=True)
        _checks.context_maker(worker_context, "worker_context")
        _checks.optional_instance(stop_on, "stop_on", CancelToken)
        _checks.optional_instance(name, "name", str)
        _checks.optional_instance(clock, "clock", Clock)
        self._supervisor = supervisor = Supervisor(
            self,
            name or f"ewp-{next(_pool_numbers)}",
            _checks.worker_range(min_workers, max_workers),
            capacity,
            _checks.optional_seconds(idle_timeout, "idle_timeout"),
            on_error=on_error,
            worker_context=worker_context,
            shutdown_timeout=_checks.optional_seconds(shutdown_timeout, "shutdown_timeout"),
            clock=clock,
        )
        self._tether = Tether(supervisor)
        if controller is not None:
            from ewp._control import ControlLoop

            supervisor.control = ControlLoop(supervisor, controller, interval)
        if stop_on is not None:
            supervisor.stop_on(stop_on)

    @property
    def name(self) -> str:
        """The name that was given, or else a numbered one."""
        return self._supervisor.name

    @property
    def closed(self) -> bool:
        """Whether a shutdown, or the exit of the process, is under way or over."""
        return self._supervisor.engine.closed or _process.draining

    @property
    def _max_workers(self) -> int:  # libraries read this from any executor
        return self._supervisor.bounds[1]

    def submit_after[**P, T](
        self, delay: Duration, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[T]:
        """Run the job after `delay`. It is accepted, counted and cancellable from now on."""
        return self._supervisor.engine.schedule(as_seconds(delay, "delay"), fn, args, kwargs)

    def submit_at[**P, T](
        self, when: datetime, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[T]:
        """As `submit_after`, at a moment. A naive datetime is local time."""
        engine = self._supervisor.engine
        return engine.schedule(engine.clock.until(when), fn, args, kwargs)

    def every[**P](
        self, interval: Duration, fn: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs
    ) -> Schedule:
        """Run the job each `interval`, without drift or overlap, until cancelled or shut down."""
        from ewp._schedule import Schedule

        return Schedule(self, self._supervisor, interval, fn, args, kwargs)

    async def run[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run the job and return its result, without ever blocking the event loop."""
        value: T = await asyncio_part().run(self._supervisor.engine, fn, args, kwargs)
        return value

    def group(self) -> Group:
        """A `with` block whose jobs end together: the first failure cancels the others."""
        from ewp._group import Group

        return Group(self)

    def map[T](
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: Duration | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Results[T]:
        """As `Executor.map`. `chunksize` is not needed, and has no effect."""
        _checks.map_arguments(buffersize)
        return start_map(self, fn, iterables, window=buffersize, timeout=timeout)

    def imap[T](
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        window: int | None = None,
        ordered: bool = True,
        return_exceptions: bool = False,
    ) -> Results[T]:
        """A lazy map, with at most `window` items queued, running or unread (4 a worker)."""
        if not iterables:
            raise TypeError("imap needs at least one iterable")
        return start_map(
            self,
            fn,
            iterables,
            window=4 * self._max_workers if window is None else _checks.count(window, "window", 1),
            lazy=True,
            ordered=ordered,
            return_exceptions=return_exceptions,
        )

    def start(self) -> None:
        """Bring up `min_workers` now, and not with the first job."""
        if self._supervisor.engine.closed:
            raise self._supervisor.refusal()
        self._supervisor.engine.start()
        self._supervisor.staffed()

    def join(self, timeout: Duration | None = None) -> bool:
        """Wait until no job is left; False if `timeout` passes first. The pool stays open."""
        if self._supervisor.engine.inside:
            raise RuntimeError("a job or callback cannot join its own pool")
        return self._supervisor.engine.join(timeout)

    def pause(self) -> None:
        """Start no more jobs until `resume` or a shutdown. Jobs are still accepted."""
        self._supervisor.engine.pause()

    def resume(self) -> None:
        """Undo `pause`."""
        self._supervisor.engine.resume()

    def resize(self, *, min_workers: int | None = None, max_workers: int | None = None) -> None:
        """Change the range of workers. One that is in a job finishes it first."""
        least, most = self._supervisor.bounds
        self._supervisor.resize(
            _checks.worker_range(
                least if min_workers is None else min_workers,
                most if max_workers is None else max_workers,
            )
        )

    def shutdown(  # type: ignore[override]
        self, wait: bool = True, *, cancel_futures: bool = False, timeout: Duration | None = None
    ) -> Leftovers:
        """Refuse new jobs and finish the accepted ones; after `timeout`, `terminate`.

        Called by one of the pool's own jobs or callbacks, it does not wait.
        """
        seconds = _checks.optional_seconds(timeout, "timeout")
        return self._hand_back(self._supervisor.shutdown(wait, cancel_futures, seconds))

    async def ashutdown(
        self, wait: bool = True, *, cancel_futures: bool = False, timeout: Duration | None = None
    ) -> Leftovers:
        """`shutdown`, for asyncio."""
        seconds = _checks.optional_seconds(timeout, "timeout")
        return self._hand_back(
            await asyncio_part().shutdown(self._supervisor, wait, cancel_futures, seconds)
        )

    def _hand_back(self, leftovers: Leftovers) -> Leftovers:
        self._undone = leftovers if self._supervisor.timed_out else None
        self._supervisor.timed_out = False  # the caller has been told
        return leftovers

    def terminate(self) -> Leftovers:
        """Cancel what has not started and the tokens of what is running, without waiting."""
        return self._supervisor.terminate()

    def stats(self) -> Stats:
        """A snapshot of the workers and the job counts."""
        return self._supervisor.stats()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        supervisor = self._supervisor
        if supervisor.is_stopped_by(error):
            supervisor.interrupt()
            return
        self._undone = None
        self.shutdown(wait=True)  # a subclass's may not return the leftovers
        if self._undone:
            raise ShutdownTimeout(self._undone)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._undone = None
        await asyncio_part().leave(self._supervisor, error, self.ashutdown)
        if self._undone:
            raise ShutdownTimeout(self._undone)

    def __repr__(self) -> str:
        return f"<ewp.Pool {self.name!r}>"
