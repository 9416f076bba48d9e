"""CPU-bound Python through `offload`, against a plain loop and the bare executor. Two cores."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import pytest

import ewp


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
    @contextmanager
    def arrange():
        results = []
        with ewp.Pool() as pool:
            submit, fn = (
                (pool.submit, ewp.offload(processes)(crunch))
                if peer == "ewp"
                else (processes.submit, crunch)
            )

            def timed():
                if peer == "loop":
                    results.extend(crunch(steps) for _ in range(jobs))
                else:
                    futures = [submit(fn, steps) for _ in range(jobs)]
                    results.extend(future.result() for future in futures)

            yield timed
        assert results == [sum_of_squares(steps)] * jobs

    race(arrange, jobs, rounds=5)


@pytest.mark.row("offload, {jobs} jobs of {steps:,} steps", loop=1.7, executor=1 / 1.1)
@pytest.mark.parametrize("peer", ["ewp", "executor", "loop"])
@pytest.mark.parametrize(("jobs", "steps"), [(16, 1_000_000), (160, 100_000)])
def test_cpu_bound(race, processes, peer, jobs, steps):
    run(race, processes, peer, jobs, steps)


@pytest.mark.row("offload, empty jobs")
@pytest.mark.parametrize("peer", ["ewp", "executor"])
def test_overhead(race, processes, peer):
    run(race, processes, peer, 2000, 0)
