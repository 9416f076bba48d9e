"""The ways to hand over a job, and what reaches it."""

import asyncio
import functools
import inspect
import math
import threading
from concurrent.futures import Executor
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ewp
from support import PATIENCE, ewp_threads, identity, noop

FORMS = ["enqueue", "try_enqueue", "submit", "try_submit"]


def test_a_pool_is_an_executor_that_starts_no_thread():
    with ewp.Pool(min_workers=4, name="unused") as pool:
        assert isinstance(pool, Executor)
        assert not [thread for thread in ewp_threads() if thread.name.startswith("unused")]
        assert pool.stats() == ewp.Stats(min_workers=4)


def test_each_form_returns_what_it_promises(pool):
    assert pool.enqueue(noop) is None
    assert pool.try_enqueue(noop) is True
    assert pool.submit(pow, 2, 3).result() == 8
    assert pool.try_submit(pow, 2, 4).result() == 16
    assert pool.submit_within(timedelta(seconds=1), pow, 2, 5).result() == 32


@given(
    st.sampled_from(FORMS),
    st.lists(st.integers(), max_size=20),
    st.dictionaries(st.sampled_from(["fn", "self", "timeout", "seconds", "é"]), st.integers()),
)
def test_every_argument_and_keyword_goes_to_the_job(form, args, kwargs):
    seen = []

    class Receiver:
        def method(self, /, *args, **kwargs):
            seen.append((args, kwargs))

    with ewp.Pool(1) as pool:
        for fn in (Receiver().method, functools.partial(Receiver.method, Receiver())):
            getattr(pool, form)(fn, *args, **kwargs)
    assert seen == [(tuple(args), kwargs)] * 2


@pytest.mark.parametrize("capacity", [1, 3, 64, 65, None])
def test_jobs_from_each_producer_start_in_order(make_pool, capacity):
    pool = make_pool(1, capacity=capacity, idle_timeout=None)
    seen = [[] for _ in range(4)]

    def produce(mine):
        for number in range(3000):
            pool.enqueue(mine.append, number)

    producers = [threading.Thread(target=produce, args=(mine,)) for mine in seen]
    for producer in producers:
        producer.start()
    for producer in producers:
        producer.join()
    assert pool.join(PATIENCE)
    assert seen == [list(range(3000))] * 4


@pytest.mark.parametrize("form", FORMS)
def test_a_bad_job_is_refused_and_changes_nothing(pool, form):
    before = pool.stats()
    with pytest.raises(TypeError, match="fn must be callable, not int"):
        getattr(pool, form)(3)
    with pytest.raises(TypeError, match="'fn'"):
        getattr(pool, form)(fn=noop)
    assert pool.stats() == before


@pytest.mark.parametrize("seconds", [-1, -(10**400), math.nan, "1", timedelta(seconds=-1)])
def test_a_bad_duration_is_named(pool, seconds):
    with pytest.raises((TypeError, ValueError), match="seconds"):
        pool.submit_within(seconds, noop)
    for call in (pool.join, pool.shutdown):
        with pytest.raises((TypeError, ValueError), match="timeout"):
            call(timeout=seconds)
    assert pool.submit(identity, 1).result() == 1


def test_an_endless_duration_is_accepted(make_pool):
    pool = make_pool(idle_timeout=math.inf, shutdown_timeout=timedelta.max)
    assert pool.submit_within(math.inf, identity, 1).result(math.inf) == 1
    assert pool.join(1e300) and pool.join(10**400)
    assert not pool.shutdown(timeout=math.inf)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("max_workers", 0, ValueError),
        ("max_workers", 10**12, ValueError),
        ("max_workers", 2.5, TypeError),
        ("max_workers", True, TypeError),
        ("min_workers", -1, ValueError),
        ("min_workers", 33, ValueError),
        ("capacity", 0, ValueError),
        ("capacity", 10**30, ValueError),
        ("capacity", "10", TypeError),
        ("idle_timeout", -1, ValueError),
        ("idle_timeout", math.nan, ValueError),
        ("control_interval", 0, ValueError),
        ("shutdown_timeout", "soon", TypeError),
        ("on_error", 1, TypeError),
        ("on_error", asyncio.sleep, TypeError),
        ("worker_context", lambda: (yield), TypeError),
        ("worker_context", 1, TypeError),
        ("stop_on", threading.Event(), TypeError),
        ("name", 1, TypeError),
        ("clock", 1, TypeError),
    ],
)
def test_a_bad_option_is_named(name, value, error):
    with pytest.raises(error, match=name):
        ewp.Pool(**{name: value})


def test_a_subclass_can_override_and_inherit():
    class Doubling(ewp.Pool):
        def submit(self, fn, /, *args):
            return super().submit(lambda: 2 * fn(*args))

    with Doubling() as pool:
        assert pool.submit(identity, 2).result() == 4
        assert pool.try_submit(identity, 2).result() == 2


def test_a_pool_must_be_initialised_exactly_once(pool):
    with pytest.raises(RuntimeError, match="__init__"):
        ewp.Pool.__new__(ewp.Pool).submit(noop)
    with pytest.raises(RuntimeError, match="already"):
        pool.__init__()
    assert pool.submit(identity, 1).result() == 1


def test_native_methods_can_be_inspected(pool):
    assert str(inspect.signature(pool.enqueue)) == "(fn, /, *args, **kwargs)"
    assert "QueueFull" in pool.submit_within.__doc__


def test_workers_are_named_threads(make_pool):
    thread = make_pool(name="mail").submit(threading.current_thread).result()
    assert thread.name == "mail_0"
    assert thread in threading.enumerate()
