import gc
import logging
import signal
import threading

import pytest
from hypothesis import HealthCheck, settings

import ewp
from ewp.testing import ManualClock
from support import PATIENCE, assert_balanced, eventually

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A shell starts background commands with Ctrl-C ignored, which child processes would inherit.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def gate():
    """An event that holds jobs until the test, or its end, opens it."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def make_pool(gate):
    """Makes pools, and checks after the test that each stops clean, with its counts in balance."""
    pools = []

    def make_pool(*args, **options):
        pools.append(ewp.Pool(*args, **options))
        return pools[-1]

    yield make_pool
    gate.set()
    for pool in pools:
        pool.terminate()
        assert pool.join(PATIENCE)
        assert_balanced(pool)
        eventually(lambda pool=pool: pool.stats().workers + pool.stats().abandoned_workers == 0)


@pytest.fixture
def pool(make_pool):
    return make_pool()


@pytest.fixture
def caplog(caplog):
    gc.collect()  # or an earlier test's unread failure could be logged during this one
    return caplog


@pytest.fixture
def logged(caplog):
    """`logged()` gives the errors that the `ewp` logger has reported in this test."""

    def logged():
        records = [r for r in caplog.records if r.name == "ewp" and r.levelno >= logging.ERROR]
        return [record.exc_info[1] for record in records]

    return logged
