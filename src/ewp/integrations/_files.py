"""Small files that can be locked, and that a forked child does not keep open."""

from __future__ import annotations

import os
import sys
import weakref
from typing import Self

try:
    from filelock import lock_descriptor, unlock_descriptor
except ImportError as error:
    raise ModuleNotFoundError(
        "ewp.integrations.filelock needs filelock 3.30 or later: "
        "install elastic-worker-pool with the `filelock` extra",
        name=error.name,
    ) from error

_OPEN = os.O_RDWR | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)
_START = 1  # of a file's content: on Windows a lock bars others from the first byte

_descriptors: dict[weakref.ref[File], int] = {}
"""Of every open file. Whoever pops one closes it. Weak, as Ctrl-C can cut a `with` short."""


class Busy(Exception):
    """Somebody is in the middle of a change, so there is no answer yet."""


class File:
    def __init__(self, path: str, *, create: bool = True) -> None:
        self.path = path
        self._locked = False
        self._opened: os.stat_result | None = None
        flags = _OPEN | os.O_CREAT if create else _OPEN
        try:
            self._descriptor = os.open(path, flags, 0o666)
        except FileNotFoundError:
            if not create:
                raise
            os.makedirs(os.path.dirname(path), exist_ok=True)  # cleaners remove idle directories
            self._descriptor = os.open(path, flags, 0o666)
        _descriptors[weakref.ref(self, _close)] = self._descriptor

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    @property
    def is_open(self) -> bool:
        return weakref.ref(self) in _descriptors

    def try_lock(self) -> bool:
        self._locked = lock_descriptor(self._descriptor, blocking=False)
        return self._locked

    def lock(self) -> None:
        if not self.try_lock():
            raise Busy

    def is_at_path(self) -> bool:
        try:
            self._opened = self._opened or os.fstat(self._descriptor)
            return os.path.samestat(self._opened, os.stat(self.path))
        except OSError:
            return False

    def read(self) -> bytes:
        os.lseek(self._descriptor, _START, os.SEEK_SET)
        return os.read(self._descriptor, 512)

    def write(self, content: bytes, offset: int = 0) -> None:
        """In place of all that is there from `offset` on."""
        start = _START + offset
        if os.lseek(self._descriptor, 0, os.SEEK_END) > start + len(content):  # cutting is slow
            os.ftruncate(self._descriptor, start)
        os.lseek(self._descriptor, start, os.SEEK_SET)
        while content:
            content = content[os.write(self._descriptor, content) :]

    def close(self) -> None:
        try:
            # Closing is not enough while a child that is starting has a copy.
            if self._locked and self.is_open:
                unlock_descriptor(self._descriptor)
        finally:
            _close(weakref.ref(self))


def _close(file: weakref.ref[File]) -> None:
    if (descriptor := _descriptors.pop(file, None)) is not None:
        os.close(descriptor)


def _forget_parent() -> None:
    """A child's copies would keep the parent's locks after its death."""
    while _descriptors:
        os.close(_descriptors.popitem()[1])


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_parent)
