import math
import sys
import time
from types import SimpleNamespace

import pytest

import ewp
from ewp import ResourceController, Stats
from ewp.controllers import _resource
from sizing.dial import Dial
from support import PATIENCE, eventually, identity, noop

psutil = pytest.importorskip("psutil")


@pytest.fixture
def usage(monkeypatch):
    """The readings that psutil gives."""
    usage = SimpleNamespace(cores=0.0, rss=0)
    monkeypatch.setattr(psutil.Process, "cpu_percent", lambda self: usage.cores * 100)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda self: usage)
    monkeypatch.setattr(_resource, "SHORTEST_CPU_WINDOW", 0)
    return usage


def ask(controller, workers):
    return controller.desired_workers(Stats(workers=workers))


def test_within_its_limits_it_follows_the_inner_controller(usage):
    usage.cores, usage.rss = 2, 1000
    assert ask(ResourceController(Dial(30), max_cpu=2, max_memory=1000), 1) == 30


@pytest.mark.parametrize(("cores", "rss", "size"), [(4, 0, 10), (0, 1001, 19), (3, 4000, 5)])
def test_it_sheds_workers_by_the_limit_that_is_passed_furthest(usage, cores, rss, size):
    usage.cores, usage.rss = cores, rss
    assert ask(ResourceController(Dial(30), max_cpu=2, max_memory=1000), 20) == size


def test_it_never_holds_the_inner_controller_up(usage):
    usage.cores = 3
    assert ask(ResourceController(Dial(2), max_cpu=2), 20) == 2


def test_workers_come_back_gradually(usage):
    controller, usage.rss = ResourceController(Dial(8), max_memory=1), 10**6
    sizes = [ask(controller, 8)]
    usage.rss = 0
    for _ in range(30):
        sizes.append(ask(controller, sizes[-1]))
    assert sizes == sorted(sizes)
    assert set(sizes) == set(range(1, 9))


def test_it_settles_near_the_limit(usage):
    controller, workers, readings = ResourceController(Dial(200), max_cpu=2), 1, []
    for _ in range(100):
        workers = ask(controller, workers)
        usage.cores = workers * 0.05
        readings.append(usage.cores)
    assert 1.9 <= min(readings[5:]) <= max(readings[5:]) <= 2.25


def test_a_nonsense_answer_is_still_reported(usage, make_pool, clock, logged):
    controller = ResourceController(Dial(None), max_cpu=1)
    make_pool(controller=controller, clock=clock).enqueue(noop)
    clock.advance(0.1)
    assert [type(error) for error in logged()] == [TypeError]


def test_real_memory_holds_a_pool_at_one_worker(make_pool, clock):
    resident = psutil.Process().memory_info().rss
    tight, roomy = (
        make_pool(controller=ResourceController(Dial(6), max_memory=limit), clock=clock)
        for limit in (resident // 2, resident * 10)
    )
    futures = [pool.submit(identity, 1) for pool in (tight, roomy)]
    clock.advance(1)
    assert (tight.stats().workers, roomy.stats().workers) == (1, 6)
    assert [future.result(PATIENCE) for future in futures] == [1, 1]


def test_real_cpu_time_is_seen():
    controller = ResourceController(Dial(8), max_cpu=0.01)

    def held_back():
        end = time.process_time() + 0.03
        while time.process_time() < end:
            pass
        return ask(controller, 8) < 8

    assert eventually(held_back)


def test_the_inner_controller_can_refuse_a_pool():
    controller = ResourceController(ewp.AgileController(), max_cpu=1)
    with pytest.raises(ValueError, match="needs a bounded pool"):
        ewp.Pool(capacity=None, controller=controller)


@pytest.mark.parametrize(
    ("inner", "limits", "error", "words"),
    [
        (len, {"max_cpu": 1}, TypeError, "inner"),
        (Dial(1), {}, ValueError, "max_cpu, max_memory or both"),
        (Dial(1), {"max_cpu": 0}, ValueError, "max_cpu"),
        (Dial(1), {"max_cpu": math.nan}, ValueError, "max_cpu"),
        (Dial(1), {"max_memory": -1}, ValueError, "max_memory"),
        (Dial(1), {"max_memory": "1G"}, TypeError, "max_memory"),
    ],
)
def test_bad_arguments_are_refused(inner, limits, error, words):
    with pytest.raises(error, match=words):
        ResourceController(inner, **limits)


def test_a_missing_psutil_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psutil", None)
    with pytest.raises(ImportError, match="`resources` extra"):
        ResourceController(Dial(1), max_cpu=1)
