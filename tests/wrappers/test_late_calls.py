"""What goes on around a call that has a time limit, or has outlasted it."""

import concurrent.futures
import contextlib
import functools
import queue
import threading
import time
import weakref

import pytest

import ewp
from ewp import JobTimeout, retry, timeout
from support import PATIENCE, eventually, identity, noop, once_collected


def plainly_decorated(fn):
    return lambda: fn()


with_and_without_decorator = pytest.mark.parametrize("outer", [identity, plainly_decorated])


@with_and_without_decorator
def test_it_may_submit_follow_ups_during_a_shutdown(pool, gate, outer):
    def job():
        assert gate.wait(PATIENCE)
        return pool.submit(identity, 7)

    future = pool.submit(outer(timeout(60)(job)))
    pool.shutdown(wait=False)
    gate.set()
    assert future.result(PATIENCE).result(PATIENCE) == 7


@with_and_without_decorator
def test_it_may_wait_for_its_child(timed_pool, outer):
    job = timeout(60)(lambda: timed_pool.submit(identity, 7).result())
    assert timed_pool.submit(outer(job)).result(PATIENCE) == 7


@with_and_without_decorator
def test_late_calls_may_wait_for_children_once_no_replacement_is_left(
    timed_pool, clock, gate, stuck, outer
):
    results = []

    @timeout(1)
    def parent():
        stuck()
        results.append(timed_pool.submit(identity, 7).result())

    for _ in range(2):
        future = timed_pool.submit(outer(parent))
        stuck.arrived()
        clock.advance(1)
        assert isinstance(future.exception(PATIENCE), JobTimeout)
    gate.set()
    eventually(lambda: results == [7, 7])


def test_a_parent_that_times_out_is_replaced_only_once(timed_pool, clock, stuck):
    future = timed_pool.submit(timeout(1)(lambda: timed_pool.submit(stuck).result(PATIENCE)))
    stuck.arrived()
    clock.advance(1)
    assert isinstance(future.exception(PATIENCE), JobTimeout)
    timed_pool.submit(ewp.priority(ewp.Priority.HIGH)(stuck))
    stats = timed_pool.stats()
    assert (stats.workers, stats.queued) == (1, 1)


def test_a_late_call_keeps_its_own_resource(make_pool, clock, gate, stuck, settle):
    pool = make_pool(
        1, clock=clock, worker_context=lambda: contextlib.nullcontext(threading.get_ident())
    )
    is_own = []

    @retry(2, backoff=5)
    @timeout(1)
    def job():
        stuck()
        is_own.append(ewp.current_job().resource == threading.get_ident())

    future = pool.submit(job)
    stuck.arrived()
    clock.advance(1)
    eventually(lambda: clock.pending and not future.running())
    clock.advance(5)
    pool.submit(noop).result(PATIENCE)
    settle(pool, 1)  # the retry has been on the replacement, and waits for the late call
    gate.set()
    future.result(PATIENCE)
    assert is_own == [True, True]


@pytest.mark.parametrize("where", ["on_error", "callback", "at_exit"])
def test_a_handler_may_call_a_wrapped_function(make_pool, clock, gate, stuck, where):
    sent = ewp.Future()
    alert = timeout(60)(lambda *_: sent.set_result(True))

    def steps(job, call):
        job.at_exit(alert if where == "at_exit" else noop)
        return (yield call)

    pool = make_pool(clock=clock, on_error=alert if where == "on_error" else lambda *_: None)
    future = pool.submit(ewp.wrap(timeout(1)(stuck), steps))
    if where == "callback":
        future.add_done_callback(alert)
    stuck.arrived()
    clock.advance(1)
    assert isinstance(future.exception(PATIENCE), JobTimeout)
    gate.set()
    assert sent.result(PATIENCE)


def test_slow_handlers_delay_no_other_timeout(make_pool, clock, gate, stuck):
    handling, jobs = threading.Semaphore(0), 40
    pool = make_pool(jobs, clock=clock, on_error=lambda *_: (handling.release(), gate.wait()))
    for _ in range(jobs):
        pool.submit(timeout(1)(stuck))
        stuck.arrived()
    clock.advance(1)
    assert all(handling.acquire(timeout=PATIENCE) for _ in range(jobs))


def test_a_job_that_gave_up_on_a_foreign_future_is_freed(timed_pool, clock, settle):
    foreign = [concurrent.futures.Future()]
    foreign[0].set_running_or_notify_cancel()

    def steps(job, call):
        return (yield foreign[0])

    argument = threading.Event()
    alive = weakref.ref(argument)
    future = timed_pool.submit(timeout(1)(ewp.wrap(identity, steps)), argument)
    settle(timed_pool, 1)
    clock.advance(1)
    assert isinstance(future.exception(PATIENCE), JobTimeout)
    foreign.pop().set_result(None)
    del argument, future
    once_collected(lambda: alive() is None)


def test_an_offloaded_turn_that_timed_out_is_not_overlapped(make_pool, clock, gate, settle):
    pool, started = make_pool(clock=clock, on_error=lambda *_: None), threading.Event()
    with concurrent.futures.ThreadPoolExecutor(2) as elsewhere:
        turn = ewp.offload(elsewhere)(lambda: (started.set(), gate.wait(PATIENCE)))
        with pool.every(10, timeout(1)(turn)):
            clock.advance(10)
            assert started.wait(PATIENCE)
            settle(pool, 1)
            clock.advance(1)
            assert pool.join(PATIENCE)
            eventually(lambda: clock.pending)
            clock.advance(9)
            assert pool.stats().pushed == 1
        gate.set()


@pytest.mark.parametrize("inner", [identity, retry(1)], ids=["plain", "wrapped"])
def test_a_call_that_was_left_behind_is_outside_the_pool(timed_pool, clock, gate, stuck, inner):
    refused = ewp.Future()

    def late():
        stuck()
        inner(lambda: refused.set_result(timed_pool.try_submit(noop) is None))()

    future = timed_pool.submit(plainly_decorated(timeout(1)(late)))
    stuck.arrived()
    clock.advance(1)
    assert isinstance(future.exception(PATIENCE), JobTimeout)
    timed_pool.shutdown()
    gate.set()
    assert refused.result(PATIENCE)


@with_and_without_decorator
@pytest.mark.parametrize("returns_in_time", [True, False])
def test_an_interrupted_job_waits_for_its_call_until_the_limit(
    timed_pool, clock, gate, stuck, outer, returns_in_time
):
    future = timed_pool.submit(outer(timeout(1)(stuck)))
    token = stuck.arrived().token
    future.interrupt()
    assert token.wait(PATIENCE)
    assert not timed_pool.join(0.02)
    if returns_in_time:
        gate.set()
        assert future.result(PATIENCE) == "late"
    else:
        clock.advance(1)
        assert isinstance(future.exception(PATIENCE), JobTimeout)


def test_no_thread_is_lent_to_a_call_that_was_left_behind(timed_pool, clock, stuck):
    arrived, go, waited = threading.Event(), threading.Event(), ewp.Future()

    def late():
        arrived.set()
        assert go.wait(PATIENCE)
        child = timed_pool.submit(noop)
        concurrent.futures.wait([child], 0.01)
        waited.set_result(child.done())

    future = timed_pool.submit(plainly_decorated(timeout(1)(late)))
    assert arrived.wait(PATIENCE)
    clock.advance(1)
    assert isinstance(future.exception(PATIENCE), JobTimeout)
    timed_pool.submit(stuck)
    stuck.arrived()
    go.set()
    assert not waited.result(PATIENCE)
    eventually(lambda: (timed_pool.stats().workers, timed_pool.stats().abandoned_workers) == (1, 0))


def decorated(fn):
    return functools.wraps(fn)(lambda: fn())


def test_late_direct_calls_are_bounded_as_late_jobs_are(timed_pool, clock, gate, stuck):
    fn = timeout(1)(stuck)
    futures = [timed_pool.submit(plainly_decorated(fn)) for _ in range(5)]
    for future in futures[:2]:
        stuck.arrived()
        clock.advance(1)
        assert isinstance(future.exception(PATIENCE), JobTimeout)
    eventually(lambda: timed_pool.stats().abandoned_workers == 2)
    assert (timed_pool.stats().workers, timed_pool.stats().queued) == (0, 3)
    gate.set()
    assert [future.result(PATIENCE) for future in futures[2:]] == ["late"] * 3


def test_a_late_direct_call_keeps_the_resource_to_itself(make_pool, clock, gate, stuck):
    closed = []

    @contextlib.contextmanager
    def connect():
        yield (resource := object())
        closed.append(resource)

    pool = make_pool(1, clock=clock, worker_context=connect)
    fn = timeout(1)(stuck)
    future = pool.submit(plainly_decorated(fn))
    in_use = stuck.arrived().resource
    clock.advance(1)
    assert isinstance(future.exception(PATIENCE), JobTimeout)
    assert pool.submit(lambda: ewp.current_job().resource).result(PATIENCE) is not in_use
    assert [job.fn for job in pool.shutdown().running] == [fn]
    assert in_use not in closed
    gate.set()
    eventually(lambda: in_use in closed)


@pytest.mark.parametrize("outer", [identity, timeout(1), timeout(60), decorated])
def test_a_key_is_held_through_a_decorator_until_the_late_call_returns(
    make_pool, clock, gate, stuck, outer
):
    pool, locker = make_pool(clock=clock), ewp.MemoryLocker()
    fn = ewp.no_overlap(locker=locker)(outer(decorated(timeout(1)(stuck))))
    future = pool.submit(fn)
    stuck.arrived()
    clock.advance(1)
    assert isinstance(future.exception(PATIENCE), JobTimeout)
    eventually(lambda: pool.stats().abandoned_workers == 1)
    assert len(locker) == 1
    gate.set()
    eventually(lambda: len(locker) == 0)


@pytest.mark.parametrize("outer_limit", [None, 1, 2, 3])
@pytest.mark.parametrize("directly", [False, True], ids=["pooled", "direct"])
@pytest.mark.parametrize("offloaded", [False, True], ids=["aside", "offloaded"])
def test_a_key_outlasts_every_late_call_that_a_decorator_made(
    make_pool, clock, gate, offloaded, directly, outer_limit
):
    pool, locker, executor = make_pool(clock=clock), ewp.MemoryLocker(), make_pool(2)
    arrived, go_on, left = threading.Semaphore(0), threading.Event(), threading.Event()

    def call(until):
        arrived.release()
        assert until.wait(PATIENCE)

    inner = timeout(1)(ewp.offload(executor)(call) if offloaded else call)

    @functools.wraps(inner)
    def twice():
        for until in (gate, go_on):
            with contextlib.suppress(JobTimeout, concurrent.futures.CancelledError):
                inner(until)
        assert go_on.wait(PATIENCE)
        left.set()

    fn = ewp.no_overlap(locker=locker)(timeout(outer_limit)(twice) if outer_limit else twice)
    future = pool.submit(plainly_decorated(fn) if directly else fn)
    for _ in range(min(outer_limit or 2, 2)):
        assert arrived.acquire(timeout=PATIENCE)
        clock.advance(1)
    go_on.set()
    assert isinstance(future.exception(PATIENCE), JobTimeout) == (outer_limit in (1, 2))
    assert left.wait(PATIENCE)
    time.sleep(0.02)  # for a wrong release to show
    assert len(locker) == 1
    gate.set()
    eventually(lambda: len(locker) == 0)


def test_a_key_is_freed_after_many_late_calls_of_which_the_first_ends_last(timed_pool, clock):
    locker, launched, calls = ewp.MemoryLocker(), queue.SimpleQueue(), []

    class Elsewhere(concurrent.futures.Executor):
        def submit(self, fn):
            future = concurrent.futures.Future()
            future.set_running_or_notify_cancel()
            launched.put(future)
            return future

    inner = timeout(1)(ewp.offload(Elsewhere())(noop))

    @functools.wraps(inner)
    def often():
        for _ in range(600):
            with contextlib.suppress(JobTimeout):
                inner()

    future = timed_pool.submit(ewp.no_overlap(locker=locker)(often))
    for _ in range(600):
        calls.append(launched.get(timeout=PATIENCE))
        clock.advance(1)
    future.result(PATIENCE)
    for call in reversed(calls):
        assert len(locker) == 1
        call.set_result(None)
    eventually(lambda: len(locker) == 0)


def limited_beforehand(fn):
    return decorated(timeout(1)(fn))


def limited_at_each_call(fn):
    return functools.wraps(fn)(lambda: timeout(1)(fn)())


@pytest.mark.parametrize("limited", [limited_beforehand, limited_at_each_call])
def test_a_retry_waits_for_a_late_call_beneath_a_decorator(
    timed_pool, clock, gate, stuck, settle, limited
):
    future = timed_pool.submit(retry(backoff=0)(limited(stuck)))
    stuck.arrived()
    clock.advance(1)
    settle(timed_pool, 1)
    assert stuck.jobs.empty()
    gate.set()
    assert future.result(PATIENCE) == "late"


def test_a_chain_goes_on_past_a_late_call_that_its_step_gave_up_on(timed_pool, clock, stuck):
    def step():
        with contextlib.suppress(JobTimeout):
            timeout(1)(stuck)()

    future = timed_pool.submit(ewp.chain(step, lambda: "next"))
    stuck.arrived()
    clock.advance(1)
    assert future.result(PATIENCE) == "next"


@pytest.mark.parametrize("submit_is_late_too", [False, True])
def test_a_late_call_on_another_executor_holds_no_worker(
    timed_pool, clock, gate, submit_is_late_too
):
    arrived, timed_out = threading.Semaphore(0), threading.Semaphore(0)

    class Executor(concurrent.futures.ThreadPoolExecutor):
        def submit(self, fn):
            future = super().submit(fn)
            assert not submit_is_late_too or timed_out.acquire(timeout=PATIENCE)
            return future

    with Executor(3) as executor:
        fn = timeout(1)(ewp.offload(executor)(lambda: (arrived.release(), gate.wait(PATIENCE))))
        for _ in range(3):
            future = timed_pool.submit(plainly_decorated(fn))
            assert arrived.acquire(timeout=PATIENCE)
            clock.advance(1)
            assert isinstance(future.exception(PATIENCE), JobTimeout)
            timed_out.release()
        gate.set()


def test_a_late_call_is_let_into_its_full_pool(make_pool, clock, stuck, gate):
    pool, follow_ups = make_pool(1, capacity=1, clock=clock), []

    @ewp.no_overlap()
    @ewp.timeout(1)
    def crawl():
        stuck()
        follow_ups.append(pool.submit(int))

    late = pool.submit(crawl)
    stuck.arrived()
    clock.advance(1)
    assert isinstance(late.exception(PATIENCE), ewp.JobTimeout)
    successor = pool.submit(crawl)  # it takes the only place, and waits for the key
    gate.set()
    assert successor.result(PATIENCE) is None
    assert [future.result(PATIENCE) for future in follow_ups] == [0, 0]


def test_on_error_of_a_job_that_timed_out_is_in_no_job(make_pool, clock, stuck):
    seen = []

    def on_error(_error, _job):
        with pytest.raises(RuntimeError, match="outside a job") as caught:
            ewp.current_job()
        seen.append(caught)

    future = make_pool(clock=clock, on_error=on_error).submit(ewp.timeout(1)(stuck))
    stuck.arrived()
    clock.advance(1)
    assert future.exception(PATIENCE) and seen
