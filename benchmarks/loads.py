"""Loads whose best pool sizes differ, and a driver that keeps a pool busy with one."""

import functools
import hashlib
import statistics
import time
from dataclasses import dataclass, field

BACKLOG = 600
SLEEP, PYTHON, NATIVE, SERVICE = LOADS = "sleep", "Python", "native", "service"


def python_work(turns):
    total = 0
    for number in range(turns):
        total += number


def service(latency, peak, steepness):
    """A call that slows down once more than `peak` are in flight, by more than they add."""
    in_flight = []

    def call():
        in_flight.append(None)
        time.sleep(latency * max(len(in_flight) / peak, 1) ** steepness)
        in_flight.pop()

    return call


@dataclass(frozen=True)
class Scenario:
    jobs: dict
    """The job of each load, in the order in which they take turns."""
    phase: float
    gap: float


SCENARIOS = {
    "first": Scenario(
        {
            SLEEP: functools.partial(time.sleep, 0.025),
            PYTHON: functools.partial(python_work, 20_000),
            NATIVE: functools.partial(hashlib.sha256, bytes(1_000_000)),
            SERVICE: service(latency=0.008, peak=16, steepness=1.5),
        },
        phase=4.5,
        gap=1.3,
    ),
    "second": Scenario(
        {
            NATIVE: functools.partial(hashlib.pbkdf2_hmac, "sha512", b"word", b"salt", 4000),
            SERVICE: service(latency=0.02, peak=56, steepness=1.8),
            SLEEP: functools.partial(time.sleep, 0.06),
            PYTHON: functools.partial(python_work, 130_000),
        },
        phase=5.0,
        gap=0.7,
    ),
}


@dataclass
class Run:
    """Times are on `perf_counter`."""

    began: float
    ended: float
    spans: list = field(default_factory=list)
    """(start, end) of each job."""
    sizes: list = field(default_factory=list)
    """(moment, threads)."""

    def rate(self, since=0.0, until=None):
        """Jobs a second, with each job counted by the share of it that lies in the window."""
        first = self.began + since
        last = self.ended if until is None else self.began + until
        shares = (
            (min(end, last) - max(start, first)) / (end - start)
            for start, end in self.spans
            if end > first and start < last
        )
        return sum(shares) / (last - first)

    def threads(self, since=0.0):
        first = self.began + since
        return statistics.mean(size for moment, size in self.sizes if first <= moment <= self.ended)


def drive(submit, count_threads, job, seconds):
    """Keep a backlog of `job` for `seconds`.

    Each job submits its successor, so that no producer competes with the workers.
    """
    clock, finished = time.perf_counter, []
    run = Run(clock(), clock() + seconds)

    def turn():
        start = clock()
        if start >= run.ended:
            finished.append(None)
            return
        job()
        run.spans.append((start, clock()))
        submit(turn)

    for _ in range(BACKLOG):
        submit(turn)
    while len(finished) < BACKLOG:
        assert clock() < run.ended + 30, "a job was lost"
        run.sizes.append((clock(), count_threads()))
        time.sleep(0.025)
    return run
