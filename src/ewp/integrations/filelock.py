"""Keys shared by the processes of one host, as locks on files.

A key is held by whoever has locked the file that is at its path. The holder removes the file
before unlocking it, or else leaves in it the wall time until which the key stays taken.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path

from ewp._core import CancelToken, Timer, as_seconds, errand, stand_in, system_clock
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

_OPEN = os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0)
_CHECK_INTERVAL = 1.0
_WINDOWS_PER_SWEEP = 64

_descriptors: dict[_File, int] = {}
"""Of every open lock file. Whoever pops one closes it."""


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
        """A lease on `key`, or None if it is held. During a sweep, a future for that answer."""
        path = os.path.join(self._directory, f"{digest(name_of(key))}.ewp-lock")
        if (file := _lock(path)) is not None:
            return self._lease(file)
        # A sweep locks free keys for a moment, so a refusal counts only if none is under way.
        with self._sweeps_held_off(wait=False) as held_off:
            if held_off:
                return self._lease(_lock(path))
        return stand_in(self._acquire_after_sweep, path)

    def sweep(self) -> int:
        """Remove the files left by past windows and killed holders. Returns how many remain.

        This also happens by itself, in the background, as windows are added.
        """
        remaining = 0
        for path in self._directory.glob("?" * 64 + ".ewp-lock"):
            with suppress(OSError):  # gone already, or another user's
                if not _in_window(path.read_bytes()):
                    self._remove_if_free(str(path))
            remaining += path.exists()
        return remaining

    def _acquire_after_sweep(self, path: str) -> Lease | None:
        with self._sweeps_held_off(wait=True):
            return self._lease(_lock(path))

    def _remove_if_free(self, path: str) -> None:
        with self._sweeps_held_off(wait=True):
            if (lease := self._lease(_lock(path))) is not None:
                lease.release()

    @contextmanager
    def _sweeps_held_off(self, *, wait: bool) -> Iterator[bool]:
        guard = _lock(os.path.join(self._directory, "ewp-sweep"), wait=wait)
        try:
            yield guard is not None
        finally:
            if guard is not None:
                guard.close()

    def _lease(self, file: _File | None) -> Lease | None:
        if file is None:
            return None
        try:
            if not _in_window(os.read(file.descriptor, 64)):
                return _FileLease(file, self._count_window)
        except BaseException:
            file.close()
            raise
        file.close()
        return None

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
    def __init__(self, path: str) -> None:
        self.path = path
        self.locked = False
        try:
            self.descriptor = os.open(path, _OPEN, 0o666)
        except FileNotFoundError:  # cleaners of temporary files remove idle directories
            os.makedirs(os.path.dirname(path), exist_ok=True)
            self.descriptor = os.open(path, _OPEN, 0o666)
        _descriptors[self] = self.descriptor
        self._identity = os.fstat(self.descriptor)

    def is_at_path(self) -> bool:
        try:
            return os.path.samestat(self._identity, os.stat(self.path))
        except OSError:
            return False

    def close(self) -> None:
        if _descriptors.pop(self, None) is None:
            return
        try:
            if self.locked:  # closing is not enough while a child that is starting has a copy
                unlock_descriptor(self.descriptor)
        finally:
            os.close(self.descriptor)


def _lock(path: str, *, wait: bool = False) -> _File | None:
    while True:
        file = _File(path)
        try:
            file.locked = lock_descriptor(file.descriptor, blocking=wait, poll_interval=0.001)
            if file.locked and file.is_at_path():  # or its last holder has just removed it
                return file
        except BaseException:
            file.close()
            raise
        file.close()
        if not file.locked:
            return None


def _in_window(content: bytes) -> bool:
    try:
        return float(content) > time.time()
    except ValueError:
        return False


class _FileLease:
    def __init__(self, file: _File, count_window: Callable[[], None]) -> None:
        self._file = file
        self._count_window = count_window
        self._unreleased = {None: True}  # popping it is atomic, and cannot deadlock
        self._lost = CancelToken()
        self._next_check: Timer | None = None

    def release(self, after: float = 0.0) -> None:
        after, file = as_seconds(after, "after"), self._file
        if not self._unreleased.pop(None, False) or file not in _descriptors:
            return
        try:
            if self._next_check is not None:
                self._next_check.cancel()
            if after:
                os.lseek(file.descriptor, 0, os.SEEK_SET)
                os.write(file.descriptor, b"%-32r" % (time.time() + after))
            elif file.is_at_path():
                with suppress(OSError):  # Windows removes no open file
                    os.unlink(file.path)
        finally:
            file.close()
        if after:
            self._count_window()

    def on_lost(self, callback: Callable[[], object]) -> None:
        self._lost.on_cancel(callback)
        if self._next_check is None:
            self._check()

    def _check(self) -> None:
        """If somebody deletes the file, the next to ask for the key gets a new one."""
        in_place = self._file.is_at_path()
        if not self._unreleased:
            return
        if in_place:
            self._next_check = system_clock.call_later(_CHECK_INTERVAL, lambda: errand(self._check))
        else:
            self._lost.cancel()


def _forget_parent() -> None:
    """A child's copies would keep the parent's keys held after its death."""
    while _descriptors:
        os.close(_descriptors.popitem()[1])


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_parent)
