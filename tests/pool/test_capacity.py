"""Pushing back when full."""

import gc
import queue
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import ewp
from support import PATIENCE, eventually, identity, noop, occupy


@pytest.fixture
def producers():
    with ThreadPoolExecutor(16) as executor:
        yield executor


@pytest.mark.parametrize("capacity", [1, 2, 3, 10, 64, 65, 1000])
def test_capacity_is_exact(make_pool, gate, capacity):
    pool, ran = make_pool(2, capacity=capacity), []
    occupy(pool, gate, 2)
    assert all(pool.try_enqueue(ran.append, "accepted") for _ in range(capacity))
    assert pool.try_enqueue(ran.append, "refused") is False
    assert pool.try_submit(ran.append, "refused") is None
    for patience in (0, 0.01):
        with pytest.raises(ewp.QueueFull):
            pool.submit_within(patience, ran.append, "refused")
    stats = pool.stats()
    assert (stats.queued, stats.running, stats.rejected) == (capacity, 2, 4)
    assert stats.load == (capacity + 2) / capacity
    gate.set()
    assert pool.join(PATIENCE)
    assert ran == ["accepted"] * capacity


def test_a_full_pool_is_not_mistaken_for_a_closed_one():
    assert issubclass(ewp.QueueFull, queue.Full)
    assert not issubclass(ewp.QueueFull, RuntimeError)
    assert issubclass(ewp.PoolClosed, RuntimeError)


def fill(make_pool, gate, capacity):
    pool = make_pool(1, capacity=capacity)
    occupy(pool, gate, 1)
    return pool, [pool.submit(noop) for _ in range(capacity)]


def test_a_producer_waits_for_room(producers, make_pool, gate):
    pool, _ = fill(make_pool, gate, 10)
    producer = producers.submit(pool.submit, identity, 13)
    assert not wait([producer], 0.05).done
    gate.set()
    assert producer.result(PATIENCE).result(PATIENCE) == 13


def test_no_producer_sleeps_beside_a_free_place(producers, make_pool, gate):
    pool, queued = fill(make_pool, gate, 8)
    blocked = [producers.submit(pool.enqueue, noop) for _ in range(12)]
    assert not wait(blocked, 0.05).done
    assert all(future.cancel() for future in queued)
    eventually(lambda: sum(producer.done() for producer in blocked) == 8)
    assert pool.stats().queued == 8


@pytest.mark.parametrize("stop", [lambda pool: pool.shutdown(False), ewp.Pool.terminate])
def test_blocked_producers_are_refused_at_shutdown(producers, make_pool, gate, stop):
    (pool, _), ran = fill(make_pool, gate, 1), []
    blocked = [producers.submit(form, ran.append, 1) for form in [pool.enqueue, pool.submit] * 4]
    assert not wait(blocked, 0.05).done
    stop(pool)
    assert [type(producer.exception(PATIENCE)) for producer in blocked] == [ewp.PoolClosed] * 8
    gate.set()
    assert pool.join(PATIENCE)
    assert not ran


def test_an_unbounded_pool_takes_everything(make_pool, gate):
    pool, seen = make_pool(1, capacity=None), []
    occupy(pool, gate, 1)
    assert all(pool.try_enqueue(seen.append, number) for number in range(100_000))
    assert pool.stats().load == 0
    gate.set()
    assert pool.join(PATIENCE)
    assert seen == list(range(100_000))


def test_cancelled_jobs_do_not_pile_up_behind_a_blocked_worker(make_pool, gate):
    pool, seen = make_pool(1, capacity=200), []
    occupy(pool, gate, 1)
    gc.collect()
    before = sys.getallocatedblocks()
    for number in range(50_000):
        if number % 500 == 0:
            pool.enqueue(seen.append, number)
        assert pool.submit(seen.append, "cancelled").cancel()
    assert sys.getallocatedblocks() - before < 5_000
    gate.set()
    assert pool.join(PATIENCE)
    assert seen == list(range(0, 50_000, 500))


def test_a_refused_job_lets_go_of_its_arguments(make_pool, gate):
    (pool, _), argument = fill(make_pool, gate, 1), object()
    before = sys.getrefcount(argument)
    assert pool.try_submit(identity, argument) is None
    assert not pool.try_enqueue(identity, value=argument)
    assert sys.getrefcount(argument) == before
