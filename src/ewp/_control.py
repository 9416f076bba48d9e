"""The cycle that asks a pool's controller for a size and gives it to the engine."""

from __future__ import annotations

import threading
import weakref
from operator import index

from ewp._core import errand, holding, system_clock
from ewp._errors import logger
from ewp.controllers._protocol import check_controller, for_pool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ewp._core import Timer
    from ewp._stats import Stats
    from ewp._supervisor import Supervisor
    from ewp.controllers import PoolController


class ControlLoop:
    """Runs while the pool has workers, paused and closing pools included.

    Each cycle sets the timer for the next, so cycles never overlap.
    """

    def __init__(self, supervisor: Supervisor, controller: PoolController, interval: float) -> None:
        check_controller(controller, "controller")
        self._supervisor = weakref.ref(supervisor)
        self._given = controller
        self._interval = interval
        self.renew_controller(supervisor.stats())
        self.reset()

    def reset(self) -> None:
        """Begin at the smallest size, on an engine that has no worker yet."""
        supervisor = self._supervisor()
        assert supervisor is not None
        self._lock = threading.RLock()  # signal handlers and finalizers may resize
        self._timer: Timer | None = None  # stays set during the cycle that it starts
        self._size = supervisor.bounds[0]
        self.apply()

    def renew_controller(self, stats: Stats) -> None:
        self._controller = for_pool(self._given, stats)

    def apply(self, wanted: int | None = None) -> None:
        """Bring a new size, or else the present one, into the pool's range and into effect."""
        if (supervisor := self._supervisor()) is None:
            return
        before, size = holding(self._lock, self._set_size, supervisor, wanted)
        if size != before:
            logger.debug("%s: size %d -> %d", supervisor.name, before, size)

    def ensure_running(self) -> None:
        """Call once a worker has been counted."""
        holding(self._lock, self._start_timer)

    def stop_if_unneeded(self) -> None:
        """Call once a worker has left. A cycle that is under way will see for itself."""
        holding(self._lock, self._stop_timer)

    def _set_size(self, supervisor: Supervisor, wanted: int | None) -> tuple[int, int]:
        before, bounds = self._size, None
        while bounds != supervisor.bounds:  # once more if a resize re-entered
            bounds = least, most = supervisor.bounds
            self._size = size = min(max(before if wanted is None else wanted, least), most)
            supervisor.engine.set_bounds(size, size, most)
        return before, size

    def _start_timer(self) -> None:
        if self._timer is None:
            self._set_timer()

    def _stop_timer(self) -> None:
        if self._timer is not None and not _needed(self._supervisor()) and self._timer.cancel():
            self._timer = None

    def _set_timer(self) -> None:
        self._timer = None
        supervisor = self._supervisor()
        if supervisor is None or not _needed(supervisor):
            return
        engine = supervisor.engine
        # A slow controller must not hold up the timer thread, which all pools share.
        fire = self._cycle_elsewhere if engine.clock is system_clock else self._cycle
        try:
            self._timer = engine.clock.call_later(self._interval, fire)
        except RuntimeError, MemoryError:
            # No timer thread. Grow on demand meanwhile: each new worker tries again.
            least, most = supervisor.bounds
            engine.set_bounds(least, most, most)

    def _cycle_elsewhere(self) -> None:
        errand(self._cycle)

    def _cycle(self) -> None:
        if (supervisor := self._supervisor()) is None:
            return
        engine = supervisor.engine
        try:
            if _needed(supervisor):
                self.apply(self._ask(supervisor))
        except BaseException as error:
            supervisor.report(error, None)
        finally:
            if engine is supervisor.engine:  # else this is a forked child, with its own cycle
                holding(self._lock, self._set_timer)

    def _ask(self, supervisor: Supervisor) -> int:
        answer = self._controller.desired_workers(supervisor.stats())
        if isinstance(answer, bool) or not hasattr(answer, "__index__"):
            kind = type(self._controller).__name__
            raise TypeError(f"{kind}.desired_workers must return an integer, not {answer!r}")
        return index(answer)


def _needed(supervisor: Supervisor | None) -> bool:
    if supervisor is None or supervisor.terminated:
        return False
    engine = supervisor.engine
    counts = engine.counts()
    # An abandoned worker counts, since it rejoins without notice when its call returns.
    staffed = counts["workers"] + counts["abandoned_workers"] > 0
    return staffed and not (engine.closed and engine.drained)
