"""Help for testing code that uses ewp."""

from datetime import timedelta

from ewp._core import Clock

__all__ = ["ManualClock"]


class ManualClock(Clock):
    """A clock for `Pool(clock=...)` that moves only when told to.

    It governs delays, backoff, timeouts, deadlines, rates, schedules and control cycles.
    Waits that block a caller, such as `result(timeout)`, and idle workers keep real time.
    """

    def __init__(self) -> None:
        super().__init__(manual=True)

    def advance(self, duration: float | timedelta) -> None:
        """Move on, firing each timer that falls due, in order, on this thread."""
        self._advance(duration)
