"""Taking turns at something short without blocking."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable

from ewp._core import errand


class Runway:
    """Makes calls one at a time, in order: on the caller's thread, or on another if it is in use.

    Workers that blocked on a lock instead would make their pool grow, and the GIL go round them.
    """

    def __init__(self) -> None:
        self._in_use = threading.Lock()
        self._queued: deque[Callable[[], object]] = deque()

    def use(self, launch: Callable[[], object]) -> None:
        """`launch` must not raise."""
        if threading.current_thread() is threading.main_thread():
            launch()  # it is no worker, and Ctrl-C could leave the lock held
            return
        if not self._queued and self._in_use.acquire(blocking=False):
            try:
                launch()
            finally:
                self._in_use.release()
        else:
            self._queued.append(launch)
        if self._queued and not self._in_use.locked():  # or its holder will look again
            errand(self._clear)

    def _clear(self) -> None:
        while self._queued and self._in_use.acquire(blocking=False):
            try:
                while self._queued:
                    self._queued.popleft()()
            finally:
                self._in_use.release()
