"""An engine's host: what its workers do around jobs, where errors go, and how it stops."""

from __future__ import annotations

import threading
import weakref
from time import perf_counter

from ewp import _process
from ewp._core import Engine, errand, holding, holds_up_threads, refuse_gevent
from ewp._errors import PoolClosed, failure_logger, log_failure
from ewp._leftovers import Leftovers
from ewp._resources import Resources

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractContextManager

    from ewp._control import ControlLoop
    from ewp._core import CancelToken, Clock, Job, Submitter, Timer, Worker
    from ewp._schedule import Schedule
    from ewp._stats import Stats


def _time_left(end: float | None) -> float | None:
    return None if end is None else max(end - perf_counter(), 0)


class Tether:
    """Closes the pool that holds it, once that is dropped. A subclass would replace `__del__`."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def __del__(self) -> None:
        if (supervisor := getattr(self, "_supervisor", None)) is not None:
            supervisor.close()


class Supervisor:
    """Workers hold this and never the public pool, so a pool that is dropped can shut down."""

    drop_in = False

    def __init__(
        self,
        pool: Submitter,
        name: str,
        bounds: tuple[int, int],
        capacity: int | None,
        idle_timeout: float | None,
        *,
        on_error: Callable[[BaseException, Job | None], object] | None = None,
        worker_context: Callable[[], AbstractContextManager[object]] | None = None,
        shutdown_timeout: float | None = None,
        clock: Clock | None = None,
    ) -> None:
        refuse_gevent()
        self.name = name
        self.bounds = bounds
        self.capacity = capacity
        self.shutdown_timeout = shutdown_timeout
        self.terminated = False
        self.timed_out = False
        self.drops_jobs = False
        self.on_error = on_error
        self.schedules: dict[Schedule, None] = {}
        self.on_close: list[Callable[[], object]] = []
        self.control: ControlLoop | None = None
        self._pool = weakref.ref(pool)
        self._idle_timeout = idle_timeout
        self._worker_context = worker_context
        self._clock = clock
        self._stop_token: CancelToken | None = None
        self._build_engine()
        _process.register(self)

    def _build_engine(self) -> None:
        least, most = self.bounds
        self.engine = Engine(
            self,
            self.name,
            most,
            self.capacity,
            self._idle_timeout,
            clock=self._clock,
            reports_every_failure=self.on_error is not None,
            drop_in=self.drop_in,
        )
        if least:
            self.engine.set_bounds(least, most, most)
        self.unclaimed: list[list[Job]] = []
        self._resources = None if self._worker_context is None else Resources(self._worker_context)
        self._timers: list[Timer] = []  # of shutdowns that nobody waits for
        self._timers_end: float | None = None  # when the last of those runs out
        self._giving_up = threading.RLock()
        if (pool := self._pool()) is not None:
            pool._attach(self.engine)

    def after_fork(self) -> None:
        parents = self.engine
        was_closed = parents.closed
        parents.forsake()
        self._build_engine()
        self.schedules.clear()
        if self.control is not None:
            self.control.reset()
        if was_closed:
            self.engine.close()
        elif parents.paused:
            self.engine.pause()

    def resume_after_fork(self) -> None:
        """The part that runs users' code, which may use any pool."""
        try:
            if self._stop_token is not None and self._stop_token.remaining is not None:
                self.stop_on(self._stop_token)  # its timer was the parent's
            if self.control is not None:
                self.control.renew_controller(self.stats())
        except Exception as error:
            self.report(error, None)

    def stats(self) -> Stats:
        from ewp._stats import Stats  # on first use, as `dataclasses` is slow to import

        least, most = self.bounds
        return Stats(
            min_workers=least, max_workers=most, capacity=self.capacity, **self.engine.counts()
        )

    def resize(self, bounds: tuple[int, int]) -> None:
        self.bounds = bounds
        if self.control is not None:
            self.control.apply()
            return
        applied = None
        while applied != self.bounds:  # once more if another resize came between
            applied = least, most = self.bounds
            self.engine.set_bounds(least, most, most)

    def report(self, error: BaseException, job: Job | None) -> None:
        if self.on_error is not None:
            try:
                self.on_error(error, job)
            except BaseException:
                failure_logger().exception("on_error failed")
            else:
                return
        log_failure(error, None if job is None else job.name)

    def refusal(self) -> BaseException:
        when = "interpreter shutdown" if _process.exiting else "shutdown"
        return PoolClosed(f"cannot schedule new futures after {when}")

    def staffed(self) -> None:
        """Called by whoever has started the first worker."""
        if self.control is not None:
            self.control.ensure_running()

    def work(self, worker: Worker) -> None:
        """The life of a worker thread. If this raises, a job fails with the error."""
        self.staffed()  # again, in case the starter was interrupted
        try:
            if self._resources is None:
                worker.serve()
            else:
                self._resources.serve(worker, self.bounds[1])
        finally:
            if self.control is not None:
                self.control.stop_if_unneeded()
            self._drop_needless_timers()

    def close(self, *, seal: bool = False) -> None:
        """Refuse new jobs, without waiting for anything."""
        self.engine.close(seal)
        self.engine.resume()
        self.stop_schedules()
        for callback in self.on_close:
            callback()

    def stop_on(self, token: CancelToken) -> None:
        self._stop_token = token
        stopped = False

        def stop() -> None:
            nonlocal stopped
            if not stopped:
                self.close()
                self.terminate_after(self.shutdown_timeout)
                stopped = True

        self.on_close.append(token.on_cancel(stop))
        self.on_close.append(token.on_cancel(stop))  # Ctrl-C can cut one short

    def stop_schedules(self) -> None:
        for schedule in list(self.schedules):
            schedule._end()

    def shutdown(self, wait: bool, cancel_futures: bool, timeout: float | None) -> Leftovers:
        if timeout is None:
            timeout = self.shutdown_timeout
        engine = self.engine
        leftovers = Leftovers()
        try:
            if cancel_futures:
                leftovers = self.cancel_queued()
            self.close()
            if not self.terminated and (not wait or engine.inside or holds_up_threads()):
                self.terminate_after(timeout)
            elif self.wait(timeout):
                leftovers.running = engine.strays()
            else:
                self.timed_out |= not self.terminated
                return self._with_unclaimed(self._terminate(leftovers.unstarted))
        except KeyboardInterrupt:
            self.unclaimed.append(leftovers.unstarted)
            self.interrupt()
            raise
        return self._with_unclaimed(leftovers)

    def cancel_queued(self, unclaimed: list[list[Job]] | None = None) -> Leftovers:
        self.drops_jobs = True
        self.engine.close()
        return Leftovers(*self.engine.cancel_all(False, unclaimed))

    def terminate(self) -> Leftovers:
        return self._with_unclaimed(self._terminate([]))

    def is_stopped_by(self, error: BaseException | None) -> bool:
        """Whether a `with` block that ends so must not wait. Nobody is left to advance a clock."""
        return isinstance(error, BaseException if self.engine.clock.manual else KeyboardInterrupt)

    def interrupt(self) -> None:
        """After Ctrl-C: nothing more starts, but exit still waits for what is running."""
        self._cancel_everything(self.unclaimed)

    def give_up(self) -> None:
        """Terminate where there is no caller to take the leftovers."""
        holding(self._giving_up, self._terminate_and_log)

    def finish(self) -> None:
        """The last shutdown, at exit."""
        holding(self._giving_up, int)  # its thread is a daemon, and may have yet to log
        self.shutdown(True, False, _time_left(self._timers_end))
        if self._resources is not None and not self._resources.await_idle_holders():
            failure_logger().warning("a worker of %s did not leave its worker_context", self.name)

    def _terminate_and_log(self) -> None:
        self.timed_out = True
        if leftovers := self._cancel_everything(self.unclaimed):
            failure_logger().warning("%s did not shut down in time: %s", self.name, leftovers)
        self._terminate([])

    def _terminate(self, cancelled_earlier: list[Job]) -> Leftovers:
        self.terminated = True
        leftovers = self._cancel_everything()
        leftovers.unstarted[:0] = cancelled_earlier
        self.engine.stop_waiting()
        return leftovers

    def _cancel_everything(self, unclaimed: list[list[Job]] | None = None) -> Leftovers:
        self.drops_jobs = True
        self.engine.close(True)
        leftovers = Leftovers(*self.engine.cancel_all(True, unclaimed))
        self.close(seal=True)  # again, as the idle workers can now go
        return leftovers

    def _with_unclaimed(self, leftovers: Leftovers) -> Leftovers:
        """Each cancelled job is handed back once, so that no two callers save it."""
        self.engine.await_cancelling()
        try:
            while True:
                leftovers.unstarted[:0] = self.unclaimed.pop()
        except IndexError:
            return leftovers

    def wait(self, timeout: float | None) -> bool:
        """Wait for the jobs, and then for the workers to leave their contexts and end."""
        engine = self.engine
        end = None if timeout is None else perf_counter() + min(timeout, threading.TIMEOUT_MAX)
        if self.terminated or not engine.join(timeout, True) or not engine.drained:
            return False
        engine.await_launches(_time_left(end))
        others = set(engine.threads(departed=True)) - {threading.current_thread()}
        for thread in others:
            thread.join(_time_left(end))
        return self._resources is None or not any(thread.is_alive() for thread in others)

    def terminate_after(self, timeout: float | None) -> None:
        if timeout is None:
            return
        self._timers_end = perf_counter() + timeout
        if self.engine.drained:
            return
        supervisor = weakref.ref(self)

        def expire() -> None:
            if (alive := supervisor()) is not None and not alive.engine.drained:
                errand(alive.give_up)

        self._timers.append(self.engine.clock.call_later(timeout, expire))
        self._drop_needless_timers()

    def _drop_needless_timers(self) -> None:
        if self._timers and self.engine.drained:
            for timer in self._timers:
                timer.cancel()
