"""Work that is repeated in the background until it is done."""

from __future__ import annotations

import threading
from collections.abc import Callable
from time import monotonic

from ewp._core import errand, system_clock


class Chores:
    """Calls each chore, a `pause` apart, until it returns True. A chore must not raise or block.

    They share one timer and one errand, so many need no more threads or descriptors than one.
    """

    def __init__(self, pause: float) -> None:
        self.pause = pause
        self.forget()

    def forget(self) -> None:
        self._chores: dict[Callable[[], bool], None] = {}
        self._going = threading.Lock()

    def add(self, chore: Callable[[], bool]) -> None:
        self._chores[chore] = None
        if not self._going.locked():  # or its holder will look again
            # Not here, where an interrupt could come between the lock and the timer.
            system_clock.call_later(0, self._plan)

    def discard(self, chore: Callable[[], bool]) -> None:
        self._chores.pop(chore, None)

    def _plan(self, rest: float = 0.0) -> None:
        """Even if the chores are gone by now, so that the next few `add`s need no timer."""
        if self._going.acquire(blocking=False):
            try:
                system_clock.call_later(self.pause + rest, lambda: errand(self._do_round))
            except BaseException:  # no thread or no memory: the next `add` tries again
                self._going.release()
                raise

    def _do_round(self) -> None:
        began = monotonic()
        try:
            for chore in self._chores.copy():
                if chore():
                    self.discard(chore)
        finally:
            self._going.release()
            if self._chores:
                self._plan(monotonic() - began)  # long rounds leave time for other work
