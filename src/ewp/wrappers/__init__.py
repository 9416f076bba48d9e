"""Wrappers add retries, limits and keys to a function. In a pool, their waits hold no worker."""

from ewp._core import Task
from ewp.wrappers._breaker import circuit_breaker
from ewp.wrappers._flow import chain, on_result, pipeline, priority
from ewp.wrappers._keys import limit, no_overlap, unique
from ewp.wrappers._offload import offload
from ewp.wrappers._retry import retry
from ewp.wrappers._time import deadline, timeout
from ewp.wrappers._wrap import Decorator, Priority, Steps, wrap

__all__ = [
    "Decorator",
    "Priority",
    "Steps",
    "Task",
    "chain",
    "circuit_breaker",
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
