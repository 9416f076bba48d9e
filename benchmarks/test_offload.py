"""CPU-bound Python through `offload`, against a plain loop and the bare executor. Two cores."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import ewp
from peers import peers, submit_and_read


def crunch(steps):
    total = 0
    for number in range(steps):
        total += number * number
    return total


def sum_of_squares(steps):
    return (steps - 1) * steps * (2 * steps - 1) // 6


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        assert list(executor.map(crunch, [10**6] * 4)) == [sum_of_squares(10**6)] * 4
        yield executor


def run(race, processes, peer, jobs, steps):
    offloaded = ewp.offload(processes)(crunch)

    def work(pool):
        if peer == "loop":
            return [crunch(steps) for _ in range(jobs)]
        if peer == "ewp":
            return submit_and_read(pool, offloaded, [steps] * jobs)
        return submit_and_read(processes, crunch, [steps] * jobs)

    race(ewp.Pool, work, jobs, rounds=5, expect=[sum_of_squares(steps)] * jobs)


@pytest.mark.row("offload, {jobs} jobs of {steps:,} steps", loop=1.7, executor=1 / 1.1)
@peers("executor", "loop")
@pytest.mark.parametrize(("jobs", "steps"), [(16, 1_000_000), (160, 100_000)])
def test_cpu_bound(race, processes, peer, jobs, steps):
    run(race, processes, peer, jobs, steps)


@pytest.mark.row("offload, empty jobs")
@peers("executor")
def test_overhead(race, processes, peer):
    run(race, processes, peer, 2000, 0)
