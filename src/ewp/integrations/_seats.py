"""Showing the other processes of a host that this one lives, with one descriptor.

A process that holds keys is an *owner*: it keeps one numbered *seat* file locked, with a random
name written in it. The owner lives while that seat is locked and bears that name. Finding out means
trying the lock, so a seat is tried only under its *guard*: nobody takes a probe for an owner.
"""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress

from ewp import _exit_hooks
from ewp._core import holding
from ewp.integrations._chores import Chores
from ewp.integrations._files import File

_VACANT = b" " * 32  # as long as a name, since cutting a file is slow
_GRACE = -1  # a lease of no key, so that a run of jobs takes one seat, and not one each

_graces = Chores(0.05)
_owners: dict[str, Owner] = {}
"""The one that takes new keys, in each directory. Its path ends in a separator."""
_opening = threading.RLock()
"""Holds off forks, since a child could not close a seat whose descriptor is not yet listed."""


class Owner:
    """Has a seat for as long as it has leases. Seats are reused, as Windows could remove none."""

    def __init__(self, directory: str, first_lease: int) -> None:
        self.name = os.urandom(16).hex().encode()
        self._directory = directory
        self._leases = {first_lease}
        self._leaving = False
        self._seated = {None: True}
        self.number = 0
        while not self._sit():
            self.number += 1
        if sys.platform != "win32":  # where an open seat would keep its directory from going
            self._leases.add(_GRACE)
            _graces.add(self.end_grace)

    def end_grace(self) -> bool:
        self.remove(_GRACE)
        return True

    def add(self, lease: int) -> bool:
        """False if it is too late."""
        self._leases.add(lease)
        if not self._leaving:
            return True
        self.remove(lease)
        return False

    def remove(self, lease: int) -> None:
        self._leases.discard(lease)
        if self._leases:
            return
        self._leaving = True
        # `copy` takes the set's lock. So either it shows a new lease, or `add` sees `_leaving`.
        if self._leases.copy() or not self._seated.pop(None, False):
            return
        if _owners.get(self._directory) is self:
            _owners.pop(self._directory, None)
        with self.seat, suppress(OSError):
            self.seat.write(_VACANT)

    def _sit(self) -> bool:
        with File(f"{self._directory}{self.number}.ewp-guard") as guard:
            if not guard.try_lock():
                return False
            self.seat = holding(_opening, File, f"{self._directory}{self.number}.ewp-seat")
            try:
                if self.seat.try_lock():
                    self.follows_a_death = bool(self.seat.read().strip())
                    self.seat.write(self.name)
                    return True
            except BaseException:
                self.seat.close()
                raise
            self.seat.close()
            return False


def lives(directory: str, number: int, name: bytes) -> bool:
    with File(f"{directory}{number}.ewp-guard") as guard:
        guard.lock()
        with File(f"{directory}{number}.ewp-seat") as seat:
            return seat.read() == name and not seat.try_lock()


def owner_for(directory: str, lease: int) -> tuple[Owner, bool]:
    """The owner of a new lease, and whether it has just taken a killed owner's seat."""
    owner = _owners.get(directory)
    if owner is not None and owner.seat.is_at_path() and owner.add(lease):
        return owner, False
    owner = _owners[directory] = Owner(directory, lease)
    return owner, owner.follows_a_death


def _end_graces() -> None:
    """A seat that is left with a name in it passes for a killed owner's."""
    for owner in _owners.copy().values():
        owner.end_grace()


def _forget_parent() -> None:
    global _opening
    _graces.forget()
    _opening = threading.RLock()
    _owners.clear()


_exit_hooks.after_jobs.append(_end_graces)
if sys.platform != "win32":
    os.register_at_fork(
        before=lambda: _opening.acquire(),
        after_in_parent=lambda: _opening.release(),
        after_in_child=_forget_parent,
    )
