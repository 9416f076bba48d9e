"""The kind of thread that ewp starts."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextvars import Context


class _Started(threading.Event):
    """Lets `Thread.start` return before the new thread has run.

    Waiting there would hand the GIL to the new worker, which would take a job and start
    another, and so on up to the limit, for jobs that one worker does faster.
    """

    def wait(self, timeout: float | None = None) -> bool:
        return True


class Thread(threading.Thread):
    """A named daemon thread with an empty context. Only daemons can be left behind at exit."""

    _started: threading.Event

    def __init__(self, name: str, target: Callable[..., object], *args: object) -> None:
        if sys.version_info >= (3, 14):
            super().__init__(None, target, name, args, daemon=True, context=Context())
        else:
            super().__init__(None, target, name, args, daemon=True)
        self._started.__class__ = _Started

    def join(self, timeout: float | None = None) -> None:
        if self._started.is_set() or threading.Event.wait(self._started, timeout):
            super().join(timeout)

    def is_alive(self) -> bool:
        return not self._started.is_set() or super().is_alive()
