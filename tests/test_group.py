"""`Pool.group`."""

import gc
import threading
import weakref
from concurrent.futures import CancelledError, Future

import pytest

import ewp
from support import PATIENCE, eventually, identity, noop, occupy, once_collected, throw


def until_stopped():
    token = ewp.current_job().token
    assert token.wait(PATIENCE)
    token.check()


def test_leaving_waits_for_its_own_jobs_only(pool, gate):
    [other] = occupy(pool, gate, 1)
    with pool.group() as group:
        futures = [group.submit(identity, value=number) for number in range(100)]
    assert [future.result(0) for future in futures] == list(range(100))
    assert not other.done() and not group.cancelled


def test_jobs_may_add_jobs(make_pool):
    ran = []

    def branch(depth):
        ran.append(depth)
        for _ in range(3 if depth else 0):
            group.submit(branch, depth - 1)

    with make_pool(4, capacity=2).group() as group:
        group.submit(branch, 5)
    assert len(ran) == 364


def test_the_first_failure_cancels_the_others(make_pool, gate, logged):
    pool, error = make_pool(2), OSError()
    with pytest.raises(ExceptionGroup) as caught, pool.group() as group:
        running = group.submit(until_stopped)
        group.submit(lambda: gate.wait(PATIENCE) and throw(error))
        queued = group.submit(noop)
        eventually(running.running)
        gate.set()
    assert caught.value.exceptions == (error,)
    assert running.cancelled() and queued.cancelled() and group.cancelled
    del caught, group
    gc.collect()
    assert not logged()


def test_a_failure_acts_before_the_block_ends(pool):
    with pytest.raises(ExceptionGroup), pool.group() as group:
        group.submit(throw, OSError())
        eventually(lambda: group.cancelled)
        late = group.submit(noop)
    assert late.cancelled() and pool.stats().pushed == 1


def test_every_failure_comes_out(pool):
    barrier = threading.Barrier(3, timeout=PATIENCE)
    errors = [OSError(), ValueError(), SystemExit()]
    with pytest.raises(BaseExceptionGroup) as caught, pool.group() as group:
        for error in errors:
            group.submit(lambda error: (barrier.wait(), throw(error)), error)
    assert set(caught.value.exceptions) == set(errors)


def test_an_error_of_the_block_cancels_waits_and_comes_out_as_it_is(pool):
    with pytest.raises(KeyError), pool.group() as group:
        running = group.submit(until_stopped)
        eventually(running.running)
        raise KeyError
    assert running.cancelled()


def test_an_error_of_the_block_joins_the_failures(pool):
    with pytest.raises(ExceptionGroup) as caught, pool.group() as group:
        group.submit(throw, OSError()).exception()
        raise KeyError
    assert [type(error) for error in caught.value.exceptions] == [OSError, KeyError]


@pytest.mark.parametrize("read", [0, 1], ids=["cancelled", "failed"])
def test_reading_a_future_in_the_block_adds_no_error(pool, read):
    with pytest.raises(ExceptionGroup) as caught, pool.group() as group:
        [group.submit(until_stopped), group.submit(throw, OSError())][read].result()
    assert [type(error) for error in caught.value.exceptions] == [OSError]


def test_ctrl_c_does_not_wait_and_hides_no_failure(make_pool, gate, logged):
    pool = make_pool(1)
    with pytest.raises(KeyboardInterrupt), pool.group() as group:
        eventually(group.submit(lambda: gate.wait(PATIENCE) / 0).running)
        queued = group.submit(noop)
        raise KeyboardInterrupt
    assert queued.cancelled() and pool.stats().running == 1
    gate.set()
    del group
    [error] = once_collected(logged)
    assert isinstance(error, ZeroDivisionError)


def test_cancel_ends_it_quietly(make_pool, clock):
    pool = make_pool(clock=clock)
    with pool.group() as group:
        in_backoff = group.submit(ewp.retry(backoff=60)(throw), OSError())
        eventually(lambda: pool.stats().waiting)
        group.cancel()
    assert in_backoff.cancelled()


def test_a_job_that_sees_the_group_cancel_another_is_no_failure(pool, gate, logged):
    with pool.group() as group:
        reader = group.submit(lambda: gate.wait(PATIENCE) and unstarted.result())
        eventually(reader.running)
        pool.pause()
        unstarted = group.submit(noop)
        # Holds `cancel` between the two jobs, as a long list of others would.
        unstarted.add_done_callback(lambda _: (gate.set(), eventually(reader.done)))
        group.cancel()
    assert pool.join(PATIENCE) and pool.stats().failed == 1
    reader = None
    gc.collect()
    assert not logged()


def test_a_job_that_raises_cancellederror_unasked_is_a_failure(pool):
    with pytest.raises(ExceptionGroup), pool.group() as group:
        group.submit(throw, CancelledError())


@pytest.mark.parametrize("how", ["terminate", "timeout", "stop_on", "cancel_futures"])
def test_jobs_that_the_pool_gave_up_do_not_pass_for_done(make_pool, clock, how):
    stop = ewp.CancelToken()
    pool = make_pool(1, clock=clock, stop_on=stop, shutdown_timeout=60)
    with pytest.raises(CancelledError, match="pool was stopped"), pool.group() as group:
        eventually(group.submit(until_stopped).running)
        group.submit(noop)
        if how == "terminate":
            pool.terminate()
        elif how == "cancel_futures":
            pool.shutdown(wait=False, cancel_futures=True)
        elif how == "timeout":
            pool.shutdown(timeout=0)
        else:
            stop.cancel()
            clock.advance(60)
    assert (group.cancelled, pool.stats().cancelled) == (True, 2)


def test_cancelling_ends_a_wait_for_room(make_pool, gate):
    pool, elsewhere = make_pool(1, capacity=1), make_pool()
    occupy(pool, gate, 1)
    pool.enqueue(noop)
    with pool.group() as group:
        submitter = elsewhere.submit(group.submit, noop)
        assert not elsewhere.join(0.02)
        group.cancel()
        assert submitter.result(PATIENCE).cancelled()
    assert pool.stats().pushed == 2


def test_a_stopping_pool_that_cancels_none_of_its_jobs_changes_nothing(pool):
    with pool.group() as group:
        group.submit(noop).result(PATIENCE)
        unwanted = group.submit(until_stopped)
        pool.shutdown(wait=False)
        unwanted.interrupt()
        assert pool.join(PATIENCE)
        pool.terminate()


def test_a_cancelled_or_discarded_job_is_no_failure(pool):
    once = ewp.unique(window=60, locker=ewp.MemoryLocker())(noop)
    with pool.group() as group:
        group.submit(until_stopped).interrupt()
        first, second = group.submit(once), group.submit(once)
    assert first.result() is None and isinstance(second.exception(), ewp.Duplicate)


@pytest.mark.parametrize("wrap", [identity, ewp.retry(1)], ids=["plain", "wrapped"])
def test_nested_groups_complete_on_one_worker(make_pool, wrap):
    pool = make_pool(1, capacity=1)

    @wrap
    def leaves(depth):
        with pool.group() as group:
            futures = [group.submit(leaves, depth - 1) for _ in range(3 if depth else 0)]
        return sum(future.result(0) for future in futures) or 1

    assert pool.submit(leaves, 3).result(PATIENCE) == 27


def test_stopping_a_job_stops_its_group(pool):
    children = []

    def parent():
        with pool.group() as group:
            children.append(group.submit(until_stopped))
        return "as if complete"

    future = pool.submit(parent)
    eventually(lambda: children)
    future.interrupt()
    with pytest.raises(CancelledError):
        future.result(PATIENCE)
    assert children[0].cancelled()


def test_it_keeps_nothing_of_jobs_that_have_succeeded(pool):
    with pool.group() as group:
        reference = weakref.ref(group.submit(noop))
        once_collected(lambda: reference() is None)


def test_it_takes_only_functions_and_only_inside_its_one_block(pool):
    group = pool.group()
    with pytest.raises(RuntimeError, match="with"):
        group.submit(noop)
    with group, pytest.raises(TypeError, match="fn"):
        group.submit(3)
    with pytest.raises(RuntimeError, match="with"):
        group.submit(noop)
    with pytest.raises(RuntimeError, match="once"), group:
        pass


def test_a_subclass_with_futures_of_another_kind_gets_a_clear_error():
    class Own(ewp.Pool):
        def submit(self, fn):
            return Future()

    with Own() as pool, pool.group() as group, pytest.raises(TypeError, match=r"ewp\.Future"):
        group.submit(noop)
