"""A job's dealings with a Locker that may answer late, or lose the key."""

from __future__ import annotations

from collections.abc import Hashable
from concurrent.futures import Future

from ewp._core import Call, Scope, Task
from ewp.backoff import jitter
from ewp.locks import Lease, LeaseLost, Locker
from ewp.wrappers._wrap import Steps

_poll_wait = jitter(0.005, cap=0.5)


class Claim:
    """Whatever lease it gets is released when the steps that made it end, even a late one."""

    def __init__(self, job: Task, locker: Locker, key: Hashable) -> None:
        self._job = job
        self._locker = locker
        self._key = key
        self._answer: Lease | Future[Lease | None] | None = None
        self._kept_until = 0.0
        self._ended = False
        job.at_exit(self._end)
        job.at_exit(self._end)  # Ctrl-C can cut one short

    def attempt(self) -> Steps:
        """Ask once. Returns whether the key is now held."""
        self._answer = self._locker.try_acquire(self._key)
        if isinstance(self._answer, Future):
            yield self._answer
        return self.is_granted()

    def is_granted(self) -> bool:
        return self._lease() is not None

    def acquire(self) -> Steps:
        """Ask until the key is held."""
        refusals = 0
        while not (yield from self.attempt()):
            refusals += 1
            yield _poll_wait(refusals)

    def guarded(self, call: Call) -> Scope:
        """The call, as a step that fails if the lease is lost before or during it."""
        scope, lease, name = call.within(None), self._lease(), call.name
        assert lease is not None

        def stop() -> None:
            scope.expire(LeaseLost(f"{name} lost the lease on its key"))

        # Not while it is queued: a locker may have to poll for each lease that is watched.
        self._job.before_call(lambda: lease.on_lost(stop))
        return scope

    def keep(self, seconds: float) -> None:
        """Let the key stay taken until at least that long from now."""
        self._kept_until = max(self._kept_until, self._job.clock.now() + seconds)

    def _lease(self) -> Lease | None:
        answer = self._answer
        if not isinstance(answer, Future):
            return answer
        answered = answer.done() and not answer.cancelled() and answer.exception() is None
        return answer.result() if answered else None

    def _end(self) -> None:
        if not self._ended:
            try:
                self._release()
            except Exception as error:
                self._job.report(error)
            self._ended = True

    def _release(self) -> None:
        answer = self._answer
        if isinstance(answer, Future) and not answer.done() and not answer.cancel():
            answer.add_done_callback(lambda _answer: self._release())
        elif (lease := self._lease()) is not None:
            lease.release(max(self._kept_until - self._job.clock.now(), 0.0))
