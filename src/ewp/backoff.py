"""How long `retry` waits. Each of these makes a function from the retry's number to seconds."""

from __future__ import annotations

import math
import sys
from random import SystemRandom

from ewp import _checks
from ewp._core import as_seconds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ewp._checks import Duration

__all__ = ["exponential", "fibonacci", "jitter"]

# Not the shared generator: processes that were seeded alike would retry in step.
_random = SystemRandom().random


def exponential(unit: Duration = 1.0, cap: Duration = 60.0) -> Callable[[int], float]:
    """1, 1, 2, 4, 8... units, so that the total waited doubles. No wait is above `cap`."""
    step, most = _finite(unit, "unit"), _finite(cap, "cap")
    return lambda n: _doubled(step, max(_number(n) - 2, 0), most)


def fibonacci(unit: Duration = 1.0, cap: Duration = 60.0) -> Callable[[int], float]:
    """0, 1, 1, 2, 3... units. No wait is above `cap`."""
    step, most = _finite(unit, "unit"), _finite(cap, "cap")

    def wait(n: int) -> float:
        this, following = 0.0, step
        for _ in range(_number(n) - 1):
            if this >= most or not following:
                break
            this, following = following, this + following
        return min(this, most)

    return wait


def jitter(unit: Duration = 1.0, cap: Duration = 60.0) -> Callable[[int], float]:
    """A random wait of up to 2, 4, 8... units, and never above `cap`."""
    step, most = _finite(unit, "unit"), _finite(cap, "cap")
    return lambda n: _random() * _doubled(step, _number(n), most)


def _doubled(seconds: float, times: int, most: float) -> float:
    if seconds and math.frexp(seconds)[1] + times > sys.float_info.max_exp:
        return most
    return min(math.ldexp(seconds, times), most)


def _number(n: int) -> int:
    return _checks.count(n, "n", 1)


def _finite(duration: Duration, name: str) -> float:
    seconds = as_seconds(duration, name)
    if seconds == math.inf:
        raise ValueError(f"{name} must be finite")
    return seconds
