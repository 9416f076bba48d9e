"""Running jobs, and awaiting room and shutdown, without blocking an event loop."""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from ewp import _checks
from ewp._core import Engine, Future, Lookout, Waiter, call_on, holding, inbox_of, stand_in

if TYPE_CHECKING:
    from ewp._leftovers import Leftovers
    from ewp._supervisor import Supervisor


def relay_for(callback: Callable[..., object]) -> object:
    """What calls it on the running loop. Always the same object, so that it can be removed."""
    if "_ewp_relay" not in vars(callback):
        vars(callback)["_ewp_relay"] = partial(call_on, asyncio.get_running_loop(), callback)
    return vars(callback)["_ewp_relay"]


def by_inbox(future: Future[Any], callback: Callable[[Future[Any]], object]) -> object:
    """For the callback of `wrap_future`, and so of `run_in_executor`, which wakes the loop."""
    loop, cells = asyncio._get_running_loop(), callback.__closure__ or ()
    if loop is None or not any(cell.cell_contents is loop for cell in cells):
        return callback  # it is for another loop
    inbox = inbox_of(loop)
    inbox.expect(future)
    return partial(inbox.relay, callback)


class _Turn(Future[Any]):
    """A future for the future of a job that waits for room."""

    def cancel(self) -> bool:
        if not (cancelled := super().cancel()) and self.done() and self.exception() is None:
            self.result().cancel()
        return cancelled


class _Line:
    """The calls that wait for room in one pool. A spare thread submits them, in order.

    The line exists for as long as its thread.
    """

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.lookout = Lookout(engine)
        self.turns: OrderedDict[Future[Future[Any]], Callable[[], Future[Any] | None]]
        self.turns = OrderedDict()

    def serve(self) -> None:
        while True:
            with _lock:
                if not self.turns:
                    del _lines[self.engine]
                    return
                turn, offer = next(iter(self.turns.items()))
            if turn.cancelled() or _take_turn(turn, offer):
                with _lock:
                    self.turns.pop(turn, None)
            else:
                self.lookout.wait()

    def leave(self, turn: Future[Future[Any]]) -> None:
        """Needs the lock."""
        self.turns.pop(turn, None)
        if not self.turns:
            self.lookout.call_off()


_lines: dict[Engine, _Line] = {}
_lock = threading.Lock()  # guards `_lines` and their turns


def _take_turn(turn: Future[Future[Any]], offer: Callable[[], Future[Any] | None]) -> bool:
    """False if the pool is still full."""
    future = None
    try:
        try:
            future = offer()
        except BaseException as error:
            turn.set_exception(error)
            return True
        if future is None:
            return False
        turn.set_result(future)
    except concurrent.futures.InvalidStateError:  # the task was cancelled just now
        if future is not None:
            future.interrupt()
    return True


def _join_line[T](
    engine: Engine, turn: Future[Future[T]], offer: Callable[[], Future[T] | None]
) -> _Line:
    """Needs the lock."""
    if (line := _lines.get(engine)) is None:
        line = _Line(engine)
        stand_in(line.serve)
        _lines[engine] = line
    line.turns[turn] = offer
    return line


async def _submit_in_turn[T](engine: Engine, offer: Callable[[], Future[T] | None]) -> Future[T]:
    turn: Future[Future[T]] = _Turn()
    line = holding(_lock, _join_line, engine, turn, offer)
    try:
        return await turn
    except asyncio.CancelledError:
        holding(_lock, line.leave, turn)
        if not turn.cancelled() and turn.exception() is None:
            turn.result().interrupt()
        raise


def run[T](
    engine: Engine, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Awaitable[T]:
    loop = asyncio.get_running_loop()  # under trio, fail before the job is accepted
    future = None if engine in _lines else engine.offer(fn, args, kwargs)
    if future is None and engine.inside:  # let in over the bound, so this does not wait
        future = engine.schedule(0, fn, args, kwargs)
    if future is not None:
        return Waiter(future, loop)
    _checks.function(fn, "fn")
    return _run_in_turn(engine, partial(copy_context().run, engine.offer, fn, args, kwargs), loop)


async def _run_in_turn[T](
    engine: Engine, offer: Callable[[], Future[T] | None], loop: asyncio.AbstractEventLoop
) -> T:
    # In no variable: the traceback holds this frame, and the future holds the error.
    return await Waiter(await _submit_in_turn(engine, offer), loop)


async def shutdown(
    supervisor: Supervisor, wait: bool, cancel_futures: bool, timeout: float | None
) -> Leftovers:
    """If the task is cancelled, the shutdown goes on, and a later one returns its leftovers."""
    if not wait or supervisor.engine.inside:
        return supervisor.shutdown(wait, cancel_futures, timeout)
    if timeout is None:
        timeout = supervisor.shutdown_timeout
    began = perf_counter()
    if cancel_futures:
        supervisor.cancel_queued(supervisor.unclaimed)
    supervisor.close()
    try:  # the spare thread only waits, so it never holds leftovers that nobody will take
        await stand_in(supervisor.wait, timeout)
    except asyncio.CancelledError:
        if timeout is not None:
            supervisor.terminate_after(max(began + timeout - perf_counter(), 0))
        raise
    return supervisor.shutdown(True, False, 0)


async def leave(
    supervisor: Supervisor, error: BaseException | None, ashutdown: Callable[[], Awaitable[object]]
) -> None:
    """The end of an `async with` block. Under asyncio, Ctrl-C arrives as a cancellation."""
    if isinstance(error, asyncio.CancelledError) or supervisor.is_stopped_by(error):
        supervisor.interrupt()
        return
    try:
        await ashutdown()
    except asyncio.CancelledError:
        supervisor.interrupt()
        raise


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _lines.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
