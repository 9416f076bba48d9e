"""The `worker_context` that each worker of a pool is in."""

from __future__ import annotations

import threading
from time import perf_counter, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractContextManager

    from ewp._core import Worker

_GRACE = 1.0  # seconds; leaving may hang, or wait for a job that needs the next worker
_POLL_INTERVAL = 0.001


class Resources:
    """Knows which workers hold a resource, from before they enter until they have left."""

    def __init__(self, worker_context: Callable[[], AbstractContextManager[object]]) -> None:
        self._worker_context = worker_context
        self._holders: set[Worker] = set()
        self._lock = threading.Lock()

    def serve(self, worker: Worker, most: int) -> None:
        """Run jobs in a context, once that makes no more than `most` with the retired workers'."""
        worker.step_aside()
        _wait_until(lambda: self._take_place(worker, most))
        self._holders.add(worker)
        try:
            with self._worker_context() as resource:
                worker.serve(resource)
        finally:
            self._holders.discard(worker)

    def await_idle_holders(self) -> bool:
        """For a pool that has been terminated. False if one without a job has not left in time."""
        return _wait_until(lambda: all(holder.in_job for holder in self._holders.copy()))

    def _take_place(self, worker: Worker, most: int) -> bool:
        with self._lock:
            holders = self._holders.copy()
            if len(holders) >= most and any(holder.has_retired for holder in holders):
                return False
            self._holders.add(worker)
            return True


def _wait_until(condition: Callable[[], bool]) -> bool:
    end = perf_counter() + _GRACE
    while not condition():
        if perf_counter() > end:
            return False
        sleep(_POLL_INTERVAL)
    return True
