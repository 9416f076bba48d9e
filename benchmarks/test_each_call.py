"""Each wrapper and each remaining call, beside what people write for the stdlib's executor."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial

import pytest

import ewp
from peers import fresh, identity, noop, peers

sizes = pytest.mark.parametrize("jobs", [2_000, 20_000])


def holding(guard):
    def job(number):
        with guard:
            return number

    return job


def once_at_a_time():
    lock, keys = threading.Lock(), set()

    def job(number):
        with lock:
            assert number not in keys
            keys.add(number)
        try:
            return number
        finally:
            with lock:
                keys.remove(number)

    return job


def twice(number):
    return identity(identity(number))


# ewp's wrapped function, and the stdlib's nearest. Where it has none, that is the bare job.
JOBS = {
    "retry": lambda: (ewp.retry()(identity), identity),
    "timeout": lambda: (ewp.timeout(60)(identity), identity),
    "deadline": lambda: (ewp.deadline(datetime.now() + timedelta(hours=1))(identity), identity),
    "no_overlap, one key": lambda: (ewp.no_overlap()(identity), holding(threading.Lock())),
    "no_overlap, a key each": lambda: (ewp.no_overlap(identity)(identity), once_at_a_time()),
    "unique": lambda: (ewp.unique(identity)(identity), once_at_a_time()),
    "limit, concurrency": lambda: (
        ewp.limit(concurrency=4)(identity),
        holding(threading.Semaphore(4)),
    ),
    "limit, rate": lambda: (
        ewp.limit(rate=10**6, per=0.01)(identity),
        holding(threading.Semaphore(10**6)),
    ),
    "circuit_breaker": lambda: (ewp.circuit_breaker()(identity), holding(threading.Lock())),
    "on_result": lambda: (ewp.on_result(identity)(identity), twice),
    "priority": lambda: (ewp.priority(ewp.Priority.HIGH)(identity), identity),
    "chain": lambda: (ewp.chain(identity, identity), twice),
    "pipeline": lambda: (ewp.pipeline(identity, identity), twice),
}


def race_pool(race, peer, work, jobs):
    race(partial(fresh, peer), work, jobs, rounds=5 if peer == "ewp" else 3)


@pytest.mark.row("submit under {wrapper}, {jobs:,} jobs", stdlib=2)
@peers("stdlib")
@sizes
@pytest.mark.parametrize("wrapper", JOBS)
def test_wrapper(race, peer, jobs, wrapper):
    job = JOBS[wrapper]()[peer != "ewp"]

    def work(pool):
        futures = [pool.submit(job, number) for number in range(jobs)]
        assert [future.result() for future in futures] == list(range(jobs))

    race_pool(race, peer, work, jobs)


@pytest.mark.row("a direct call under timeout, against result(timeout)", stdlib=2)
@peers("stdlib")
def test_direct_timeout(race, peer):
    jobs, limited = 2_000, ewp.timeout(60)(identity)

    def work(pool):
        for number in range(jobs):
            got = limited(number) if peer == "ewp" else pool.submit(identity, number).result(60)
            assert got == number

    race_pool(race, peer, work, jobs)


@pytest.mark.row("submit_after and cancel, against threading.Timer", stdlib=2)
@peers("stdlib")
def test_delay(race, peer):
    jobs = 500

    def work(pool):
        for _ in range(jobs):
            if peer == "ewp":
                assert pool.submit_after(60, noop).cancel()
            else:
                timer = threading.Timer(60, pool.submit, (noop,))
                timer.start()
                timer.cancel()

    race_pool(race, peer, work, jobs)


@pytest.mark.row("{call} of {size:,} jobs, against a list of futures", stdlib=2)
@peers("stdlib")
@pytest.mark.parametrize("size", [3, 2_000])
@pytest.mark.parametrize("call", ["group", "join", "map", "imap"])
def test_collecting(race, peer, size, call):
    turns = 4_000 // size

    def collect(pool):
        if isinstance(pool, ThreadPoolExecutor):
            return list(pool.map(identity, range(size)))
        if call == "group":
            with pool.group() as group:
                futures = [group.submit(identity, number) for number in range(size)]
        elif call == "join":
            futures = [pool.submit(identity, number) for number in range(size)]
            pool.join()
        else:
            return list(getattr(pool, call)(identity, range(size)))
        return [future.result(0) for future in futures]

    def work(pool):
        for _ in range(turns):
            assert collect(pool) == list(range(size))

    race_pool(race, peer, work, turns * size)


@pytest.mark.row("cancel 10,000 queued jobs at shutdown", stdlib=2)
@peers("stdlib")
def test_cancel_futures(race, peer):
    jobs = 10_000

    @contextmanager
    def arrange():
        gate = threading.Event()
        with fresh(peer, 1) as pool:
            blocker = pool.submit(gate.wait)
            while not blocker.running():
                time.sleep(0.001)
            futures = [pool.submit(identity, number) for number in range(jobs)]
            yield pool
            gate.set()
        assert all(future.cancelled() for future in futures)

    def work(pool):
        pool.shutdown(wait=False, cancel_futures=True)

    race(arrange, work, jobs)
