"""ewp's exceptions, and the log that failures go to when nobody else sees them."""

from __future__ import annotations

import logging
from queue import Full

TYPE_CHECKING = False  # importing `typing` would be a large part of importing ewp
if TYPE_CHECKING:
    from ewp._leftovers import Leftovers

logger = logging.getLogger("ewp")


class QueueFull(Full):
    """The pool had no room for the job in time. The job was not accepted."""


class PoolClosed(RuntimeError):
    """The pool is shut down. The job was not accepted."""


class JobTimeout(TimeoutError):
    """The job passed its `timeout` or `deadline`."""


class ShutdownTimeout(TimeoutError):
    """Leaving a `with` block ran out of time. `leftovers` has the work that was left undone."""

    def __init__(self, leftovers: Leftovers) -> None:
        super().__init__(leftovers)
        self.leftovers = leftovers

    def __str__(self) -> str:
        return f"the pool's shutdown timed out with {self.leftovers}"


class Duplicate(Exception):
    """The job was discarded, because `unique` already had one with its key."""


class CircuitOpen(Exception):
    """The job was not tried, because its `circuit_breaker` is open."""

    _refused_job = 0  # its id, if it was refused at the last moment


def failure_logger() -> logging.Logger:
    """`dictConfig` and `fileConfig` disable, unasked, each logger that an import has made."""
    return logging.root if logger.disabled else logger


def log_failure(error: BaseException, job_name: str | None) -> None:
    if job_name is None:
        failure_logger().error("a callback, controller or worker context failed", exc_info=error)
    else:
        failure_logger().error("job %s failed", job_name, exc_info=error)
