"""A limit on another controller, by the CPU and memory that the process uses."""

import copy
import math
from numbers import Real
from time import monotonic
from typing import Self

from ewp._stats import Stats
from ewp.controllers._protocol import PoolController, check_controller, for_pool

SHORTEST_CPU_WINDOW = 0.08  # seconds; the system counts CPU time in ticks of 10 to 16 ms
RECOVERY = 1.1  # how the allowance grows each cycle, once the process is under its limits


class ResourceController:
    """Follows `inner`, but takes workers away while the process is over a limit.

    max_cpu: in cores, so 1.5 is what `top` shows as 150%.
    max_memory: resident bytes.

    Workers come back gradually, or the process would go straight over again. One always stays.
    """

    _allowance: float

    def __init__(
        self,
        inner: PoolController,
        *,
        max_cpu: float | None = None,
        max_memory: float | None = None,
    ) -> None:
        check_controller(inner, "inner")
        if max_cpu is None and max_memory is None:
            raise ValueError("ResourceController needs max_cpu, max_memory or both")
        self._inner = inner
        self._max_cpu = _limit(max_cpu, "max_cpu")
        self._max_memory = _limit(max_memory, "max_memory")
        self._begin()

    def for_pool(self, stats: Stats) -> Self:
        """A copy with its own readings, of the process that it is in."""
        fresh = copy.copy(self)
        fresh._inner = for_pool(self._inner, stats)
        fresh._begin()
        return fresh

    def desired_workers(self, stats: Stats) -> int:
        if monotonic() - self._cpu_read_at >= SHORTEST_CPU_WINDOW:
            self._read_cpu()
        memory = self._process.memory_info().rss
        strain = max(self._cores / self._max_cpu, memory / self._max_memory)
        if strain > 1:
            self._allowance = max(min(self._allowance, stats.workers // strain), 1)
        else:
            self._allowance *= RECOVERY
        wanted = self._inner.desired_workers(stats)
        return int(self._allowance) if wanted > self._allowance else wanted

    def _begin(self) -> None:
        try:
            import psutil
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                "ResourceController needs psutil: "
                "install elastic-worker-pool with the `resources` extra",
                name=error.name,
            ) from error
        self._process = psutil.Process()
        self._allowance = math.inf
        self._read_cpu()

    def _read_cpu(self) -> None:
        self._cores = self._process.cpu_percent() / 100  # since the last call; 0 at the first
        self._cpu_read_at = monotonic()


def _limit(value: object, name: str) -> float:
    if value is None:
        return math.inf
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not float(value) > 0:
        raise ValueError(f"{name} must be more than zero, not {value!r}")
    return float(value)
