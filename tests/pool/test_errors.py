"""No failure goes unseen, none kills a worker, and nothing is kept."""

import gc
import logging
import sys
import threading
import traceback
import weakref
from concurrent.futures import CancelledError
from contextvars import Context, ContextVar

import pytest

import ewp
from support import (
    FREE_THREADED,
    PATIENCE,
    eventually,
    identity,
    occupy,
    once_collected,
    run_script,
    throw,
)

ERRORS = [ValueError, SystemExit, KeyboardInterrupt, GeneratorExit, StopIteration, CancelledError]


def fail():
    raise ValueError("broken")


@pytest.mark.parametrize("kind", ERRORS)
def test_any_exception_settles_the_future_and_spares_the_worker(make_pool, kind):
    pool, error = make_pool(1, idle_timeout=None), kind()
    thread = pool.submit(threading.current_thread).result()
    future = pool.submit(throw, error)
    with pytest.raises(kind):
        future.result()
    assert future.exception() is error
    assert pool.submit(threading.current_thread).result() is thread
    assert pool.stats().failed == 1


@pytest.mark.parametrize("form", ["enqueue", "submit"])
def test_an_unread_failure_is_logged_once_with_its_traceback(pool, logged, caplog, form):
    getattr(pool, form)(fail)
    pool.shutdown()
    gc.collect()
    (error,) = logged()
    assert traceback.extract_tb(error.__traceback__)[-1].name == "fail"
    assert caplog.records[0].getMessage() == "job fail failed"


def test_an_unread_failure_in_a_cycle_is_logged(pool, logged):
    def fail_holding(_futures):
        fail()

    futures = []
    futures.append(pool.submit(fail_holding, futures))
    pool.shutdown()
    del futures
    gc.collect()
    assert len(logged()) == 1


def test_a_failure_that_was_read_is_not_logged(pool, logged):
    assert pool.submit(fail).exception()
    pool.shutdown()
    gc.collect()
    assert not logged()


def test_on_error_gets_each_failure_once(make_pool, logged):
    seen = []
    pool = make_pool(1, on_error=lambda error, job: seen.append((type(error), job)))
    pool.enqueue(fail)
    pool.submit(int, "x", base=2).exception()
    pool.submit(throw, KeyError())
    pool.shutdown()
    gc.collect()
    assert [(kind, job.fn) for kind, job in seen] == [
        (ValueError, fail),
        (ValueError, int),
        (KeyError, throw),
    ]
    assert (seen[1][1].args, seen[1][1].kwargs) == (("x",), {"base": 2})
    assert not logged()


def test_on_error_that_raises_hides_nothing(make_pool, logged):
    pool = make_pool(1, on_error=lambda error, job: sys.exit())
    assert isinstance(pool.submit(fail).exception(PATIENCE), ValueError)
    assert pool.submit(identity, 1).result(PATIENCE) == 1
    assert [type(error) for error in logged()] == [SystemExit, ValueError]


def test_a_callback_that_raises_does_not_stop_the_others(make_pool, gate):
    reports, called = [], []
    pool = make_pool(1, on_error=lambda error, job: reports.append((type(error), job)))
    (future,) = occupy(pool, gate, 1)
    future.add_done_callback(lambda _: sys.exit())
    future.add_done_callback(called.append)
    gate.set()
    assert pool.submit(identity, 1).result(PATIENCE) == 1
    future.add_done_callback(lambda _: fail())
    assert called == [future]
    assert reports == [(SystemExit, None), (ValueError, None)]


def test_a_callable_with_hostile_attributes_keeps_its_own_error(pool):
    class Proxy:
        def __getattr__(self, name):
            raise KeyError(name)

        def __call__(self):
            fail()

    assert isinstance(pool.submit(Proxy()).exception(), ValueError)


def test_a_job_that_returns_a_coroutine_fails(pool):
    async def fetch():
        pass

    with pytest.raises(TypeError, match=r"coroutine .*fetch"):
        pool.submit(fetch).result()


def test_a_generator_that_nobody_gets_is_a_failure(make_pool):
    def numbers(start=1):
        yield start

    async def later():
        yield 1

    errors = []
    pool = make_pool(1, on_error=lambda error, _job: errors.append(str(error)))
    pool.enqueue(numbers)
    pool.enqueue(numbers, 2)
    pool.enqueue(ewp.retry()(lambda start: numbers(start)), 2)
    pool.enqueue(later)
    assert list(pool.submit(numbers).result()) == [1]
    assert pool.join(PATIENCE)
    assert [error.split()[4] for error in errors] == [*["generator"] * 3, "async_generator"]


class Payload:
    def method(self):
        pass


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def assert_freed(reference):
    if FREE_THREADED:  # the thread that made an object frees it, when it next runs
        eventually(lambda: reference() is None)
    assert reference() is None


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("ending", ["runs", "is cancelled"])
@pytest.mark.parametrize(
    "submit",
    [
        lambda pool, payload: pool.submit(id, payload),
        lambda pool, payload: pool.submit(lambda key: None, key=payload),
        lambda pool, payload: pool.submit(payload.method),
        lambda pool, payload: pool.submit(lambda _: ewp.current_job().token.check(), payload),
        lambda pool, payload: pool.submit_after(0, id, payload),
    ],
)
def test_arguments_are_freed_though_the_future_lives_on(pool, submit, ending):
    payload = Payload()
    reference = weakref.ref(payload)
    pool.pause()
    future = submit(pool, payload)
    del payload
    if ending == "is cancelled":
        assert future.cancel()
    pool.resume()
    assert pool.join(PATIENCE)
    assert_freed(reference)
    assert future.done()


@pytest.mark.usefixtures("no_collector")
def test_an_idle_worker_keeps_no_result(pool):
    reference = weakref.ref(pool.submit(Payload).result())
    assert pool.join(PATIENCE)
    if FREE_THREADED:  # its maker is asleep, and only the collector can act for it
        gc.collect()
    assert reference() is None


@pytest.mark.usefixtures("no_collector")
def test_results_of_native_jobs_do_not_pile_up(make_pool):
    pool = make_pool(1)
    references = [weakref.ref(pool.submit(set).result()) for _ in range(20_000)]
    assert sum(reference() is not None for reference in references) < 5_000


@pytest.mark.parametrize("link", ["result", "attribute"])
def test_a_cycle_through_a_future_is_collected(pool, link):
    payload = Payload()
    payload.future = pool.submit(identity, payload if link == "result" else 1)
    if link == "attribute":
        payload.future.payload = payload
    pool.shutdown()
    reference = weakref.ref(payload)
    del payload
    gc.collect()
    assert reference() is None


def test_an_unread_failure_is_logged_in_the_context_of_its_job(pool, monkeypatch):
    gc.collect()  # or an earlier test's unread failure could be logged during this one
    request, seen = ContextVar("request", default=None), []
    monkeypatch.setattr(logging.getLogger("ewp"), "filters", [lambda _: seen.append(request.get())])

    def handle():
        request.set("failing")
        return [pool.submit(fn, OSError) for fn in (throw, ewp.retry(1)(throw))]

    futures = Context().run(handle)
    assert pool.join(PATIENCE)
    del futures
    once_collected(lambda: len(seen) == 2)
    assert seen == ["failing"] * 2


def test_failures_are_logged_after_dictconfig():
    script = """
        import logging.config, ewp
        handler = {"class": "logging.StreamHandler", "stream": "ext://sys.stdout"}
        config = {"version": 1, "handlers": {"out": handler}, "root": {"handlers": ["out"]}}
        logging.config.dictConfig(config)
        ewp.Pool().enqueue(int, "x")
    """
    assert "job int failed" in run_script(script).stdout
