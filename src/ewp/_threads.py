"""The kind of thread that ewp starts."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextvars import Context
from time import sleep

_START_POLL = 50e-6


def refuse_gevent() -> None:
    """A native wait for a thread that is really a greenlet would freeze the process."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey is not None and monkey.is_module_patched("threading"):
        raise RuntimeError(
            "ewp needs real threads, but gevent has patched `threading`; "
            "use gevent.threadpool, or call gevent.monkey.patch_all(thread=False)"
        )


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
        refuse_gevent()
        if sys.version_info >= (3, 14):
            super().__init__(None, target, name, args, daemon=True, context=Context())
        else:
            super().__init__(None, target, name, args, daemon=True)
        self._started.__class__ = _Started
        self._joiners: set[int] = set()

    @property
    def daemon(self) -> bool:  # type: ignore[override]
        """False from the inside, so that a thread which a job starts is no daemon by default."""
        return not (self._started.is_set() and self.ident == threading.get_ident())

    def start(self) -> None:
        # From 3.14, Ctrl-C can fall between a `with` statement's entry and its block. In
        # `Thread.start` that leaves a lock held which every thread needs, to begin and to end.
        lock = threading._active_limbo_lock  # type: ignore[attr-defined]
        held_before = lock._is_owned()
        try:
            super().start()
        except BaseException:
            if lock._is_owned() and not held_before:
                lock.release()
            raise

    def await_start(self, timeout: float | None = None) -> bool:
        """Polls, since Ctrl-C inside `Event.wait` can leave the event locked against the thread."""
        while not self._started.is_set() and (timeout is None or timeout > 0):
            sleep(_START_POLL)
            timeout = timeout and timeout - _START_POLL
        return self._started.is_set()

    def join(self, timeout: float | None = None) -> None:
        """Returns at once in a signal handler that interrupted a `join`, whose lock it needs."""
        joiner = threading.get_ident()
        if joiner in self._joiners:
            return
        try:
            self._joiners.add(joiner)
            if self.await_start(timeout):
                super().join(timeout)
        finally:
            self._joiners.discard(joiner)

    def is_alive(self) -> bool:
        return not self._started.is_set() or super().is_alive()
