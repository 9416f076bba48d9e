"""What a pool costs the rest of the process: latency, memory, and CPU when idle."""

import functools
import statistics
import subprocess
import sys
import threading
import time

import pytest

import ewp
from peers import contestant, noop, peers


def python_job():
    total = 0
    for number in range(300):
        total += number


JOBS = {"Python": python_job, "C": functools.partial(sum, range(1000))}


def sleep_beside(pool, job, jobs):
    """The worst lateness of 1 ms sleeps while the pool works, and the time for the work."""
    gate, last_ran = threading.Event(), []
    for _ in range(8):
        pool.enqueue(gate.wait)
    for _ in range(jobs):
        pool.enqueue(job)
    pool.enqueue(lambda: last_ran.append(time.perf_counter()))
    worst, began = 0.0, time.perf_counter()
    gate.set()
    while not last_ran:
        before = time.perf_counter()
        time.sleep(0.001)
        worst = max(worst, time.perf_counter() - before - 0.001)
    pool.finish()
    pool.check(jobs + 9)
    return worst, last_ran[0] - began


@pytest.mark.row("worst lateness of a 1 ms sleep beside 8 workers, {kind} jobs", stdlib=10)
@peers("stdlib", "loop")
@pytest.mark.parametrize("kind", JOBS)
def test_lateness(record, peer, kind):
    job, jobs, rounds = JOBS[kind], 50_000, 7

    def plain_loop():
        began = time.perf_counter()
        for _ in range(jobs):
            job()
        return time.perf_counter() - began

    if peer == "loop":
        times = [plain_loop() for _ in range(rounds)]
    else:
        runs = [sleep_beside(contestant(peer, 8, capacity=None), job, jobs) for _ in range(rounds)]
        record(statistics.median(worst for worst, _ in runs) * 1e3, "ms")
        times = [elapsed for _, elapsed in runs]
    speed = statistics.median(times) / jobs * 1e9
    record(speed, "ns", title="  the {kind} jobs meanwhile", targets={"loop": 0.9})


MEMORY_PROBE = """
import contextvars, sys, threading, psutil
from peers import contestant, identity, noop

peer, form, jobs = sys.argv[1], sys.argv[2], 300_000
pool, gate, kept = contestant(peer, 1, capacity=None), threading.Event(), [None] * jobs
pool.enqueue(gate.wait)

def fill():
    if form == "enqueue with a context variable":
        contextvars.ContextVar("request").set(1)
    for index in range(jobs):
        kept[index] = pool.pool.submit(identity, 1) if form == "submit" else pool.enqueue(noop)

before = psutil.Process().memory_info().rss
contextvars.Context().run(fill)  # pytest's imports have set variables in this one
print((psutil.Process().memory_info().rss - before) / jobs)
gate.set()
pool.finish()
pool.check(jobs + 1)
"""


@pytest.mark.row("memory per queued {form}")
@peers("stdlib")
@pytest.mark.parametrize("form", ["submit", "enqueue", "enqueue with a context variable"])
def test_memory(record, peer, form, request):
    output = subprocess.check_output(
        [sys.executable, "-c", MEMORY_PROBE, peer, form], cwd=request.path.parent
    )
    record(float(output), "bytes", targets={"stdlib": 8} if form == "submit" else {})


@pytest.mark.row("CPU time of an idle pool, per second")
@peers()
def test_idle(record, peer):
    threads = threading.active_count()
    with ewp.Pool(idle_timeout=1.5) as pool:
        for _ in range(1000):
            pool.enqueue(noop)
        pool.join()
        time.sleep(0.1)
        before = time.process_time()
        time.sleep(1)
        record((time.process_time() - before) * 1e6, "µs")
        time.sleep(1)
        assert threading.active_count() <= threads
        assert pool.stats().workers == 0
