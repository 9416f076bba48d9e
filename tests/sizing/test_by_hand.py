"""`resize`, `pause` and `resume`."""

import threading

import pytest

from support import PATIENCE, eventually, identity, noop, occupy


def test_a_higher_maximum_starts_queued_jobs(make_pool):
    pool, barrier = make_pool(1), threading.Barrier(4)
    futures = [pool.submit(barrier.wait, PATIENCE) for _ in range(4)]
    pool.resize(max_workers=4)
    assert sorted(future.result(PATIENCE) for future in futures) == [0, 1, 2, 3]


def test_a_higher_minimum_starts_workers_once_any_has_started(make_pool):
    pool = make_pool(idle_timeout=0.001)
    pool.resize(min_workers=2)
    assert pool.stats().workers == 0
    pool.resize(min_workers=0)
    pool.submit(noop).result(PATIENCE)
    eventually(lambda: pool.stats().workers == 0)
    pool.resize(min_workers=2)
    assert pool.stats().workers == 2


def test_a_lower_maximum_interrupts_no_job(make_pool, gate):
    pool = make_pool(4, idle_timeout=None)
    running = occupy(pool, gate, 4)
    queued = [pool.submit(threading.get_ident) for _ in range(20)]
    pool.resize(max_workers=1)
    assert (pool.stats().running, pool.stats().max_workers) == (4, 1)
    gate.set()
    assert [future.exception(PATIENCE) for future in running] == [None] * 4
    assert len({future.result(PATIENCE) for future in queued}) == 1
    eventually(lambda: pool.stats().workers == 1)


def test_a_lower_maximum_retires_idle_workers_at_once(make_pool):
    pool = make_pool(8, min_workers=8, idle_timeout=None)
    pool.start()
    pool.resize(min_workers=0, max_workers=2)
    eventually(lambda: pool.stats().workers == 2)


def test_the_minimum_moves_both_ways(make_pool):
    pool = make_pool(min_workers=1, idle_timeout=0.001)
    pool.resize(min_workers=2)
    assert pool.stats().workers == 0
    pool.start()
    pool.resize(min_workers=5)
    assert pool.stats().workers == 5
    pool.resize(min_workers=0)
    eventually(lambda: pool.stats().workers == 0)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"max_workers": 0}, ValueError),
        ({"max_workers": 1}, ValueError),
        ({"min_workers": 5}, ValueError),
        ({"min_workers": -1}, ValueError),
        ({"max_workers": 2.5}, TypeError),
    ],
)
def test_a_bad_range_changes_nothing(make_pool, change, error):
    pool = make_pool(4, min_workers=2)
    with pytest.raises(error, match=next(iter(change))):
        pool.resize(**change)
    assert (pool.stats().min_workers, pool.stats().max_workers) == (2, 4)


def test_no_job_is_lost_while_the_size_churns(make_pool):
    pool, futures = make_pool(idle_timeout=None), []
    for number in range(300):
        size = number * 7 % 9 + 1
        pool.resize(min_workers=size - number % 2, max_workers=size)
        futures += [pool.submit(identity, number) for _ in range(5)]
    assert [future.result(PATIENCE) for future in futures] == sorted([*range(300)] * 5)


def test_a_pause_holds_queued_jobs_and_lets_running_ones_end(make_pool, gate):
    pool, order = make_pool(1), []
    [running] = occupy(pool, gate, 1)
    pool.pause()
    pool.pause()
    for number in range(5):
        pool.enqueue(order.append, number)
    gate.set()
    running.result(PATIENCE)
    assert not pool.join(0.02)
    assert (order, pool.stats().queued) == ([], 5)
    pool.resume()
    assert pool.join(PATIENCE)
    assert order == [0, 1, 2, 3, 4]


def test_a_paused_pool_fills_up(make_pool):
    pool = make_pool(capacity=3)
    pool.pause()
    assert [pool.try_enqueue(noop) for _ in range(4)] == [True, True, True, False]


def test_a_pause_holds_a_job_whose_delay_ends(make_pool, clock):
    pool = make_pool(clock=clock)
    future = pool.submit_after(5, identity, 1)
    pool.pause()
    clock.advance(5)
    assert not pool.join(0.02)
    pool.resume()
    assert future.result(PATIENCE) == 1


def test_a_job_may_pause_its_pool(make_pool):
    pool = make_pool(1)
    pausing, held = pool.submit(pool.pause), pool.submit(noop)
    pausing.result(PATIENCE)
    assert not pool.join(0.02)
    assert not held.done()


def test_shutdown_resumes_for_good(make_pool, gate):
    pool = make_pool(1)
    pool.pause()
    futures = [pool.submit(gate.wait), pool.submit(noop)]
    pool.shutdown(wait=False)
    pool.pause()
    gate.set()
    assert [future.result(PATIENCE) for future in futures] == [True, None]
