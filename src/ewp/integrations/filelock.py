"""Keys shared by the processes of one host, as files.

A process that holds keys is an *owner*: it keeps one numbered *seat* file locked, with a random
name written in it. The owner lives while that seat is locked and bears that name. Finding out means
trying the lock, so a seat is tried only under its *guard*: nobody takes a probe for an owner.

A key's file has a *record* of its lease, which names the owner. To release the key, the holder
removes the file, or appends the wall time from which it is free. That needs no lock, as nobody else
changes a held key's file. The others lock it for the moment in which they judge it and take it.
"""

from __future__ import annotations

import itertools
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Self

from ewp._core import CancelToken, as_seconds, errand
from ewp.integrations._chores import Chores
from ewp.integrations._names import digest, name_of
from ewp.locks import Lease

try:
    from filelock import lock_descriptor, unlock_descriptor
except ImportError as error:
    raise ModuleNotFoundError(
        "ewp.integrations.filelock needs filelock 3.30 or later: "
        "install elastic-worker-pool with the `filelock` extra",
        name=error.name,
    ) from error

__all__ = ["FileLocker"]

_OPEN = os.O_RDWR | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
_START = 1  # of a file's content: on Windows a lock bars others from the first byte
_CONTENT = re.compile(
    rb"(?P<record>(?P<seat>\d+) (?P<owner>\w+) \d+\n)(?:(?P<free_at>\d+\.\d+|inf)\n)?"
)
_WINDOWS_PER_SWEEP = 64

_descriptors: dict[_File, int] = {}
"""Of every open file. Whoever pops one closes it."""
_owners: dict[Path, _Owner] = {}
"""The one that takes new keys, in each directory."""
_releasing: set[bytes] = set()
"""Records that have been released, though their files do not say so yet."""
_lease_numbers = itertools.count()
_soon = Chores(0.001)
_each_second = Chores(1.0)


class _Busy(Exception):
    """Somebody is in the middle of a change, so there is no answer yet."""


class FileLocker:
    """Shares keys with every FileLocker on the same `directory`, which is created if need be.

    The system frees a key the moment its holder dies. The directory must be on a local disk.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        if not isinstance(directory, str | os.PathLike):
            raise TypeError(f"directory must be a path, not {type(directory).__name__}")
        if not os.fspath(directory):
            raise ValueError("directory must not be empty")
        self._directory = Path(directory).absolute()
        self._directory.mkdir(parents=True, exist_ok=True)
        self._windows_per_sweep = _WINDOWS_PER_SWEEP
        self._new_windows = _WINDOWS_PER_SWEEP  # a process may begin only one, so the first sweeps

    def try_acquire(self, key: Hashable) -> Lease | Future[Lease | None] | None:
        """A lease on `key`, or None if it is held. In a race, a future for that answer."""
        path = os.path.join(self._directory, f"{digest(name_of(key))}.ewp-lock")
        with suppress(_Busy):
            return self._take(path)
        answer: Future[Lease | None] = Future()
        answer.set_running_or_notify_cancel()
        _soon.add(partial(self._answer, answer, path))
        return answer

    def sweep(self) -> int:
        """Remove the files left by past windows and killed holders. Returns how many remain.

        This also happens by itself, in the background.
        """
        remaining = 0
        for path in self._directory.glob("?" * 64 + ".ewp-lock"):
            with suppress(OSError):  # gone already, or another user's
                while not self._remove_if_free(str(path)):
                    time.sleep(_soon.pause)
            remaining += path.exists()
        return remaining

    def _take(self, path: str) -> Lease | None:
        while True:
            with _File(path) as file:
                file.lock()
                if self._is_held(file):
                    return None
                if file.is_at_path():  # or its last holder has just removed it
                    return self._lease(file)

    def _answer(self, answer: Future[Lease | None], path: str) -> bool:
        try:
            lease = self._take(path)
        except _Busy:
            return False
        except Exception as error:
            errand(answer.set_exception, error)
        else:
            errand(answer.set_result, lease)  # its callbacks may block
        return True

    def _remove_if_free(self, path: str) -> bool:
        """False if it is too early to tell."""
        with suppress(_Busy), _File(path, create=False) as file:
            file.lock()
            if not self._is_held(file) and file.is_at_path():
                os.unlink(path)
            return True
        return False

    def _is_held(self, file: _File) -> bool:
        content = _CONTENT.match(file.read())
        if content and not content["free_at"]:
            if content["record"] in _releasing:
                raise _Busy
            if _lives(self._directory, int(content["seat"]), content["owner"]):
                return True
            content = _CONTENT.match(file.read())  # it may have begun a window, and then gone
        return content is not None and float(content["free_at"] or 0) > time.time()

    def _lease(self, file: _File) -> Lease:
        owner, number = _owners.get(self._directory), next(_lease_numbers)
        if owner is None or not owner.seat.is_at_path() or not owner.add(number):
            owner = _owners[self._directory] = _Owner(self._directory, number)
            if owner.follows_a_death:
                errand(self._sweep_in_background)
        lease = _FileLease(file.path, owner, number, self._count_window)
        try:
            file.write(lease.record)
            file.close()
        except BaseException:
            lease.release()
            raise
        return lease

    def _count_window(self) -> None:
        self._new_windows += 1
        if self._new_windows >= self._windows_per_sweep:
            self._new_windows = 0
            errand(self._sweep_in_background)

    def _sweep_in_background(self) -> None:
        with suppress(OSError):
            # Twice the files before the next, so that each window pays for a constant share.
            self._windows_per_sweep = max(self.sweep(), _WINDOWS_PER_SWEEP)


class _File:
    def __init__(self, path: str, *, create: bool = True) -> None:
        self.path = path
        self._locked = False
        flags = _OPEN | os.O_CREAT if create else _OPEN
        try:
            self._descriptor = os.open(path, flags, 0o666)
        except FileNotFoundError:
            if not create:
                raise
            os.makedirs(os.path.dirname(path), exist_ok=True)  # cleaners remove idle directories
            self._descriptor = os.open(path, flags, 0o666)
        _descriptors[self] = self._descriptor
        self._opened = os.fstat(self._descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def try_lock(self) -> bool:
        self._locked = lock_descriptor(self._descriptor, blocking=False)
        return self._locked

    def lock(self) -> None:
        if not self.try_lock():
            raise _Busy

    def is_at_path(self) -> bool:
        try:
            return os.path.samestat(self._opened, os.stat(self.path))
        except OSError:
            return False

    def read(self) -> bytes:
        os.lseek(self._descriptor, _START, os.SEEK_SET)
        return os.read(self._descriptor, 512)

    def write(self, content: bytes, offset: int = 0) -> None:
        """In place of all that is there from `offset` on."""
        os.ftruncate(self._descriptor, os.lseek(self._descriptor, _START + offset, os.SEEK_SET))
        while content:
            content = content[os.write(self._descriptor, content) :]

    def close(self) -> None:
        if _descriptors.pop(self, None) is None:
            return
        try:
            if self._locked:  # closing is not enough while a child that is starting has a copy
                unlock_descriptor(self._descriptor)
        finally:
            os.close(self._descriptor)


class _Owner:
    """Has a seat for as long as it has leases. Seats are reused, as Windows could remove none."""

    def __init__(self, directory: Path, first_lease: int) -> None:
        self.name = os.urandom(16).hex().encode()
        self._directory = directory
        self._leases = {first_lease}
        self._counting = threading.RLock()  # never held over a system call
        self._leaving = False
        self._seated = {None: True}
        self.number = 0
        while not self._sit():
            self.number += 1

    def add(self, lease: int) -> bool:
        """False if it is too late."""
        with self._counting:
            self._leases.add(lease)  # first, as a signal handler may remove the last one
            if not self._leaving:
                return True
        self.remove(lease)
        return False

    def remove(self, lease: int) -> None:
        with self._counting:
            self._leases.discard(lease)
            if not self._leases:
                self._leaving = True
            if self._leases or not self._leaving or not self._seated.pop(None, False):
                return
            if _owners.get(self._directory) is self:
                _owners.pop(self._directory, None)
        with self.seat, suppress(OSError):
            self.seat.write(b"")

    def _sit(self) -> bool:
        with _File(f"{self._directory / str(self.number)}.ewp-guard") as guard:
            if not guard.try_lock():
                return False
            self.seat = _File(f"{self._directory / str(self.number)}.ewp-seat")
            try:
                if self.seat.try_lock():
                    self.follows_a_death = bool(self.seat.read())
                    self.seat.write(self.name)
                    return True
            except BaseException:
                self.seat.close()
                raise
            self.seat.close()
            return False


def _lives(directory: Path, number: int, name: bytes) -> bool:
    with _File(f"{directory / str(number)}.ewp-guard") as guard:
        guard.lock()
        with _File(f"{directory / str(number)}.ewp-seat") as seat:
            return seat.read() == name and not seat.try_lock()


class _FileLease:
    def __init__(
        self, path: str, owner: _Owner, number: int, count_window: Callable[[], None]
    ) -> None:
        self.record = b"%d %s %d\n" % (owner.number, owner.name, number)
        self._path, self._owner, self._number = path, owner, number
        self._count_window = count_window
        self._unreleased = {None: True}  # popping it is atomic, and cannot deadlock
        self._lost = CancelToken()

    def release(self, after: float = 0.0) -> None:
        after = as_seconds(after, "after")
        give_up = partial(self._give_up, time.time() + after if after else 0.0)
        if not self._unreleased.pop(None, False) or self._owner.seat not in _descriptors:
            return
        done = False
        try:
            _releasing.add(self.record)
            _each_second.discard(self._check)
            done = give_up()
        finally:
            if not done:
                _each_second.add(give_up)
        if after:
            self._count_window()

    def on_lost(self, callback: Callable[[], object]) -> None:
        self._lost.on_cancel(callback)
        if self._is_lost():
            self._lost.cancel()
        else:
            _each_second.add(self._check)

    def _give_up(self, free_at: float) -> bool:
        """False if that has to be tried again, as when the process is out of descriptors."""
        try:
            with suppress(FileNotFoundError), _File(self._path, create=False) as file:
                if self._is_ours(file) and (free_at or not _removed(self._path)):
                    file.write(b"%f\n" % free_at, len(self.record))
        except OSError:
            return False
        self._owner.remove(self._number)
        _releasing.discard(self.record)
        return True

    def _is_ours(self, file: _File) -> bool:
        """If somebody deletes the file or the seat, the next to ask for the key gets it."""
        content = _CONTENT.match(file.read())
        return content is not None and content[0] == self.record and self._owner.seat.is_at_path()

    def _is_lost(self) -> bool:
        try:
            with suppress(FileNotFoundError), _File(self._path, create=False) as file:
                if self._is_ours(file):
                    return False
        except OSError:  # no telling
            return False
        return bool(self._unreleased)

    def _check(self) -> bool:
        if lost := self._is_lost():
            errand(self._lost.cancel)  # its callbacks may block
        return lost or not self._unreleased


def _removed(path: str) -> bool:
    try:
        os.unlink(path)
    except PermissionError:  # Windows removes no open file
        return False
    return True


def _forget_parent() -> None:
    """A child's copies would keep the parent's keys held after its death."""
    while _descriptors:
        os.close(_descriptors.popitem()[1])
    _owners.clear()
    _releasing.clear()
    _soon.forget()
    _each_second.forget()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_parent)
