import asyncio
import concurrent.futures
import contextvars
import math
import typing
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ewp
from ewp import backoff, retry
from support import PATIENCE, identity


def test_it_calls_again_with_the_same_arguments(call, scripted):
    fn = scripted(OSError(), OSError(), "done")
    assert call(retry(3, backoff=0.001)(fn), 1, fn=2) == "done"
    assert fn.calls == [((1,), {"fn": 2})] * 3


def test_the_last_error_comes_out_unchained(call, scripted):
    errors = [OSError(1), OSError(2), OSError(3)]
    with pytest.raises(OSError) as caught:
        call(retry(2, backoff=0)(scripted(*errors)))
    assert caught.value is errors[1]
    assert caught.value.__context__ is None
    assert caught.traceback[-1].name == "fn"


@pytest.mark.parametrize(
    "on",
    [
        KeyError,
        (KeyError, TypeError),
        [KeyError],
        KeyError | TypeError,
        typing.Union[KeyError, TypeError],  # noqa: UP007
        lambda e: e.args == (1,),
    ],
)
def test_on_selects_the_errors(call, scripted, on):
    fn = scripted(KeyError(1), ValueError(2), "never")
    with pytest.raises(ValueError):
        call(retry(5, on=on, backoff=0)(fn))
    assert len(fn.calls) == 2


@pytest.mark.parametrize("on", [BaseException, lambda error: True])
@pytest.mark.parametrize(
    "kind",
    [
        SystemExit,
        KeyboardInterrupt,
        GeneratorExit,
        concurrent.futures.CancelledError,
        asyncio.CancelledError,
        ewp.Duplicate,
    ],
)
def test_what_is_never_retried(call, scripted, kind, on):
    fn = scripted(kind(), "never")
    with pytest.raises(kind):
        call(retry(on=on, backoff=0)(fn))
    assert len(fn.calls) == 1


def test_stop_iteration_is_an_error_like_any_other(call, scripted):
    fn = scripted(StopIteration("own"))
    with pytest.raises(StopIteration, match="own"):
        call(retry(2, backoff=0)(ewp.no_overlap()(fn)))
    assert len(fn.calls) == 2


def test_a_backoff_holds_no_worker_and_is_cancelled_at_once(timed_pool, clock, scripted, settle):
    fn = scripted(OSError())
    waiting = timed_pool.submit(retry(backoff=10)(fn))
    assert timed_pool.submit(identity, 2).result(PATIENCE) == 2
    settle(timed_pool, 1)
    assert not timed_pool.join(0)
    assert waiting.cancel()
    assert timed_pool.join(PATIENCE)
    assert (clock.pending, len(fn.calls), timed_pool.stats().cancelled) == (0, 1, 1)


@pytest.mark.parametrize(
    ("options", "starts"),
    [
        ({}, [0, 1, 2, 4, 8]),
        ({"backoff": timedelta(seconds=2)}, [0, 2, 4, 6, 8]),
        ({"backoff": identity}, [0, 1, 3, 6, 10]),
        ({"retry_after": lambda e: {1: 3, 2: -5, 4: 0}.get(e.args[0])}, [0, 3, 3, 5, 5]),
    ],
)
def test_each_attempt_starts_after_its_wait(timed_pool, clock, settle, options, starts):
    seen = []

    @retry(5, **options)
    def fn():
        seen.append(clock.now())
        raise OSError(ewp.current_job().attempt)

    future = timed_pool.submit(fn)
    for _ in range(starts[-1]):
        settle(timed_pool, 1)
        clock.advance(1)
    assert future.exception(PATIENCE).args == (5,)
    assert seen == starts


def test_a_bad_wait_fails_the_job_and_keeps_its_error(call, scripted):
    with pytest.raises(ValueError, match="backoff") as caught:
        call(retry(backoff=lambda n: math.nan)(scripted(OSError())))
    assert isinstance(caught.value.__context__, OSError)


def test_only_the_last_failure_is_reported(make_pool, scripted):
    reports = []
    pool = make_pool(on_error=lambda error, job: reports.append((error.args, job.attempt)))
    pool.enqueue(retry(2, backoff=0.001)(scripted(OSError(1), OSError(2))))
    assert pool.join(PATIENCE)
    assert reports == [((2,), 2)]


def test_attempts_share_one_copy_of_the_context(pool):
    variable = contextvars.ContextVar("variable")

    @retry(3, backoff=0.001)
    def fn():
        variable.set(variable.get() + 1)
        assert variable.get() == 13
        return variable.get()

    variable.set(10)
    assert pool.submit(fn).result(PATIENCE) == 13
    assert variable.get() == 10


def test_one_function_is_in_flight_many_times(pool):
    @retry(4, backoff=0.001)
    def fn(needed):
        assert ewp.current_job().attempt == needed
        return needed

    inputs = [1, 2, 3, 4] * 100
    assert list(pool.map(fn, inputs)) == inputs
    assert list(pool.imap(fn, inputs)) == inputs


def test_waiting_jobs_count_against_capacity(make_pool, clock, scripted, settle):
    pool = make_pool(1, capacity=2, clock=clock)
    first, _ = [pool.submit(retry()(scripted(OSError()))) for _ in range(2)]
    settle(pool, 2)
    assert pool.try_submit(int) is None
    first.cancel()
    assert pool.try_submit(int) is not None


def test_shutdown_finishes_a_job_that_is_retrying(pool, scripted):
    future = pool.submit(retry(backoff=0.01)(scripted(OSError(), OSError(), "done")))
    assert not pool.shutdown()
    assert future.result(0) == "done"


def test_a_backoff_cannot_outlast_the_shutdown_timeout(pool, scripted, settle):
    fn = retry(backoff=1000)(scripted(OSError()))
    future = pool.submit(fn, 1, b=2)
    settle(pool, 1)
    (job,) = pool.shutdown(timeout=0.01).unstarted
    assert (job.fn, job.args, job.kwargs) == (fn, (1,), {"b": 2})
    assert future.cancelled()


def test_an_interrupted_job_is_not_retried_and_keeps_its_error(pool, gate, stuck):
    future = pool.submit(retry(backoff=0)(lambda: 1 / stuck(0)))
    stuck.arrived()
    future.interrupt()
    gate.set()
    assert type(future.exception(PATIENCE)) is ZeroDivisionError
    assert stuck.jobs.empty()


def test_the_backoffs_follow_their_tables():
    assert [backoff.exponential(2)(n) for n in range(1, 9)] == [2, 2, 4, 8, 16, 32, 60, 60]
    assert [backoff.fibonacci(1, 10)(n) for n in range(1, 10)] == [0, 1, 1, 2, 3, 5, 8, 10, 10]
    for n, most in enumerate([2, 4, 8, 16, 32, 60, 60], 1):
        waits = [backoff.jitter()(n) for _ in range(300)]
        assert 0 <= min(waits) < most / 4
        assert most * 3 / 4 < max(waits) <= most


@given(
    st.sampled_from([backoff.exponential, backoff.fibonacci, backoff.jitter]),
    st.floats(0, allow_infinity=False),
    st.floats(0, allow_infinity=False),
    st.integers(1, 10**30),
)
def test_every_backoff_stays_within_its_cap(kind, unit, cap, n):
    assert 0 <= kind(unit, cap)(n) <= cap
