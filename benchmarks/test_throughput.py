"""The cost of a job that does nothing, from the first submit until the last job has run."""

import contextvars
import itertools
import time
from contextlib import contextmanager

import pytest

from peers import Producers, contestant, identity, noop, peers

request_id = contextvars.ContextVar("request_id")
FAST_PEERS = {"ewp", "bare"}


@pytest.mark.row("enqueue from {producers} threads", stdlib=50, fastthreadpool=8, bare=1 / 1.5)
@peers("stdlib", "ThreadPool", "threadlet", "fastthreadpool", "bare")
@pytest.mark.parametrize("producers", [1, 4, 100])
def test_enqueue(race, peer, producers):
    # Both sizes are long enough to make starting and stopping threads a small part.
    jobs = 2_000_000 if peer in FAST_PEERS else 100_000

    @contextmanager
    def arrange():
        pool = contestant(peer)

        def produce(enqueue=pool.enqueue):
            for _ in itertools.repeat(None, jobs // producers):
                enqueue(noop)

        threads = Producers(producers, produce)
        yield lambda: (threads.run(), pool.finish())
        pool.check(jobs)

    race(arrange, jobs, rounds=7 if peer in FAST_PEERS else 3)


@pytest.mark.row("submit 100,000, read all", stdlib=15, threadlet=10)
@peers("stdlib", "threadlet")
def test_submit(race, peer):
    jobs = 100_000

    @contextmanager
    def arrange():
        pool = contestant(peer)
        results = []

        def timed(submit=pool.pool.submit):
            futures = [submit(identity, number) for number in range(jobs)]
            results.extend([future.result() for future in futures])

        yield timed
        pool.finish()
        assert results == list(range(jobs))

    race(arrange, jobs, rounds=15 if peer == "ewp" else 3)


@pytest.mark.row("submit(...).result(), one at a time", stdlib=10)
@peers("stdlib", "threadlet")
def test_round_trip(race, peer):
    jobs = 5_000

    @contextmanager
    def arrange():
        pool = contestant(peer)

        def timed(submit=pool.pool.submit):
            for number in range(jobs):
                assert submit(identity, number).result() == number

        yield timed
        pool.finish()

    race(arrange, jobs)


@pytest.mark.row("enqueue with arguments, keywords and a context variable", stdlib=12)
@peers("stdlib")
def test_enqueue_with_everything(race, peer):
    jobs = 100_000

    @contextmanager
    def arrange():
        pool = contestant(peer)
        seen = []

        def job(number, _other, *, last):
            if number == last:
                seen.append(request_id.get(None))

        def timed(enqueue=pool.enqueue):
            request_id.set("r-1")
            for number in range(jobs):
                enqueue(job, number, "x", last=jobs - 1)
            pool.finish()

        yield lambda: contextvars.Context().run(timed)
        pool.check(jobs)
        assert seen == ["r-1"] or (peer == "stdlib" and len(seen) == 1)

    race(arrange, jobs, rounds=15 if peer == "ewp" else 3)


@pytest.mark.row("20,000 sleeps of 1 ms, max 256 workers", stdlib=2)
@peers("stdlib", "bare")
def test_sleeps(race, peer):
    jobs = 20_000

    @contextmanager
    def arrange():
        pool = contestant(peer, 256)
        slept = []

        def timed():
            for _ in range(jobs):
                pool.enqueue(lambda: slept.append(time.sleep(0.001)))
            pool.finish()

        yield timed
        assert len(slept) == jobs

    race(arrange, jobs)


@pytest.mark.row("create, run one job, shut down (capacity {capacity:,})", stdlib=1)
@peers("stdlib")
@pytest.mark.parametrize("capacity", [10_000, 1_000_000])
def test_lifecycle(race, peer, capacity):
    def timed():
        pool = contestant(peer, capacity=capacity)
        assert pool.pool.submit(identity, 1).result() == 1
        pool.finish()

    @contextmanager
    def arrange():
        yield timed

    race(arrange, 1, rounds=1000)


@pytest.mark.row("{scenario[0]:,} requests x {scenario[1]:,} jobs")
@peers("stdlib", "bare")
@pytest.mark.parametrize(
    "scenario", [(100, 10_000), (1_000, 1_000), (10_000, 100), (1_000_000, 10), (1, 1)], ids=str
)
def test_requests(race, peer, scenario):
    """Each request enqueues its jobs. Above 1,000 requests, they share 1,000 producer threads."""
    requests, each = scenario
    if peer == "stdlib":  # fewer requests: the largest would take it minutes, and 16 GB
        requests = min(requests, 200_000 // each)
    producers = min(requests, 1_000)

    @contextmanager
    def arrange():
        pool = contestant(peer, capacity=1_000_000)

        def handle_request(enqueue=pool.enqueue):
            for _ in itertools.repeat(None, each):
                enqueue(noop)

        def produce():
            for _ in range(requests // producers):
                handle_request()

        threads = Producers(producers, produce)
        yield lambda: (threads.run(), pool.finish())
        pool.check(requests * each)

    race(arrange, requests * each, rounds=200 if each == 1 else 1 if peer == "stdlib" else 3)
