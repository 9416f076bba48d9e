"""The work that a shutdown left undone."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from ewp._core import Job


class Leftovers:
    """Jobs with `fn`, `args` and `kwargs`, for the caller to save. Falsy if there are none."""

    __slots__ = ("running", "unstarted")

    def __init__(self, unstarted: Iterable[Job] = (), running: Iterable[Job] = ()) -> None:
        self.unstarted = list(unstarted)
        """Cancelled while queued or waiting. One between attempts or steps has `started`."""
        self.running = list(running)
        """Still on a thread, and may yet finish."""

    def __bool__(self) -> bool:
        return bool(self.unstarted or self.running)

    def __repr__(self) -> str:
        return f"<Leftovers: {len(self.unstarted)} unstarted, {len(self.running)} running>"
