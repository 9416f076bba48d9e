"""The controller that measures."""

import copy
import math
import os
import time
from collections.abc import Callable
from typing import NoReturn, Self

from ewp import _checks
from ewp._stats import Stats
from ewp.controllers._sample import BUSY, Sample
from ewp.controllers._search import STRIDE, Search, Step

SHORTEST_CYCLE = 0.04  # seconds; shorter ones are joined, as they hold mostly noise
HEADROOM = 1.25  # workers for each running job, while the pool keeps up
HALF_LIFE = 0.25  # seconds, of workers that are not needed
SHORTEST_STALL = 0.5  # seconds without an ending, in a pool whose jobs have been ending
LONGEST_STALL = 1.0  # seconds between two additions while blocked jobs hold every worker
LONGEST_GUESS = 1.0  # seconds, of a job's latency as it seemed before a backlog


class AdaptiveController:
    """Finds, by measuring, the smallest size that gives the best throughput.

    With a backlog it compares sizes. Without one it follows the number of running jobs.
    If no job ends at all it adds workers, since there is nothing to compare.

    timer, cpu_timer: where it reads elapsed time and the process's CPU time, for simulations.
    cpus: how many CPUs the process can use, if that is not what the system reports.
    """

    def __init__(
        self,
        *,
        timer: Callable[[], float] = time.perf_counter,
        cpu_timer: Callable[[], float] = time.process_time,
        cpus: int | None = None,
    ) -> None:
        _checks.function(timer, "timer")
        _checks.function(cpu_timer, "cpu_timer")
        self._timer, self._cpu_timer = timer, cpu_timer
        usable = os.process_cpu_count() or 1
        self._cpus = usable if cpus is None else _checks.count(cpus, "cpus", 1)
        self._begin()

    def for_pool(self, stats: Stats) -> Self:
        """A copy with no measurements, so that one controller can be given to many pools."""
        fresh = copy.copy(self)
        fresh._begin()
        return fresh

    def _begin(self) -> None:
        self._previous: tuple[Stats, float, float] | None = None
        self._size = 0.0
        self._search = Search()
        self._steps: Step[NoReturn] | None = None
        self._latency = 0.0  # of a job, roughly; 0 until one has ended
        self._busy_seconds = 0.0  # that workers have spent since a job last ended
        self._silence = 0.0  # seconds with a backlog since a job last ended
        self._next_relief = 0.0  # the silence at which workers may be added again

    def desired_workers(self, stats: Stats) -> int:
        now, cpu = self._timer(), self._cpu_timer()
        if self._previous is None:
            self._previous = stats, now, cpu
            self._size = stats.workers
        before, then, cpu_then = self._previous
        if now - then >= SHORTEST_CYCLE:
            self._previous = stats, now, cpu
            cycle = Sample(
                size=stats.workers,
                cycles=1,
                seconds=now - then,
                cpu_seconds=cpu - cpu_then,
                completed=stats.completed - before.completed,
                failed=stats.failed - before.failed,
                begun=stats.running - before.running,
            )
            if (stats.min_workers, stats.max_workers) != (before.min_workers, before.max_workers):
                self._steps = None
            self._size = self._decide(stats, cycle, backlog_is_new=before.queued <= 0)
        self._size = min(max(self._size, stats.min_workers), stats.max_workers)
        return round(self._size)

    def _decide(self, stats: Stats, cycle: Sample, backlog_is_new: bool) -> float:
        self._keep_time(stats, cycle, backlog_is_new)
        # Idle workers beside a queue, with no job ending, mean that the pool is paused.
        if stats.queued <= 0 or not (cycle.jobs or stats.running >= max(stats.workers, 1)):
            return self._follow_demand(stats, cycle)
        if not cycle.jobs and self._silence > self._patience(stats):
            return self._relieve_stall(stats, cycle)
        return self._compare_sizes(stats, cycle, backlog_is_new)

    def _keep_time(self, stats: Stats, cycle: Sample, backlog_is_new: bool) -> None:
        # Only jobs that ran all through: nobody asks while the pool has no worker, for hours even.
        self._busy_seconds += min(stats.running, stats.running - cycle.begun) * cycle.seconds
        self._silence += cycle.seconds
        if cycle.jobs:
            # Workers in lockstep end many jobs in one cycle and none for several after it.
            self._latency = max(self._busy_seconds / cycle.jobs, self._latency / 2)
            self._busy_seconds = self._silence = self._next_relief = 0.0
        if backlog_is_new and stats.queued > 0:  # one long job says nothing of these
            self._latency, self._busy_seconds = min(self._latency, LONGEST_GUESS), 0.0

    def _patience(self, stats: Stats) -> float:
        """How long no job may end before the workers count as blocked, and not as overloaded."""
        if not self._latency:
            return 0.0
        shrinking = stats.workers > round(self._size)
        return max(3 * self._latency, SHORTEST_STALL * (4 if shrinking else 1))

    def _follow_demand(self, stats: Stats, cycle: Sample) -> float:
        self._steps = None
        self._silence = self._next_relief = 0.0
        needed = math.ceil(stats.running * HEADROOM) + 1 if stats.running or cycle.jobs else 0
        if not needed and self._size < 1:
            self._latency = self._busy_seconds = 0.0  # the next jobs may be of another kind
        faded: float = self._size * 0.5 ** (cycle.seconds / HALF_LIFE)
        return max(faded, min(needed, self._size))

    def _relieve_stall(self, stats: Stats, cycle: Sample) -> float:
        self._steps = None
        workers, wait = stats.workers, min(self._silence, LONGEST_STALL)
        if self._silence < self._next_relief:
            return workers
        if cycle.cores < BUSY:
            wanted = workers * (2 if self._latency else STRIDE)
        elif cycle.computing and workers < self._cpus:
            wanted = min(2 * workers, self._cpus)
        else:
            # Long computations gain nothing, but the CPU time may be another thread's.
            # So, after a first wait, add one worker at a time, and ever more slowly.
            has_waited = self._next_relief > LONGEST_STALL
            wanted = workers + 1 if has_waited else workers
            wait = workers + 1
        self._next_relief = self._silence + wait
        return min(wanted, _demand(stats))

    def _compare_sizes(self, stats: Stats, cycle: Sample, backlog_is_new: bool) -> int:
        search = self._search
        search.least = least = max(stats.min_workers, 1)
        search.most = max(min(_demand(stats), stats.max_workers), least)
        # With fewer workers than it asked for, something else is holding the pool back.
        if self._steps is None or stats.workers < self._size:
            self._steps = search.run(min(max(stats.workers, least), stats.max_workers))
            size = next(self._steps)
            if backlog_is_new or abs(cycle.begun) > size / 2:  # the cycle was not all at work
                return size
        return self._steps.send(cycle)


def _demand(stats: Stats) -> int:
    """How many workers could have a job. A full pool hides those that its producers hold."""
    is_full = stats.capacity is not None and stats.queued + stats.waiting >= stats.capacity
    return stats.max_workers if is_full else stats.running + stats.queued
