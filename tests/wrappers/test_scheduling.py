import asyncio
import contextvars
import gc
import math
import random
import threading
import weakref
from datetime import UTC, datetime, timedelta

import pytest

import ewp
from support import PATIENCE, eventually, identity, noop, occupy, run_script, throw

variable = contextvars.ContextVar("variable", default=None)


def test_a_delayed_job_is_counted_and_holds_no_worker(timed_pool, clock):
    future = timed_pool.submit_after(timedelta(seconds=5), dict, delay=1)
    assert timed_pool.submit(identity, 2).result(PATIENCE) == 2
    clock.advance(4.5)
    assert (timed_pool.stats().waiting, timed_pool.join(0)) == (1, False)
    clock.advance(0.5)
    assert future.result(PATIENCE) == {"delay": 1}


@pytest.mark.parametrize(("waited", "left"), [(3, 2), (7, 0)])
def test_a_wait_for_room_is_part_of_the_delay(make_pool, clock, waited, left):
    pool, elsewhere = make_pool(1, capacity=1, clock=clock), make_pool()
    blocker = pool.submit_after(3600, noop)
    submitter = elsewhere.submit(pool.submit_after, 5, identity, "ran")
    eventually(lambda: submitter.running() and not elsewhere.join(0.05))
    clock.advance(waited)
    blocker.cancel()
    future = submitter.result(PATIENCE)
    assert clock.pending == bool(left)
    clock.advance(left)
    assert future.result(PATIENCE) == "ran"


def test_delayed_jobs_start_in_order_of_time_and_then_of_submission(timed_pool, clock):
    choices, order = random.Random(1), []
    jobs = [(choices.randrange(1, 50), number) for number in range(2000)]
    futures = {job: timed_pool.submit_after(job[0], order.append, job) for job in jobs}
    for job in choices.sample(jobs, 700):
        assert futures.pop(job).cancel()
    assert clock.pending == 1300
    clock.advance(50)
    assert timed_pool.join(PATIENCE)
    assert order == sorted(futures)


@pytest.mark.parametrize("delay", [0, 1e-9, 0.005])
@pytest.mark.parametrize("wrapper", [identity, ewp.unique()])
def test_a_delayed_job_runs_in_its_submitters_context(pool, delay, wrapper):
    def submit():
        variable.set("ours")
        return pool.submit_after(delay, wrapper(variable.get))

    assert contextvars.Context().run(submit).result(PATIENCE) == "ours"


@pytest.mark.parametrize("zone", [None, UTC])
def test_submit_at_waits_for_a_future_moment_and_not_for_a_past_one(timed_pool, clock, zone):
    past = timed_pool.submit_at(datetime.now(zone) - timedelta(days=1), clock.now)
    future = timed_pool.submit_at(datetime.now(zone) + timedelta(hours=100), noop)
    assert past.result(PATIENCE) == 0
    clock.advance(timedelta(hours=99))
    assert timed_pool.stats().waiting == 1
    clock.advance(timedelta(hours=2))
    assert future.result(PATIENCE) is None


def test_shutdown_waits_for_a_delayed_job_until_its_timeout(make_pool):
    patient, hasty = make_pool(), make_pool()
    soon = patient.submit_after(0.01, identity, 1)
    hasty.submit_after(math.inf, identity, 2)
    assert not patient.shutdown()
    assert soon.result(0) == 1
    assert [job.args for job in hasty.shutdown(timeout=0.01).unstarted] == [(2,)]


@pytest.mark.parametrize(
    ("method", "time", "fn", "kind", "name"),
    [
        ("submit_after", -1, noop, ValueError, "delay"),
        ("submit_after", math.nan, noop, ValueError, "delay"),
        ("submit_after", 1, None, TypeError, "fn"),
        ("submit_at", 1, noop, TypeError, "when"),
        ("every", 0, noop, ValueError, "interval"),
        ("every", "1", noop, TypeError, "interval"),
        ("every", 1, None, TypeError, "fn"),
        ("every", 1, asyncio.sleep, TypeError, "fn"),
        ("every", 1, lambda: (yield), TypeError, "fn"),
    ],
)
def test_a_bad_argument_changes_nothing(timed_pool, clock, method, time, fn, kind, name):
    with pytest.raises(kind, match=name):
        getattr(timed_pool, method)(time, fn)
    assert (timed_pool.stats().pushed, clock.pending) == (0, 0)


def test_one_timer_thread_serves_all_and_then_ends():
    done = run_script("""
        import ewp, threading, time

        def timer_threads():
            return sum(thread.name == "ewp-timers" for thread in threading.enumerate())

        pools = [ewp.Pool(), ewp.Pool()]
        futures = [pool.submit_after(1000 + n, int) for pool in pools for n in range(1000)]
        assert pools[0].submit_after(0.01, timer_threads).result() == 1
        assert all(future.cancel() for future in futures)
        while timer_threads():
            time.sleep(0.01)
        pending = pools[1].submit_after(1000, int)  # or the new thread may end before it is counted
        assert pools[0].submit_after(0.01, timer_threads).result() == 1
        assert pending.cancel()
    """)
    assert (done.returncode, done.stderr) == (0, "")


def pass_time(pool, clock, seconds, times=1):
    for _ in range(times):
        clock.advance(seconds)
        assert pool.join(PATIENCE)


def test_a_schedule_does_not_drift(timed_pool, clock):
    starts = []
    with timed_pool.every(0.1, lambda: starts.append(clock.now())) as schedule:
        pass_time(timed_pool, clock, 0.1, times=300)
        assert schedule.active
    assert starts == pytest.approx([n / 10 for n in range(1, 301)], abs=1e-9)
    assert (schedule.active, clock.pending) == (False, 0)


def test_missed_turns_are_skipped(timed_pool, clock, gate, stuck):
    timed_pool.every(10, stuck)
    clock.advance(10)
    stuck.arrived()
    clock.advance(35)
    gate.set()
    assert timed_pool.join(PATIENCE)
    pass_time(timed_pool, clock, 4)
    assert timed_pool.stats().pushed == 1
    pass_time(timed_pool, clock, 1)
    assert timed_pool.stats().pushed == 2


def test_a_turn_that_timed_out_is_not_overlapped(timed_pool, clock, gate, stuck):
    timed_pool.every(10, ewp.timeout(1)(stuck), "argument")
    clock.advance(10)
    stuck.arrived()
    pass_time(timed_pool, clock, 1)
    pass_time(timed_pool, clock, 10, times=3)
    assert timed_pool.stats().pushed == 1
    gate.set()
    eventually(lambda: timed_pool.stats().abandoned_workers == 0)
    pass_time(timed_pool, clock, 10)
    assert timed_pool.stats().completed == 1


def test_each_failure_is_seen_once_and_the_schedule_goes_on(make_pool, clock, logged):
    reports, error = [], OSError()

    def discard(job, call):
        yield 0
        raise ewp.Duplicate

    for options in ({}, {"on_error": lambda error, job: reports.append(error)}):
        pool = make_pool(clock=clock, **options)
        with pool.every(1, throw, error), pool.every(1, ewp.wrap(noop, discard)):
            pass_time(pool, clock, 1, times=2)
    gc.collect()
    assert logged() == reports == [error] * 2


def test_neither_a_full_pool_nor_a_key_blocks_the_timers(make_pool, clock, gate):
    pool, threads = make_pool(1, capacity=1, clock=clock), []
    occupy(pool, gate, 1)
    pool.enqueue(noop)
    pool.every(1, ewp.unique(lambda: threads.append(threading.current_thread()))(noop))
    clock.advance(5)
    assert (pool.stats().queued, threads) == (2, [])


def test_each_turn_has_a_fresh_copy_of_the_creators_context(timed_pool, clock):
    seen = []

    def create():
        variable.set("ours")
        timed_pool.every(1, lambda: (seen.append(variable.get()), variable.set("changed")))

    contextvars.Context().run(create)
    pass_time(timed_pool, clock, 1, times=2)
    assert seen == ["ours"] * 2


def test_cancel_takes_back_a_queued_turn_and_shutdown_finishes_it(timed_pool, clock):
    ran = []
    timed_pool.pause()
    cancelled, other = [timed_pool.every(1, ran.append, label) for label in "ab"]
    clock.advance(1)
    cancelled.cancel()
    timed_pool.shutdown()
    assert (ran, other.active, clock.pending) == (["b"], False, 0)
    with pytest.raises(ewp.PoolClosed):
        timed_pool.every(1, noop)


def test_a_turn_can_cancel_its_schedule(timed_pool, clock):
    schedule = timed_pool.every(1, lambda: schedule.cancel())
    pass_time(timed_pool, clock, 1, times=3)
    assert (timed_pool.stats().completed, clock.pending) == (1, 0)


def test_a_turn_that_only_makes_a_generator_fails(make_pool, clock):
    def plain():
        yield

    async def asynchronous():
        yield

    reports = []
    pool = make_pool(clock=clock, on_error=lambda error, job: reports.append(error))
    with pool.every(1, lambda: plain()), pool.every(1, ewp.retry()(lambda: asynchronous())):
        pass_time(pool, clock, 1, times=2)
    assert [type(error) for error in reports] == [TypeError] * 4
    assert all("nobody will iterate" in str(error) for error in reports)
    assert (pool.stats().failed, pool.stats().completed) == (4, 0)


def test_an_ended_schedule_frees_its_arguments_without_the_collector(timed_pool):
    argument = threading.Event()
    alive = weakref.ref(argument)
    gc.disable()
    try:
        timed_pool.every(1, identity, argument).cancel()
        del argument
        assert alive() is None
    finally:
        gc.enable()


def test_a_schedule_keeps_its_pool_alive_while_it_is_active():
    turns, pool = threading.Semaphore(0), ewp.Pool()
    schedule, alive = pool.every(0.002, turns.release), weakref.ref(pool)
    del pool
    gc.collect()
    assert all(turns.acquire(timeout=PATIENCE) for _ in range(3))
    schedule.cancel()
    eventually(lambda: alive() is None)  # the timer thread may be the one that drops it


def test_a_schedule_does_not_keep_the_process_alive():
    done = run_script("""
        import ewp, threading
        ran = threading.Event()
        pool = ewp.Pool()
        pool.every(0.001, ran.set)
        pool.every(1000, print)
        ewp.unique(window=1000)(ran.wait)()
    """)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
