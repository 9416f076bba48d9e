"""Where `no_overlap` and `unique` keep their keys: in this process, or shared with others."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, runtime_checkable

from ewp._core import KeyTable

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable
    from concurrent.futures import Future

    from ewp._core import Place

__all__ = ["Lease", "LeaseLost", "Locker", "MemoryLocker"]


class LeaseLost(Exception):
    """The job was stopped, because its key may have passed to somebody else."""


@runtime_checkable
class Lease(Protocol):
    """The hold on one key. Its methods never block, and any thread may call them."""

    def release(self, after: float = 0.0) -> None:
        """Free the key, now or `after` seconds from now, even if this process has gone by then.

        Only the first call counts, and it never frees a key that has passed to another lease.
        Later attempts through the same locker see it, however late the server is.
        """

    def on_lost(self, callback: Callable[[], object]) -> None:
        """Call `callback()` if the key is lost before `release`; at once, if it is lost already."""


@runtime_checkable
class Locker(Protocol):
    """Gives each key to one holder at a time."""

    def try_acquire(self, key: Hashable) -> Lease | Future[Lease | None] | None:
        """A lease on `key`, or None if it is held. Never blocks.

        A locker that has to ask a server returns a future for that answer. If the caller manages
        to cancel the future, the locker must leave the key free.

        The wrappers ask for `("no_overlap", key)` and `("unique", key)`.
        """


class MemoryLocker:
    """Keys within one process. It forgets those that are not held: `len` counts the rest."""

    def __init__(self) -> None:
        self._table = KeyTable()

    def try_acquire(self, key: Hashable) -> Lease | None:
        """A lease on `key`, or None if it is held."""
        place = self._table.try_take(None, key)
        return None if place is None else _MemoryLease(place)

    def __len__(self) -> int:
        return len(self._table)

    def __bool__(self) -> bool:
        return True


class _MemoryLease:
    __slots__ = ("_place",)

    def __init__(self, place: Place) -> None:
        self._place = place

    def release(self, after: float = 0.0) -> None:
        self._place.release(after)

    def on_lost(self, callback: Callable[[], object]) -> None:
        """Memory loses nothing."""
