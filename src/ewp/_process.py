"""What happens to every pool when the process exits or forks."""

from __future__ import annotations

import atexit
import concurrent.futures.thread  # noqa: F401 (for the order of the exit hooks)
import os
import sys
import threading
import weakref
from contextlib import suppress

from ewp import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ewp._supervisor import Supervisor

exiting = False
_exited = False
_main_returned = False
after_jobs: list[Callable[[], object]] = []
"""Called at exit, each time the pools have drained. Unlike `atexit`, in child processes too."""
_supervisors: dict[weakref.ref[Supervisor], None] = {}


def register(supervisor: Supervisor) -> None:
    _supervisors[weakref.ref(supervisor, _supervisors.pop)] = None
    if _exited:  # nothing would wait for its jobs
        supervisor.close()


def _living() -> list[Supervisor]:
    return [supervisor for ref in list(_supervisors) if (supervisor := ref()) is not None]


def _other_threads() -> list[threading.Thread]:
    skipped = (threading.main_thread(), threading.current_thread())
    return [t for t in threading.enumerate() if not t.daemon and t not in skipped and t.is_alive()]


def _drain() -> None:
    """Finish all accepted jobs. Pools stay open, as one pool's jobs may feed another."""
    try:
        while busy := [s for s in _living() if not (s.terminated or s.engine.drained)]:
            for supervisor in busy:
                supervisor.stop_schedules()
                supervisor.engine.resume()
            for supervisor in busy:
                if not supervisor.engine.join(supervisor.shutdown_timeout, True):
                    supervisor.give_up()
    except KeyboardInterrupt:
        for supervisor in _living():
            supervisor.terminate()
        raise
    for callback in after_jobs:
        callback()


def drain_first() -> None:
    """Put our exit hook ahead of any that an executor's module has registered since."""
    with suppress(RuntimeError):  # the hooks are running already
        threading._register_atexit(_after_main_thread)  # type: ignore[attr-defined]


def _after_main_thread() -> None:
    """Runs before other threads are joined, and while the stdlib's executors may still work."""
    global exiting, _main_returned
    if _main_returned:
        return
    exiting = _main_returned = True
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1"):
        for supervisor in _living():
            supervisor.interrupt()
    if not _other_threads():
        _after_last_thread()
        return
    # A child of multiprocessing may never reach `atexit`, so a thread stands in for it.
    with suppress(RuntimeError):  # 3.12.0 to 3.12.2 start no thread by now; `atexit` remains
        threading.Thread(target=_outlast_other_threads, name="ewp-exit", daemon=False).start()


def _outlast_other_threads() -> None:
    while others := _other_threads():
        for thread in others:
            thread.join()
    _after_last_thread()


def _after_last_thread() -> None:
    _drain()
    for supervisor in _living():
        if supervisor.drop_in:
            supervisor.close()


def _at_exit() -> None:
    global _exited
    _drain()
    _exited = True
    for supervisor in _living():
        supervisor.shutdown(wait=True, cancel_futures=False, timeout=None)
    _core.log_unread_failures()


def _after_fork() -> None:
    global _main_returned
    _main_returned = False
    _core.after_fork()
    for supervisor in _living():
        supervisor.after_fork()


# These hooks run last first. Ours must come before the stdlib's, which shuts down executors
# that jobs may still need.
drain_first()
atexit.register(_at_exit)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
