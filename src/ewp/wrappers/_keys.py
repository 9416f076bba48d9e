"""Wrappers that make jobs with equal keys take turns."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from operator import methodcaller
from typing import TYPE_CHECKING

from ewp import _checks
from ewp._core import Call, KeyTable, Task, unwrapped, window_of
from ewp._errors import Duplicate
from ewp.locks import Locker, MemoryLocker
from ewp.wrappers._leases import Claim
from ewp.wrappers._wrap import Decorator, Steps, decorator

if TYPE_CHECKING:
    from ewp._checks import Duration

    Key = Callable[..., Hashable] | Hashable

shared_keys = KeyTable()
"""For every wrapper that was not given a MemoryLocker of its own."""


def no_overlap(key: Key = None, *, locker: Locker | None = None) -> Decorator:
    """Run one job at a time for each key, in the order of submission.

    key: a hashable, or a function of the job's arguments. By default, the function itself.
    locker: shares the keys with other processes.
    """
    key_of = _key_function(key)
    table, remote = _stores(locker)

    def steps(job: Task, call: Call) -> Steps:
        name = ("no_overlap", key_of(call))
        place = table.take(job, name if remote is None else (id(remote), name))
        if place.turn is not None:
            yield place.turn
        if remote is None or place.nested:
            return (yield call)
        claim = Claim(job, remote, name)
        yield from claim.acquire()
        return (yield claim.guarded(call))

    return decorator(steps, at_submit=True)


def unique(
    key: Key = None, *, window: Duration | None = None, locker: Locker | None = None
) -> Decorator:
    """Discard a job, with `Duplicate`, if one with its key is queued or running.

    window: also discard it if such a job started less than this long ago, and succeeded.
    key, locker: as for `no_overlap`.
    """
    key_of = _key_function(key)
    seconds = _checks.optional_seconds(window, "window") or 0.0
    table, remote = _stores(locker)

    def steps(job: Task, call: Call) -> Steps:
        name = ("unique", key_of(call))
        local = name if remote is None else (id(remote), name)
        own = window_of(job, table, local, seconds > 0)
        is_retry = own is not None and own.admits_retry()
        place = table.try_take(job, local, is_retry)
        if place is None and is_retry and remote is not None:  # a duplicate is being refused
            place = table.take(job, local)
            if place.turn is not None:
                yield place.turn
            place.adopt_key()
        if place is None:
            raise _duplicate(call)
        if remote is None:
            value = yield call
            place.keep(seconds)
        elif place.nested:
            value = yield call
            if (outer := place.claim) is None or not outer.is_granted():
                return value  # the shared window stays as it is, so the job's own must
            outer.keep(seconds - place.age)
        else:
            claim = place.claim = Claim(job, remote, name)
            if not (yield from claim.attempt()):
                if is_retry and own is not None and own.is_open:  # that is what holds the key
                    return (yield call)
                if not (is_retry and (yield from claim.attempt())):  # it has closed meanwhile
                    raise _duplicate(call)
            value = yield claim.guarded(call)
            claim.keep(seconds - place.age)
        if own is not None:
            own.extend(seconds - place.age)
        return value

    return decorator(steps, at_submit=True)


def limit(
    key: Key = None,
    *,
    concurrency: int | None = None,
    rate: int | None = None,
    per: Duration = 1.0,
) -> Decorator:
    """For each key, allow `concurrency` jobs at once, and `rate` starts in any `per` seconds.

    key: as for `no_overlap`. Jobs that have to wait go on in the order of submission.
    """
    key_of = _key_function(key)
    if concurrency is None and rate is None:
        raise ValueError("limit needs concurrency, rate or both")
    at_once = concurrency is not None and _checks.count(concurrency, "concurrency", 1, sys.maxsize)
    starts = rate is not None and _checks.count(rate, "rate", 1, sys.maxsize)
    period = _checks.positive_seconds(per, "per")

    def steps(job: Task, call: Call) -> Steps:
        name = key_of(call)
        if at_once:
            place = shared_keys.take(job, ("concurrency", name), at_once)
            if place.turn is not None:
                yield place.turn
        if starts:  # each start holds one of that many places for a period
            place = shared_keys.take(job, ("rate", name, period, job.clock), starts)
            place.lapse(period)
            if place.turn is not None:
                yield place.turn
        return (yield call)

    return decorator(steps, at_submit=True)


def _duplicate(call: Call) -> Duplicate:
    return Duplicate(f"{call.name} already has a job with this key")


def _key_function(key: Key) -> Callable[[Call], Hashable]:
    if key is None:
        return unwrapped  # its wrappers may have been made anew for each job
    if callable(key):
        _checks.plain_function(key, "key")  # each call would give a new key
        return methodcaller("_on", key)
    try:
        hash(key)
    except TypeError as error:
        raise TypeError(f"key must be hashable or callable: {error}") from None
    return lambda _call: key


def _stores(locker: Locker | None) -> tuple[KeyTable, Locker | None]:
    """The table where this process's jobs line up, and the locker that the first must then ask."""
    if type(locker) is MemoryLocker:
        return locker._table, None
    if isinstance(locker, type):  # it would pass for an instance
        raise TypeError(f"locker must be a Locker, not the class {locker.__name__}")
    _checks.optional_instance(locker, "locker", Locker)
    return shared_keys, locker
