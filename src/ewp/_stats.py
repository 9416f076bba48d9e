"""A snapshot of a pool."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Stats:
    """What a pool was doing at one moment. Totals count from its creation."""

    workers: int = 0
    """Threads that are running a job or are ready to."""
    idle_workers: int = 0
    abandoned_workers: int = 0
    """Threads still in a call that has timed out. They are not in `workers`."""
    min_workers: int = 0
    max_workers: int = 32
    capacity: int | None = 10_000

    queued: int = 0
    """Jobs that lack only a worker."""
    waiting: int = 0
    """Jobs in a delay, a backoff or the line for a key."""
    running: int = 0

    pushed: int = 0
    """Jobs accepted."""
    processed: int = 0
    """Jobs ended: the sum of the next four."""
    completed: int = 0
    failed: int = 0
    cancelled: int = 0
    discarded: int = 0
    """Jobs that `unique` dropped."""
    rejected: int = 0
    """Jobs refused by a full or closed pool. They are not in `pushed`."""

    @property
    def load(self) -> float:
        """Queued and running jobs, as a share of the capacity; 0.0 if there is no bound."""
        if self.capacity is None:
            return 0.0
        return max(self.pushed - self.processed - self.waiting, 0) / self.capacity
