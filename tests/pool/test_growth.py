"""Growing on demand and shrinking when idle."""

import contextlib
import functools
import random
import threading
import time

import pytest

import ewp
from support import FREE_THREADED, PATIENCE, eventually, identity, noop, occupy, run_script


def test_no_job_waits_behind_blocked_ones(make_pool):
    pool = make_pool(8, idle_timeout=None)
    for _ in range(200):
        barrier = threading.Barrier(8)
        for _ in range(1000):
            pool.enqueue(noop)
        meetings = [pool.submit(barrier.wait, PATIENCE) for _ in range(8)]
        assert sorted(meeting.result() for meeting in meetings) == list(range(8))


def test_no_job_waits_behind_a_long_computation(pool):
    finished = []

    def compute():
        deadline = time.monotonic() + PATIENCE
        while not finished and time.monotonic() < deadline:
            pass
        return finished

    long = pool.submit(compute)
    pool.enqueue(finished.append, True)
    assert long.result() == [True]


def test_no_job_waits_behind_a_blocked_callback(pool, gate):
    inner = ewp.Future()
    (outer,) = occupy(pool, gate, 1)
    outer.add_done_callback(lambda _: inner.set_result(pool.submit(identity, 1).result(PATIENCE)))
    gate.set()
    assert inner.result(PATIENCE) == 1


def test_one_job_at_a_time_needs_one_thread(make_pool):
    pool = make_pool(idle_timeout=None)
    assert len({pool.submit(threading.get_ident).result() for _ in range(100)}) == 1
    assert pool.stats().workers == 1


@pytest.mark.skipif(FREE_THREADED, reason="without a GIL, more threads do help")
@pytest.mark.parametrize("job", [noop, functools.partial(sum, range(200))])
def test_short_cpu_bound_jobs_start_few_threads(make_pool, job):
    pool = make_pool(256)
    for _ in range(50_000):
        pool.enqueue(job)
    assert pool.join(PATIENCE)
    assert pool.stats().workers <= 4


def test_a_trickle_does_not_keep_workers_alive(make_pool, gate):
    pool = make_pool(32, idle_timeout=0.2)
    occupy(pool, gate, 32)
    assert pool.stats().workers == 32
    gate.set()

    def shrunk():
        pool.submit(noop).result()
        time.sleep(0.02)
        return pool.stats().workers <= 2

    eventually(shrunk)


def test_workers_retire_down_to_the_minimum(make_pool, gate):
    pool = make_pool(8, min_workers=2, idle_timeout=0.01)
    pool.start()
    assert pool.stats().workers == pool.stats().idle_workers == 2
    occupy(pool, gate, 8)
    gate.set()
    eventually(lambda: pool.stats().workers == 2)
    time.sleep(0.05)
    assert pool.stats().workers == 2


def test_the_first_job_brings_up_the_minimum(make_pool):
    pool = make_pool(min_workers=3)
    pool.enqueue(noop)
    assert pool.stats().workers == 3


def test_an_idle_pool_has_no_threads(make_pool):
    pool = make_pool(idle_timeout=0.01)
    for _ in range(3):
        thread = pool.submit(threading.current_thread).result()
        thread.join(PATIENCE)
        assert not thread.is_alive()
        assert pool.stats().workers == 0


def test_the_memory_of_a_burst_is_given_back():
    """In a fresh process, since what malloc gives back depends on all that it has done before."""
    result = run_script("""
        import threading, time, psutil, ewp
        pool, gate = ewp.Pool(1, capacity=None, idle_timeout=0.01), threading.Event()
        blocker = pool.submit(gate.wait)
        while not blocker.running():
            time.sleep(0.001)
        for _ in range(1_500_000):
            pool.enqueue(int)
        peak = psutil.Process().memory_info().vms
        gate.set()
        while psutil.Process().memory_info().vms > peak - 16_000_000:
            time.sleep(0.001)
        print(pool.submit(abs, -7).result())
    """)
    assert (result.stdout, result.stderr) == ("7\n", "")


@pytest.mark.parametrize("idle_timeout", [0, 0.001])
def test_retiring_strands_no_job(make_pool, idle_timeout):
    pool, chance = make_pool(2, idle_timeout=idle_timeout), random.Random(1)
    for number in range(400):
        futures = [pool.submit(identity, number) for _ in range(chance.randint(1, 3))]
        assert pool.stats().workers <= 2
        assert {future.result(PATIENCE) for future in futures} == {number}
        time.sleep(chance.uniform(0, 0.002))


@contextlib.contextmanager
def threads_fail_to_start():
    def refuse(*_args, **_options):
        raise RuntimeError("can't start new thread")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading, "_start_joinable_thread", refuse)
        yield


def test_without_any_thread_the_job_is_refused(pool):
    ran = []
    with threads_fail_to_start(), pytest.raises(RuntimeError, match="can't start"):
        pool.submit(ran.append, "refused")
    assert pool.stats() == ewp.Stats()
    pool.submit(ran.append, "accepted").result()
    assert ran == ["accepted"]


def test_a_live_worker_covers_for_a_thread_that_fails_to_start(pool, gate):
    occupy(pool, gate, 1)
    with threads_fail_to_start():
        future = pool.submit(identity, 1)
        assert pool.stats().workers == 1
        gate.set()
        assert future.result(PATIENCE) == 1
    barrier = threading.Barrier(4)
    assert len({f.result() for f in [pool.submit(barrier.wait, PATIENCE) for _ in range(4)]}) == 4


def test_a_thread_is_listed_once_it_is_started_and_only_then(make_pool):
    def listed():
        return [thread.name for thread in threading.enumerate() if thread.name.startswith("listed")]

    pool = make_pool(1, name="listed")
    with threads_fail_to_start(), pytest.raises(RuntimeError):
        pool.enqueue(noop)
    assert listed() == []
    with threading._active_limbo_lock:  # the thread cannot begin
        pool.enqueue(noop)
        assert listed() == ["listed_0"]


def test_an_interrupt_while_a_thread_starts_loses_no_worker(make_pool):
    pool, start = make_pool(1), ewp._core.Thread.start

    def start_then_interrupt(thread):
        start(thread)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ewp._core.Thread, "start", start_then_interrupt)
        pool.enqueue(noop)
    assert pool.submit(identity, 1).result(PATIENCE) == 1
    assert pool.stats().pushed == 1
