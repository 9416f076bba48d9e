"""Controllers that look the size up in a table of load levels."""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from itertools import pairwise
from numbers import Real
from typing import NamedTuple, Self, SupportsInt

from ewp import _checks
from ewp._stats import Stats


class LoadLevel(NamedTuple("LoadLevel", [("load", float), ("growth", float)])):
    """From this `load` up, use this share of the workers between the minimum and the maximum."""

    __slots__ = ()

    def __new__(cls, load: float, growth: float) -> Self:
        return super().__new__(cls, _share(load, "load"), _share(growth, "growth"))


def _share(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"a level's {name} must be a number, not {value!r}")
    if not (value <= 1 and not value < 0):
        raise ValueError(f"a level's {name} must be from 0 to 1, not {value!r}")
    return float(value)


def _as_meant(share: float) -> Fraction:
    """7/100 for 0.07 and 1/3 for 0.333..., which floats only come close to."""
    return Fraction(share).limit_denominator(10**9)


def _sorted_levels(levels: Iterable[tuple[float, float]]) -> tuple[LoadLevel, ...]:
    try:
        pairs = [(load, growth) for load, growth in levels]
    except (TypeError, ValueError) as error:
        raise TypeError(f"levels must be (load, growth) pairs, not {levels!r}") from error
    ordered = sorted(LoadLevel(*pair) for pair in pairs)
    if not ordered:
        raise ValueError("levels must not be empty")
    for lower, higher in pairwise(ordered):
        if lower.load == higher.load:
            raise ValueError(f"levels has the load {lower.load} twice")
    return tuple(ordered)


DEFAULT_LEVELS = ((0.1, 0.25), (0.25, 0.5), (0.5, 0.75), (0.75, 1.0))


class _LevelController:
    def __init__(
        self, levels: Iterable[tuple[float, float]] | None, rounding: Callable[[float], SupportsInt]
    ) -> None:
        _checks.function(rounding, "rounding")
        self._levels = _sorted_levels(DEFAULT_LEVELS if levels is None else levels)
        self._highest_first = [
            (float(_as_meant(load)), _as_meant(growth)) for load, growth in reversed(self._levels)
        ]
        self._rounding = rounding

    @property
    def levels(self) -> tuple[LoadLevel, ...]:
        """The levels, by rising load."""
        return self._levels

    def for_pool(self, stats: Stats) -> Self:
        """Refuse a pool that has no capacity to measure its load against."""
        self._require_capacity(stats)
        return self

    def _require_capacity(self, stats: Stats) -> None:
        if stats.capacity is None:
            raise ValueError(
                f"{type(self).__name__} needs a bounded pool, as load is a share of the "
                "capacity: capacity must not be None"
            )

    def _target(self, stats: Stats) -> int:
        self._require_capacity(stats)
        load = stats.load
        growth = next((growth for level, growth in self._highest_first if load >= level), 0)
        extra = float(growth * (stats.max_workers - stats.min_workers))
        return stats.min_workers + int(self._rounding(extra))


class AgileController(_LevelController):
    """Goes straight to `min + rounding(growth * (max - min))`, by the highest level reached."""

    def __init__(
        self,
        levels: Iterable[tuple[float, float]] | None = None,
        *,
        rounding: Callable[[float], SupportsInt] = math.ceil,
    ) -> None:
        super().__init__(levels, rounding)

    def desired_workers(self, stats: Stats) -> int:
        return self._target(stats)


class RigidController(_LevelController):
    """Has the target of `AgileController`, and nears it by `max_changes_per_cycle` at most."""

    def __init__(
        self,
        levels: Iterable[tuple[float, float]] | None = None,
        *,
        max_changes_per_cycle: int = 1,
        rounding: Callable[[float], SupportsInt] = round,
    ) -> None:
        super().__init__(levels, rounding)
        self._step = _checks.count(max_changes_per_cycle, "max_changes_per_cycle", 0)

    def desired_workers(self, stats: Stats) -> int:
        return min(max(self._target(stats), stats.workers - self._step), stats.workers + self._step)
