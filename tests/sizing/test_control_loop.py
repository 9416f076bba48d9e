"""How a pool uses its controller."""

import logging
import threading
import weakref
from unittest.mock import Mock

import pytest

import ewp
from ewp.testing import ManualClock
from sizing.dial import Dial
from support import (
    PATIENCE,
    ctrl_c_at_each_call,
    eventually,
    identity,
    needs_fork,
    noop,
    occupy,
    run_script,
)


@pytest.fixture
def dial():
    return Dial(1)


@pytest.fixture
def controlled(make_pool, clock, dial):
    def controlled(max_workers=8, **options):
        options.setdefault("idle_timeout", None)  # it keeps real time
        return make_pool(max_workers, controller=dial, control_interval=1, clock=clock, **options)

    return controlled


def settles_at(pool, workers):
    return eventually(lambda: pool.stats().workers == workers)


def test_the_protocol_is_checked_by_shape(dial):
    for controller in dial, ewp.AgileController(), ewp.RigidController(), ewp.AdaptiveController():
        assert isinstance(controller, ewp.PoolController)
    assert not isinstance(len, ewp.PoolController)


@pytest.mark.parametrize("controller", [len, 4, ewp.AgileController])
def test_what_is_no_controller_is_refused(controller):
    with pytest.raises(TypeError, match="controller must"):
        ewp.Pool(controller=controller)


def test_a_mock_is_a_controller(make_pool, clock):
    controller = Mock(**{"desired_workers.return_value": 3})
    pool = make_pool(controller=controller, clock=clock)
    pool.enqueue(noop)
    clock.advance(0.1)
    assert pool.stats().workers == 3


def test_for_pool_chooses_the_controller_of_each_pool(make_pool, clock):
    class Half(Dial):
        def for_pool(self, stats):
            return Dial(stats.max_workers // 2) if stats.max_workers > 1 else None

    pools = [make_pool(most, controller=Half(0), clock=clock) for most in (4, 10)]
    for pool in pools:
        pool.enqueue(noop)
    clock.advance(0.1)
    assert [pool.stats().workers for pool in pools] == [2, 5]
    with pytest.raises(TypeError, match="for_pool"):
        ewp.Pool(1, controller=Half(0))


@pytest.mark.parametrize("begin", [ewp.Pool.start, lambda pool: pool.enqueue(noop)])
def test_cycles_begin_with_the_first_worker(controlled, clock, dial, begin):
    pool = controlled(min_workers=2)
    clock.advance(10)
    assert (dial.asked, clock.pending, pool.stats().workers) == ([], 0, 0)
    begin(pool)
    clock.advance(0.9)
    assert dial.asked == []
    clock.advance(2.1)
    assert [stats.workers for stats in dial.asked] == [2, 2, 2]


def test_answers_are_clamped(controlled, clock, dial):
    pool = controlled(min_workers=2)
    pool.start()
    for dial.answer, size in (10**30, 8), (-5, 2), (5, 5):
        clock.advance(1)
        settles_at(pool, size)


def test_demand_does_not_grow_the_pool_past_the_answer(controlled, clock, dial, gate):
    pool, dial.answer = controlled(), 3
    for _ in range(20):
        pool.enqueue(gate.wait)
    clock.advance(1)
    eventually(lambda: pool.stats().running == 3)
    clock.advance(5)
    assert (pool.stats().workers, pool.stats().queued) == (3, 17)


def test_an_answer_of_zero_strands_no_job(controlled, clock, dial):
    pool, dial.answer = controlled(idle_timeout=0.001), 0
    for number in range(50):
        future = pool.submit(identity, number)
        clock.advance(1)
        assert future.result(PATIENCE) == number


def test_shrinking_waits_for_running_jobs_and_cycles_go_on(controlled, clock, dial, gate):
    pool, dial.answer = controlled(), 4
    pool.enqueue(noop)
    clock.advance(1)
    running = occupy(pool, gate, 4)
    queued = [pool.submit(threading.get_ident) for _ in range(20)]
    dial.answer = 1
    clock.advance(3)
    assert (len(dial.asked), pool.stats().running) == (4, 4)
    gate.set()
    assert [future.exception(PATIENCE) for future in running] == [None] * 4
    assert len({future.result(PATIENCE) for future in queued}) == 1
    settles_at(pool, 1)


@pytest.mark.parametrize("answer", [ValueError("no"), SystemExit(), None, 2.5, True, "3"], ids=repr)
def test_a_failed_cycle_is_reported_and_skipped(controlled, clock, dial, answer):
    reports = []
    pool, dial.answer = controlled(on_error=lambda *report: reports.append(report)), 3
    pool.enqueue(noop)
    clock.advance(1)
    dial.answer = answer
    clock.advance(1)
    [(error, job)] = reports
    assert job is None
    assert error is answer or "Dial.desired_workers must return an integer" in str(error)
    assert pool.stats().workers == 3
    dial.answer = 5
    clock.advance(1)
    assert pool.stats().workers == 5


def test_a_failure_is_logged_without_on_error(controlled, clock, dial, logged):
    pool, dial.answer = controlled(), ValueError("no")
    pool.enqueue(noop)
    clock.advance(1)
    assert logged() == [dial.answer]


def test_changes_of_size_are_logged(controlled, clock, dial, caplog):
    caplog.set_level(logging.DEBUG, "ewp")
    pool, dial.answer = controlled(min_workers=1, name="mail"), 4
    pool.start()
    clock.advance(3)
    assert caplog.record_tuples == [("ewp", logging.DEBUG, "mail: size 1 -> 4")]


def test_resize_does_not_wait_for_a_cycle(controlled, clock, dial):
    pool, dial.answer = controlled(), 6
    pool.enqueue(noop)
    pool.resize(min_workers=3)
    assert pool.stats().workers == 3
    clock.advance(1)
    pool.resize(max_workers=4)
    settles_at(pool, 4)
    clock.advance(1)
    assert (dial.asked[-1].max_workers, pool.stats().workers) == (4, 4)


def test_a_controller_may_resize_its_pool(controlled, clock, dial):
    pool = controlled()
    dial.desired_workers = lambda stats: pool.resize(max_workers=2) or 8
    pool.enqueue(noop)
    clock.advance(1)
    assert pool.stats().workers == 2


def test_a_paused_pool_is_sized_and_starts_no_job(controlled, clock, dial):
    pool, dial.answer = controlled(), 4
    pool.pause()
    future = pool.submit(noop)
    clock.advance(1)
    assert (pool.stats().workers, pool.stats().queued) == (4, 1)
    pool.resume()
    future.result(PATIENCE)


def test_a_closing_pool_is_sized_until_it_is_done(controlled, clock, dial):
    pool, barrier, dial.answer = controlled(), threading.Barrier(4), 4
    futures = [pool.submit(barrier.wait, PATIENCE) for _ in range(4)]
    pool.shutdown(wait=False)
    clock.advance(1)
    pool.shutdown()
    assert sorted(future.result() for future in futures) == [0, 1, 2, 3]
    eventually(lambda: clock.pending == 0)


def test_a_stuck_job_does_not_keep_a_terminated_pool_cycling(controlled, clock, dial, gate):
    pool = controlled()
    occupy(pool, gate, 1)
    pool.terminate()
    clock.advance(1)
    assert (dial.asked, clock.pending) == ([], 0)


def test_cycles_stop_with_the_last_worker_and_begin_again(controlled, clock, dial, gate):
    pool = controlled(idle_timeout=0.001)
    pool.enqueue(noop)
    eventually(lambda: pool.stats().workers == clock.pending == 0)
    occupy(pool, gate, 1)
    dial.answer = 3
    clock.advance(1)
    assert pool.stats().workers == 3


def test_a_worker_in_a_timed_out_call_is_replaced(controlled, clock, gate):
    pool, started = controlled(), threading.Event()
    stuck = pool.submit(ewp.timeout(0.5)(lambda: (started.set(), gate.wait())))
    assert started.wait(PATIENCE)
    clock.advance(2)
    assert isinstance(stuck.exception(PATIENCE), ewp.JobTimeout)
    assert pool.submit(identity, 1).result(PATIENCE) == 1


def test_without_a_timer_the_pool_grows_on_demand(make_pool, gate):
    class Broken(ManualClock):
        def call_later(self, delay, callback):
            raise RuntimeError("can't start new thread")

    pool = make_pool(4, controller=Dial(1), clock=Broken())
    occupy(pool, gate, 4)
    assert pool.stats().running == 4


def test_a_dropped_pool_is_freed_with_its_controller():
    dial = Dial(2)
    pool = ewp.Pool(controller=dial, control_interval=3600, min_workers=2)
    pool.submit(noop).result(PATIENCE)
    references = weakref.ref(pool), weakref.ref(dial)
    del pool, dial
    eventually(lambda: not any(reference() for reference in references))


def test_a_slow_controller_delays_no_timer(make_pool, gate, dial):
    asked = threading.Semaphore(0)
    dial.desired_workers = lambda stats: (asked.release(), gate.wait(), 1)[-1]
    pool = make_pool(controller=dial, control_interval=0.001)
    pool.enqueue(noop)
    assert asked.acquire(timeout=PATIENCE)
    assert pool.submit_after(0.02, identity, 1).result(PATIENCE) == 1
    assert not asked.acquire(blocking=False)  # and no cycle overlaps it


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ("idle_timeout=0.01, control_interval=0.01", ""),
        ("control_interval=3600", "pool.shutdown()"),
    ],
)
def test_no_thread_is_left(options, ending):
    result = run_script(f"""
        import threading, time, ewp
        pool = ewp.Pool(controller=ewp.AdaptiveController(), {options})
        list(pool.map(time.sleep, [0.01] * 20))
        {ending}
        while threading.active_count() > 1:
            time.sleep(0.01)
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_resizing_while_the_first_worker_starts(make_pool, monkeypatch):
    pool, start = make_pool(4, controller=Dial(1)), ewp._core.Thread.start
    resizer = threading.Thread(target=pool.resize, kwargs={"min_workers": 2})

    def start_after_the_resizer(thread):
        monkeypatch.undo()
        resizer.start()
        resizer.join(0.05)  # it has the controller's lock by now, and waits for this start
        start(thread)

    monkeypatch.setattr(ewp._core.Thread, "start", start_after_the_resizer)
    assert pool.submit(identity, 1).result(PATIENCE) == 1
    resizer.join(PATIENCE)
    assert pool.stats().workers == 2


def test_the_pool_is_sized_while_it_drains_at_exit():
    result = run_script("""
        import threading, ewp
        pool = ewp.Pool(controller=ewp.AdaptiveController(), control_interval=0.01)
        barrier = threading.Barrier(4, action=lambda: print("met"))
        for _ in range(4):
            pool.enqueue(barrier.wait)
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "met\n", "")


@needs_fork
def test_a_forked_child_has_its_own_cycle():
    result = run_script("""
        import os, threading, ewp
        pool = ewp.Pool(controller=ewp.AdaptiveController(), control_interval=0.01)

        def meet():
            barrier = threading.Barrier(4, timeout=10)
            print(sorted(pool.map(lambda _: barrier.wait(), range(4))), flush=True)

        meet()
        if os.fork() == 0:
            assert pool.stats().workers == 0
            meet()
            os._exit(0)
        os.wait()
    """)
    assert result.stdout == "[0, 1, 2, 3]\n" * 2


def test_a_controller_that_would_never_answer_is_refused():
    class Awaitable:
        async def desired_workers(self, stats):
            return 1

    with pytest.raises(TypeError, match=r"controller\.desired_workers must be a plain function"):
        ewp.Pool(controller=Awaitable())


def test_ctrl_c_at_any_call_leaves_the_cycle_unlocked(make_pool):
    pool = make_pool(4, controller=ewp.AgileController())

    def start_and_resize():
        pool.start()
        pool.resize(max_workers=4)

    resized = []
    for _ in ctrl_c_at_each_call(start_and_resize):
        resized.append(pool.submit(pool.resize, max_workers=4).result(PATIENCE))
    assert len(resized) > 10
