"""`AdaptiveController`, mostly in simulated time. benchmarks/test_sizing.py uses real threads."""

import itertools
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ewp import AdaptiveController, Stats
from sizing.simulation import Load, Simulation, computing, contended, means, peaking, sleeping
from support import PATIENCE

LOADS = {
    "sleep": sleeping(0.05),
    "GIL": computing(0.002, cores=1),
    "2 cores": computing(0.003, cores=2),
    "8 cores": computing(0.005, cores=8),
    "GIL and sleep": computing(0.001, cores=1, asleep=0.01),
    "low peak": peaking(0.005, 8),
    "high peak": peaking(0.02, 48),
    "broad peak": contended(0.008, 40),
    "plateau": peaking(0.01, 14, steepness=1),
    "rejections": Load(lambda running: 0.01, success=lambda running: min(16 / running, 1) ** 1.5),
}


def assert_near_best(history, load):
    """From two seconds on: 90% of the best fixed size's throughput, on twice its threads."""
    workers, rate = means(history[20:])
    best_rate, best_size = load.best(256)
    assert rate >= 0.9 * best_rate
    assert workers <= 2 * best_size


@pytest.mark.parametrize("spread", [0, 0.5])
@pytest.mark.parametrize("name", LOADS)
def test_it_finds_the_best_size(name, spread):
    assert_near_best(Simulation(spread=spread).run(LOADS[name], 5), LOADS[name])


@pytest.mark.parametrize("gap", [0, 0.3, 3])
def test_it_follows_changes_of_load(gap):
    simulation = Simulation(spread=0.2)
    for name in "sleep", "GIL", "8 cores", "high peak", "low peak", "sleep", "2 cores", "plateau":
        assert_near_best(simulation.run(LOADS[name], 5), LOADS[name])
        simulation.run(LOADS[name], gap, arrivals=0)


def test_it_notices_room_that_gives_no_sign():
    simulation, roomier = Simulation(spread=0.2), peaking(0.02, 64)
    simulation.run(peaking(0.02, 16), 4)
    assert_near_best(simulation.run(roomier, 8)[15:], roomier)


@pytest.mark.parametrize("name", ["GIL", "plateau", "low peak"])
def test_noise_does_not_make_it_drift(name):
    history = Simulation(spread=0.3, noise=0.08).run(LOADS[name], 40)
    assert_near_best(history, LOADS[name])


def test_it_overshoots_a_peak_by_little():
    history = Simulation().run(LOADS["high peak"], 5)
    assert max(workers for workers, _ in history) <= 2.5 * 48


def test_cpu_time_of_other_threads_does_not_stop_growth():
    load = Load(lambda running: 0.05, cores=lambda running: 2.0)
    assert Simulation(cpus=2).run(load, 5)[-1][0] > 200


def test_slow_blocking_jobs_get_workers_before_any_ends():
    assert Simulation().run(sleeping(30), 1)[-1][0] == 256


def test_jobs_that_turn_slow_get_workers_again():
    simulation = Simulation()
    simulation.run(LOADS["GIL"], 3)
    assert simulation.run(sleeping(600), 10)[-1][0] == 256


@pytest.mark.parametrize("running", [0, 1], ids=["idle", "one long job"])
def test_a_quiet_hour_does_not_slow_the_next_growth(running):
    moments = itertools.chain([0], itertools.count(3600, 0.1))
    controller = AdaptiveController(timer=lambda: next(moments), cpu_timer=lambda: 0)
    controller.desired_workers(Stats(workers=1, running=running))
    workers = 1
    for _ in range(100):  # one quick job, and then 32 that block
        stats = Stats(workers=workers, running=workers, queued=32 - workers, completed=1)
        workers = controller.desired_workers(stats)
    assert workers == 32


@pytest.mark.parametrize("capacity", [1, 4])
def test_a_small_capacity_does_not_hide_the_backlog(capacity):
    def behind_the_bound(inner):
        return SimpleNamespace(
            desired_workers=lambda stats: inner.desired_workers(
                replace(stats, queued=capacity, capacity=capacity)
            )
        )

    assert_near_best(Simulation(wrap=behind_the_bound).run(LOADS["sleep"], 5), LOADS["sleep"])


@pytest.mark.parametrize(("cores", "most"), [(1, 6), (8, 12)])
def test_slow_computations_get_about_a_worker_a_core(cores, most):
    history = Simulation().run(computing(60, cores), 10)
    assert cores <= history[9][0] <= history[-1][0] <= most


def test_a_pool_that_keeps_up_has_what_it_needs_and_an_idle_one_shrinks():
    simulation, load = Simulation(spread=0.3), sleeping(0.04)
    simulation.run(load, 2)
    workers, rate = means(simulation.run(load, 6, arrivals=500)[20:])
    assert rate == pytest.approx(500, rel=0.02)
    assert 20 <= workers <= 35
    assert simulation.run(load, 2, arrivals=0)[-1][0] == 1


def test_it_keeps_to_the_pools_range():
    assert means(Simulation(20, least=5).run(LOADS["GIL"], 4)[20:])[0] < 6
    assert means(Simulation(20, least=5).run(LOADS["sleep"], 4)[20:])[0] > 19


def test_it_recovers_from_being_held_back():
    cap = SimpleNamespace(size=5)

    def hold_back(inner):
        return SimpleNamespace(
            desired_workers=lambda stats: min(inner.desired_workers(stats), cap.size)
        )

    simulation = Simulation(wrap=hold_back)
    assert means(simulation.run(LOADS["sleep"], 3)[10:])[0] == 5
    cap.size = 256
    assert_near_best(simulation.run(LOADS["sleep"], 4), LOADS["sleep"])


def test_it_adds_no_worker_to_a_paused_pool():
    moments = iter(range(100))
    controller = AdaptiveController(timer=lambda: next(moments) / 10, cpu_timer=lambda: 0)
    paused = Stats(workers=1, queued=500)
    assert max(controller.desired_workers(paused) for _ in range(50)) == 1


counts = st.sampled_from([0, 0, 1, 2, 7, 60, 5000])


@given(st.lists(st.tuples(counts, counts, counts, counts, counts, counts, st.booleans())))
def test_any_history_gets_an_answer_in_range(cycles):
    now = SimpleNamespace(time=0.0, cpu=0.0, completed=0, failed=0)
    controller = AdaptiveController(timer=lambda: now.time, cpu_timer=lambda: now.cpu)
    workers = 0
    for ticks, cpu, completed, failed, queued, running, obey in cycles:
        for _ in range(4):
            now.time, now.cpu = now.time + ticks / 50, now.cpu + cpu / 100
            now.completed, now.failed = now.completed + completed, now.failed + failed
            workers = controller.desired_workers(
                Stats(
                    workers=workers if obey else running,
                    running=min(running, workers),
                    queued=queued,
                    completed=now.completed,
                    failed=now.failed,
                )
            )
            assert type(workers) is int
            assert 0 <= workers <= 32


def test_one_controller_serves_two_live_pools(make_pool):
    controller, futures = AdaptiveController(), []
    for parties in 3, 12:
        pool, barrier = make_pool(controller=controller), threading.Barrier(parties)
        futures += [pool.submit(barrier.wait, PATIENCE) for _ in range(parties)]
    assert [future.exception(PATIENCE) for future in futures] == [None] * 15


@pytest.mark.parametrize("argument", ["timer", "cpu_timer", "cpus"])
def test_bad_arguments_are_refused(argument):
    with pytest.raises(TypeError, match=argument):
        AdaptiveController(**{argument: "now"})
