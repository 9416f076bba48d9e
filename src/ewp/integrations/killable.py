"""An executor whose calls can be killed, since each has a process to itself."""

from __future__ import annotations

import copy
import multiprocessing.util
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Executor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from multiprocessing.context import BaseContext
from typing import TYPE_CHECKING, Any, Self, cast

from ewp import Call, CancelToken, Future, Pool, _checks, _exit_hooks, current_job
from ewp._core import holds_up_threads

try:
    from pebble import ProcessPool
    from pebble.pool.process import WORKERS_NAME
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "ewp.integrations.killable needs pebble: "
        "install elastic-worker-pool with the `killable` extra",
        name=error.name,
    ) from error

if TYPE_CHECKING:
    from multiprocessing.process import BaseProcess

    from ewp._checks import Duration

__all__ = ["KillableExecutor"]


_HEALTH_INTERVAL = 0.5


class KillableExecutor(Executor):
    """Runs calls in reusable processes, and kills the process of a call that is interrupted.

    Under `offload`, a timeout or `terminate()` does that. A process that dies fails only its own
    call, and is replaced.

    max_workers: how many processes at most; by default, one for each CPU.
    mp_context: how they are started; by default with "spawn".
    initializer: called with `initargs` in each new process.
    idle_timeout: a process that has had no call for this long ends.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        mp_context: BaseContext | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        idle_timeout: Duration = 60.0,
    ) -> None:
        _checks.optional_instance(mp_context, "mp_context", BaseContext)
        _checks.plain_function(initializer, "initializer", optional=True)
        if not isinstance(initargs, Iterable):
            raise TypeError(f"initargs must be iterable, not {type(initargs).__name__}")
        context = mp_context or multiprocessing.get_context("spawn")
        start = partial(_start_pool, context, initializer, tuple(initargs))
        self._pool = Pool(
            (os.process_cpu_count() or 1) if max_workers is None else max_workers,
            capacity=None,
            idle_timeout=idle_timeout,
            worker_context=partial(_Process, start),
            name="ewp-killable",
        )

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """The future's `interrupt()` kills the call. It is done once the process is dead."""
        _checks.function(fn, "fn")
        return self._pool.submit(_RemoteCall(partial(fn, *args, **kwargs)))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuse new calls, and end the processes once the accepted ones are done."""
        self._pool.shutdown(wait, cancel_futures=cancel_futures)

    def terminate(self) -> None:
        """Refuse new calls, cancel the queued ones, and return once the others are killed."""
        self._pool.terminate()
        if not holds_up_threads():
            self._pool.join()

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt):  # the processes ignore it
            self.terminate()
        else:
            self.shutdown(wait=True)


def _start_pool(
    context: Any, initializer: Callable[..., object] | None, initargs: tuple[Any, ...]
) -> ProcessPool:
    last: BaseProcess | None = None

    def new_process(**options: Any) -> BaseProcess:
        """pebble replaces a process that exits with status 0, but never answers for its call."""
        nonlocal last
        if last is not None and last.exitcode == 0:
            raise BrokenProcessPool("the process exited, with status 0")
        last = process = context.Process(**options)
        return cast("BaseProcess", process)

    watched = copy.copy(context)
    watched.Process = new_process
    return ProcessPool(1, initializer=_prepare, initargs=(initializer, initargs), context=watched)


def _prepare(initializer: Callable[..., object] | None, initargs: tuple[Any, ...]) -> None:
    # pebble's handler is Python code, which a call that is stuck in C would never reach.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if initializer is not None:
        initializer(*initargs)


def _end_with_parent() -> None:
    """Its keys are free once it has died, so the call must not go on."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _call_and_flush[T](call: Callable[[], T]) -> T:
    """The process ends by a signal, which would lose what is still buffered."""
    try:
        return call()
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(AttributeError, OSError, ValueError):  # none, broken or closed
                stream.flush()


class _RemoteCall[T]:
    """A job that makes the call in its worker's process, and goes by the call's name in logs."""

    def __init__(self, call: Callable[[], T]) -> None:
        self._call = call
        self.__qualname__ = Call(call).name

    def __call__(self) -> T:
        job = current_job()
        process: _Process = job.resource
        return process.run(self._call, job.token)


class _Process:
    """One worker thread's process.

    It is a pebble pool of its own, because only stopping a pool tells when the process is dead.
    A cancelled pebble future is done at once, while its call runs on or has yet to start.
    """

    def __init__(self, start: Callable[[], ProcessPool]) -> None:
        self._start = start
        self._pool: ProcessPool | None = None
        self._in_use = threading.Lock()

    def __enter__(self) -> Self:
        # As it exits, multiprocessing would wait for an idle process.
        self._end = multiprocessing.util.Finalize(None, self._kill_if_idle, exitpriority=0)
        return self

    def __exit__(self, *_error: object) -> None:
        self._end.cancel()
        with self._in_use:
            self._kill()

    def run[T](self, call: Callable[[], T], token: CancelToken) -> T:
        with self._in_use:
            return self._run(call, token)

    def _kill_if_idle(self) -> None:
        if self._in_use.acquire(blocking=False):
            try:
                self._kill()
            finally:
                self._in_use.release()

    def _run[T](self, call: Callable[[], T], token: CancelToken) -> T:
        if self._pool is None or not self._pool.active:
            self._kill()
            self._pool = self._start()
        token.check()
        future = self._pool.schedule(partial(_call_and_flush, call))
        over = threading.Event()
        future.add_done_callback(lambda _future: over.set())
        token.on_cancel(over.set)
        # A pool that breaks just as it is given a call never answers.
        while not over.wait(_HEALTH_INTERVAL) and self._pool.active:
            pass
        if not future.done():
            self._kill()
            if token.cancelled:
                raise CancelledError("the call was killed")
            raise BrokenProcessPool("the process ended before it took the call")
        return future.result()

    def _kill(self) -> None:
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.stop()  # type: ignore[no-untyped-call]
            pool.join()


def _forget_parents_processes() -> None:
    """Or pebble would end them when this child exits."""
    children = multiprocessing.process._children  # type: ignore[attr-defined]
    children -= {child for child in children if child.name == WORKERS_NAME}


_exit_hooks.drain_before_earlier_hooks()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_parents_processes)
