"""Short runs of `make stress`, `make soak` and `make exits`."""

import os

import pytest

from process.child import Child

pytestmark = pytest.mark.timeout(300)


def run(module, options):
    return Child("-m", f"stress.{module}", *options.split(), patience=280).finish()


def test_random_calls_from_many_threads():
    assert run("rounds", "--rounds 100")[0].endswith("no fault")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cannot pin a process")
def test_random_calls_on_one_cpu():
    assert run("rounds", "--seed 1000 --rounds 50 --one-cpu")[0].endswith("no fault")


def test_memory_stays_flat_and_no_thread_is_left():
    assert "flat memory, no thread left" in run("soak", "--jobs 2000000 --pools 50")


def test_exits_with_jobs_in_flight():
    assert run("exits", "--exits 12") == ["12 exits: no crash, no hang, no job lost"]
