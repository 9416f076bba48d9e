"""ewp: an elastic worker pool."""

# To type checkers, `as` marks an export. Sorting would make a statement of each.
# isort: skip_file
# ruff: noqa: E402

__import__("ewp._eager")  # a statement could itself be lazy

from ewp._core import (
    Call as Call,
    CancelToken as CancelToken,
    Future as Future,
    Job as Job,
    current_job as current_job,
)
from ewp._errors import (
    CircuitOpen as CircuitOpen,
    Duplicate as Duplicate,
    JobTimeout as JobTimeout,
    PoolClosed as PoolClosed,
    QueueFull as QueueFull,
    ShutdownTimeout as ShutdownTimeout,
)
from ewp._executor import ThreadPoolExecutor as ThreadPoolExecutor
from ewp._leftovers import Leftovers as Leftovers
from ewp._pool import Pool as Pool

_LOADED = [name for name, value in globals().items() if name[0] != "_" and callable(value)]

# Imported on first use, so that a program pays only for what it takes.
_ON_DEMAND = {
    "backoff": "backoff",
    "_group": "Group",
    "_schedule": "Schedule",
    "_stats": "Stats",
    "controllers": "AdaptiveController AgileController LoadLevel PoolController "
    "ResourceController RigidController",
    "locks": "Lease LeaseLost Locker MemoryLocker",
    "wrappers": "Decorator Priority Steps Task chain circuit_breaker deadline limit no_overlap "
    "offload on_result pipeline priority retry timeout unique wrap",
}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ewp import backoff as backoff
    from ewp._group import Group as Group
    from ewp._schedule import Schedule as Schedule
    from ewp._stats import Stats as Stats
    from ewp.controllers import *  # noqa: F403
    from ewp.locks import *  # noqa: F403
    from ewp.wrappers import *  # noqa: F403
else:
    _HOMES = {name: home for home, names in _ON_DEMAND.items() for name in names.split()}
    __all__ = sorted([*_LOADED, *_HOMES])

    def __getattr__(name):
        from importlib import import_module

        if (home := _HOMES.get(name)) is None:
            raise AttributeError(f"module 'ewp' has no attribute {name!r}")
        module = import_module(f"ewp.{home}")
        globals()[name] = value = module if name == home else getattr(module, name)
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
