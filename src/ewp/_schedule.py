"""Recurring jobs."""

from __future__ import annotations

from contextvars import copy_context

from ewp import _checks
from ewp._core import Call
from ewp._errors import PoolClosed

TYPE_CHECKING = False
if TYPE_CHECKING:
    import concurrent.futures
    from collections.abc import Callable
    from typing import Any, Self

    from ewp._checks import Duration
    from ewp._core import Future, Timer
    from ewp._supervisor import Supervisor

_LONGEST = 1e9  # seconds; as good as never


class Schedule:
    """A job that recurs: see `Pool.every`. As a context manager, it is cancelled on leaving."""

    __module__ = "ewp"

    def __init__(
        self,
        pool: object,
        supervisor: Supervisor,
        interval: Duration,
        fn: Callable[..., object],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        seconds = _checks.positive_seconds(interval, "interval")
        _checks.plain_function(fn, "fn")
        self._pool = pool  # one that is dropped shuts down
        self._supervisor = supervisor
        self._engine = supervisor.engine
        self._call = Call(fn, *args, **kwargs)
        self._context = copy_context()
        # Whole nanoseconds, so that no error adds up.
        self._interval = max(round(min(seconds, _LONGEST) * 1e9), 1)
        self._due = self._now()
        self._cancelled = False
        self._timer: Timer | None = None
        self._turn: Future[object] | None = None
        self._stray: concurrent.futures.Future[Any] | None = None
        supervisor.schedules[self] = None
        try:
            if self._engine.closed:
                raise supervisor.refusal()
            self._set_timer()
        except BaseException:
            self.cancel()
            raise

    @property
    def active(self) -> bool:
        """False once it has been cancelled, or its pool shut down."""
        return self in self._supervisor.schedules

    def cancel(self) -> None:
        """Start no more turns. One that is running goes on."""
        self._cancelled = True
        # A shutdown finishes every job that was accepted.
        if (turn := self._turn) is not None and not self._engine.closed:
            turn.cancel()
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.cancel()

    def __repr__(self) -> str:
        state = f"every {self._interval / 1e9:g} s" if self.active else "ended"
        return f"<ewp.Schedule {self._call.name}, {state}>"

    def _end(self) -> None:
        """Start no more turns, and let one that has been accepted finish."""
        self._supervisor.schedules.pop(self, None)
        timer, self._timer = self._timer, None  # it refers back, and the cycle would keep the args
        if timer is not None:
            timer.cancel()
        self._pool = None

    def _now(self) -> int:
        return round(self._engine.clock.now() * 1e9)

    def _set_timer(self) -> None:
        """At any time a schedule has a timer or a turn, never both."""
        now = self._now()
        self._due += self._interval * (max(now - self._due, 0) // self._interval + 1)
        timer = self._engine.clock.call_later((self._due - now) / 1e9, self._begin_turn)
        self._timer = timer
        if not self.active:
            timer.cancel()
            self._timer = None

    def _begin_turn(self) -> None:
        if self._cancelled or not self.active:
            return
        if self._stray is not None and not self._stray.done():  # a turn timed out, but still runs
            self._set_timer()
            return
        call = self._call
        try:
            self._turn = turn = self._context.copy().run(
                self._engine.begin_turn, call.fn, call.args, call.kwargs
            )
        except PoolClosed:
            self.cancel()
        except Exception as error:  # no thread could be started; the next turn may fare better
            self._set_timer()
            self._supervisor.report(error, None)
        else:
            turn.add_done_callback(self._end_turn)
            if self._cancelled:
                self.cancel()

    def _end_turn(self, turn: Future[object]) -> None:
        self._turn, self._stray = None, turn._stray
        if self.active:
            self._set_timer()
