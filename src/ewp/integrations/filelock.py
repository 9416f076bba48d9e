"""Keys shared by the processes of one host, as files.

A key's file has a *record* of its lease, which names the owner (see `_seats`). To release the key,
the holder removes the file, or appends the wall time from which it is free. That needs no lock, as
nobody else changes a held key's file. The others lock it while they judge it and take it.
"""

from __future__ import annotations

import itertools
import os
import re
import sys
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ewp._core import CancelToken, Future, as_seconds, errand
from ewp.integrations._chores import Chores
from ewp.integrations._files import Busy, File
from ewp.integrations._names import digest, name_of
from ewp.integrations._seats import Owner, lives, owner_for
from ewp.locks import Lease

__all__ = ["FileLocker"]

_CONTENT = re.compile(
    rb"(?P<record>(?P<seat>\d+) (?P<owner>\w+) \d+\n)(?:(?P<free_at>\d+\.\d+|inf)\n)?"
)
_WINDOWS_PER_SWEEP = 64

_releasing: set[bytes] = set()
"""Records that have been released, though their files do not say so yet."""
_lease_numbers = itertools.count()
_soon = Chores(0.001)
_each_second = Chores(1.0)


class FileLocker:
    """Shares keys with every FileLocker on the same `directory`, which is created if need be.

    The system frees a key the moment its holder dies. The directory must be on a local disk.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        if not isinstance(directory, str | os.PathLike):
            raise TypeError(f"directory must be a path, not {type(directory).__name__}")
        if not os.fspath(directory):
            raise ValueError("directory must not be empty")
        self._directory = os.path.join(Path(directory).absolute(), "")
        os.makedirs(self._directory, exist_ok=True)
        self._windows_per_sweep = _WINDOWS_PER_SWEEP
        self._new_windows = _WINDOWS_PER_SWEEP  # a process may begin only one, so the first sweeps

    def try_acquire(self, key: Hashable) -> Lease | Future[Lease | None] | None:
        """A lease on `key`, or None if it is held. In a race, a future for that answer."""
        path = f"{self._directory}{digest(name_of(key))}.ewp-lock"
        try:  # not `suppress`, whose exit Ctrl-C could interrupt with the lease in hand
            return self._take(path)
        except Busy:
            return self._answer_later(path)

    def sweep(self) -> int:
        """Remove the files left by past windows and killed holders. Returns how many remain.

        This also happens by itself, in the background.
        """
        remaining = 0
        for path in Path(self._directory).glob("?" * 64 + ".ewp-lock"):
            with suppress(OSError):  # gone already, or another user's
                while not self._remove_if_free(str(path)):
                    time.sleep(_soon.pause)
            remaining += path.exists()
        return remaining

    def _take(self, path: str) -> Lease | None:
        lease = None
        try:
            while lease is None:
                with File(path) as file:
                    file.lock()
                    if self._is_held(file):
                        return None
                    if file.is_at_path():  # or its last holder has just removed it
                        lease, follows_a_death = self._new_lease(path)
                        file.write(lease.record)
            if follows_a_death:  # only now: without a thread it runs here, and waits for the lock
                self._begin_sweep()
        except BaseException:
            if lease is not None:
                lease.release()
            raise
        return lease

    def _answer_later(self, path: str) -> Future[Lease | None]:
        answer: Future[Lease | None] = Future()
        answer.set_running_or_notify_cancel()
        ask_again = partial(self._answer, answer, path)
        try:
            _soon.add(ask_again)
        except BaseException:
            _soon.discard(ask_again)  # nobody would release its lease
            raise
        return answer

    def _answer(self, answer: Future[Lease | None], path: str) -> bool:
        try:
            lease = self._take(path)
        except Busy:
            return False
        except Exception as error:
            errand(answer.set_exception, error)
        else:
            errand(answer.set_result, lease)  # its callbacks may block
        return True

    def _remove_if_free(self, path: str) -> bool:
        """False if it is too early to tell."""
        with suppress(Busy), File(path, create=False) as file:
            file.lock()
            if not self._is_held(file) and file.is_at_path():
                os.unlink(path)
            return True
        return False

    def _is_held(self, file: File) -> bool:
        content = _CONTENT.match(file.read())
        if content and not content["free_at"]:
            if content["record"] in _releasing:
                raise Busy
            if lives(self._directory, int(content["seat"]), content["owner"]):
                return file.is_at_path()  # or it has been released meanwhile
            content = _CONTENT.match(file.read())  # it may have begun a window, and then gone
        return content is not None and float(content["free_at"] or 0) > time.time()

    def _new_lease(self, path: str) -> tuple[_FileLease, bool]:
        number = next(_lease_numbers)
        owner, follows_a_death = owner_for(self._directory, number)
        return _FileLease(path, owner, number, self._count_window), follows_a_death

    def _count_window(self) -> None:
        self._new_windows += 1
        if self._new_windows >= self._windows_per_sweep:
            self._new_windows = 0
            self._begin_sweep()

    def _begin_sweep(self) -> None:
        if sys.platform != "win32":  # it could remove no file, and would keep others from doing so
            errand(self._sweep_in_background)

    def _sweep_in_background(self) -> None:
        with suppress(OSError):
            # Twice the files before the next, so that each window pays for a constant share.
            self._windows_per_sweep = max(self.sweep(), _WINDOWS_PER_SWEEP)


class _FileLease:
    def __init__(
        self, path: str, owner: Owner, number: int, count_window: Callable[[], None]
    ) -> None:
        self.record = b"%d %s %d\n" % (owner.number, owner.name, number)
        self._path, self._owner, self._number = path, owner, number
        self._count_window = count_window
        self._unreleased = {None: True}  # emptying it is atomic, and cannot deadlock
        self._lost = CancelToken()

    def release(self, after: float = 0.0) -> None:
        after = as_seconds(after, "after")
        give_up = partial(self._give_up, time.time() + after if after else 0.0)
        if not self._owner.seat.is_open:
            return
        try:
            del self._unreleased[None]  # no call, so Ctrl-C cannot land before the next `try`
        except KeyError:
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
            with suppress(FileNotFoundError), File(self._path, create=False) as file:
                if self._is_ours(file) and (free_at or not _removed(self._path)):
                    file.write(b"%f\n" % free_at, len(self.record))
        except OSError:
            return False
        self._owner.remove(self._number)
        _releasing.discard(self.record)
        return True

    def _is_ours(self, file: File) -> bool:
        """If somebody deletes the file or the seat, the next to ask for the key gets it."""
        content = _CONTENT.match(file.read())
        return content is not None and content[0] == self.record and self._owner.seat.is_at_path()

    def _is_lost(self) -> bool:
        try:
            with suppress(FileNotFoundError), File(self._path, create=False) as file:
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
    _releasing.clear()
    _soon.forget()
    _each_second.forget()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_parent)
