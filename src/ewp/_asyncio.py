"""Awaiting jobs, room and shutdown without blocking an event loop."""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from ewp import _checks
from ewp._core import Engine, Future, Lookout, holding, stand_in

if TYPE_CHECKING:
    from ewp._leftovers import Leftovers
    from ewp._supervisor import Supervisor

T = TypeVar("T")


def _call_on(loop: asyncio.AbstractEventLoop, fn: Callable[..., object], *args: object) -> None:
    try:
        loop.call_soon_threadsafe(fn, *args)
    except RuntimeError:
        if not loop.is_closed():
            raise


def relay_for(callback: Callable[..., object]) -> object:
    """What calls it on the running loop. Always the same object, so that it can be removed."""
    if "_ewp_relay" not in vars(callback):
        vars(callback)["_ewp_relay"] = partial(_call_on, asyncio.get_running_loop(), callback)
    return vars(callback)["_ewp_relay"]


class _Inbox:
    """Carries news of ended jobs to one loop, waking it once for all that arrive meanwhile."""

    __slots__ = ("__weakref__", "arrived", "delivered", "has_relays", "is_due", "loop", "newest")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.arrived: deque[_Waiter | _Relay] = deque()
        self.delivered = 0
        self.has_relays = False
        self.is_due = False  # whether the loop is going to `collect`
        self.newest: Future[Any] | None = None
        _inboxes[id(loop)] = self

    def expect(self, future: Future[Any]) -> None:
        """Look in once unasked, since waking a loop costs far more than a tiny job."""
        if self.newest is None:
            self.loop.call_soon(self.collect)
            self.loop.call_soon(self.collect)  # Ctrl-C can make a loop drop one callback
            self.is_due = True
        self.newest = future

    def post(self, watcher: _Waiter | _Relay) -> None:
        self.arrived.append(watcher)
        if not self.is_due:
            self.is_due = True
            _call_on(self.loop, self.collect)

    def collect(self) -> None:
        newest, self.newest = self.newest, None
        try:
            if newest is not None:
                newest._linger()
            self.is_due = False  # first, so that nothing arrives unannounced after the last look
            if not self.has_relays:
                self.deliver(self.delivered + len(self.arrived))
            elif self.arrived:  # as with the stdlib, behind what their jobs have sent to the loop
                self.loop.call_soon(self.deliver, self.delivered + len(self.arrived))
        except BaseException:  # Ctrl-C
            self.loop.call_soon(self.collect)
            raise

    def deliver(self, total: int) -> None:
        try:
            while self.delivered < total and self.arrived:
                self.delivered += 1
                self.arrived.popleft().wake()
        except BaseException:  # Ctrl-C, or a callback's error: the others still get their news
            self.loop.call_soon(self.collect)
            raise


# By the id of the loop. Only those who wait keep an inbox, and so its loop, alive.
_inboxes: WeakValueDictionary[int, _Inbox] = WeakValueDictionary()


class _Relay:
    """A done-callback that makes another on a loop."""

    __slots__ = ("callback", "ended", "inbox")

    def __init__(self, inbox: _Inbox, callback: Callable[[Future[Any]], object]) -> None:
        self.inbox, self.callback = inbox, callback

    def __call__(self, ended: Future[Any]) -> None:
        self.ended = ended
        self.inbox.post(self)

    def wake(self) -> None:
        self.callback(self.ended)


def by_inbox(future: Future[Any], callback: Callable[[Future[Any]], object]) -> object:
    """For the callback of `wrap_future`, and so of `run_in_executor`, which wakes the loop."""
    loop, cells = asyncio._get_running_loop(), callback.__closure__ or ()
    if loop is None or not any(cell.cell_contents is loop for cell in cells):
        return callback  # it is for another loop
    if sys.version_info < (3, 14) and callback.__name__ == "_call_set_state":
        # There it would wake the loop even from the loop's own thread.
        free = dict(zip(callback.__code__.co_freevars, cells, strict=True))
        callback = partial(free["_set_state"].cell_contents, free["destination"].cell_contents)
    inbox = _inboxes.get(id(loop)) or _Inbox(loop)
    inbox.has_relays = True
    inbox.expect(future)
    return _Relay(inbox, callback)


class _Waiter(asyncio.Future[None]):
    """Watches a future as `concurrent.futures.wait` does, so a job can await its own child."""

    __slots__ = ("inbox", "watched")

    inbox: _Inbox
    watched: Future[Any]

    def add_result(self, _future: object) -> None:
        self.inbox.post(self)

    add_exception = add_cancelled = add_result

    def wake(self) -> None:
        if not self.done():
            self.set_result(None)

    def cancel(self, msg: object = None) -> bool:
        """Not when the task next runs: others that are cancelled with it may free a worker."""
        if not self.done():
            self.watched.cancel()
        return super().cancel(msg)


async def outcome_of(future: Future[T], run_on: asyncio.AbstractEventLoop | None = None) -> T:
    """The job's value or error. Cancelling the task cancels the job, or else its token.

    run_on: the running loop, given by `run` alone.
    """
    if not future.done():
        loop = run_on or asyncio.get_running_loop()
        inbox = _inboxes.get(id(loop))
        waiter = _Waiter(loop=loop)
        waiter.inbox, waiter.watched = inbox or _Inbox(loop), future
        waiters: Any = future._waiters
        try:
            if inbox is None:  # there are no other jobs to gather with this one
                future._linger()
            else:
                inbox.expect(future)
            waiters.append(waiter)
            await (asyncio.sleep(0) if future.done() else waiter)
        except asyncio.CancelledError:
            future.interrupt()
            raise
        finally:
            waiters.remove(waiter)
            del waiters, waiter.watched  # they hold the future, which the collector may not see
    elif run_on is not None:  # a loop of quick jobs must not starve other tasks
        await asyncio.sleep(0)
    if future.cancelled():
        if run_on is not None:  # nobody asked the task to stop; a TaskGroup would count it as done
            raise concurrent.futures.CancelledError("the pool was stopped before the job was done")
        raise asyncio.CancelledError("the job was cancelled")
    try:
        return future.result()
    except asyncio.CancelledError as error:  # would pass for the task's own, and go unseen
        raise concurrent.futures.CancelledError("the job raised CancelledError") from error
    except StopIteration as error:
        raise RuntimeError("the job raised StopIteration") from error
    finally:
        del future  # the traceback holds this frame, and the future holds the error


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


def _join_line(
    engine: Engine, turn: Future[Future[T]], offer: Callable[[], Future[T] | None]
) -> _Line:
    """Needs the lock."""
    if (line := _lines.get(engine)) is None:
        line = _Line(engine)
        stand_in(line.serve)
        _lines[engine] = line
    line.turns[turn] = offer
    return line


async def _submit_in_turn(engine: Engine, offer: Callable[[], Future[T] | None]) -> Future[T]:
    turn: Future[Future[T]] = _Turn()
    line = holding(_lock, _join_line, engine, turn, offer)
    try:
        return await outcome_of(turn)
    except asyncio.CancelledError:
        holding(_lock, line.leave, turn)
        if not turn.cancelled() and turn.exception() is None:
            turn.result().interrupt()
        raise


async def run(
    engine: Engine, fn: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> T:
    loop = asyncio.get_running_loop()  # under trio, fail before the job is accepted
    future = None if engine in _lines else engine.offer(fn, args, kwargs)
    if future is None and engine.inside:  # let in over the bound, so this does not wait
        future = engine.schedule(0, fn, args, kwargs)
    elif future is None:
        _checks.function(fn, "fn")
        offer = partial(copy_context().run, engine.offer, fn, args, kwargs)
        future = await _submit_in_turn(engine, offer)
    try:
        return await outcome_of(future, loop)
    finally:
        del future  # as in `outcome_of`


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
        await outcome_of(stand_in(supervisor.wait, timeout))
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
