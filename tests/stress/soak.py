"""Many jobs through one pool, then many pools: memory must stay flat and no thread be left."""

import argparse
import gc
import itertools
import sys
import threading
import time
from concurrent.futures import wait

import psutil

import ewp
from stress import rounds
from support import assert_balanced, eventually, ewp_threads, identity, throw

BATCH = 100_000
CHECKPOINTS = 10
ALLOWED_BYTES = 16 << 20  # the allocators' slack, which comes and goes
ALLOWED_BLOCKS = 2_000


def feed(pool, tick, number):
    """Submit BATCH jobs in every form. Returns how many of them call `tick`."""
    share = BATCH // 100
    for _ in range(50 * share):
        pool.enqueue(tick)
    for _ in range(10 * share):
        pool.enqueue(next, tick.__self__)
    futures = [pool.submit(identity, True) for _ in range(10 * share)]
    assert all(future.result() for future in futures)
    assert all(pool.map(identity, range(1, 15 * share + 1)))
    assert all(pool.imap(identity, range(1, 10 * share + 1), ordered=False))
    guarded = ewp.retry(2, backoff=0)(ewp.timeout(60)(identity))
    keyed = ewp.no_overlap(lambda value: (number, value // 2))(identity)
    wait([pool.submit(fn, value) for fn in (guarded, keyed) for value in range(share)])
    wait([pool.submit_after(1e-3, identity, value) for value in range(share)])
    for value in range(share):
        pool.submit_after(60, identity, value).cancel()
        pool.submit(throw, ValueError(value)).cancel()
    return 60 * share


def soak_jobs(jobs):
    counter, ticks = itertools.count(), []
    batches = -(-jobs // (2 * BATCH * CHECKPOINTS))

    def produce():
        ticks.extend([feed(pool, counter.__next__, len(ticks)) for _ in range(batches)])

    with ewp.Pool(8, idle_timeout=None, on_error=lambda error, job: None) as pool:
        for _ in range(CHECKPOINTS):
            second = threading.Thread(target=produce)
            second.start()
            produce()
            second.join()
            pool.join()
            assert_balanced(pool)
            yield f"{pool.stats().pushed:,} jobs"
    assert next(counter) == sum(ticks)
    assert pool.stats().pushed == len(ticks) * BATCH >= jobs


def soak_pools(pools):
    for checkpoint in range(CHECKPOINTS):
        seeds = range(pools * checkpoint // CHECKPOINTS, pools * (checkpoint + 1) // CHECKPOINTS)
        for seed in seeds:
            rounds.play(seed, steps=8)
        eventually(lambda: not ewp_threads())
        yield f"{seeds.stop:,} pools"


def watch(checkpoints):
    """Run a soak, and compare its memory at the end with that after it has warmed up."""
    began, sizes, blocks = time.monotonic(), [], []
    for progress in checkpoints:
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss)
        blocks.append(sys.getallocatedblocks())
        print(
            f"{progress:>18} {sizes[-1] / 2**20:6.1f} MiB {blocks[-1]:9,} blocks "
            f"{time.monotonic() - began:5.0f} s",
            flush=True,
        )
    assert min(sizes[-3:]) - max(sizes[:3]) < ALLOWED_BYTES, "the process has grown"
    assert min(blocks[-3:]) - max(blocks[:3]) < ALLOWED_BLOCKS, "objects have piled up"
    eventually(lambda: threading.active_count() == 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000_000)
    parser.add_argument("--pools", type=int, default=10_000)
    arguments = parser.parse_args()
    watch(soak_jobs(arguments.jobs))
    watch(soak_pools(arguments.pools))
    print("flat memory, no thread left")


if __name__ == "__main__":
    main()
