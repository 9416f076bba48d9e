"""The pools that ewp is measured against, behind one small interface."""

import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool

import pytest

import ewp

STDLIB_DEFAULT_WORKERS = min(32, (os.process_cpu_count() or 1) + 4)


@dataclass
class Contestant:
    pool: object
    enqueue: Callable
    finish: Callable
    """Returns once every job has run and the threads have ended."""

    def check(self, jobs):
        if isinstance(self.pool, ewp.Pool):
            assert self.pool.stats().completed == jobs


def _bare(workers):
    jobs = queue.SimpleQueue()

    def work():
        for job in iter(jobs.get, None):
            job()

    def finish():
        for _ in threads:
            jobs.put(None)
        for thread in threads:
            thread.join()

    threads = [threading.Thread(target=work) for _ in range(workers)]
    for thread in threads:
        thread.start()
    return Contestant(jobs, jobs.put, finish)


def contestant(peer, workers=None, **ewp_options):
    """A fresh pool, at its default size unless `workers` is given."""
    if peer == "ewp":
        pool = ewp.Pool(**ewp_options) if workers is None else ewp.Pool(workers, **ewp_options)
        return Contestant(pool, pool.enqueue, pool.shutdown)
    if peer == "stdlib":
        pool = ThreadPoolExecutor(workers)
        return Contestant(pool, pool.submit, pool.shutdown)
    if peer == "ThreadPool":
        pool = ThreadPool(workers)
        return Contestant(pool, pool.apply_async, lambda: (pool.close(), pool.join()))
    if peer == "threadlet":
        executor = pytest.importorskip("threadlet").SimpleThreadPoolExecutor
        pool = executor(workers or STDLIB_DEFAULT_WORKERS).__enter__()

        def finish():
            # Its own shutdown can send too few stop marks, and then waits for ever.
            for _ in range(workers or STDLIB_DEFAULT_WORKERS):
                pool._queue.put(None)
            pool.shutdown()

        return Contestant(pool, pool.submit, finish)
    assert peer == "bare"
    return _bare(workers or 4)


@contextmanager
def fresh(peer, workers=None, **ewp_options):
    """For `race`: a new pool, which is finished once the timing is over."""
    pool = contestant(peer, workers, **ewp_options)
    yield pool.pool
    pool.finish()


@contextmanager
def completing(peer, jobs, workers=None, **ewp_options):
    """For `race`: a new `Contestant`, which the timed work gives `jobs` jobs and finishes."""
    pool = contestant(peer, workers, **ewp_options)
    yield pool
    pool.check(jobs)


def race_producers(race, peer, producers, make_producer, jobs, rounds, **ewp_options):
    """Times threads that each run the function `make_producer(enqueue)`, until all jobs have run.

    The threads start before the timing and end after it: at 1,000, that would be most of it.
    """

    @contextmanager
    def arrange():
        with completing(peer, jobs, **ewp_options) as pool:
            produce = make_producer(pool.enqueue)
            go, done, leave = queue.SimpleQueue(), queue.SimpleQueue(), threading.Event()

            def live():
                done.put(None)
                go.get()
                produce()
                done.put(None)
                leave.wait()

            threads = [threading.Thread(target=live) for _ in range(producers)]
            for thread in threads:
                thread.start()
                done.get()
            yield pool, go, done
            leave.set()
            for thread in threads:
                thread.join()

    def work(subject):
        pool, go, done = subject
        for _ in range(producers):
            go.put(None)
        for _ in range(producers):
            done.get()
        pool.finish()

    race(arrange, work, jobs, rounds)


def submit_and_read(pool, fn, items):
    submit = pool.submit
    return [future.result() for future in [submit(fn, item) for item in items]]


def peers(*names):
    return pytest.mark.parametrize("peer", ["ewp", *names])


def noop():
    pass


def identity(value):
    return value


def crunch(seed):
    """About 100 microseconds of Python."""
    for step in range(2_000):
        seed = (seed * 31 + step) % 65_521
    return seed
