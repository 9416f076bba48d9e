"""What add-ons need done at exit."""

from collections.abc import Callable

after_jobs: list[Callable[[], object]] = []
"""Called each time the pools have drained. Unlike `atexit`, in child processes too."""
