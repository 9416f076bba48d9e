import concurrent.futures
import contextvars
import importlib
import multiprocessing
import os
import pickle
import queue
import subprocess
import sys
import threading
import weakref
from concurrent.futures import CancelledError, Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import pytest

import ewp
from beyond import elsewhere
from ewp import offload
from support import PATIENCE, ctrl_c_at_each_call, eventually, identity, noop

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
START_METHODS = multiprocessing.get_all_start_methods()


class Manual(Executor):
    """An executor whose futures the test moves on."""

    def __init__(self):
        self.futures = queue.SimpleQueue()
        self.before_submit = noop

    def submit(self, fn):
        self.before_submit()
        self.futures.put(future := Future())
        return future

    def next(self, *, running=False):
        future = self.futures.get(timeout=PATIENCE)
        assert not running or future.set_running_or_notify_cancel()
        return future


@pytest.fixture
def manual():
    return Manual()


class TestWaiting:
    def test_it_holds_no_worker_and_counts_against_capacity(self, manual, make_pool, settle):
        pool = make_pool(1, capacity=3)
        futures = [pool.submit(offload(manual)(noop)) for _ in range(3)]
        settle(pool, 3)
        assert pool.try_submit(noop) is None
        for number in range(3):
            manual.next().set_result(number)
        assert [future.result(PATIENCE) for future in futures] == [0, 1, 2]

    def test_a_queued_call_is_cancelled(self, manual, timed_pool, settle):
        future = timed_pool.submit(offload(manual)(noop))
        settle(timed_pool, 1)
        assert future.cancel()
        assert manual.next().cancelled()

    def test_a_running_call_is_not(self, manual, timed_pool, settle):
        future = timed_pool.submit(offload(manual)(noop))
        settle(timed_pool, 1)
        remote = manual.next(running=True)
        assert not future.cancel()
        remote.set_result(1)
        assert future.result(PATIENCE) == 1

    def test_terminate_hands_back_only_calls_that_never_began(self, manual, timed_pool, settle):
        for name in ("finished", "running", "queued"):
            timed_pool.enqueue(offload(manual)(identity), name)
        settle(timed_pool, 3)
        timed_pool.pause()
        manual.next().set_result(None)
        manual.next(running=True)
        leftovers = timed_pool.terminate()
        assert [job.args[0] for job in leftovers.unstarted] == ["queued"]
        assert sorted(job.args[0] for job in leftovers.running) == ["finished", "running"]

    def test_cancel_futures_spares_calls_that_began(self, manual, timed_pool, settle):
        finished, running, queued = [timed_pool.submit(offload(manual)(noop)) for _ in range(3)]
        settle(timed_pool, 3)
        timed_pool.pause()
        manual.next().set_result(1)
        remote = manual.next(running=True)
        assert len(timed_pool.shutdown(wait=False, cancel_futures=True).unstarted) == 1
        remote.set_result(2)
        assert (finished.result(PATIENCE), running.result(PATIENCE)) == (1, 2)
        assert queued.cancelled()

    def test_a_late_call_keeps_its_key_and_holds_up_its_retry(
        self, manual, timed_pool, clock, settle
    ):
        limited = ewp.timeout(1)(ewp.no_overlap("a")(offload(manual)(noop)))
        future = timed_pool.submit(ewp.retry(2, backoff=0)(limited))
        settle(timed_pool, 1)
        late = manual.next(running=True)
        clock.advance(1)
        other = timed_pool.submit(ewp.no_overlap("a")(identity), "other")
        settle(timed_pool, 2)
        assert manual.futures.empty()
        late.set_result("late")
        manual.next().set_result("in time")
        assert (future.result(PATIENCE), other.result(PATIENCE)) == ("in time", "other")

    @pytest.mark.parametrize("running", [False, True])
    def test_a_timeout_while_submit_blocks(
        self, timed_pool, clock, gate, stuck, settle, manual, running
    ):
        manual.before_submit = stuck
        if running:
            manual.submit = lambda _fn: (stuck(), remote)[1]
            (remote := Future()).set_running_or_notify_cancel()
        future = timed_pool.submit(ewp.timeout(1)(ewp.no_overlap("a")(offload(manual)(noop))))
        stuck.arrived()
        clock.advance(1)
        assert isinstance(future.exception(PATIENCE), ewp.JobTimeout)
        other = timed_pool.submit(ewp.no_overlap("a")(identity), 1)
        gate.set()
        if running:
            eventually(lambda: not timed_pool.stats().abandoned_workers)
            settle(timed_pool, 1)
            remote.set_result(None)
        assert other.result(PATIENCE) == 1
        assert running or manual.next().cancelled()

    def test_submit_never_runs_on_the_submitters_thread(self, manual, pool):
        threads = []
        manual.before_submit = lambda: threads.append(threading.current_thread())
        pool.submit(ewp.unique("a")(offload(manual)(noop)))
        manual.next().set_result(None)
        assert threads != [threading.current_thread()]

    def test_a_rate_counts_from_the_handover(self, manual, timed_pool, clock, settle):
        for _ in range(2):
            timed_pool.enqueue(ewp.limit("a", rate=1)(offload(manual)(noop)))
        settle(timed_pool, 2)
        first = manual.next(running=True)
        assert manual.futures.empty()
        clock.advance(1)
        manual.next().set_result(None)
        first.set_result(None)

    def test_a_call_that_the_executor_cancels_fails_its_job(self, manual, pool):
        future = pool.submit(offload(manual)(noop))
        manual.next().cancel()
        assert isinstance(future.exception(PATIENCE), CancelledError)

    def test_a_refusal_is_the_jobs_error(self, call):
        executor = concurrent.futures.ThreadPoolExecutor()
        executor.shutdown()
        with pytest.raises(RuntimeError, match="after shutdown"):
            call(offload(executor)(noop))

    def test_another_pools_token_hears_of_a_timeout(self, make_pool, timed_pool, clock, stuck):
        future = timed_pool.submit(ewp.timeout(1)(offload(make_pool())(stuck)))
        token = stuck.arrived().token
        clock.advance(1)
        assert isinstance(future.exception(PATIENCE), ewp.JobTimeout)
        assert token.wait(PATIENCE)

    def test_arguments_and_results_are_not_kept(self, pool):
        with concurrent.futures.ThreadPoolExecutor() as executor:
            value = threading.Event()
            reference = weakref.ref(value)
            assert pool.submit(offload(executor)(identity), value).result(PATIENCE) is value
        del value
        pool.shutdown()
        eventually(lambda: reference() is None)


@pytest.mark.parametrize("executor", [None, ProcessPoolExecutor, noop])
def test_only_an_executor_will_do(executor):
    with pytest.raises(TypeError, match="executor must be"):
        offload(executor)


@pytest.fixture(scope="class", params=START_METHODS)
def processes(request):
    with ProcessPoolExecutor(1, multiprocessing.get_context(request.param)) as executor:
        elsewhere.relay.target = executor
        yield executor


class TestProcesses:
    def test_arguments_arrive_untouched(self, processes, call):
        outcome = call(offload(processes)(elsewhere.echo), 1, fn=2, self=3, func=4)
        assert outcome == ((1,), {"fn": 2, "self": 3, "func": 4})

    def test_an_error_comes_back_with_its_traceback(self, processes, call):
        with pytest.raises(ZeroDivisionError) as caught:
            call(offload(processes)(elsewhere.divide), 1, 0)
        assert "in divide" in str(caught.value.__cause__)

    def test_as_a_decorator(self, processes, call):
        pid, value = call(elsewhere.decorated, 1)
        assert (pid != os.getpid(), value) == (True, 1)
        assert pickle.loads(pickle.dumps(elsewhere.decorated)) is elsewhere.decorated

    def test_outer_wrappers_stay_and_inner_ones_go_along(self, processes, call):
        outer, (inner, value) = call(elsewhere.stacked)
        assert outer == os.getpid() != inner
        assert value == "second attempt"

    def test_on_methods(self, processes, call):
        shape = elsewhere.Shape(3)
        assert [call(shape.area), call(shape.name), call(shape.corners)] == [9, "Shape", 4]

    def test_what_cannot_be_pickled_fails_only_its_job(self, processes, call):
        with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
            call(offload(processes)(lambda: None))
        with pytest.raises(pickle.PicklingError, match="divide"):  # and not without its retries
            call(offload(processes)(ewp.retry()(elsewhere.divide)), 4, 2)
        assert call(offload(processes)(elsewhere.divide), 4, 2) == 2


def test_jobs_do_not_queue_on_workers_for_a_busy_process_pool(pool):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        with executor._shutdown_lock:  # `submit` holds it, as while it starts a process
            futures = [pool.submit(offload(executor)(abs), -number) for number in range(50)]
            eventually(lambda: pool.stats().waiting == 49)
            assert pool.stats().running == 1
            unwanted = next(future for future in reversed(futures) if future.cancel())
        futures.remove(unwanted)
        assert len({future.result(PATIENCE) for future in futures}) == 49


def test_a_broken_process_pool_fails_every_job(pool):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        futures = [pool.submit(offload(executor)(elsewhere.die)) for _ in range(20)]
        assert {type(future.exception(PATIENCE)) for future in futures} == {BrokenProcessPool}
        with pytest.raises(BrokenProcessPool):
            offload(executor)(noop)()
    assert pool.stats().failed == 20


SCRIPT = """
import ewp, multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor

processes = ProcessPoolExecutor(1, multiprocessing.get_context(sys.argv[1]))

@ewp.no_overlap()
@ewp.on_result(print)
@ewp.offload(processes)
def square(n):
    return n * n

if __name__ == "__main__":
    pool = ewp.Pool()
    square(0)
    pool.pause()
    for n in range(1, 5):
        pool.enqueue(square, n)
"""


@pytest.mark.parametrize("method", START_METHODS)
def test_exit_finishes_a_scripts_offloaded_jobs(method, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    # Of forking with threads, and of the unused executor that each child's import makes.
    warnings = ["-Wignore::DeprecationWarning", "-Wignore:resource_tracker"]
    command = [sys.executable, *warnings, script, method]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True)
    assert (sorted(map(int, done.stdout.split())), done.stderr) == ([0, 1, 4, 9, 16], "")


GUARDED_SCRIPT = """
import contextvars, multiprocessing, sys, ewp
from concurrent.futures import ProcessPoolExecutor

user = contextvars.ContextVar("user", default=None)

def work(number, *, times):
    try:
        return ewp.current_job()
    except RuntimeError:
        return number * times, user.get()

if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context(sys.argv[1])) as executor:
        work = ewp.offload(executor)(work)
        with ewp.Pool() as pool:
            user.set("first")
            print(*[pool.submit(work, number, times=2).result() for number in (1, 2)])
"""


@pytest.mark.parametrize("method", START_METHODS)
def test_a_process_keeps_nothing_of_the_job_that_started_it(method, tmp_path):
    (script := tmp_path / "script.py").write_text(GUARDED_SCRIPT)
    command = [sys.executable, script, method]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True)
    assert done.stdout.strip() == "(2, None) (4, None)"


def test_a_subclass_sees_the_context_and_a_module_may_have_any_name(tmp_path, monkeypatch):
    request, seen = contextvars.ContextVar("request"), []

    class Traced(ProcessPoolExecutor):
        def submit(self, fn):
            seen.append(request.get(None))
            return super().submit(fn)

    (tmp_path / "01-load.py").write_text("def double(number): return 2 * number")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("01-load")
    context = contextvars.Context()
    context.run(request.set, "first")
    with Traced(1, multiprocessing.get_context("spawn")) as executor:
        monkeypatch.setattr(module, "double", offload(executor)(module.double))
        assert (context.run(module.double, 2), seen) == (4, ["first"])


def test_a_job_that_waits_for_a_direct_call_gets_no_thread_lent(make_pool, gate):
    pool, elsewhere = make_pool(1), make_pool()
    remote = offload(elsewhere)(gate.wait)
    job = ewp.no_overlap(lambda number: number)(lambda _number: remote(PATIENCE))
    futures = [pool.submit(job, number) for number in range(3)]
    eventually(lambda: elsewhere.stats().running)
    assert not pool.join(0.02)
    assert (pool.stats().workers, pool.stats().queued) == (1, 2)
    gate.set()
    assert all(future.result(PATIENCE) for future in futures)


@pytest.mark.parametrize("outer", [identity, ewp.timeout(PATIENCE)], ids=["bare", "timed"])
def test_a_job_can_wait_for_a_call_offloaded_to_its_own_pool(make_pool, outer):
    pool = make_pool(1)
    child = outer(offload(pool)(identity))
    futures = [pool.submit(lambda number: child(number) + 1, number) for number in range(5)]
    assert [future.result(PATIENCE) for future in futures] == [1, 2, 3, 4, 5]


def test_a_job_can_wait_for_a_child_that_is_offloaded_to_its_own_pool(make_pool):
    pool = make_pool(1)
    child = offload(pool)(identity)
    assert pool.submit(lambda: pool.submit(child, 1).result()).result(PATIENCE) == 1
    assert pool.submit(lambda: list(pool.map(child, [1, 2]))).result(PATIENCE) == [1, 2]


def test_ctrl_c_at_any_call_leaves_no_key_held(pool):
    locker = ewp.MemoryLocker()
    fn = ewp.no_overlap(locker=locker)(offload(pool)(int))
    freed = [eventually(lambda: not len(locker)) for _ in ctrl_c_at_each_call(fn)]
    assert len(freed) > 10
