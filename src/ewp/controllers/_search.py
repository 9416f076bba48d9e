"""The search for the best size of a pool that has a backlog.

Each step is a generator that yields the size it wants and is sent the next cycle's `Sample`.

    climb    take long strides for as long as they pay
    narrow   halve the gaps on either side of the best size so far
    hold     stay there, until the load changes or it is time to probe a neighbour
"""

import itertools
import math
from collections.abc import Generator
from typing import NoReturn

from ewp.controllers._sample import BUSY, Sample, advantage, collapsed, differ, doubt, turned_to_cpu

type Step[T] = Generator[int, Sample, T]

STRIDE = 4.0
CLOSE_ENOUGH = 1.15  # sizes nearer than this ratio are not told apart
HOLD_SECONDS = 0.8
UP, DOWN = "up", "down"
PROBES = (UP, DOWN, UP)  # mostly up: a service that can take more gives no sign of it
PROBE_STEPS = {UP: (1.12, 1.25, 1.5), DOWN: (0.89, 0.75, 0.5)}


class Search:
    """`least` and `most` are the sizes that may be tried, and can change between cycles."""

    def __init__(self) -> None:
        self.least = self.most = 1
        self._latest: Sample | None = None
        self._normal: Sample | None = None  # the last winner, which outlives a run
        self._tried: dict[int, Sample] = {}

    def run(self, size: int) -> Step[NoReturn]:
        self._latest = None
        while True:
            size = yield from self._first_guess(size)
            first = yield from self._measure(size)
            self._tried = {size: first}
            best = yield from self._climb(first, self._stride(first))
            if best is first:
                best = yield from self._climb(best, 1 / STRIDE)
            best = yield from self._narrow(best)
            size = yield from self._hold(best)

    def _first_guess(self, size: int) -> Step[int]:
        """Start low if the jobs have become much heavier: an overloaded pool is slow to measure."""
        normal, self._normal = self._normal, None
        if normal is None or size <= 2:
            return size
        self._latest = sample = yield from self._settle(size)
        while True:
            if turned_to_cpu(sample, normal):
                if sample.jobs >= 12 or sample.cycles >= 3:
                    one_a_core = max(round(sample.cores), self.least)
                    return (yield from self._challenge(sample, one_a_core, hasty=True)).size
            elif sample.seconds >= 3 * normal.latency and sample.latency > 3 * normal.latency:
                return max(round(size * max(normal.latency / sample.latency, 1 / 16)), self.least)
            elif sample.usable:
                return size
            self._latest = sample = sample + (yield size)

    def _climb(self, best: Sample, factor: float) -> Step[Sample]:
        while (size := self._neighbour(best, factor)) != best.size:
            winner = yield from self._challenge(best, size, hasty=factor > 1)
            if winner is best:
                break
            if factor < 1:
                factor = max(factor**3, 1 / STRIDE)
            elif math.log(winner.rate / best.rate) + doubt(winner, best) > 0.8 * math.log(factor):
                factor = min(factor**3, self._stride(winner))
            else:  # returns are diminishing, so the top is near
                factor = min(factor**3, 1.4)
            best = winner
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
        """Returns the size that it had come to, once the load has changed."""
        directions, ties = itertools.cycle(PROBES), {UP: 0, DOWN: 0}
        seconds = HOLD_SECONDS / 4  # look again soon, in case a passing hiccup misled the search
        while True:
            recent = Sample(best.size)
            while recent.seconds < seconds or recent.jobs < 24 * best.size:
                sample = yield from self._measure(best.size, best)
                if differ(sample, best):
                    sample = yield from self._measure(best.size, best)
                    if differ(sample, best):
                        self._normal = best
                        return best.size
                recent += sample
            seconds, self._tried = HOLD_SECONDS, {recent.size: recent}
            direction = DOWN if ties[DOWN] % len(PROBE_STEPS[DOWN]) else next(directions)
            steps = PROBE_STEPS[direction]
            best = yield from self._climb(recent, steps[ties[direction] % len(steps)])
            # A short step costs little beside a sharp peak, but shows nothing on a gentle slope.
            trials = [trial for trial in self._tried.values() if trial is not best]
            tied = not all(_decisive(trial, best) for trial in trials)
            ties[direction] = ties[direction] + 1 if tied else 0
            if best is not recent:
                best = yield from self._narrow(best)

    def _stride(self, best: Sample) -> float:
        """Overshooting a large size by much could swamp whatever the jobs call."""
        return STRIDE if best.size <= 4 and best.cores < BUSY else 2.0

    def _neighbour(self, best: Sample, factor: float) -> int:
        """The size to try, or that of `best` if there is no room or no point."""
        if factor > 1:
            return max(min(math.ceil(best.size * factor), self.most), best.size)
        if best.computing:
            return best.size
        return min(max(math.floor(best.size * factor), round(best.cores), self.least), best.size)

    def _challenge(self, best: Sample, size: int, hasty: bool = False) -> Step[Sample]:
        """Try `size` until it is clearly better or worse than `best`. Returns the winner.

        If `hasty`, a collapse of throughput ends the trial at once.
        """
        trial = yield from self._measure(size, best if hasty else None)
        while trial.usable and not (trial.thorough or _decisive(trial, best)):
            trial += yield size
        self._tried[size] = trial
        # More threads must prove themselves and half as many get the benefit of the doubt,
        # or noise would push the size up a plateau.
        burden = 1 if size > best.size else -1 if size <= best.size / 2 else 0
        needed = burden * doubt(trial, best)
        self._normal = trial if trial.usable and advantage(trial, best) > needed else best
        return self._normal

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
