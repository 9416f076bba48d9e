"""`worker_context`."""

import contextlib
import threading

import pytest

import ewp
from ewp import _resources
from support import PATIENCE, eventually, identity, noop


def test_each_worker_enters_and_leaves_its_context_once(make_pool):
    entries, exits, most_open = [], [], []

    @contextlib.contextmanager
    def connect():
        entries.append(threading.current_thread())
        most_open.append(len(entries) - len(exits))
        yield threading.current_thread()
        exits.append(threading.current_thread())

    def job(barrier):
        barrier.wait(PATIENCE)
        return ewp.current_job().resource is threading.current_thread()

    pool = make_pool(4, idle_timeout=0.001, worker_context=connect)
    for _ in range(20):
        barrier = threading.Barrier(4)
        assert all(future.result() for future in [pool.submit(job, barrier) for _ in range(4)])
        eventually(lambda: pool.stats().workers == 0)
    pool.shutdown()
    assert len(entries) == len(exits) == len(set(entries)) >= 80
    assert set(entries) == set(exits)
    assert max(most_open) <= 4


def test_slow_contexts_are_entered_side_by_side(make_pool):
    barrier = threading.Barrier(4)
    pool = make_pool(4, worker_context=lambda: contextlib.nullcontext(barrier.wait(PATIENCE)))
    assert [f.result() for f in [pool.submit(identity, 1) for _ in range(4)]] == [1] * 4


def test_a_context_that_cannot_be_entered_fails_jobs_until_it_can(make_pool):
    service_is_up = threading.Event()

    def connect():
        if not service_is_up.is_set():
            raise ConnectionError
        return contextlib.nullcontext("connection")

    pool = make_pool(1, worker_context=connect, on_error=lambda error, job: None)
    for submit in (pool.submit, lambda fn: pool.submit_after(0, fn)) * 2:
        assert isinstance(submit(int).exception(PATIENCE), ConnectionError)
    service_is_up.set()
    assert pool.submit(lambda: ewp.current_job().resource).result(PATIENCE) == "connection"


def test_a_context_that_fails_with_no_job_at_hand_is_reported(make_pool, logged):
    pool = make_pool(min_workers=1, worker_context=lambda: 1 / 0)
    pool.start()
    eventually(logged)
    pool.shutdown()
    assert [type(error) for error in logged()] == [ZeroDivisionError]


def test_a_context_that_fails_on_leaving_is_reported(make_pool, logged):
    @contextlib.contextmanager
    def connect():
        yield
        raise OSError

    with make_pool(worker_context=connect) as pool:
        pool.enqueue(int)
    assert [type(error) for error in logged()] == [OSError]


def test_a_worker_that_is_slow_to_leave_holds_up_no_other(make_pool, gate, monkeypatch):
    monkeypatch.setattr(_resources, "_GRACE", 2 * PATIENCE)
    leaving = threading.Event()

    @contextlib.contextmanager
    def connect():
        yield
        leaving.set()
        assert gate.wait(PATIENCE)

    pool = make_pool(2, idle_timeout=0.001, worker_context=connect)
    pool.enqueue(noop)
    assert leaving.wait(PATIENCE)
    assert pool.submit(identity, 1).result(PATIENCE) == 1


def test_the_only_worker_can_wait_for_a_job_as_it_leaves(make_pool, monkeypatch):
    monkeypatch.setattr(_resources, "_GRACE", 0.01)
    unflushed, flushed = ["data"], []

    @contextlib.contextmanager
    def connect():
        yield
        if unflushed:
            flushed.append(pool.submit(identity, unflushed.pop()).result(PATIENCE))

    pool = make_pool(1, idle_timeout=0.001, worker_context=connect)
    pool.enqueue(noop)
    assert eventually(lambda: flushed) == ["data"]


@pytest.mark.parametrize("fails_on", ["entering", "leaving"])
def test_on_error_can_shut_down_the_pool_whose_contexts_fail(make_pool, fails_on):
    both, returned = threading.Barrier(2), []

    @contextlib.contextmanager
    def connect():
        if fails_on == "leaving":
            yield
        both.wait(PATIENCE)
        raise ConnectionError

    def stop(_error, _job):
        both.wait(PATIENCE)
        returned.append(pool.shutdown())

    pool = make_pool(2, min_workers=2, worker_context=connect, on_error=stop)
    pool.start()
    if fails_on == "leaving":
        pool.shutdown(wait=False)
    eventually(lambda: len(returned) == 2)


@pytest.mark.parametrize("way", ["futures", "map"])
def test_the_children_of_a_parent_share_lent_threads(make_pool, way):
    def parent():
        def resource(_number):
            return ewp.current_job().resource

        if way == "map":
            return set(pool.imap(resource, range(200), window=1))
        return {pool.submit(resource, number).result() for number in range(200)}

    pool = make_pool(1, worker_context=lambda: contextlib.nullcontext(object()))
    assert len(pool.submit(parent).result(PATIENCE)) < 100  # one, unless the machine stalls
