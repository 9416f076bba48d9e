from queue import SimpleQueue

import pytest

import ewp
from ewp.wrappers._keys import shared_keys
from support import PATIENCE, eventually


@pytest.fixture(autouse=True)
def no_key_stays_held(clock):
    """Set up first, so checked last: after the pools have stopped and every window has passed."""
    before = len(shared_keys)
    yield
    clock.advance(10**6)
    eventually(lambda: len(shared_keys) <= before)


@pytest.fixture
def timed_pool(make_pool, clock):
    """One worker, on the manual clock."""
    return make_pool(1, clock=clock)


@pytest.fixture
def settle():
    """`settle(pool, waiting)` returns once that many jobs wait, and none is queued or running."""

    def settle(pool, waiting):
        def gauges():
            stats = pool.stats()
            return stats.queued, stats.running, stats.waiting

        eventually(lambda: gauges() == gauges() == (0, 0, waiting))

    return settle


@pytest.fixture(params=["pooled", "direct"])
def call(request, make_pool):
    """`call(fn, *args)` gives the outcome, by way of a pool or not."""
    if request.param == "direct":
        return lambda fn, /, *args, **kwargs: fn(*args, **kwargs)
    pool = make_pool(2, idle_timeout=None)
    return lambda fn, /, *args, **kwargs: pool.submit(fn, *args, **kwargs).result(PATIENCE)


@pytest.fixture
def scripted():
    """`scripted(*outcomes)` makes a function that raises or returns each in turn."""

    def scripted(*outcomes):
        def fn(*args, **kwargs):
            fn.calls.append((args, kwargs))
            outcome = outcomes[min(len(fn.calls), len(outcomes)) - 1]
            if isinstance(outcome, BaseException):
                raise outcome
            return outcome

        fn.calls = []
        return fn

    return scripted


@pytest.fixture
def stuck(gate):
    """A function that waits at the gate. `stuck.arrived()` waits for a call, and gives its job."""
    jobs = SimpleQueue()

    def stuck(value="late"):
        jobs.put(ewp.current_job())
        assert gate.wait(PATIENCE)
        return value

    stuck.arrived = lambda: jobs.get(timeout=PATIENCE)
    stuck.jobs = jobs
    return stuck
