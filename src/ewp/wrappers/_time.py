"""Time limits."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

from ewp import _checks
from ewp._core import Call, Task
from ewp.wrappers._wrap import Decorator, Steps, decorator

if TYPE_CHECKING:
    from ewp._checks import Duration


def timeout(duration: Duration) -> Decorator:
    """Fail with `JobTimeout`, and cancel the job's token, `duration` after the start.

    A thread cannot be killed: the call keeps its keys, and holds up a retry, until it returns.
    """
    seconds = _checks.positive_seconds(duration, "duration")

    def steps(job: Task, call: Call) -> Steps:
        return (yield call.within(seconds))

    return decorator(steps)


def deadline(when: datetime) -> Decorator:
    """As `timeout`, but at a moment, also in the queue. A naive datetime is local time."""
    if not isinstance(when, datetime):
        raise TypeError(f"when must be a datetime, not {when!r}")
    with suppress(ValueError, OverflowError, OSError):  # the ends of the calendar have no zone
        when = when.astimezone()  # once, as it takes longer than a small job

    def steps(job: Task, call: Call) -> Steps:
        return (yield call.until(when))

    return decorator(steps, at_submit=True)
