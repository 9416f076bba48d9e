"""Keys shared by processes on any number of hosts, as leases in Redis."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import InvalidStateError
from contextlib import suppress
from math import ceil
from time import monotonic, sleep
from typing import TYPE_CHECKING

from ewp import _checks, _exit_hooks
from ewp._core import CancelToken, Future, Timer, as_seconds, stand_in, system_clock
from ewp.integrations._names import digest, name_of
from ewp.locks import Lease

try:
    from redis import Redis
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "ewp.integrations.redis needs redis-py: install elastic-worker-pool with the `redis` extra",
        name=error.name,
    ) from error

if TYPE_CHECKING:
    from ewp._checks import Duration

__all__ = ["RedisLocker"]

# ARGV[1] has a token, a life and a flag for each key. The key is to live for that many ms (0 frees
# it) if it is the token's, or is free and the flag says to take it. One key's error spares the
# rest. redis-py repeats a command whose answer is lost, so running it twice must do no harm.
_SCRIPT = """
local function update(key, token, life, take)
    local holder = redis.pcall('get', key)
    if type(holder) == 'table' then return holder end
    if holder == token then return redis.pcall('pexpire', key, life) end
    if holder or take ~= '1' then return 0 end
    local reply = redis.pcall('set', key, token, 'px', life)
    return reply.err and reply or 1
end
local replies = {}
for token, life, take in string.gmatch(ARGV[1], '(%x+) (%d+) (%d)') do
    replies[#replies + 1] = update(KEYS[#replies + 1], token, life, take)
end
return replies
"""
_KEYS_PER_CALL = 500  # the server does nothing else during a call
_LONGEST_NAME = 200
_LONGEST_LIFE = 1e10  # seconds; Redis refuses an expiry that overflows
_TRUSTED = 0.9  # of the ttl: a holder stops before the server lets the next one in

_lockers: weakref.WeakSet[RedisLocker] = weakref.WeakSet()


class RedisLocker:
    """Shares keys with every RedisLocker on the same database and `prefix`.

    client: stays yours to close. Only a background thread uses it.
    ttl: how long a dead holder's key stays taken. A living one renews its lease.
    timeout: how long an attempt waits for Redis, before its job fails with ConnectionError.
    """

    def __init__(
        self, client: Redis, *, prefix: str = "ewp:", ttl: Duration = 30.0, timeout: Duration = 5.0
    ) -> None:
        if not isinstance(client, Redis):
            kind = f"{type(client).__module__}.{type(client).__name__}"
            raise TypeError(f"client must be a redis.Redis, not {kind}")
        if not isinstance(prefix, str):
            raise TypeError(f"prefix must be a str, not {type(prefix).__name__}")
        ttl = as_seconds(ttl, "ttl")
        if not 0.1 <= ttl <= _LONGEST_LIFE:
            raise ValueError(f"ttl must be finite and at least 0.1 seconds, not {ttl}")
        self._prefix = prefix
        self._sender = _Sender(client, ttl, _checks.positive_seconds(timeout, "timeout"))
        _lockers.add(self)

    def try_acquire(self, key: Hashable) -> Future[Lease | None]:
        """A future for a lease on `key`, or for None if it is held."""
        name = name_of(key)
        if len(name) > _LONGEST_NAME:
            name = f"{name[: _LONGEST_NAME - 65]}#{digest(name)}"
        return _RedisLease(self, self._prefix + name).ask()

    def flush(self) -> bool:
        """Wait up to `timeout` for Redis to get every release so far. Returns whether it has.

        Call it before closing the client. It is called at exit.
        """
        return self._sender.flush()


class _Sender:
    """Brings Redis up to date with the leases that have changed, in order, a pipeline at a time."""

    def __init__(self, client: Redis, ttl: float, timeout: float) -> None:
        self.client, self.ttl, self.timeout = client, ttl, timeout
        self.changed: dict[_RedisLease, None] = {}
        self._owed: list[_RedisLease] = []  # Redis failed on these; they go first next time
        self._retry: Timer | None = None
        self._sending = threading.Lock()
        self._errand: Future[None] | None = None

    def post(self, lease: _RedisLease) -> None:
        self.changed[lease] = None
        self._start()

    def flush(self) -> bool:
        end = monotonic() + self.timeout
        if self._owed:
            self._retry_now()
        while self.changed or self._sending.locked():
            if monotonic() > end:
                return False
            sleep(0.001)
        return not self._owed

    def _start(self) -> None:
        errand = self._errand
        has_yet_to_look = errand is not None and not (errand.running() or errand.done())
        if not (has_yet_to_look or self._sending.locked()):  # its holder will look again
            self._errand = stand_in(self._send_all)

    def _retry_now(self) -> None:
        for lease in self._owed[:1]:  # any post takes all that is owed along
            self.post(lease)

    def _send_all(self) -> None:
        while self.changed and self._sending.acquire(blocking=False):
            try:
                self._send_batch()
            finally:
                self._sending.release()
        if self._owed:
            if self._retry is not None:
                self._retry.cancel()
            self._retry = system_clock.call_later(min(self.ttl / 10, 1), self._retry_now)

    def _send_batch(self) -> None:
        changed = self.changed.copy()
        for lease in changed:
            self.changed.pop(lease, None)
        sent_at = monotonic()
        leases = dict.fromkeys(self._owed) | changed
        batch = {lease: command for lease in leases if (command := lease.command(sent_at))}
        replies: list[object]
        try:
            replies = self._ask(batch)
        except Exception as error:
            replies = [error] * len(batch)
        owed = []
        for (lease, (_life, take)), reply in zip(batch.items(), replies, strict=True):
            if take:
                lease.answer(reply, sent_at)
            elif isinstance(reply, Exception):
                owed.append(lease)
            else:
                lease.confirm(bool(reply), sent_at)
        self._owed = owed

    def _ask(self, batch: dict[_RedisLease, tuple[float, bool]]) -> list[object]:
        """A reply or an error for each lease.

        redis-py writes to the socket every few kB, and then waits for the GIL. With a command for
        each lease, busy workers would make the renewals for a full queue miss their deadline.
        """
        names = [lease.name for lease in batch]
        orders = [f"{x.token} {ceil(life * 1000)} {take:d}" for x, (life, take) in batch.items()]
        calls = [slice(at, at + _KEYS_PER_CALL) for at in range(0, len(batch), _KEYS_PER_CALL)]
        pipeline = self.client.pipeline(transaction=False)
        for call in calls:
            pipeline.eval(_SCRIPT, len(names[call]), *names[call], ",".join(orders[call]))
        replies: list[object] = []
        for call, reply in zip(calls, pipeline.execute(raise_on_error=False), strict=True):
            replies += [reply] * len(names[call]) if isinstance(reply, Exception) else reply
        return replies


class _RedisLease:
    """Asked for, then held, then released. Timers keep its deadlines, however late Redis is."""

    def __init__(self, locker: RedisLocker, name: str) -> None:
        self.name = name
        self.token = os.urandom(16).hex()
        self._locker = locker  # so that exit still finds it
        self._sender = locker._sender
        self._attempt: Future[Lease | None] | None = None
        self._release: dict[None, float] = {}  # when the key is to be free; set once, atomically
        self._lost = CancelToken()
        self._trusted_until = 0.0
        self._expires_by = 0.0
        self._timer: Timer | None = None

    def release(self, after: float = 0.0) -> None:
        free_at = monotonic() + min(as_seconds(after, "after"), _LONGEST_LIFE)
        inherited = self._sender is not self._locker._sender
        self._release.setdefault(None, free_at)
        if not inherited:  # again too, in case Ctrl-C cut the first call short
            self._sender.post(self)
            self._stop_timer()

    def on_lost(self, callback: Callable[[], object]) -> None:
        self._lost.on_cancel(callback)
        if monotonic() >= self._trusted_until:  # the process was held up, and its timers too
            self._lose()

    def ask(self) -> Future[Lease | None]:
        attempt: Future[Lease | None] = Future()
        self._attempt = attempt
        try:
            self._timer = system_clock.call_later(self._sender.timeout, self._time_out)
            self._sender.post(self)
        except BaseException:
            if not attempt.cancel():  # or the lease would be renewed for ever
                attempt.add_done_callback(lambda _attempt: self.release())
            raise
        return attempt

    def command(self, now: float) -> tuple[float, bool] | None:
        """How long the key should live, and whether to take it if it is free. None for nothing."""
        if (attempt := self._attempt) is not None:
            with suppress(RuntimeError):  # it has just timed out
                if not attempt.done() and attempt.set_running_or_notify_cancel():
                    return self._sender.ttl, True
            self._stop_timer()
            return None
        if not self._release:
            return self._sender.ttl, False
        if now > self._expires_by:
            return None
        return max(self._release[None] - now, 0.0), False

    def answer(self, reply: object, sent_at: float) -> None:
        """What Redis said to the attempt."""
        attempt, self._attempt = self._attempt, None
        assert attempt is not None
        self._stop_timer()
        self._extend(sent_at)
        if isinstance(reply, Exception):
            self.release()  # it may have been carried out all the same
            _fail(attempt, f"Redis could not be asked for a key: {reply}", reply)
        elif reply and monotonic() >= self._trusted_until:
            self.release()
            _fail(attempt, "Redis granted a key so late that the lease had run out")
        else:
            if reply:
                self._plan_renewal()
            try:
                attempt.set_result(self if reply else None)
            except InvalidStateError:  # it has timed out
                self.release()

    def confirm(self, still_ours: bool, sent_at: float) -> None:
        """What Redis said to a renewal or a release."""
        if still_ours:
            self._extend(sent_at)
        else:
            self._lose()

    def _extend(self, sent_at: float) -> None:
        self._trusted_until = sent_at + self._sender.ttl * _TRUSTED
        # Twice, as a renewal whose answer was lost may have been carried out.
        self._expires_by = monotonic() + 2 * self._sender.ttl

    def _plan_renewal(self) -> None:
        trusted_for = max(self._trusted_until - monotonic(), 0.0)
        self._timer = system_clock.call_later(min(self._sender.ttl / 3, trusted_for), self._renew)

    def _renew(self) -> None:
        if monotonic() >= self._trusted_until:
            self._lose()
        elif not self._release:
            self._plan_renewal()
            self._sender.post(self)

    def _lose(self) -> None:
        if not self._release:
            self.release()
            self._lost.cancel()

    def _time_out(self) -> None:
        if (attempt := self._attempt) is not None:
            _fail(attempt, f"Redis did not answer within {self._sender.timeout:g} s")
            self._sender.changed.pop(self, None)

    def _stop_timer(self) -> None:
        timer, self._timer = self._timer, None
        if timer is not None:
            timer.cancel()


def _fail(attempt: Future[Lease | None], message: str, cause: Exception | None = None) -> None:
    error = ConnectionError(message)
    error.__cause__ = cause
    with suppress(InvalidStateError):
        attempt.set_exception(error)


def _flush_all() -> None:
    for locker in list(_lockers):
        locker.flush()


def _forget_parent() -> None:
    for locker in list(_lockers):
        parents = locker._sender
        locker._sender = _Sender(parents.client, parents.ttl, parents.timeout)


_exit_hooks.after_jobs.append(_flush_all)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_parent)
