"""How well a pool sizes itself, with `AdaptiveController` and with no controller.

With EWP_SIZING_PLOT=docs/images/sizing.png in the environment, the first scenario is drawn there.
"""

import functools
import itertools
import os
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from loads import LOADS, SCENARIOS, Run, drive, python_work

import ewp
from peers import STDLIB_DEFAULT_WORKERS, completing, contestant, noop, peers
from support import FREE_THREADED

MOST = 256
FIXED_SIZES = [2**n for n in range(MOST.bit_length())]
SETTLING = 2.0  # seconds that the controller gets after each change of load
WARM_UP, GLANCE = 0.12, 0.4  # seconds, for pools that do not search
BEST = "best fixed"

pytestmark = pytest.mark.timeout(180)


@dataclass
class Outcome:
    """Of one load."""

    fixed_rates: dict
    rivals: dict
    adaptive: Run
    best_rate: float

    @property
    def best_size(self):
        """The smallest that comes within 5% of the best."""
        top = max(self.fixed_rates.values())
        return min(size for size, rate in self.fixed_rates.items() if rate >= 0.95 * top)


def run_fixed(size, job, seconds, count_threads=int):
    with ewp.Pool(size, min_workers=size) as pool:
        pool.start()
        run = drive(pool.enqueue, count_threads, job, seconds)
    assert pool.stats().failed == 0
    return run


def run_rivals(job):
    with ThreadPoolExecutor() as pool:
        runs = {"stdlib": drive(pool.submit, lambda: STDLIB_DEFAULT_WORKERS, job, GLANCE)}
    with pytest.importorskip("futurist").DynamicThreadPoolExecutor(MOST) as pool:
        runs["futurist"] = drive(pool.submit, lambda: pool.num_workers, job, 2 * GLANCE)
    return runs


def survey(job):
    rates = {size: run_fixed(size, job, GLANCE).rate(WARM_UP) for size in FIXED_SIZES}
    return rates, run_rivals(job)


@pytest.fixture(scope="module", params=SCENARIOS)
def scenario(request):
    return request.param


@pytest.fixture(scope="module")
def contest(scenario):
    """Each load on every fixed size, and then all of them in turn on one adaptive pool."""
    plan = SCENARIOS[scenario]
    surveys, outcomes = {load: survey(job) for load, job in plan.jobs.items()}, {}
    with ewp.Pool(MOST, controller=ewp.AdaptiveController()) as pool:

        def workers():
            return pool.stats().workers

        for load, job in plan.jobs.items():
            rates, rivals = surveys[load]
            run = drive(pool.enqueue, workers, job, plan.phase)
            # The highest of nine short runs is partly luck, and a CPU's speed drifts,
            # so that size runs again now, while the adaptive pool has its idle gap.
            best = run_fixed(max(rates, key=rates.get), job, plan.gap, workers)
            run.sizes += best.sizes
            outcomes[load] = Outcome(rates, rivals, run, best.rate(WARM_UP))
    assert pool.stats().completed == pool.stats().pushed
    if scenario == "first" and (path := os.environ.get("EWP_SIZING_PLOT")):
        from sizing_plot import draw

        draw(outcomes, path)
    return outcomes


def steady_state(outcome, peer):
    """Jobs a second, and threads."""
    if peer == BEST:
        return outcome.best_rate, outcome.best_size
    if peer == "ewp":
        return outcome.adaptive.rate(SETTLING), outcome.adaptive.threads(SETTLING)
    run = outcome.rivals[peer]
    half = (run.ended - run.began) / 2
    return run.rate(half), max(size for _, size in run.sizes)


@pytest.mark.row("adaptive, {scenario} {load} load: time per job", **{BEST: 0.9})
@peers(BEST, "stdlib", "futurist")
@pytest.mark.parametrize("load", LOADS)
def test_adaptive_on_each_load(record, peer, load, contest):
    rate, threads = steady_state(contest[load], peer)
    record(1e6 / rate, "µs")
    record(threads, "threads", title="  threads, {scenario} {load} load", targets={BEST: 0.5})


@pytest.mark.row("adaptive, {scenario} loads in turn", **{BEST: 1})
@peers(BEST, "stdlib", "futurist")
def test_adaptive_over_all_loads(record, peer, scenario, contest):
    """The time for the jobs that the adaptive pool got through, its searches included."""
    outcomes = contest.values()

    def seconds_at(rate_of):
        phase, gap = SCENARIOS[scenario].phase, SCENARIOS[scenario].gap
        return sum(phase * each.adaptive.rate() / rate_of(each) + gap for each in outcomes)

    if peer == "ewp":
        seconds = seconds_at(lambda each: each.adaptive.rate())
    elif peer == BEST:
        seconds = min(seconds_at(lambda each, n=n: each.fixed_rates[n]) for n in FIXED_SIZES)
    else:
        seconds = seconds_at(lambda each: steady_state(each, peer)[0])
    record(seconds, "s")


@pytest.mark.row("adaptive, {scenario} loads in turn: thread time", largest=2)
@peers("largest")
def test_thread_seconds(record, peer, contest):
    """The largest fixed pool is charged only for as long as the adaptive one took."""
    sizes = [point for each in contest.values() for point in each.adaptive.sizes]
    total = sum(
        (end - start) * (size if peer == "ewp" else MOST)
        for (start, size), (end, _) in itertools.pairwise(sizes)
    )
    record(total, "thread-seconds")


@pytest.mark.row("a cold pool gets {jobs} blocking jobs running", stdlib=1)
@peers("stdlib")
@pytest.mark.parametrize("jobs", [20, 200])
def test_cold_burst(race, peer, jobs):
    @contextmanager
    def arrange():
        all_running, gate, running = threading.Event(), threading.Event(), []

        def block():
            running.append(None)
            if len(running) == jobs:
                all_running.set()
            gate.wait()

        with completing(peer, jobs, MOST) as pool:
            try:
                yield pool, block, all_running
            finally:
                gate.set()
            pool.finish()

    def work(subject):
        pool, block, all_running = subject
        for _ in range(jobs):
            pool.enqueue(block)
        return all_running.wait(20)

    race(arrange, work, jobs, rounds=15, expect=True)


@pytest.mark.skipif(FREE_THREADED, reason="needs a GIL")
@pytest.mark.row("threads for Python jobs of {turns} additions", allowed=1)
@peers("allowed", "stdlib")
@pytest.mark.parametrize("turns", [30, 1000, 10_000])
def test_threads_for_short_jobs(record, peer, turns):
    if peer == "allowed":
        record(4, "threads")
        return
    jobs, counts = 20_000_000 // (turns + 1000) // 2, []

    def job(threads):
        threads.add(threading.get_ident())
        python_work(turns)

    for _ in range(3):
        pool, threads = contestant(peer, MOST), set()
        for _ in range(jobs):
            pool.enqueue(job, threads)
        pool.finish()
        pool.check(jobs)
        counts.append(len(threads))
    record(max(counts), "threads")


CONTROLLERS = {"Agile": ewp.AgileController, "Adaptive": ewp.AdaptiveController}


@functools.cache
def enqueue_costs(controller):
    """The two pools take turns, so that the machine's drift falls on both alike."""
    jobs, costs = 2_000_000, {"ewp": [], "no controller": []}
    for _ in range(15):
        for peer, times in costs.items():
            pool = ewp.Pool(controller=CONTROLLERS[controller]() if peer == "ewp" else None)
            enqueue, began = pool.enqueue, time.perf_counter()
            for _ in itertools.repeat(None, jobs):
                enqueue(noop)
            pool.shutdown()
            times.append((time.perf_counter() - began) / jobs)
            assert pool.stats().completed == jobs
    return {peer: statistics.median(times) for peer, times in costs.items()}


@pytest.mark.row("enqueue under {controller}Controller", **{"no controller": 1 / 1.05})
@peers("no controller")
@pytest.mark.parametrize("controller", CONTROLLERS)
def test_enqueue_with_controller(record, peer, controller):
    record(enqueue_costs(controller)[peer] * 1e9, "ns")
