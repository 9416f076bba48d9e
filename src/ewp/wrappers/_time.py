"""Time limits."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ewp import _checks
from ewp._core import Call, Task, timestamp_of
from ewp.wrappers._wrap import Decorator, Steps, decorator

if TYPE_CHECKING:
    from datetime import datetime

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
    timestamp = timestamp_of(when)  # once, as it takes longer than a small job

    def steps(job: Task, call: Call) -> Steps:
        return (yield call._until(when, timestamp))

    return decorator(steps, at_submit=True)
