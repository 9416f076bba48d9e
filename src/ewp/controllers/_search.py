"""The search for the best size of a pool that has a backlog.

Each step is a generator that yields the size it wants and is sent the next cycle's `Sample`.

    climb    take long strides for as long as they pay
    narrow   halve the gaps on either side of the best size so far
    hold     stay there, until the load changes or it is time to probe a neighbour
"""

import itertools
import math
from collections.abc import Generator
from typing import NoReturn, TypeAlias, TypeVar

from ewp.controllers._sample import BUSY, Sample, advantage, collapsed, differ, doubt

T = TypeVar("T")
Step: TypeAlias = Generator[int, Sample, T]

STRIDE = 4.0
CLOSE_ENOUGH = 1.15  # sizes nearer than this ratio are not told apart
HOLD_SECONDS = 0.8
UP, DOWN = 1, -1
PROBES = (UP, DOWN, UP)  # mostly up: a service that can take more gives no sign of it
PROBE_STEPS = (1.12, 1.25, 1.6)


class Search:
    """`least` and `most` are the sizes that may be tried, and can change between cycles."""

    def __init__(self, least: int, most: int, cpus: int) -> None:
        self.least, self.most = least, most
        self._cpus = cpus
        self._latest: Sample | None = None
        self._tried: dict[int, Sample] = {}

    def run(self, size: int) -> Step[NoReturn]:
        while True:
            best = yield from self._measure(size)
            self._tried = {best.size: best}
            first = best
            best = yield from self._climb(best, self._stride(best))
            if best is first:
                best = yield from self._climb(best, 1 / STRIDE)
            best = yield from self._narrow(best)
            size = yield from self._hold(best)

    def _climb(self, best: Sample, factor: float) -> Step[Sample]:
        while (size := self._neighbour(best, factor)) != best.size:
            winner = yield from self._challenge(best, size)
            if winner is best:
                break
            best = winner
            factor = min(factor**3, self._stride(best)) if factor > 1 else max(factor**3, 1 / STRIDE)
        return best

    def _narrow(self, best: Sample) -> Step[Sample]:
        while True:
            below = max((size for size in self._tried if size < best.size), default=best.size)
            above = min((size for size in self._tried if size > best.size), default=best.size)
            # A worker gets no faster in a larger pool, so fewer than this cannot match the best.
            fewest = max(below * best.rate / self._tried[below].rate, below)
            gaps = [(above / best.size, above), (best.size / fewest, fewest)]
            sizes = [
                size
                for gap, edge in sorted(gaps, reverse=True)
                if gap > CLOSE_ENOUGH
                and (size := round(math.sqrt(edge * best.size))) not in self._tried
                and self.least <= size <= self.most
            ]
            if not sizes:
                return best
            best = yield from self._challenge(best, sizes[0])

    def _hold(self, best: Sample) -> Step[int]:
        """Returns the size to start again from, once the load has changed."""
        directions, ties = itertools.cycle(PROBES), {UP: 0, DOWN: 0}
        while True:
            recent = Sample(best.size)
            while recent.seconds < HOLD_SECONDS or recent.jobs < 24 * best.size:
                sample = yield from self._measure(best.size, best)
                if differ(sample, best):
                    sample = yield from self._measure(best.size, best)
                    if differ(sample, best):
                        return self._guess(best, sample)
                recent += sample
            self._tried = {recent.size: recent}
            direction = next(directions)
            step = PROBE_STEPS[ties[direction] % len(PROBE_STEPS)]
            best = yield from self._climb(recent, step**direction)
            # A short step costs little beside a sharp peak, but shows nothing on a gentle slope.
            trials = [trial for trial in self._tried.values() if trial is not best]
            tied = not all(_decisive(trial, best) for trial in trials)
            ties[direction] = ties[direction] + 1 if tied else 0
            if best is not recent:
                best = yield from self._narrow(best)

    def _guess(self, before: Sample, after: Sample) -> int:
        """Start low after a collapse, since an overloaded pool is slow to measure."""
        if after.rate > before.rate / 2:
            return after.size
        return max(round(after.size * max(after.rate / before.rate, 1 / 16)), self.least)

    def _stride(self, best: Sample) -> float:
        """Overshooting a large size by much could swamp whatever the jobs call."""
        return STRIDE if best.size <= 4 and best.cores < BUSY else 2.0

    def _neighbour(self, best: Sample, factor: float) -> int:
        """The size to try, or that of `best` if the CPU figures say that there is no point."""
        if factor > 1:
            if best.cores >= 0.9 * self._cpus and best.computing:
                return best.size
            return max(min(math.ceil(best.size * factor), self.most), best.size)
        if best.computing:
            return best.size
        return min(max(math.floor(best.size * factor), round(best.cores), self.least), best.size)

    def _challenge(self, best: Sample, size: int) -> Step[Sample]:
        """Try `size` until it is clearly better or worse than `best`. Returns the winner."""
        normal = best if size > best.size else None
        trial = yield from self._measure(size, normal)
        while trial.usable and not (trial.thorough or _decisive(trial, best)):
            trial += yield size
        self._tried[size] = trial
        # More threads must prove themselves, or noise would push the size up a plateau.
        needed = doubt(trial, best) / 2 if size > best.size else 0
        return trial if trial.usable and advantage(trial, best) > needed else best

    def _measure(self, size: int, normal: Sample | None = None) -> Step[Sample]:
        """A usable sample, or a shorter one if throughput is far below `normal`."""
        sample = yield from self._settle(size)
        while not (sample.usable or (normal and collapsed(sample, normal))):
            sample += yield size
        self._latest = sample
        return sample

    def _settle(self, size: int) -> Step[Sample]:
        """Change size, and pass over the cycles whose jobs began at the size before."""
        before = self._latest
        cycle = yield size
        passed = Sample(size) + cycle
        if before is None or before.size == size:
            return passed
        # The count of jobs bounds the wait, as a pool can lend threads above its size.
        while cycle.size > size and passed.jobs < 2 * before.size:
            cycle = yield size
            passed += cycle
        unsettled = before.latency * min(abs(size - before.size) / size, 1)
        if unsettled < cycle.seconds / 3 and passed.cycles == 1:
            return passed
        while passed.seconds < unsettled and passed.jobs < before.size:
            passed += yield size
        return Sample(size) + (yield size)


def _decisive(trial: Sample, best: Sample) -> bool:
    return abs(advantage(trial, best)) >= 1.5 * doubt(trial, best)
