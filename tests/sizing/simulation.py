"""A pool and its load in simulated time, for `AdaptiveController`. Jobs are followed one by one."""

import heapq
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from ewp import AdaptiveController, Stats

CYCLE = 0.1


@dataclass(frozen=True)
class Load:
    latency: Callable[[int], float]
    """Seconds for a job that starts while this many run."""
    cores: Callable[[int], float] = lambda running: 0.02
    success: Callable[[int], float] = lambda running: 1.0

    def rate(self, size):
        return size / self.latency(size) * self.success(size)

    def best(self, most):
        """The top rate among powers of two, and the smallest of them that is within 3% of it."""
        rates = {2**n: self.rate(2**n) for n in range(most.bit_length())}
        top = max(rates.values())
        return top, min(size for size, rate in rates.items() if rate >= 0.97 * top)


def sleeping(seconds):
    return Load(lambda running: seconds)


def computing(seconds, cores, asleep=0.0):
    """`cores` is 1 for jobs that hold the GIL."""

    def latency(running):
        return max(seconds + asleep, seconds * running / cores)

    return Load(latency, lambda running: running * seconds / latency(running))


def peaking(seconds, peak, steepness=2.0):
    """With a steepness of 1, throughput stays level past the peak."""
    return Load(lambda running: seconds * max(running / peak, 1) ** steepness)


def contended(seconds, peak):
    """The universal scalability law, whose peak is broad."""
    return Load(lambda running: seconds * (1 + 0.02 * running + (running / peak) ** 2))


class Simulation:
    """`spread` varies each job's duration, and `noise` each cycle's speed."""

    def __init__(self, most=256, *, least=0, cpus=8, spread=0.0, noise=0.02, seed=0, wrap=None):
        self.now = self.cpu = 0.0
        self.least, self.most, self.size = least, most, max(least, 1)
        self.spread, self.noise, self.random = spread, noise, random.Random(seed)
        self.endings = []
        self.queued = self.completed = self.failed = 0
        self.history = []  # (workers, successes a second) for each cycle
        controller = AdaptiveController(
            timer=lambda: self.now, cpu_timer=lambda: self.cpu, cpus=cpus
        )
        self.controller = wrap(controller) if wrap else controller

    @property
    def workers(self):
        return max(self.size, len(self.endings))

    def run(self, load, seconds, arrivals=None):
        """With an endless backlog, or else `arrivals` jobs a second. Returns the new history."""
        cycles = round(seconds / CYCLE)
        self.queued = 10**9 if arrivals is None else 0
        for _ in range(cycles):
            completed = self.completed
            slowness = self.random.lognormvariate(0, self.noise)
            for _ in range(10):
                self.queued += round((arrivals or 0) * CYCLE / 10)
                self._advance(load, self.now + CYCLE / 10, slowness)
            self.history.append((self.workers, (self.completed - completed) / CYCLE))
            wanted = self.controller.desired_workers(self._stats())
            assert self.least <= wanted <= self.most
            self.size = max(wanted, 1)
        return self.history[len(self.history) - cycles :]

    def _advance(self, load, end, slowness):
        while True:
            starting = min(self.size - len(self.endings), self.queued)
            running = len(self.endings) + starting
            for _ in range(starting):
                luck = math.exp(self.random.gauss(-(self.spread**2) / 2, self.spread))
                ends = self.now + load.latency(running) * slowness * luck
                heapq.heappush(self.endings, (ends, self.random.random() < load.success(running)))
                self.queued -= 1
            moment = min(self.endings[0][0], end) if self.endings else end
            self.cpu += (moment - self.now) * (load.cores(len(self.endings)) if self.endings else 0)
            self.now = moment
            if moment == end:
                return
            succeeded = heapq.heappop(self.endings)[1]
            self.completed += succeeded
            self.failed += not succeeded

    def _stats(self):
        return Stats(
            workers=self.workers,
            min_workers=self.least,
            max_workers=self.most,
            queued=self.queued,
            running=len(self.endings),
            completed=self.completed,
            failed=self.failed,
        )


def means(history):
    """The mean workers and the mean rate."""
    return tuple(sum(column) / len(history) for column in zip(*history, strict=True))
