"""The drop-in for the stdlib's executor."""

from __future__ import annotations

import os
import sys
from concurrent.futures import thread as stdlib
from concurrent.futures._base import LOGGER
from math import ceil

from ewp import _checks
from ewp._core import Results, Submitter, specialize
from ewp._supervisor import Supervisor

TYPE_CHECKING = False
if TYPE_CHECKING:
    import threading
    from collections.abc import Callable, Iterable
    from types import TracebackType
    from typing import Any, Literal, TypeVar

    from ewp._core import Job, Worker
    from ewp._stats import Stats

    T = TypeVar("T")

IDLE_TIMEOUT = 5.0

if sys.version_info >= (3, 13):
    _cpu_count = os.process_cpu_count
else:
    _cpu_count = os.cpu_count


class _StdlibSupervisor(Supervisor):
    drop_in = True
    broken: str | Literal[False] = False
    initialize: Callable[[], object] | None = None

    def work(self, worker: Worker) -> None:
        if self.initialize is not None and not self.broken:
            worker.step_aside()
            try:
                self.initialize()
            except BaseException:
                LOGGER.critical("Exception in initializer:", exc_info=True)
                self.broken = "A thread initializer failed, the thread pool is not usable anymore"
                self.close()
        if self.broken:
            raise self.refusal()
        worker.serve()

    def refusal(self) -> BaseException:
        return stdlib.BrokenThreadPool(self.broken) if self.broken else super().refusal()

    def report(self, error: BaseException, job: Job | None) -> None:
        if not (self.broken and isinstance(error, stdlib.BrokenThreadPool)):
            LOGGER.error("exception calling callback", exc_info=error)


@specialize
class ThreadPoolExecutor(Submitter, stdlib.ThreadPoolExecutor):
    """`concurrent.futures.ThreadPoolExecutor`, on ewp's engine."""

    __module__ = "ewp"

    def __init__(
        self,
        max_workers: int | None = None,
        thread_name_prefix: str = "",
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
    ) -> None:
        if max_workers is None:
            max_workers = min(32, (_cpu_count() or 1) + 4)
        if max_workers <= 0:
            raise ValueError("max_workers must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        self._max_workers = max_workers
        self._thread_name_prefix = thread_name_prefix or f"ThreadPoolExecutor-{self._counter()}"  # type: ignore[attr-defined]
        # The stdlib takes any number, and programs pass huge ones to mean "no limit".
        most = ceil(min(max_workers, _checks.MOST_WORKERS))
        name = str(self._thread_name_prefix)
        self._supervisor = _StdlibSupervisor(self, name, (0, most), None, IDLE_TIMEOUT)
        if initializer is not None:
            self._supervisor.initialize = lambda: initializer(*initargs)

    @property
    def _threads(self) -> set[threading.Thread]:  # type: ignore[override]
        return set(self._supervisor.engine.threads())

    @property
    def _shutdown(self) -> bool:  # type: ignore[override]
        return self._supervisor.engine.closed

    @property
    def _broken(self) -> str | Literal[False]:  # type: ignore[override]
        return self._supervisor.broken

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Results[T]:
        """As the stdlib's, with 3.14's `buffersize` on every version."""
        _checks.map_arguments(buffersize)
        return Results(self, fn, iterables, window=buffersize, timeout=timeout)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuse new jobs. With `wait`, return once the accepted ones have ended."""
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
        else:
            self.shutdown(wait=True)
        return False

    def __del__(self) -> None:
        if (supervisor := getattr(self, "_supervisor", None)) is not None:
            supervisor.close()
