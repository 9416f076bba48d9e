"""What a pool did at one size, how sure that figure is, and which of two sizes is better."""

import math
from dataclasses import dataclass

BUSY = 0.7  # of a core: from here up, the CPU or the GIL may be what limits the jobs

# A size is worth its threads if throughput grows at least as this power of the size.
WORTHWHILE = 0.06
WORTHWHILE_WITHOUT_CPU = 0.4  # on a busy CPU, when the extra threads got no more of it

# Sources of error in a rate, as relative standard deviations.
JOB_SPREAD = 0.5  # of one job's duration
CYCLE_SPREAD = 0.03  # of one cycle, from the rest of the machine
LOCKSTEP = 0.25  # of one round of jobs, as workers that start together also finish together


@dataclass(frozen=True, slots=True)
class Sample:
    """Totals over one or more cycles at `size` workers."""

    size: int
    cycles: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    completed: int = 0
    failed: int = 0
    begun: int = 0
    """How many more jobs were running at the end than at the start."""

    def __add__(self, later: Sample) -> Sample:
        return Sample(
            self.size,
            self.cycles + later.cycles,
            self.seconds + later.seconds,
            self.cpu_seconds + later.cpu_seconds,
            self.completed + later.completed,
            self.failed + later.failed,
            self.begun + later.begun,
        )

    @property
    def jobs(self) -> int:
        return self.completed + self.failed

    @property
    def cores(self) -> float:
        return self.cpu_seconds / self.seconds

    @property
    def pace(self) -> float:
        """Jobs a second. One that is running counts as half done."""
        return max(self.jobs + self.begun / 2, 0.5) / self.seconds

    @property
    def rate(self) -> float:
        """Successes a second: an overloaded service can fail jobs very quickly."""
        return self.pace * max(self.completed / max(self.jobs, 1), 0.001)

    @property
    def latency(self) -> float:
        """How long a job takes, by Little's law."""
        return self.size / self.pace

    @property
    def error(self) -> float:
        """The relative standard error of `rate`."""
        jobs = max(self.jobs, 1)
        return math.hypot(
            JOB_SPREAD / math.sqrt(jobs),
            CYCLE_SPREAD / math.sqrt(self.cycles),
            LOCKSTEP * self.size / jobs,
        )

    @property
    def usable(self) -> bool:
        return self.jobs >= max(2 * self.size, 4)

    @property
    def thorough(self) -> bool:
        """Whether measuring on would cost more time than it is worth."""
        return self.cycles >= 3 and self.jobs >= max(8 * self.size, 30)

    @property
    def computing(self) -> bool:
        """Whether each worker has a core to itself, and uses it."""
        return self.cores >= BUSY * self.size


def advantage(trial: Sample, best: Sample) -> float:
    """How much better `trial` is than `best` once threads are paid for, as a log ratio."""
    small, large = sorted((trial, best), key=lambda sample: sample.size)
    growth = math.log(large.size / small.size)
    # CPU time is far steadier than throughput, and tells a real gain from a lucky cycle.
    starved = small.cores >= BUSY and large.cores < small.cores * math.exp(0.1 * growth)
    price = WORTHWHILE_WITHOUT_CPU if starved else WORTHWHILE
    gain = math.log(large.rate / small.rate) - price * growth
    return gain if large is trial else -gain


def doubt(one: Sample, other: Sample) -> float:
    """The standard error of the log ratio of two rates."""
    return math.hypot(one.error, other.error)


def collapsed(sample: Sample, normal: Sample) -> bool:
    """Whether jobs end so much more slowly that there is no need to wait for more of them."""
    expected = normal.pace * sample.seconds
    return expected >= max(3 * normal.size, 12) and sample.jobs < expected / 3


def turned_to_cpu(sample: Sample, normal: Sample) -> bool:
    """Whether a pool that is large for its CPU use has been given jobs that compute far more."""
    cost, usual = (each.cpu_seconds / max(each.jobs, 1) for each in (sample, normal))
    return BUSY <= sample.cores < sample.size / 3 and cost > 3 * usual


def differ(sample: Sample, normal: Sample) -> bool:
    """Whether two samples at one size come from different loads."""
    less, more = sorted((sample.cores, normal.cores))
    if more > 1.5 * less + 0.3 or collapsed(sample, normal):
        return True
    return abs(math.log(sample.rate / normal.rate)) > 0.12 + 2 * doubt(sample, normal)
