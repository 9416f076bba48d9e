"""Wrappers against the stdlib with tenacity, backoff and locks; and their cost at scale."""

import subprocess
import sys
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import repeat
from pathlib import Path

import psutil
import pytest

import ewp
from ewp._core import system_clock
from peers import completing, fresh, identity, noop, peers, submit_and_read

tenacity = pytest.importorskip("tenacity")


def tenacity_policy(wait):
    return {"stop": tenacity.stop_after_attempt(3), "wait": tenacity.wait_fixed(wait)}


@pytest.mark.row("2,000 jobs of 1 ms on 8 workers, a fifth backing off 100 ms", tenacity=10)
@peers("tenacity")
def test_backoff(race, peer):
    jobs, to_fail = 2000, set()

    def fetch(number):
        time.sleep(0.001)
        if number in to_fail:
            to_fail.remove(number)
            raise OSError
        return number

    def under_tenacity(number):  # threads that share one decorator race on its statistics
        return tenacity.Retrying(**tenacity_policy(0.1))(fetch, number)

    job = ewp.retry(3, backoff=0.1)(fetch) if peer == "ewp" else under_tenacity

    @contextmanager
    def arrange():
        to_fail.update(range(0, jobs, 5))
        with fresh("ewp" if peer == "ewp" else "stdlib", 8) as pool:
            yield pool
        assert not to_fail

    def work(pool):
        return submit_and_read(pool, job, range(jobs))

    race(arrange, work, jobs, 5 if peer == "ewp" else 1, expect=list(range(jobs)))


@pytest.mark.row("500 jobs of 2 ms on distinct keys, behind 500 on one key", stdlib=5)
@peers("stdlib")
def test_hot_key(race, peer):
    locks, busy, hot = defaultdict(threading.Lock), set(), []

    def update(key):
        assert key not in busy
        busy.add(key)
        time.sleep(0.002)
        busy.remove(key)
        return key

    def locked(key):
        with locks[key]:
            return update(key)

    job = ewp.no_overlap(identity)(update) if peer == "ewp" else locked

    def work(pool):
        hot.extend(pool.submit(job, "hot") for _ in range(500))
        return submit_and_read(pool, job, range(500))

    race(partial(fresh, peer, 8), work, 500, rounds=3, expect=list(range(500)))
    assert {future.result() for future in hot} == {"hot"}


@pytest.mark.row("a direct call under retry that succeeds", backoff=3, tenacity=15)
@pytest.mark.filterwarnings("ignore::DeprecationWarning:backoff")
@peers("backoff", "tenacity")
def test_direct_call(race, peer):
    calls = 20_000
    if peer == "backoff":
        backoff = pytest.importorskip("backoff")
        fn = backoff.on_exception(backoff.expo, Exception, max_tries=3)(identity)
    else:
        fn = (
            ewp.retry(3)(identity)
            if peer == "ewp"
            else tenacity.retry(**tenacity_policy(1))(identity)
        )

    race(nullcontext, lambda _: list(map(fn, range(calls))), calls, expect=list(range(calls)))


@pytest.mark.row("{call} of a function under retry, against backoff's", ThreadPool=1.5)
@pytest.mark.filterwarnings("ignore::DeprecationWarning:backoff")
@peers("ThreadPool")
@pytest.mark.parametrize("call", ["map", "imap"])
def test_map_under_retry(race, peer, call):
    backoff, items = pytest.importorskip("backoff"), list(range(50_000))
    retry = ewp.retry(3) if peer == "ewp" else backoff.on_exception(backoff.expo, Exception)
    fn = retry(identity)

    def work(pool):
        return list(getattr(pool, call)(fn, items))

    race(partial(fresh, peer), work, len(items), 5, expect=items)


@pytest.mark.row("retry applied anew at each submit, against backoff's", stdlib=2)
@pytest.mark.filterwarnings("ignore::DeprecationWarning:backoff")
@peers("stdlib")
def test_wrapping_at_submit(race, peer):
    backoff, items = pytest.importorskip("backoff"), list(range(5_000))
    retry = ewp.retry if peer == "ewp" else partial(backoff.on_exception, backoff.expo, Exception)

    def work(pool):
        futures = [pool.submit(retry()(identity), item) for item in items]
        return [future.result() for future in futures]

    race(partial(fresh, peer), work, len(items), 5, expect=items)


@pytest.mark.row("a no-op under retry and timeout, against a bare one, {jobs:,} jobs", stdlib=3)
@pytest.mark.parametrize("jobs", [5_000, 50_000])
@peers("stdlib")
def test_pooled_no_op(race, peer, jobs):
    fn = ewp.retry(3)(ewp.timeout(30)(noop)) if peer == "ewp" else noop

    def work(pool):
        submit = pool.pool.submit
        for _ in repeat(None, jobs):
            submit(fn)
        pool.finish()

    race(partial(completing, peer, jobs), work, jobs)


@contextmanager
def waiting_jobs(kind, jobs):
    """Yields a function that submits that many jobs which must wait, and one that ends them."""
    gate, futures = threading.Event(), []
    pool = ewp.Pool(8, capacity=None)
    in_line = ewp.no_overlap("key")(noop)
    pool.enqueue(ewp.no_overlap("key")(gate.wait))
    timers = system_clock.pending

    def submit():
        if kind == "delayed":
            futures.extend(pool.submit_after(1000 + n * 7919 % 1000, noop) for n in range(jobs))
        else:
            futures.extend(pool.submit(in_line) for _ in range(jobs))
        assert pool.stats().waiting == jobs
        assert pool.stats().workers <= 2
        assert sum(thread.name == "ewp-timers" for thread in threading.enumerate()) <= 1

    def end():
        gate.set()
        if kind == "delayed":
            assert all(future.cancel() for future in futures)
        pool.join()

    yield submit, end
    stats = pool.stats()
    assert (stats.cancelled if kind == "delayed" else stats.completed - 1) == jobs
    assert system_clock.pending <= timers
    pool.shutdown()


def print_costs(kind, jobs):
    """Nanoseconds and bytes for each job."""
    process = psutil.Process()
    with waiting_jobs(kind, jobs) as (submit, end):
        before, began = process.memory_info().rss, time.perf_counter()
        submit()
        growth = process.memory_info().rss - before
        end()
        print((time.perf_counter() - began) / jobs * 1e9, growth / jobs)


# In these rows ewp has 1,000,000 jobs, and its peer is itself with 100,000. Level is 1x.
SIZES = {"ewp": 1_000_000, "ewp with 100,000": 100_000}


@pytest.mark.row("1,000,000 jobs {kind}: time each", **{"ewp with 100,000": 0.5})
@pytest.mark.parametrize("kind", ["delayed", "waiting for one key"])
@pytest.mark.parametrize("peer", SIZES)
def test_costs_at_scale(record, peer, kind):
    # A fresh process has no freed memory, which would hide the growth and spare the page faults.
    source = f"from test_wrappers import *; print_costs({kind!r}, {SIZES[peer]})"
    output = subprocess.check_output([sys.executable, "-c", source], cwd=Path(__file__).parent)
    nanoseconds, size = map(float, output.split())
    record(nanoseconds, "ns")
    title = "1,000,000 jobs {kind}: memory each"
    record(size, "bytes", title=title, targets={"ewp with 100,000": 0.9})
