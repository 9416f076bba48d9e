"""What add-ons need done at exit."""

import atexit
from collections.abc import Callable

after_jobs: list[Callable[[], object]] = []
"""Called each time the pools have drained. Unlike `atexit`, in child processes too."""

drains: list[Callable[[], object]] = []
"""What waits for the pools."""


def drain_before_earlier_hooks() -> None:
    """For a library that jobs need, and whose own `atexit` hook stops it."""
    for drain in drains:
        atexit.register(drain)
