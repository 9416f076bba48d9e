"""Every submitting call, on inputs and machines that the hot path was not tuned to."""

import collections
import functools
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from peers import crunch, fresh, identity, noop, peers, race_producers

sizes = pytest.mark.parametrize("jobs", [500, 50_000])


class Account:
    def balance(self, number):
        return number

    def __call__(self, number):
        return number


def fail(number):
    raise ValueError(number)


def many_arguments(number, *_args, **_kwargs):
    return number


def read_all(futures, jobs):
    assert [future.result() for future in futures] == list(range(jobs))


def submitting(fn, *args, **kwargs):
    def work(pool, jobs):
        read_all([pool.submit(fn, number, *args, **kwargs) for number in range(jobs)], jobs)

    return work


def by_form(form, *before):
    def work(pool, jobs):
        submit = getattr(pool, form, None)
        submit = pool.submit if submit is None else functools.partial(submit, *before)
        read_all([submit(identity, number) for number in range(jobs)], jobs)

    return work


def containers(pool, jobs):
    futures = [pool.submit(identity, [number]) for number in range(jobs)]
    assert [future.result()[0] for future in futures] == list(range(jobs))


def new_results(pool, jobs):
    futures = [pool.submit(str, number) for number in range(jobs)]
    assert [int(future.result()) for future in futures] == list(range(jobs))


def closures(pool, jobs):
    read_all([pool.submit(lambda number=number: number) for number in range(jobs)], jobs)


def failing(pool, jobs):
    futures = [pool.submit(fail, number) for number in range(jobs)]
    assert [future.exception().args[0] for future in futures] == list(range(jobs))


def cancelled(pool, jobs):
    futures = [pool.submit(identity, number) for number in range(jobs)]
    assert all(future.cancel() or future.exception() is None for future in reversed(futures))


def long_and_short(pool, jobs):
    def job(number):
        if number % 100 == 0:
            time.sleep(0.001)
        return number

    submitting(job)(pool, jobs)


def nested(pool, jobs):
    parents = [pool.submit(pool.submit, identity, number) for number in range(jobs)]
    read_all([parent.result() for parent in parents], jobs)


def small_batches(pool, jobs):
    for _ in range(jobs // 10):
        submitting(identity)(pool, 10)


def sliding_window(pool, jobs):
    window = collections.deque()
    for number in range(jobs):
        window.append(pool.submit(identity, number))
        if len(window) > 8:
            assert window.popleft().result() == number - 8


def one_at_a_time(pool, jobs):
    for _ in range(jobs):
        submitting(identity)(pool, 1)


WORK = {
    "bound methods": submitting(Account().balance),
    "callable objects": submitting(Account()),
    "partials": submitting(functools.partial(many_arguments, flag=True)),
    "builtins": submitting(abs),
    "8 arguments, 4 keywords": submitting(many_arguments, *range(7), a=1, b=2, c=3, d=4),
    "results that are containers": containers,
    "results that are new strings": new_results,
    "a new function for each job": closures,
    "try_submit": by_form("try_submit"),
    "submit_within": by_form("submit_within", 10.0),
    "failing jobs": failing,
    "cancelled jobs": cancelled,
    "1% sleep 1 ms": long_and_short,
    "jobs that submit jobs": nested,
    "batches of 10": small_batches,
    "a window of 8 futures": sliding_window,
}


def race_work(race, peer, work, jobs):
    @contextmanager
    def arrange():
        with fresh(peer, capacity=None) as pool:
            pool.submit(noop).result()
            yield pool

    rounds = 15 if jobs < 1000 else 5 if peer == "ewp" else 1
    race(arrange, lambda pool: work(pool, jobs), jobs, rounds)


@pytest.mark.row("{work}, {jobs:,} jobs", stdlib=2, threadlet=2)
@peers("stdlib", "threadlet")
@sizes
@pytest.mark.parametrize("work", WORK)
def test_inputs(race, peer, jobs, work):
    race_work(race, peer, WORK[work], jobs)


@pytest.mark.row("one at a time from each of {clients} threads", stdlib=2, threadlet=2)
@peers("stdlib", "threadlet")
@pytest.mark.parametrize("clients", [8, 64])
def test_clients(race, peer, clients):
    def work(pool, jobs):
        with ThreadPoolExecutor(clients) as callers:
            list(callers.map(one_at_a_time, [pool] * clients, [jobs // clients] * clients))

    race_work(race, peer, work, 12_800)


@pytest.mark.row("jobs of 100 us beside a busy thread, {size} workers", stdlib=1)
@peers("stdlib")
@pytest.mark.parametrize("size", [1, 8])
def test_busy_thread(race, peer, size):
    jobs = 1_000

    def work(pool):
        futures = [pool.submit(crunch, number) for number in range(jobs)]
        while not futures[-1].done():
            crunch(0)
        return [future.result() for future in futures]

    race(functools.partial(fresh, peer, size), work, jobs, expect=list(map(crunch, range(jobs))))


@pytest.mark.row("capacity {capacity}, {producers:,} producers", stdlib=2, threadlet=2)
@peers("stdlib", "threadlet")
@pytest.mark.parametrize("producers", [1, 8, 1000])
@pytest.mark.parametrize("capacity", [1, 100, 10_000])
def test_full_queue(race, peer, producers, capacity):
    """The peers have no bound, so they get the usual one: a semaphore that each job releases."""
    jobs = 20_000

    def make_producer(enqueue):
        places = threading.Semaphore(capacity)

        def produce():
            for _ in range(jobs // producers):
                if peer == "ewp":
                    enqueue(noop)
                else:
                    places.acquire()
                    enqueue(places.release)

        return produce

    rounds = 5 if peer == "ewp" else 1
    race_producers(race, peer, producers, make_producer, jobs, rounds, capacity=capacity)


@contextmanager
def one_cpu():
    if not hasattr(os, "sched_setaffinity"):
        pytest.skip("needs CPU affinity")
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


@contextmanager
def busy_machine():
    spin = "import time\nend = time.time() + 60\nwhile time.time() < end: pass"
    hogs = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(os.cpu_count())]
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


MACHINES = {"one CPU": one_cpu, "a busy machine": busy_machine}
PATTERNS = {"in bulk": (submitting(identity), 20_000), "one at a time": (one_at_a_time, 3_000)}


@pytest.mark.row("{machine}, {pattern}", stdlib=2, threadlet=2)
@peers("stdlib", "threadlet")
@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("machine", MACHINES)
def test_machines(race, peer, pattern, machine):
    with MACHINES[machine]():
        race_work(race, peer, *PATTERNS[pattern])
