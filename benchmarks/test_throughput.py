"""The cost of a job that does nothing, from the first submit until the last job has run."""

import contextvars
import itertools
import time
from contextlib import contextmanager, nullcontext
from functools import partial

import pytest

from peers import (
    completing,
    contestant,
    fresh,
    identity,
    noop,
    peers,
    race_producers,
    submit_and_read,
)
from support import FREE_THREADED

request_id = contextvars.ContextVar("request_id")
FAST_PEERS = {"ewp", "bare"}


@pytest.mark.row("enqueue from {producers} threads", stdlib=50, bare=1 / 1.5)
@peers("stdlib", "ThreadPool", "threadlet", "bare")
@pytest.mark.parametrize("producers", [1, 4, 100])
def test_enqueue(race, peer, producers):
    # Both sizes are long enough to make starting and stopping threads a small part.
    jobs = 2_000_000 if peer in FAST_PEERS else 100_000

    def produce(enqueue):
        for _ in itertools.repeat(None, jobs // producers):
            enqueue(noop)

    rounds = 7 if peer in FAST_PEERS else 3
    race_producers(race, peer, producers, lambda enqueue: partial(produce, enqueue), jobs, rounds)


@pytest.mark.row("submit 100,000, read all", stdlib=15, threadlet=10)
@peers("stdlib", "threadlet")
def test_submit(race, peer):
    jobs = 100_000

    def work(pool):
        return submit_and_read(pool, identity, range(jobs))

    race(partial(fresh, peer), work, jobs, 15 if peer == "ewp" else 3, expect=list(range(jobs)))


@pytest.mark.row("submit(...).result(), one at a time", stdlib=10)
@peers("stdlib", "threadlet")
def test_round_trip(race, peer):
    jobs = 5_000

    def work(pool):
        submit = pool.submit
        for number in range(jobs):
            assert submit(identity, number).result() == number

    race(partial(fresh, peer), work, jobs)


@pytest.mark.row("enqueue with arguments, keywords and a context variable", stdlib=12)
@peers("stdlib")
def test_enqueue_with_everything(race, peer):
    jobs = 100_000

    def work(pool):
        enqueue, seen = pool.enqueue, []

        def job(number, _other, *, last):
            if number == last:
                seen.append(request_id.get(None))

        request_id.set("r-1")
        for number in range(jobs):
            enqueue(job, number, "x", last=jobs - 1)
        pool.finish()
        assert seen == ["r-1"] or (peer == "stdlib" and len(seen) == 1)

    race(
        partial(completing, peer, jobs),
        lambda pool: contextvars.Context().run(work, pool),
        jobs,
        rounds=15 if peer == "ewp" else 3,
    )


def race_sleeps(race, peer, **ewp_options):
    jobs = 20_000

    @contextmanager
    def arrange():
        with completing(peer, jobs, 256, **ewp_options) as pool:
            if peer == "ewp":
                pool.pool.start()
            yield pool

    def work(pool):
        slept = []
        for _ in range(jobs):
            pool.enqueue(lambda: slept.append(time.sleep(0.001)))
        pool.finish()
        return len(slept)

    race(arrange, work, jobs, expect=jobs)


@pytest.mark.row("20,000 sleeps of 1 ms, max 256 workers", stdlib=2)
@peers("stdlib", "bare")
def test_sleeps(race, peer):
    race_sleeps(race, peer)


@pytest.mark.row("20,000 sleeps of 1 ms, 256 workers started beforehand", bare=1)
@peers("bare")
def test_sleeps_when_warm(race, peer):
    race_sleeps(race, peer, min_workers=256)


@pytest.mark.row("create, run one job, shut down (capacity {capacity:,})", stdlib=1)
@peers("stdlib")
@pytest.mark.parametrize("capacity", [10_000, 1_000_000])
def test_lifecycle(race, peer, capacity):
    def work(_):
        pool = contestant(peer, capacity=capacity)
        assert pool.pool.submit(identity, 1).result() == 1
        pool.finish()

    race(nullcontext, work, 1, rounds=1000)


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
    elif peer == "bare" and FREE_THREADED:  # minutes too
        requests = min(requests, 1_000_000 // each)
    producers = min(requests, 1_000)

    def make_producer(enqueue):
        def handle_request(enqueue=enqueue):
            for _ in itertools.repeat(None, each):
                enqueue(noop)

        def produce():
            for _ in range(requests // producers):
                handle_request()

        return produce

    rounds = 200 if each == 1 else 1 if peer == "stdlib" else 3
    race_producers(race, peer, producers, make_producer, requests * each, rounds, capacity=10**6)
