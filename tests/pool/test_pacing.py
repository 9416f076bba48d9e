"""Workers that keep out of each other's way, and readers that wait for a batch, strand no job."""

import binascii
import threading
import time

import pytest

from support import PATIENCE, identity, occupy


def brief_releases(number):
    """Lets go of the GIL as short system calls do, whose own cost varies widely between systems."""
    for _ in range(4):
        binascii.crc32(bytes(6000))  # releases it from 5 KiB
    return number


def many_releases(number):
    """So many that no job of a crowd gets through undisturbed."""
    return brief_releases(brief_releases(brief_releases(number)))


def keeps_the_gil(number):
    return sum(range(200), number) - 19_900


def seldom_asleep(number):
    if number % 100 == 0:
        time.sleep(0.0002)
    return number


jobs = pytest.mark.parametrize(
    "job", [brief_releases, many_releases, keeps_the_gil, seldom_asleep, identity]
)


@jobs
def test_blocked_jobs_get_every_worker_after_a_run_of_short_ones(make_pool, job):
    pool = make_pool(8, capacity=None, idle_timeout=None)
    for length in (100, 300, 1000, 3000, 10_000):  # so that they come in each part of a turn
        barrier = threading.Barrier(8)
        pool.pause()
        results = pool.map(job, range(length))
        meetings = [pool.submit(barrier.wait, PATIENCE) for _ in range(8)]
        more = [pool.submit(job, number) for number in range(100)]
        pool.resume()
        assert list(results) == list(range(length))
        assert sorted(meeting.result() for meeting in meetings) == list(range(8))
        assert [future.result() for future in more] == list(range(100))


@jobs
def test_short_jobs_go_on_beside_blocked_ones_and_through_resizes(make_pool, gate, job):
    pool = make_pool(8, capacity=None, idle_timeout=None)
    occupy(pool, gate, 3)
    for number, result in enumerate(pool.map(job, range(10_000), timeout=PATIENCE)):
        assert result == number
        if number % 2_000 == 0:
            pool.resize(max_workers=4 if number % 4_000 else 8)


def test_a_reader_behind_a_backlog_keeps_its_timeout(make_pool):
    pool = make_pool(capacity=None)
    assert list(pool.map(brief_releases, range(1000))) == list(range(1000))
    pool.pause()
    futures = [pool.submit(brief_releases, number) for number in range(1000)]
    for timeout in (0, 0.0001, 0.01):
        with pytest.raises(TimeoutError):
            futures[0].result(timeout)
        with pytest.raises(TimeoutError):
            next(pool.map(brief_releases, range(1000), timeout=timeout))
    pool.resume()
    assert [future.result() for future in futures] == list(range(1000))
