"""The drop-in for the stdlib's executor."""

from __future__ import annotations

import os
import queue
import threading
from concurrent.futures import thread as stdlib
from concurrent.futures._base import LOGGER
from math import ceil

from ewp import _checks
from ewp._core import Submitter, specialize, start_map
from ewp._supervisor import Supervisor, Tether

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from concurrent.futures import Future
    from types import TracebackType
    from typing import Any, Literal

    from ewp._core import Job, Results, Worker
    from ewp._stats import Stats


IDLE_TIMEOUT = 5.0


class _StdlibSupervisor(Supervisor):
    drop_in = True
    broken: str | Literal[False] = False
    initializer: Callable[..., object] | None = None
    initargs: tuple[Any, ...] = ()

    def work(self, worker: Worker) -> None:
        if self.initializer is not None and not self.broken:
            worker.step_aside()
            try:
                self.initializer(*self.initargs)
            except BaseException:
                LOGGER.critical("Exception in initializer:", exc_info=True)
                self.broken = "A thread initializer failed, the thread pool is not usable anymore"
                self.close()
        if self.broken:
            raise self.refusal()
        worker.serve()

    def refusal(self) -> BaseException:
        if self.broken:
            return stdlib.BrokenThreadPool(self.broken)
        return RuntimeError(*super().refusal().args)  # programs look for this very name in logs

    def report(self, error: BaseException, job: Job | None) -> None:
        if not (self.broken and isinstance(error, stdlib.BrokenThreadPool)):
            LOGGER.error("exception calling callback", exc_info=error)


class _QueueView:
    """What monitoring code reads from `_work_queue`."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self.maxsize = supervisor.capacity or 0

    def qsize(self) -> int:
        return self._supervisor.engine.counts()["queued"]

    def empty(self) -> bool:
        return not self.qsize()

    def full(self) -> bool:
        return 0 < self.maxsize <= self.qsize()


def _kept_by_supervisor(name: str) -> Any:
    return property(
        lambda executor: getattr(executor._supervisor, name),
        lambda executor, value: setattr(executor._supervisor, name, value),
    )


def _bounds(max_workers: float) -> tuple[int, int]:
    """The stdlib takes any number, and programs pass huge ones to mean "no limit"."""
    return 0, max(ceil(min(max_workers, _checks.MOST_WORKERS)), 1)


@specialize
class ThreadPoolExecutor(Submitter, stdlib.ThreadPoolExecutor):
    """`concurrent.futures.ThreadPoolExecutor`, on ewp's engine."""

    __module__ = "ewp"
    _supervisor: _StdlibSupervisor

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
    ) -> None:
        if max_workers is None:
            max_workers = min(32, (os.process_cpu_count() or 1) + 4)
        if max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        prefix = thread_name_prefix or f"ThreadPoolExecutor-{self._counter()}"  # type: ignore[attr-defined]
        self._thread_name_prefix = prefix
        # Either is a sign that a thread owns something, such as a connection or a GPU.
        idle = None if initializer is not None or max_workers == 1 else IDLE_TIMEOUT
        bounds = _bounds(max_workers)
        if "_supervisor" in vars(self) and not self._supervisor.engine.closed:  # a singleton, say
            self._supervisor.resize(bounds)
        else:
            self._supervisor = _StdlibSupervisor(self, str(prefix), bounds, None, idle)
            self._tether = Tether(self._supervisor)
        self._ceiling = max_workers
        self._initializer = initializer
        self._initargs = initargs
        self._shutdown_lock = threading.Lock()  # for subclasses that take it; ewp needs none

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "prepare_context" in vars(cls):
            raise TypeError("ewp's ThreadPoolExecutor would never call this prepare_context")

    if TYPE_CHECKING:  # `as_completed` gives the stdlib's type, which must index a dict of these

        def submit[**P, T](  # type: ignore[override]
            self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
        ) -> Future[T]: ...

    def map[T](
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Results[T]:
        """As the stdlib's."""
        _checks.map_arguments(buffersize)
        return start_map(self, fn, iterables, window=buffersize, timeout=timeout)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuse new jobs. With `wait`, return once the accepted ones have ended."""
        if cancel_futures:
            # The stdlib's `submit` waits for a new thread, so its first job is not cancelled.
            for thread in self._supervisor.engine.threads():
                thread.await_start()
        self._supervisor.shutdown(wait, cancel_futures, None)

    def stats(self) -> Stats:
        """A snapshot of the workers and the job counts."""
        return self._supervisor.stats()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> Literal[False]:
        if isinstance(error, KeyboardInterrupt):
            self._supervisor.interrupt()
        self.shutdown(wait=True)
        return False

    # The stdlib's private attributes that libraries read, and some set.

    _broken = _kept_by_supervisor("broken")
    _initializer = _kept_by_supervisor("initializer")
    _initargs = _kept_by_supervisor("initargs")

    @property
    def _max_workers(self) -> int:
        return self._ceiling

    @_max_workers.setter
    def _max_workers(self, max_workers: int) -> None:
        if hasattr(self, "_supervisor"):  # a subclass may set it ahead of `__init__`
            self._supervisor.resize(_bounds(max_workers))
        self._ceiling = max_workers

    @property
    def _shutdown(self) -> bool:
        return self._supervisor.engine.closed

    @_shutdown.setter
    def _shutdown(self, closed: bool) -> None:
        if closed:
            self._supervisor.close()

    @property
    def _threads(self) -> set[threading.Thread]:  # type: ignore[override]
        engine = self._supervisor.engine
        return set(engine.threads(departed=engine.closed))

    @property
    def _idle_semaphore(self) -> threading.Semaphore:  # type: ignore[override]
        return threading.Semaphore(self._supervisor.engine.counts()["idle_workers"])

    @property
    def _work_queue(self) -> Any:
        return _QueueView(self._supervisor)

    @_work_queue.setter
    def _work_queue(self, replacement: Any) -> None:
        """Putting a `Queue(maxsize)` here is the usual way to bound the stdlib's executor."""
        if type(replacement) not in (queue.Queue, queue.SimpleQueue):
            raise TypeError(
                f"ewp's ThreadPoolExecutor cannot use a {type(replacement).__name__} as its "
                "_work_queue; for priorities, see ewp.Pool and ewp.priority"
            )
        size = ceil(min(getattr(replacement, "maxsize", 0), _checks.LARGEST_CAPACITY))
        self._supervisor.capacity = capacity = size if size > 0 else None
        self._supervisor.engine.set_capacity(capacity)

    def _adjust_thread_count(self) -> None:
        """The stdlib's would start a thread on a queue that does not exist."""
