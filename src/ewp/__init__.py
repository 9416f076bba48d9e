"""ewp: an elastic worker pool."""

from ewp._core import Call, CancelToken, Future, Job, current_job
from ewp._errors import CircuitOpen, Duplicate, JobTimeout, PoolClosed, QueueFull, ShutdownTimeout
from ewp._executor import ThreadPoolExecutor
from ewp._leftovers import Leftovers
from ewp._pool import Pool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ewp import backoff
    from ewp._group import Group
    from ewp._schedule import Schedule
    from ewp._stats import Stats
    from ewp.controllers import (
        AdaptiveController,
        AgileController,
        LoadLevel,
        PoolController,
        ResourceController,
        RigidController,
    )
    from ewp.locks import Lease, LeaseLost, Locker, MemoryLocker
    from ewp.wrappers import (
        Priority,
        chain,
        circuit_breaker,
        deadline,
        limit,
        no_overlap,
        offload,
        on_result,
        pipeline,
        priority,
        retry,
        timeout,
        unique,
        wrap,
    )

# Imported on first use, so that a program pays only for what it takes.
_ON_DEMAND = {
    "backoff": "backoff",
    "_group": "Group",
    "_schedule": "Schedule",
    "_stats": "Stats",
    "controllers": "AdaptiveController AgileController LoadLevel PoolController "
    "ResourceController RigidController",
    "locks": "Lease LeaseLost Locker MemoryLocker",
    "wrappers": "Priority chain circuit_breaker deadline limit no_overlap offload on_result "
    "pipeline priority retry timeout unique wrap",
}

__all__ = [
    "AdaptiveController",
    "AgileController",
    "Call",
    "CancelToken",
    "CircuitOpen",
    "Duplicate",
    "Future",
    "Group",
    "Job",
    "JobTimeout",
    "Lease",
    "LeaseLost",
    "Leftovers",
    "LoadLevel",
    "Locker",
    "MemoryLocker",
    "Pool",
    "PoolClosed",
    "PoolController",
    "Priority",
    "QueueFull",
    "ResourceController",
    "RigidController",
    "Schedule",
    "ShutdownTimeout",
    "Stats",
    "ThreadPoolExecutor",
    "backoff",
    "chain",
    "circuit_breaker",
    "current_job",
    "deadline",
    "limit",
    "no_overlap",
    "offload",
    "on_result",
    "pipeline",
    "priority",
    "retry",
    "timeout",
    "unique",
    "wrap",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        from importlib import import_module

        for home, names in _ON_DEMAND.items():
            if name in names.split():
                module = import_module(f"ewp.{home}")
                globals()[name] = value = module if name == home else getattr(module, name)
                return value
        raise AttributeError(f"module 'ewp' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
