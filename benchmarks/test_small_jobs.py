"""Real jobs of a few microseconds, where the number of threads matters as much as the overhead."""

import hashlib
import json
import os
from functools import partial

import pytest

from peers import fresh, peers, submit_and_read

DOCUMENT = json.dumps({"id": 7, "tags": ["a", "b"], "text": "some words"})


def read_file(_):
    with open(__file__, "rb") as file:
        return len(file.read())


def hashing(size):
    data = bytes(size)  # from 2 KiB, hashlib releases the GIL
    return lambda _: hashlib.sha256(data).digest()


# Each with a count that takes a plain loop about 0.2 s.
JOBS = {
    "stat a file": (lambda _: os.stat(__file__).st_size, 80_000),
    "read a small file": (read_file, 20_000),
    "parse a little JSON": (lambda _: json.loads(DOCUMENT)["id"], 100_000),
    "hash 4 KiB": (hashing(4 << 10), 60_000),
    "hash 64 KiB": (hashing(64 << 10), 5_000),
}


@pytest.mark.row("{job}, by map", ThreadPool=1)
@peers("ThreadPool", "loop")
@pytest.mark.parametrize("job", JOBS)
def test_map(race, peer, job):
    fn, jobs = JOBS[job]

    def work(pool):
        return list((map if peer == "loop" else pool.map)(fn, range(jobs)))

    race(partial(fresh, "ewp" if peer == "loop" else peer), work, jobs, 5, expect=[fn(0)] * jobs)


@pytest.mark.row("{job}, by submit", stdlib=1, threadlet=1)
@peers("stdlib", "threadlet")
@pytest.mark.parametrize("job", JOBS)
def test_submit(race, peer, job):
    fn, jobs = JOBS[job]
    jobs //= 4

    def work(pool):
        return submit_and_read(pool, fn, range(jobs))

    race(partial(fresh, peer), work, jobs, 3, expect=[fn(0)] * jobs)
