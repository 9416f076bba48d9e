import threading
from concurrent.futures import CancelledError
from datetime import UTC, datetime, timedelta

import pytest

import ewp
from ewp import JobTimeout, deadline, no_overlap, retry, timeout
from support import PATIENCE, eventually, identity, occupy


def from_now(seconds):
    return datetime.now(UTC) + timedelta(seconds=seconds)


def test_a_stuck_job_fails_on_time_and_its_worker_is_replaced(timed_pool, clock, gate, stuck):
    future = timed_pool.submit(timeout(5)(stuck))
    behind = timed_pool.submit(identity, 2)
    token = stuck.arrived().token
    clock.advance(4)
    assert (future.done(), token.cancelled, token.remaining) == (False, False, 1)
    clock.advance(1)
    error = future.exception(PATIENCE)
    assert isinstance(error, JobTimeout)
    assert "5 s" in str(error)
    assert token.cancelled
    assert behind.result(PATIENCE) == 2
    assert timed_pool.join(PATIENCE)
    assert timed_pool.stats().abandoned_workers == 1
    gate.set()
    eventually(lambda: timed_pool.stats().abandoned_workers == 0)
    assert future.exception() is error
    assert (timed_pool.stats().failed, timed_pool.stats().completed) == (1, 1)


def test_real_time_limits(call, stuck):
    for limited in (timeout(0.01), deadline(from_now(0.03))):
        with pytest.raises(JobTimeout):
            call(limited(stuck))


def test_a_job_that_ends_in_time_keeps_its_outcome(call, scripted):
    fn = timeout(PATIENCE)(scripted("value", TimeoutError("own")))
    assert call(fn) == "value"
    with pytest.raises(TimeoutError, match="own"):
        call(fn)


@pytest.mark.parametrize("how", ["pooled", "direct"])
def test_the_token_wakes_a_job_that_waits_on_it(timed_pool, clock, how):
    started, woken = threading.Event(), threading.Event()

    @timeout(5)
    def fn():
        token = ewp.current_job().token
        started.set()
        if token.wait(PATIENCE):
            woken.set()

    # A direct call inside a job goes by the pool's clock.
    future = timed_pool.submit(fn if how == "pooled" else lambda: fn())
    assert started.wait(PATIENCE)
    clock.advance(5)
    assert isinstance(future.exception(PATIENCE), JobTimeout)
    assert woken.wait(PATIENCE)


def test_timers_go_with_their_jobs(timed_pool, clock):
    assert sum(timed_pool.map(timeout(5)(identity), range(1000))) == 499_500
    assert clock.pending == 0


@pytest.mark.parametrize("inner", [identity, no_overlap()])
def test_a_timeout_leaves_out_the_queue(timed_pool, clock, gate, inner):
    occupy(timed_pool, gate, 1)
    future = timed_pool.submit(timeout(1)(inner(identity)), 7)
    clock.advance(100)
    gate.set()
    assert future.result(PATIENCE) == 7


def test_a_deadline_includes_the_queue(timed_pool, clock, gate, scripted):
    occupy(timed_pool, gate, 1)
    fn = scripted("never")
    future = timed_pool.submit(retry(1)(deadline(from_now(100 * 3600))(fn)))
    clock.advance(101 * 3600)
    assert isinstance(future.exception(PATIENCE), JobTimeout)
    gate.set()
    assert timed_pool.submit(int).result(PATIENCE) == 0
    assert not fn.calls


@pytest.mark.parametrize("when", [from_now(-1), datetime(2001, 1, 1)], ids=["aware", "naive"])
def test_a_job_past_its_deadline_never_starts(call, scripted, when):
    fn = scripted("never")
    with pytest.raises(JobTimeout, match="deadline"):
        call(deadline(when)(fn))
    assert not fn.calls


def test_the_ends_of_the_calendar_serve_as_deadlines(call):
    assert call(deadline(datetime.max)(identity), 7) == 7
    with pytest.raises(JobTimeout):
        call(deadline(datetime.min)(identity), 7)


def test_a_retry_waits_for_the_call_and_gets_a_new_token(timed_pool, clock, gate, stuck, settle):
    @retry(2, backoff=0)
    @timeout(5)
    def fn():
        job = ewp.current_job()
        return stuck() if job.attempt == 1 else (job.token.cancelled, job.token.remaining)

    future = timed_pool.submit(fn)
    token = stuck.arrived().token
    clock.advance(5)
    assert token.wait(PATIENCE)
    settle(timed_pool, 1)
    clock.advance(100)
    assert not future.done()
    gate.set()
    assert future.result(PATIENCE) == (False, 5)


def test_a_timeout_outside_retry_limits_the_total(timed_pool, clock, scripted, settle):
    fn = scripted(OSError())
    future = timed_pool.submit(timeout(5)(retry(100, backoff=2)(fn)))
    for seconds in (2, 2, 1):
        settle(timed_pool, 1)
        clock.advance(seconds)
    assert isinstance(future.exception(PATIENCE), JobTimeout)
    assert (len(fn.calls), clock.pending) == (3, 0)


@pytest.mark.parametrize(("outer", "inner"), [(2, 9), (9, 2)])
def test_the_earlier_of_two_limits_counts(timed_pool, clock, stuck, outer, inner):
    future = timed_pool.submit(timeout(outer)(timeout(inner)(stuck)))
    assert stuck.arrived().token.remaining == 2
    clock.advance(2)
    assert "2 s" in str(future.exception(PATIENCE))
    assert clock.pending == 0


@pytest.mark.parametrize("order", [1, -1])
def test_keys_stay_held_until_the_call_returns(timed_pool, clock, gate, stuck, settle, order):
    outer, inner = [no_overlap("key"), timeout(5)][::order]
    first = timed_pool.submit(outer(inner(stuck)))
    second = timed_pool.submit(no_overlap("key")(identity), 2)
    stuck.arrived()
    clock.advance(5)
    assert isinstance(first.exception(PATIENCE), JobTimeout)
    settle(timed_pool, 1)
    assert not second.done()
    gate.set()
    assert second.result(PATIENCE) == 2


def test_a_retry_is_no_duplicate_of_its_own_late_call(call):
    @retry(20, on=JobTimeout, backoff=0)
    @ewp.unique()
    @timeout(0.002)
    def fn():
        ewp.current_job().token.wait(PATIENCE)
        ewp.current_job().token.wait(PATIENCE)

    with pytest.raises(JobTimeout):
        call(fn)


def test_a_timeout_ends_the_wait_for_a_key(timed_pool, clock, stuck, scripted):
    timed_pool.submit(no_overlap("key")(stuck))
    stuck.arrived()
    fn = scripted("never")
    future = timed_pool.submit(timeout(5)(no_overlap("key")(fn)))
    clock.advance(5)
    assert isinstance(future.exception(PATIENCE), JobTimeout)
    assert not fn.calls


def test_replacements_are_bounded(timed_pool, clock, gate, stuck):
    futures = [timed_pool.submit(timeout(5)(stuck)) for _ in range(3)]
    for future in futures[:2]:
        stuck.arrived()
        clock.advance(5)
        assert isinstance(future.exception(PATIENCE), JobTimeout)
    stats = timed_pool.stats()
    assert (stats.workers, stats.abandoned_workers, stats.queued) == (0, 2, 1)
    gate.set()
    assert futures[2].result(PATIENCE) == "late"


def test_shutdown_lists_a_late_call_and_does_not_wait_for_it(timed_pool, clock, stuck):
    future = timed_pool.submit(timeout(5)(stuck), "argument")
    stuck.arrived()
    clock.advance(5)
    assert isinstance(future.exception(PATIENCE), JobTimeout)
    assert [job.args for job in timed_pool.shutdown().running] == [("argument",)]


def test_a_direct_call_inside_a_job_stops_with_it(timed_pool, clock):
    seen = ewp.Future()

    @retry(backoff=1000)
    def inner():
        raise OSError(ewp.current_job().token.remaining)

    @timeout(5)
    def outer():
        assert retry()(lambda: ewp.current_job().token.remaining)() == 5
        try:
            inner()
        except CancelledError as error:
            seen.set_result(error)

    future = timed_pool.submit(outer)
    eventually(lambda: clock.pending == 2)
    clock.advance(5)
    assert isinstance(future.exception(PATIENCE), JobTimeout)
    assert seen.result(PATIENCE)
    assert clock.pending == 0


def test_an_attempt_that_timed_out_in_a_wait_leaves_the_next_a_live_token(
    timed_pool, clock, settle
):
    locker = ewp.MemoryLocker()
    keyed = ewp.no_overlap("key", locker=locker)(lambda: ewp.current_job().token.remaining)
    lease = locker.try_acquire(("no_overlap", "key"))
    future = timed_pool.submit(ewp.retry(backoff=10)(ewp.timeout(5)(keyed)))
    settle(timed_pool, 1)
    clock.advance(5)
    eventually(lambda: clock.pending)
    lease.release()
    clock.advance(10)
    assert future.result(PATIENCE) == 5
