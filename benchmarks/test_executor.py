"""The drop-in executor, maps, waiting on many futures, and asyncio."""

import asyncio
import concurrent.futures
import statistics
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pytest

import ewp
from peers import crunch, fresh, identity, peers, submit_and_read
from support import FREE_THREADED


def executor(peer):
    """As `fresh`, with the drop-in standing for ewp."""
    return ewp.ThreadPoolExecutor() if peer == "ewp" else fresh(peer)


def rounds(peer):
    return 3 if peer == "stdlib" else 9


@pytest.mark.row("drop-in: submit 100,000, read all", stdlib=15)
@peers("stdlib")
def test_submit(race, peer):
    jobs = 100_000

    def work(pool):
        return submit_and_read(pool, identity, range(jobs))

    race(partial(executor, peer), work, jobs, rounds(peer), expect=list(range(jobs)))


@pytest.mark.row("{front} map, 1,000,000 tiny items", stdlib=80, ThreadPool=1)
@peers("stdlib", "ThreadPool")
@pytest.mark.parametrize("front", ["Pool", "drop-in"])
def test_map(race, peer, front):
    items = range(1_000_000)
    arrange = partial(fresh if front == "Pool" else executor, peer)

    def work(pool):
        return list(pool.map(identity, items))

    race(arrange, work, len(items), 1 if peer == "stdlib" else 9, expect=list(items))


def rest(seconds):
    if seconds:
        time.sleep(seconds)
    return seconds


@pytest.mark.row("map, 200,000 tiny items then 64 sleeps of 50 ms, 32 workers", ThreadPool=5)
@peers("ThreadPool")
def test_map_with_a_slow_tail(race, peer):
    items = [0] * 200_000 + [0.05] * 64

    def work(pool):
        return list(pool.map(rest, items))

    race(partial(fresh, peer, 32), work, len(items), 5 if peer == "ewp" else 1, expect=items)


def sum_of_imap(peer, pool, items):
    return sum(pool.imap(identity, items, **({"window": 4096} if peer == "ewp" else {})))


@pytest.mark.row("imap, tiny items from a {source}, window 4,096", ThreadPool=8)
@peers("ThreadPool")
@pytest.mark.parametrize("source", ["range", "generator"])
def test_imap(race, peer, source):
    items = range(1_000_000 if peer == "ewp" else 200_000)

    def work(pool):
        return sum_of_imap(peer, pool, items if source == "range" else (item for item in items))

    race(partial(fresh, peer), work, len(items), 5, expect=sum(items))


# In a small process: without a GIL, each thread takes memory for all the code that is loaded.
IMAP_PROBE = """
import sys, tracemalloc, ewp

items = range(int(sys.argv[1]))
with ewp.Pool() as pool:
    tracemalloc.start()
    total = sum(pool.imap(lambda item: item, items, window=4096))
    print(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
assert total == sum(items)
"""


@pytest.mark.row("imap, peak memory at 10,000,000 items", **{"100,000 items": 0.9})
@peers("100,000 items")
def test_imap_memory(record, peer):
    items = 10_000_000 if peer == "ewp" else 100_000
    peak = subprocess.check_output([sys.executable, "-c", IMAP_PROBE, str(items)])
    record(int(peak) / 1024, "KiB")


def through_as_completed(futures):
    return sum(future.result() for future in concurrent.futures.as_completed(futures))


def through_wait(futures):
    return sum(future.result() for future in concurrent.futures.wait(futures).done)


def through_add_done_callback(futures):
    values, finished = [], threading.Event()

    def note(future):
        values.append(future.result())
        if len(values) == len(futures):
            finished.set()

    for future in futures:
        future.add_done_callback(note)
    finished.wait()
    return sum(values)


COLLECTORS = {
    "as_completed": through_as_completed,
    "wait": through_wait,
    "add_done_callback": through_add_done_callback,
}


@pytest.mark.row("submit 100,000, collect with {collector}", stdlib=3)
@peers("stdlib")
@pytest.mark.parametrize("collector", COLLECTORS)
def test_collecting(race, peer, collector):
    jobs = 100_000
    collect = COLLECTORS[collector]

    def work(pool):
        return collect([pool.submit(identity, number) for number in range(jobs)])

    race(partial(executor, peer), work, jobs, rounds(peer), expect=sum(range(jobs)))


def race_awaiting(race, peer, tasks, loop, *, as_executor=False):
    each = 100 if tasks > 1 else 3_000
    run_loop = asyncio.run if loop == "asyncio" else pytest.importorskip("uvloop").run

    async def client(run):
        return sum([await run(identity, number) for number in range(each)])

    async def main(pool):
        in_executor = partial(asyncio.get_running_loop().run_in_executor, pool)
        run = pool.run if peer == "ewp" and not as_executor else in_executor
        return await asyncio.gather(*[client(run) for _ in range(tasks)])

    expected = [sum(range(each))] * tasks
    race(partial(fresh, peer), lambda pool: run_loop(main(pool)), tasks * each, 5, expect=expected)


@pytest.mark.row("await run from 100 tasks, on {loop}", stdlib=4)
@peers("stdlib")
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_run_from_many_tasks(race, peer, loop):
    race_awaiting(race, peer, 100, loop)


@pytest.mark.row("await run from one task, on {loop}", stdlib=2)
@peers("stdlib")
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_run_from_one_task(race, peer, loop):
    race_awaiting(race, peer, 1, loop)


@pytest.mark.row("run_in_executor from {tasks} tasks", stdlib=2)
@peers("stdlib")
@pytest.mark.parametrize("tasks", [1, 100])
def test_run_in_executor(race, peer, tasks):
    race_awaiting(race, peer, tasks, "asyncio", as_executor=True)


@pytest.mark.skipif(not FREE_THREADED, reason="there is a GIL")
@pytest.mark.row("CPU-bound jobs of 100 us, by {call}", loop=1.8)
@peers("loop", "stdlib")
@pytest.mark.parametrize("call", ["map", "submit"])
def test_cpu_bound(race, peer, call):
    items = range(3_000)

    def work(pool):
        if peer == "loop":
            return [crunch(item) for item in items]
        if call == "map":
            return list(pool.map(crunch, items))
        return submit_and_read(pool, crunch, items)

    arrange = partial(fresh, "ewp" if peer == "loop" else peer)
    race(arrange, work, len(items), 5, expect=list(map(crunch, items)))


FIRST_MAP_PROBE = """
import time
from peers import crunch, fresh
items = range(3_000)
with fresh({pool!r}) as pool:
    began = time.perf_counter_ns()
    results = list({mapper}(crunch, items))
    print((time.perf_counter_ns() - began) / len(items))
assert results == list(map(crunch, items))
"""


@pytest.mark.skipif(not FREE_THREADED, reason="there is a GIL")
@pytest.mark.row("CPU-bound jobs of 100 us, in a new process", loop=1.8)
@peers("loop", "stdlib")
def test_cpu_bound_in_a_new_process(record, peer):
    """An unused heap puts the items side by side, so that workers can share cache lines."""
    pool, mapper = ("ewp", "map") if peer == "loop" else (peer, "pool.map")
    command = [sys.executable, "-c", FIRST_MAP_PROBE.format(pool=pool, mapper=mapper)]
    times = [float(subprocess.check_output(command, cwd=Path(__file__).parent)) for _ in range(5)]
    record(statistics.median(times), "ns")
