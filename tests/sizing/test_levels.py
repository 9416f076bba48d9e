"""`AgileController` and `RigidController`, as functions and on a live pool."""

import math
import pickle
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ewp
from ewp import AgileController, LoadLevel, RigidController, Stats
from support import eventually

AGILE_LEVELS = [(0.1, 0.3), (0.5, 0.6), (0.75, 1)]
RIGID_LEVELS = [(0.1, 0.3), (0.5, 0.5), (0.75, 1)]

# Jobs out of a capacity of 100, and the size after each cycle until it is steady.
WORKED_TABLE = {
    "agile": (AgileController(AGILE_LEVELS), {9: [1], 10: [4], 50: [7], 75: [10]}),
    "rigid": (
        RigidController(RIGID_LEVELS),
        {9: [1], 10: [2, 3, 4], 50: [5], 75: [6, 7, 8, 9, 10]},
    ),
}

# The sizes that the tests of lnquy/elastic-worker-pool v0.0.1 (MIT) expect. That library
# rounds down. A row is: jobs out of 100, Agile's size, Rigid's step, and Rigid's size.
# fmt: off
GO_TABLES = [
    (5, 10, [(0.1, 0.25), (0.25, 0.5), (0.5, 0.75), (0.75, 1)], [
        (0, 5, 0, 5), (5, 5, 0, 5), (10, 6, 4, 6), (20, 6, 2, 6), (25, 7, 2, 7), (40, 7, 2, 7),
        (50, 8, 2, 7), (70, 8, 2, 7), (75, 10, 5, 10), (100, 10, 6, 10), (120, 10, 10, 10),
    ]),
    (1, 11, [(0.1, 0.1), (0.2, 0.2), (0.3, 0.3), (0.5, 0.5), (0.7, 0.7), (0.9, 1)], [
        (0, 1, 0, 1), (10, 2, 0, 1), (20, 3, 1, 2), (30, 4, 3, 4), (40, 4, 0, 1), (50, 6, 4, 5),
        (60, 6, 5, 6), (70, 8, 8, 8), (80, 8, 10, 8), (90, 11, 10, 11), (100, 11, 12, 11),
        (200, 11, 0, 1),
    ]),
]
# fmt: on

both_kinds = pytest.mark.parametrize("kind", [AgileController, RigidController])


def stats(pushed, least=1, most=10, **others):
    return Stats(pushed=pushed, min_workers=least, max_workers=most, capacity=100, **others)


@pytest.mark.parametrize("name", WORKED_TABLE)
def test_the_worked_table_as_a_function(name):
    controller, table = WORKED_TABLE[name]
    workers = 1
    for jobs, sizes in table.items():
        for size in [*sizes, sizes[-1]]:
            workers = controller.desired_workers(stats(jobs, workers=workers))
            assert workers == size


@pytest.mark.parametrize("name", WORKED_TABLE)
def test_the_worked_table_on_a_live_pool(make_pool, clock, gate, name):
    controller, table = WORKED_TABLE[name]
    pool = make_pool(10, min_workers=1, capacity=100, controller=controller, clock=clock)
    for jobs, sizes in table.items():
        for _ in range(jobs - pool.stats().pushed):
            pool.enqueue(gate.wait)
        for size in [*sizes, sizes[-1]]:
            clock.advance(0.1)
            assert pool.stats().workers == size
    gate.set()
    pool.join()
    for size in [1] if name == "agile" else range(9, 0, -1):
        clock.advance(0.1)
        eventually(lambda size=size: pool.stats().workers == size)


@pytest.mark.parametrize(
    ("least", "most", "levels", "row"),
    [(least, most, levels, row) for least, most, levels, rows in GO_TABLES for row in rows],
)
def test_rounding_down_gives_the_go_librarys_sizes(least, most, levels, row):
    pushed, agile_size, step, rigid_size = row
    now = stats(pushed, least, most, workers=least)
    rigid = RigidController(levels, max_changes_per_cycle=step, rounding=math.floor)
    assert AgileController(levels, rounding=math.floor).desired_workers(now) == agile_size
    assert rigid.desired_workers(now) == rigid_size


@pytest.mark.parametrize("rounding", [math.ceil, math.floor, round])
def test_every_percentage_is_exact(rounding):
    for percent in range(1, 101):
        controller = AgileController([(percent / 100, percent / 100)], rounding=rounding)
        assert controller.desired_workers(stats(percent, 0, 100)) == percent
        assert controller.desired_workers(stats(percent - 1, 0, 100)) == 0


@pytest.mark.parametrize("rounding", [math.ceil, math.floor])
@pytest.mark.parametrize(("share", "size"), [(1 / 3, 10), (Fraction(2, 3), 20), (0.1 + 0.2, 9)])
def test_shares_mean_the_fraction_that_they_are_nearest(share, size, rounding):
    controller = AgileController([(0, share)], rounding=rounding)
    assert controller.desired_workers(stats(0, 0, 30)) == size


def test_the_default_levels():
    sizes = [AgileController().desired_workers(stats(n, 0, 100)) for n in (9, 10, 25, 50, 75)]
    assert sizes == [0, 25, 50, 75, 100]


def test_ended_and_waiting_jobs_are_no_load():
    assert AgileController().desired_workers(stats(200, processed=100, waiting=95)) == 1


@both_kinds
def test_levels_come_in_any_order_and_form(kind):
    levels = kind(iter([[0.5, 1], LoadLevel(growth=0.2, load=0.1)])).levels
    assert levels == (LoadLevel(0.1, 0.2), LoadLevel(0.5, 1))
    assert pickle.loads(pickle.dumps(levels)) == levels


@given(
    levels=st.dictionaries(st.floats(0, 1), st.floats(0, 1), min_size=1),
    sizes=st.lists(st.integers(0, 500), min_size=3, max_size=3).map(sorted),
    pushed=st.integers(0, 200),
    step=st.integers(1, 600),
)
def test_rigid_reaches_agiles_target_in_bounded_steps(levels, sizes, pushed, step):
    least, workers, most = sizes
    target = AgileController(levels.items()).desired_workers(stats(pushed, least, most))
    rigid = RigidController(levels.items(), max_changes_per_cycle=step, rounding=math.ceil)
    assert least <= target <= most
    for _ in range(math.ceil(abs(target - workers) / step)):
        before = workers
        workers = rigid.desired_workers(stats(pushed, least, most, workers=workers))
        assert 0 < abs(workers - before) <= step
    assert workers == target


@both_kinds
@pytest.mark.parametrize(
    ("levels", "error", "words"),
    [
        ([], ValueError, "levels must not be empty"),
        ([(0.5, 0.1), (0.5, 0.2)], ValueError, "levels has the load 0.5 twice"),
        ([(-0.1, 1)], ValueError, "load"),
        ([(10**400, 1)], ValueError, "load"),
        ([(-(10**400), 1)], ValueError, "load"),
        ([(0.1, 1.5)], ValueError, "growth"),
        ([(0.1, math.nan)], ValueError, "growth"),
        ([("0.1", 1)], TypeError, "load"),
        ([(0.1, True)], TypeError, "growth"),
        ([(0.1, 0.2, 0.3)], TypeError, "levels"),
        ((0.1, 0.2), TypeError, "levels"),
        (5, TypeError, "levels"),
    ],
)
def test_bad_levels_are_refused(kind, levels, error, words):
    with pytest.raises(error, match=words):
        kind(levels)


def test_other_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="load"):
        LoadLevel(2, 1)
    with pytest.raises(TypeError, match="rounding"):
        AgileController(rounding="up")
    with pytest.raises(ValueError, match="max_changes_per_cycle"):
        RigidController(max_changes_per_cycle=-1)
    with pytest.raises(TypeError, match="max_changes_per_cycle"):
        RigidController(max_changes_per_cycle=1.5)


@both_kinds
def test_an_unbounded_pool_is_refused(kind):
    with pytest.raises(ValueError, match=f"{kind.__name__} needs a bounded pool"):
        ewp.Pool(capacity=None, controller=kind())
    with pytest.raises(ValueError, match="needs a bounded pool"):
        kind().desired_workers(Stats(capacity=None))
