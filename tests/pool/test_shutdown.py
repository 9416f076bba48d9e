"""join, shutdown and terminate."""

import contextlib
import gc
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import UTC, datetime, timedelta

import pytest

import ewp
from support import (
    PATIENCE,
    ctrl_c_at_each_call,
    eventually,
    identity,
    noop,
    occupy,
    run_script,
    throw,
)


def calls(jobs):
    return [(job.fn, job.args, job.kwargs) for job in jobs]


def test_join_waits_for_jobs_and_callbacks_and_leaves_the_pool_open(pool, gate):
    assert pool.join(0)
    (future,), ran = occupy(pool, gate, 1), []
    future.add_done_callback(lambda _: pool.enqueue(ran.append, "follow-up"))
    assert not pool.join(0.01)
    gate.set()
    assert pool.join(PATIENCE)
    assert ran == ["follow-up"]
    assert pool.submit(identity, 1).result() == 1


def test_shutdown_finishes_everything_and_ends_the_threads(pool):
    threads = []
    for _ in range(5000):
        pool.enqueue(lambda: threads.append(threading.current_thread()))
    assert not pool.shutdown()
    assert len(threads) == 5000
    assert not any(thread.is_alive() for thread in set(threads))
    assert not pool.shutdown()


def test_a_closed_pool_refuses_every_form(pool):
    pool.shutdown()
    for submit in (pool.enqueue, pool.submit, lambda fn: pool.submit_within(1, fn)):
        with pytest.raises(ewp.PoolClosed):
            submit(noop)
    assert (pool.try_enqueue(noop), pool.try_submit(noop)) == (False, None)
    with pytest.raises(ewp.PoolClosed):
        pool.start()
    assert pool.stats() == ewp.Stats(rejected=5)


def test_cancelled_jobs_are_done_at_once_and_handed_back(make_pool, gate):
    pool = make_pool(1)
    (running,) = occupy(pool, gate, 1)
    by_hand, by_shutdown = pool.submit(identity, 1), pool.submit(identity, value=2)
    pool.enqueue(noop)
    pool.enqueue(identity, 3)
    assert by_hand.cancel()
    assert wait([by_hand], 0).done == {by_hand}
    leftovers = pool.shutdown(wait=False, cancel_futures=True)
    assert wait([by_shutdown], 0).done == {by_shutdown}
    assert calls(leftovers.unstarted) == [
        (identity, (), {"value": 2}),
        (noop, (), {}),
        (identity, (3,), {}),
    ]
    gate.set()
    assert not pool.shutdown()
    assert (running.result(0), pool.stats().cancelled) == (None, 4)


@pytest.mark.parametrize("stop", [ewp.Pool.terminate, lambda pool: pool.shutdown(timeout=0.01)])
def test_giving_up_lists_all_work_and_fires_tokens(make_pool, gate, stop):
    pool, started = make_pool(1), threading.Event()

    def stubborn(_argument):
        started.set()
        gate.wait(PATIENCE)
        return ewp.current_job().token.cancelled, pool.try_enqueue(noop)

    running = pool.submit(stubborn, "a")
    assert started.wait(PATIENCE)
    queued = pool.submit(identity, "b")
    leftovers = stop(pool)
    assert calls(leftovers.running) == [(stubborn, ("a",), {})]
    assert calls(leftovers.unstarted) == [(identity, ("b",), {})]
    assert queued.cancelled()
    again = pool.shutdown()
    assert (len(again.running), again.unstarted) == (1, [])
    gate.set()
    assert running.result(PATIENCE) == (True, False)


def test_leftovers_can_be_saved_and_submitted_again(make_pool):
    pool = make_pool()
    pool.pause()
    pool.enqueue(int, "11", base=2)
    saved = pickle.dumps(calls(pool.terminate().unstarted))
    ((fn, args, kwargs),) = pickle.loads(saved)
    assert make_pool().submit(fn, *args, **kwargs).result() == 3


def test_a_with_block_that_times_out_raises(make_pool, gate):
    pool = make_pool(1, shutdown_timeout=0.01)
    with pytest.raises(ewp.ShutdownTimeout, match="1 unstarted, 1 running") as caught, pool:
        occupy(pool, gate, 1)
        pool.enqueue(noop)
    assert isinstance(caught.value, TimeoutError)
    assert calls(caught.value.leftovers.unstarted) == [(noop, (), {})]


@pytest.mark.parametrize("stop", [ewp.Pool.terminate, lambda pool: pool.shutdown(timeout=0)])
def test_a_with_block_is_quiet_about_leftovers_already_taken(make_pool, gate, stop):
    with make_pool(1) as pool:
        occupy(pool, gate, 1)
        assert stop(pool).running


def test_the_timeout_also_holds_for_a_shutdown_that_does_not_wait(make_pool, gate, clock, caplog):
    pool = make_pool(1, clock=clock)
    occupy(pool, gate, 1)
    queued = pool.submit(noop)
    assert not pool.shutdown(wait=False, timeout=5)
    clock.advance(5)
    eventually(lambda: "1 unstarted, 1 running" in caplog.text)
    assert queued.cancelled()
    assert calls(pool.shutdown().unstarted) == [(noop, (), {})]


def test_terminate_ends_another_threads_shutdown(make_pool, gate):
    pool = make_pool(1)
    occupy(pool, gate, 1)
    pool.enqueue(noop)
    with ThreadPoolExecutor() as other:
        closing = other.submit(pool.shutdown)
        assert not wait([closing], 0.02).done
        handed_back = pool.terminate().unstarted + closing.result(PATIENCE).unstarted
    assert calls(handed_back) == [(noop, (), {})]


def test_waking_one_waiter_twice_does_not_cost_another_its_turn(make_pool):
    with ThreadPoolExecutor() as others:
        for _ in range(50):
            pool, gate = make_pool(1), threading.Event()
            occupy(pool, gate, 1)
            waiters = [others.submit(pool.join), others.submit(pool.shutdown)]
            assert not wait(waiters, 0.001).done
            pool.terminate()
            assert waiters[1].result(PATIENCE).running
            gate.set()
            assert waiters[0].result(PATIENCE)


def test_a_pool_that_is_garbage_refuses_a_job_or_runs_it():
    futures = []

    class Owner:
        def __del__(self):
            try:  # from 3.15, weak references outlast finalizers, so the pool still works
                futures.append(self.pool.submit(identity, 1))
            except ewp.PoolClosed:
                futures.append(None)

    owner = Owner()
    owner.cycle, owner.pool = owner, ewp.Pool()
    del owner
    gc.collect()
    (future,) = futures
    assert future is None or future.result(PATIENCE) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="time.sleep fails during finalization")
def test_terminating_while_the_interpreter_finalizes():
    result = run_script("""
        import time, ewp
        class Owner:
            pool = ewp.Pool()
            def __del__(self, sleep=time.sleep):
                sleep(0.2)  # the workers end, in the middle of their jobs
                self.pool.terminate()
        owner = Owner()
        for _ in range(12):
            owner.pool.enqueue(time.sleep, 0.15)
        time.sleep(0.05)
        owner.pool.terminate()
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_an_interrupted_with_block_cancels_what_is_queued(make_pool, gate):
    with pytest.raises(KeyboardInterrupt), make_pool(1) as pool:
        occupy(pool, gate, 1)
        queued = pool.submit(noop)
        raise KeyboardInterrupt
    assert queued.cancelled()


def test_a_dropped_pool_finishes_its_jobs_and_goes(gate):
    pool = ewp.Pool(1, min_workers=1)
    occupy(pool, gate, 1)
    last = pool.submit(threading.current_thread)
    references = weakref.ref(pool), weakref.ref(pool._supervisor.engine)
    del pool
    gate.set()
    thread = last.result(PATIENCE)
    thread.join(PATIENCE)
    assert not thread.is_alive()
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_shutdown_hands_back_what_a_timer_is_still_cancelling(make_pool, gate):
    stop, cancelling = ewp.CancelToken(), threading.Event()
    pool = make_pool(stop_on=stop, shutdown_timeout=0)
    future = pool.submit_after(3600, noop)
    future.add_done_callback(lambda _: (cancelling.set(), gate.wait(PATIENCE)))
    stop.cancel()
    assert cancelling.wait(PATIENCE)
    assert calls(pool.shutdown().unstarted) == [(noop, (), {})]


def test_terminate_misses_no_job_that_is_being_delayed(make_pool):
    def produce(pool, futures):
        with contextlib.suppress(ewp.PoolClosed):
            for _ in range(2000):
                futures.append(pool.submit_after(3600, noop))

    for _ in range(20):
        pool, futures = make_pool(capacity=None), []
        producers = [threading.Thread(target=produce, args=(pool, futures)) for _ in range(4)]
        for producer in producers:
            producer.start()
        leftovers = pool.terminate()
        for producer in producers:
            producer.join()
        assert len(leftovers.unstarted) == len(futures)


def test_a_stopped_pool_leaves_no_timer(make_pool, clock, gate):
    pool = make_pool(clock=clock)
    occupy(pool, gate, 1)
    pool.shutdown(wait=False, timeout=3600)
    gate.set()
    pool.shutdown()
    assert clock.pending == 0


def test_leftovers_tell_what_has_begun_and_what_is_due_and_can_be_pickled(make_pool, clock, gate):
    pool, due = make_pool(1, clock=clock), datetime.now(UTC) + timedelta(days=1)
    pool.enqueue(ewp.retry(backoff=60)(throw), OSError())
    eventually(lambda: pool.stats().waiting)
    occupy(pool, gate, 1)
    pool.submit_at(due, identity, value=1)
    pool.enqueue(noop)
    leftovers = pool.terminate()
    assert [job.started for job in leftovers.running] == [True]
    jobs = {job.name: job for job in leftovers.unstarted}
    assert {name: job.started for name, job in jobs.items()} == {
        "throw": True,
        "identity": False,
        "noop": False,
    }
    error = ewp.ShutdownTimeout(ewp.Leftovers([jobs["identity"], jobs["noop"]]))
    delayed, plain = pickle.loads(pickle.dumps(error)).leftovers.unstarted
    assert calls([delayed, plain]) == [(identity, (), {"value": 1}), (noop, (), {})]
    assert abs(delayed.due - due) < timedelta(milliseconds=1)
    assert plain.due is None


def test_a_job_that_submits_itself_can_see_the_shutdown():
    def poll():
        if not pool.closed:
            pool.submit_after(0.001, poll)

    with ewp.Pool() as pool:
        pool.enqueue(poll)
        eventually(lambda: pool.stats().completed > 1)
        assert not pool.closed
    assert pool.closed


def test_a_failing_test_does_not_wait_for_its_manual_clock(clock):
    with pytest.raises(KeyError), ewp.Pool(clock=clock) as pool:
        future = pool.submit_after(60, noop)
        raise KeyError
    assert future.cancelled()


def test_leaving_the_block_calls_the_shutdown_of_a_subclass(gate):
    class Own(ewp.Pool):
        def shutdown(self, wait=True):
            super().shutdown(wait, timeout=0)

    with pytest.raises(ewp.ShutdownTimeout) as caught, Own(1) as pool:
        occupy(pool, gate, 1)
    gate.set()
    assert len(caught.value.leftovers.running) == 1


def test_a_token_stops_its_pool_wherever_ctrl_c_lands(make_pool):
    def paused_with_a_job():
        pool = make_pool(stop_on=(token := ewp.CancelToken()))
        pool.pause()
        return token, pool, pool.submit(identity, 7)

    token, pool, future = paused_with_a_job()
    first = pool
    for _ in ctrl_c_at_each_call(lambda: token.cancel()):  # noqa: B023
        assert (pool.closed, future.result(PATIENCE)) == (True, 7)
        token, pool, future = paused_with_a_job()
    assert pool is not first
