"""Failing fast while something is down."""

from __future__ import annotations

import sys
from collections import deque
from contextvars import ContextVar
from traceback import format_exception_only
from typing import TYPE_CHECKING

from ewp import _checks
from ewp._core import Call, Clock, KeyTable, Place, Task, as_seconds
from ewp._errors import CircuitOpen
from ewp.wrappers._retry import matcher
from ewp.wrappers._wrap import Decorator, Steps, decorator

if TYPE_CHECKING:
    from ewp._checks import Duration
    from ewp.wrappers._retry import Errors

_probe_marks: ContextVar[tuple[object, ...]] = ContextVar("ewp_probes", default=())
"""Of the latest probes that began in this context, which the jobs that they submit inherit."""
_DEEPEST_PROBES = 8


def circuit_breaker(
    failures: int = 5, cooldown: Duration = 30, *, on: Errors = Exception
) -> Decorator:
    """After that many `failures` in a row, fail with `CircuitOpen` and make no call.

    After `cooldown`, one call goes through: its success closes the circuit, and its failure
    starts another cooldown. All functions under one `circuit_breaker(...)` share the circuit.

    on: the exception classes that count as failures, or a predicate of the exception.
    """
    return decorator(_Breaker(failures, cooldown, on).steps)


class _Spell:
    """From one closing of the circuit to the next. A call counts only in the spell it began in."""

    def __init__(self, failures: int) -> None:
        self.streak: deque[None] = deque(maxlen=failures)  # a counter that needs no lock
        self.open_until: float | None = None
        self.clock: Clock | None = None  # that `open_until` is on
        self.cause = ""
        self.probe_mark: object = None  # while a probe is under way


class _Breaker:
    def __init__(self, failures: int, cooldown: Duration, on: Errors) -> None:
        self._failures = _checks.count(failures, "failures", 1, sys.maxsize)
        self._cooldown = as_seconds(cooldown, "cooldown")
        self._counts = matcher(on)
        self._spell = _Spell(self._failures)
        self._probes = KeyTable()

    def steps(self, job: Task, call: Call) -> Steps:
        spell: _Spell | None = None
        probe: Place | None = None

        def admit() -> None:
            nonlocal spell, probe
            current = self._spell
            if current.open_until is not None:
                if current.probe_mark in _probe_marks.get():
                    return  # part of the probe, whose outcome alone counts
                probe = self._probes.try_take(job, current)
                why = "another call is testing it" if probe is None else self._cooling(job)
                if why is not None:
                    refusal = CircuitOpen(f"{call.name} was not called: {why}")
                    refusal._refused_job = id(job)  # an outer breaker has just admitted it
                    raise refusal
            spell = current
            if probe is not None:
                spell.probe_mark = mark = object()
                _probe_marks.set((mark, *_probe_marks.get()[:_DEEPEST_PROBES]))

        # Inner wrappers may make the job wait, so it is judged again when it really starts.
        if (why := self._cooling(job)) is not None:
            raise CircuitOpen(f"{call.name} was not called: {why}")
        job.before_call(admit)
        try:
            value = yield call
        except BaseException as error:
            was_refused = isinstance(error, CircuitOpen) and error._refused_job == id(job)
            if spell is not None and not was_refused and self._counts(error):
                self._note_failure(job, spell, error, probe is not None)
            raise
        else:
            if probe is not None:
                if spell is self._spell:  # or another probe has closed it since
                    self._spell = _Spell(self._failures)
            elif spell is not None:
                spell.streak.clear()
            return value
        finally:
            if probe is not None:
                if spell is not None:
                    spell.probe_mark = None
                probe.release()  # now: a probe that timed out may never return

    def _cooling(self, job: Task) -> str | None:
        """Why no call may be made yet, if none may."""
        spell = self._spell
        if spell.open_until is None or spell.clock is not job.clock:  # as in a later test
            return None
        left = spell.open_until - job.clock.now()
        return f"its circuit is open for {left:.3g} s, after {spell.cause}" if left > 1e-9 else None

    def _note_failure(self, job: Task, spell: _Spell, error: BaseException, probed: bool) -> None:
        spell.streak.append(None)
        if probed or (spell.open_until is None and len(spell.streak) == self._failures):
            # As text, since the error holds the arguments of its call.
            spell.clock, spell.cause = job.clock, format_exception_only(error)[0].strip()[:200]
            spell.open_until = job.clock.now() + self._cooldown
