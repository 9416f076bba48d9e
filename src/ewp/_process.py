"""What happens to every pool when the process exits or forks."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import weakref
from time import perf_counter, sleep

from ewp import _core
from ewp._exit_hooks import after_jobs, drains

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ewp._supervisor import Supervisor

_POLL_INTERVAL = 0.01
# Where the stdlib lists its executors' threads, which its own exit hooks stop.
_EXECUTOR_THREADS = {
    "concurrent.futures.thread": "_threads_queues",
    "concurrent.futures.process": "_threads_wakeups",
}

exiting = False
_interrupted = False
draining = False
_exited = False
_supervisors: dict[weakref.ref[Supervisor], None] = {}


def register(supervisor: Supervisor) -> None:
    _supervisors[weakref.ref(supervisor, _supervisors.pop)] = None
    if draining:
        supervisor.engine.refuse_daemons()
    if _exited:  # nothing would wait for its jobs
        supervisor.close()


def _living() -> list[Supervisor]:
    return [supervisor for ref in _supervisors.copy() if (supervisor := ref()) is not None]


def _other_threads() -> list[threading.Thread]:
    skipped = (threading.main_thread(), threading.current_thread())
    return [t for t in threading.enumerate() if not t.daemon and t not in skipped and t.is_alive()]


def _program_goes_on() -> bool:
    """Whether the process outlives its main thread, so that pools must be left as they are."""
    lists = [getattr(sys.modules.get(home), name, ()) for home, name in _EXECUTOR_THREADS.items()]
    return any(all(thread not in known for known in lists) for thread in _other_threads())


def _accepted() -> dict[Supervisor, int]:
    return {supervisor: supervisor.engine.counts()["pushed"] for supervisor in _living()}


def _busy() -> list[Supervisor]:
    while True:
        before = _accepted()
        busy = [s for s in before if not (s.terminated or s.engine.drained)]
        # A job may have fed a pool that was already looked at, and then ended.
        if busy or _accepted() == before:
            return busy


def _is_overdue(supervisor: Supervisor, began: float) -> bool:
    timeout = supervisor.shutdown_timeout
    return timeout is not None and perf_counter() - began >= timeout


def _waits_for_a_test(supervisor: Supervisor) -> bool:
    """Its manual clock has nobody left to advance it."""
    clock = supervisor.engine.clock
    if not (clock.manual and clock.pending):
        return False
    counts = supervisor.engine.counts()
    return 0 < counts["waiting"] == counts["pushed"] - counts["processed"]


def _catch_up() -> None:
    """Wait for as many jobs as have been accepted, since other threads may go on adding more."""
    began, accepted = perf_counter(), _accepted()

    def is_behind(supervisor: Supervisor) -> bool:
        if supervisor.terminated or supervisor.engine.paused or _is_overdue(supervisor, began):
            return False
        ended = supervisor.engine.counts()["processed"]
        return ended + len(supervisor.schedules) < accepted[supervisor]

    while _program_goes_on() and any(map(is_behind, accepted)):
        sleep(_POLL_INTERVAL)


def _drain() -> None:
    """Finish all accepted jobs. Pools stay open, as one pool's jobs may feed another."""
    global draining
    draining = True
    for supervisor in _living():
        supervisor.engine.refuse_daemons()  # or one of them could keep it busy for ever
        supervisor.stop_schedules()
    busy_since: dict[Supervisor, float] = {}
    while busy := _busy():
        for supervisor in busy:
            supervisor.stop_schedules()
            supervisor.engine.resume()
            began = busy_since.setdefault(supervisor, perf_counter())
            if _is_overdue(supervisor, began) or _waits_for_a_test(supervisor):
                supervisor.give_up()
        busy[0].engine.join(_POLL_INTERVAL, True)
    for callback in after_jobs:
        callback()


def _interrupt() -> None:
    """After one Ctrl-C exit waits only for running jobs; after two, for none."""
    global _interrupted
    again, _interrupted = _interrupted, True
    for supervisor in _living():
        if again:
            supervisor.terminate()
        else:
            supervisor.interrupt()


def _restore_script_path() -> None:
    """CPython deletes it as the script ends, but a process that a job spawns needs it."""
    main = sys.modules.get("__main__")
    if main is not None and (path := getattr(getattr(main, "__loader__", None), "path", None)):
        vars(main).setdefault("__file__", path)


def _after_main_thread() -> None:
    global exiting
    _restore_script_path()
    exiting = True
    try:
        uncaught = None if hasattr(sys, "ps1") else getattr(sys, "last_exc", None)
        if isinstance(uncaught, KeyboardInterrupt):
            _interrupt()
        _catch_up()  # the stdlib is about to shut down its executors, which jobs may need
        if not _program_goes_on():
            _drain()
        _stop_executors_and_join_threads()
        _drain()
        while started_by_jobs := _other_threads():
            started_by_jobs[0].join()
            _drain()
    except KeyboardInterrupt:
        _interrupt()
        raise
    finally:
        for supervisor in _living():
            if supervisor.drop_in:
                supervisor.close()


def _add_finalizer() -> None:
    """It runs before multiprocessing closes its queues. A forked child drops the `atexit` hook."""
    sys.modules["multiprocessing.util"].Finalize(None, _at_exit, exitpriority=sys.maxsize)


def _begin_multiprocessing_child(_core_module: object) -> None:
    _core.leave_job()
    _add_finalizer()


def _watch_for_multiprocessing_child() -> None:
    """If this process goes on as a forked `Process`, that starts by dropping all finalizers."""
    if (util := sys.modules.get("multiprocessing.util")) is not None:
        util.register_after_fork(_core, _begin_multiprocessing_child)


def _drain_through_ctrl_c() -> None:
    while not _exited:
        try:
            _drain()
            return
        except KeyboardInterrupt:
            _interrupt()


def _at_exit() -> None:
    global _exited
    if _exited:
        return
    _drain_through_ctrl_c()
    _exited = True
    for supervisor in _living():
        supervisor.finish()
    _core.log_unread_failures()


def _after_fork() -> None:
    global exiting, _interrupted, draining, _exited
    exiting = _interrupted = draining = _exited = False
    _core.after_fork()
    _watch_for_multiprocessing_child()
    for supervisor in _living():
        supervisor.after_fork()
    for supervisor in _living():
        supervisor.resume_after_fork()


# The interpreter and multiprocessing call this by name. A hook of `threading._register_atexit`
# would not do: it runs after those of later imports, and never after the threads are joined.
_stop_executors_and_join_threads = threading._shutdown  # type: ignore[attr-defined]
threading._shutdown = _after_main_thread  # type: ignore[attr-defined]
atexit.register(_at_exit)
drains.append(_drain_through_ctrl_c)
if "multiprocessing.util" in sys.modules:  # perhaps imported by a child that has begun already
    _add_finalizer()
    _watch_for_multiprocessing_child()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
