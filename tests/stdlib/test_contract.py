"""One contract, checked on the stdlib's executor and on ewp's alike."""

import concurrent.futures as stdlib
import contextvars
import gc
import inspect
import itertools
import logging
import queue
import sys
import threading
import weakref
from collections.abc import Iterator, Sized
from concurrent.futures.thread import BrokenThreadPool
from functools import partial

import pytest

import ewp
from support import PATIENCE, eventually, identity, noop, occupy, throw

variable = contextvars.ContextVar("variable", default="unset")


@pytest.fixture(params=[stdlib, ewp], ids=["stdlib", "ewp"])
def library(request):
    return request.param


@pytest.fixture
def Executor(library):
    return library.ThreadPoolExecutor


@pytest.fixture
def executor(Executor, gate):
    """Has one worker."""
    with Executor(1) as executor:
        yield executor
        gate.set()


class TestSubmit:
    def test_every_keyword_goes_to_the_job(self, executor):
        assert executor.submit(dict, fn=1, self=2).result() == {"fn": 1, "self": 2}

    @pytest.mark.parametrize("error", [OSError(), SystemExit(), StopIteration(), ewp.Duplicate()])
    def test_any_error_comes_out_as_it_is(self, executor, error):
        future = executor.submit(throw, error)
        assert future.exception() is error
        with pytest.raises(type(error)):
            future.result()

    def test_what_cannot_be_called_fails_in_the_future(self, executor):
        assert isinstance(executor.submit(3).exception(), TypeError)

    def test_a_coroutine_is_a_value(self, executor):
        async def job():
            pass

        coroutine = executor.submit(job).result()
        assert inspect.iscoroutine(coroutine)
        coroutine.close()

    def test_the_queue_has_no_bound_and_keeps_order(self, executor, gate):
        occupy(executor, gate, 1)
        order = []
        futures = [executor.submit(order.append, number) for number in range(10_500)]
        gate.set()
        futures[-1].result()
        assert order == list(range(10_500))

    def test_context_belongs_to_the_thread(self, executor):
        executor.submit(noop).result()
        context = contextvars.Context()
        context.run(variable.set, "submitter")
        assert context.run(executor.submit, variable.get).result() == "unset"
        executor.submit(variable.set, "earlier job")
        assert executor.submit(variable.get).result() == "earlier job"

    def test_an_unread_error_is_not_logged(self, executor, caplog):
        executor.submit(throw, OSError())
        executor.shutdown()
        gc.collect()
        assert not caplog.records

    def test_never_more_threads_than_max_workers(self, executor):
        def parent():
            child = executor.submit(noop)
            return stdlib.wait([child], timeout=0.02).done

        assert executor.submit(parent).result() == set()


class TestFuture:
    def test_states(self, executor, gate):
        [running] = occupy(executor, gate, 1)
        queued, cancelled = executor.submit(identity, 1), executor.submit(noop)
        assert cancelled.cancel() and cancelled.cancel() and not running.cancel()
        states = [(f.running(), f.done(), f.cancelled()) for f in (running, queued, cancelled)]
        assert states == [(True, False, False), (False, False, False), (False, True, True)]
        assert "state=running" in repr(running) and "state=pending" in repr(queued)
        for read in (cancelled.result, cancelled.exception):
            with pytest.raises(stdlib.CancelledError):
                read()
        for timeout in (0, -1, 0.001):
            with pytest.raises(TimeoutError):
                queued.result(timeout=timeout)
        gate.set()
        assert queued.result() == 1 and not queued.cancel()
        assert "state=finished returned int" in repr(queued)

    def test_callbacks_run_in_order_despite_errors(self, executor, gate, caplog):
        [future] = occupy(executor, gate, 1)
        calls = []
        future.add_done_callback(lambda _: calls.append("first"))
        future.add_done_callback(lambda _: 1 / 0)
        future.add_done_callback(calls.append)
        assert len(future._done_callbacks) == 3
        gate.set()
        executor.shutdown()
        future.add_done_callback(lambda _: calls.append(threading.current_thread()))
        assert calls == ["first", future, threading.current_thread()]
        [record] = caplog.records
        assert (record.name, record.exc_info[0]) == ("concurrent.futures", ZeroDivisionError)

    def test_one_made_by_hand(self, library):
        future = library.Future()
        assert future.set_running_or_notify_cancel() and future.running()
        future.set_result(1)
        assert future.result() == 1
        with pytest.raises(stdlib.InvalidStateError):
            future.set_exception(OSError())
        future = library.Future()
        assert future.cancel() and not future.set_running_or_notify_cancel()

    def test_takes_attributes_and_is_collected_in_a_cycle(self, executor):
        future = executor.submit(noop)
        future.itself = future
        executor.shutdown()
        reference = weakref.ref(future)
        del future
        gc.collect()
        assert reference() is None

    def test_wait(self, executor, gate):
        failed, foreign = executor.submit(throw, OSError()), stdlib.Future()
        [running] = occupy(executor, gate, 1)
        futures = [failed, running, foreign]
        for when in (stdlib.FIRST_COMPLETED, stdlib.FIRST_EXCEPTION):
            assert stdlib.wait(futures, return_when=when) == ({failed}, {running, foreign})
        assert stdlib.wait(futures, timeout=0.001).not_done == {running, foreign}
        executor.submit(foreign.set_result, None)
        gate.set()
        assert stdlib.wait(futures) == (set(futures), set())

    def test_as_completed(self, executor, gate):
        done = executor.submit(noop)
        [running] = occupy(executor, gate, 1)
        with pytest.raises(TimeoutError, match=r"1 \(of 2\)"):
            list(stdlib.as_completed([done, running], timeout=0.001))
        later = executor.submit(noop)
        order = stdlib.as_completed([later, running, done, done])
        assert next(order) is done
        gate.set()
        assert list(order) == [running, later]

    def test_many_threads_wait_for_the_same_futures(self, Executor):
        def collect(futures):
            assert not stdlib.wait(futures[::7], PATIENCE).not_done
            return sum(future.result() for future in stdlib.as_completed(futures, PATIENCE))

        with Executor(4) as executor, stdlib.ThreadPoolExecutor(4) as watchers:
            for _ in range(10):
                futures = [stdlib.Future(), *(executor.submit(identity, 1) for _ in range(200))]
                totals = watchers.map(collect, [futures] * 4)
                executor.submit(futures[0].set_result, 0)
                assert list(totals) == [200] * 4


class TestMap:
    def test_stops_at_the_shortest_input(self, executor):
        assert list(executor.map(pow, [2, 3, 4], itertools.count())) == [1, 3, 16]
        assert list(executor.map(noop)) == list(executor.map(noop, [])) == []

    def test_is_a_plain_iterator(self, executor):
        results = executor.map(identity, [1])
        assert isinstance(results, Iterator) and not isinstance(results, Sized)

    def test_runs_unread(self, executor):
        ran = []
        executor.map(ran.append, iter(range(1000)))
        executor.shutdown()
        assert ran == list(range(1000))

    def test_an_item_starts_while_the_input_is_still_being_read(self, executor):
        started = threading.Event()

        def source():
            yield started
            assert started.wait(PATIENCE)

        assert list(executor.map(threading.Event.set, source())) == [None]

    def test_an_error_of_the_input_comes_out_of_the_call(self, executor):
        with pytest.raises(ZeroDivisionError):
            executor.map(identity, (1 / number for number in (1, 0)))
        with pytest.raises(TypeError):
            executor.map(identity, 3)

    @pytest.mark.parametrize("ending", ["error", "close", "drop"])
    def test_ending_early_cancels_the_rest(self, executor, gate, ending):
        ran = []
        jobs = [noop, partial(throw, OSError()), gate.wait, partial(ran.append, 1)]
        results = executor.map(lambda job: job(), jobs)
        next(results)
        if ending == "error":
            with pytest.raises(OSError):
                next(results)
            assert list(results) == []
        elif ending == "close":
            results.close()
        del results
        gate.set()
        executor.shutdown()
        assert not ran

    def test_stop_iteration_does_not_pass_for_the_end(self, executor):
        with pytest.raises(RuntimeError):
            list(executor.map(throw, [StopIteration()]))

    def test_timeout(self, executor, gate):
        with pytest.raises(TimeoutError):
            next(executor.map(gate.wait, [PATIENCE], timeout=0.001))

    def test_a_ready_result_is_never_late(self, executor):
        results = executor.map(identity, [1, 2], timeout=0)
        executor.shutdown()
        assert list(results) == [1, 2]

    def test_cancelled_by_shutdown(self, executor, gate):
        occupy(executor, gate, 1)
        results = executor.map(identity, [1, 2])
        executor.shutdown(wait=False, cancel_futures=True)
        with pytest.raises(stdlib.CancelledError):
            next(results)

    def test_buffersize(self, executor):
        source = itertools.count()
        results = executor.map(identity, source, buffersize=4)
        assert next(source) == 4
        assert [next(results), next(results)] == [0, 1]
        assert next(source) == 7

    @pytest.mark.parametrize(("size", "error"), [(0, ValueError), (2.0, TypeError)])
    def test_bad_buffersize(self, executor, size, error):
        with pytest.raises(error, match="buffersize"):
            executor.map(identity, [1], buffersize=size)


class TestLifecycle:
    @pytest.mark.parametrize(
        ("options", "error"), [({"max_workers": 0}, ValueError), ({"initializer": 1}, TypeError)]
    )
    def test_bad_arguments(self, Executor, options, error):
        with pytest.raises(error, match=next(iter(options))):
            Executor(**options)

    @pytest.mark.parametrize("size", [2.0, 10**9, float("inf")])
    def test_any_number_of_workers(self, Executor, size):
        with Executor(size) as executor:
            assert executor.submit(identity, 1).result() == 1
        assert executor._max_workers == size

    def test_names_and_initializer(self, Executor, gate):
        names = []

        def initializer(suffix):
            names.append(threading.current_thread().name + suffix)

        with Executor(2, "io", initializer, ("!",)) as executor:
            occupy(executor, gate, 2)
            gate.set()
        assert sorted(names) == ["io_0!", "io_1!"]

    def test_a_failing_initializer_breaks_it(self, Executor, gate, caplog):
        with Executor(1, initializer=lambda: gate.wait(PATIENCE) / 0) as executor:
            futures, results = [executor.submit(noop) for _ in range(3)], executor.map(abs, [1, 2])
            gate.set()
            assert {type(future.exception()) for future in futures} == {BrokenThreadPool}
            for use in (partial(next, results), partial(executor.submit, noop)):
                with pytest.raises(BrokenThreadPool):
                    use()
        assert {record.levelno for record in caplog.records} == {logging.CRITICAL}

    def test_shutdown_refuses_even_its_own_jobs(self, executor, gate):
        late = executor.submit(lambda: gate.wait(PATIENCE) and executor.submit(noop))
        assert executor.shutdown(False) is None
        gate.set()
        for use in (late.result, partial(executor.submit, noop), partial(executor.map, abs, [1])):
            with pytest.raises(RuntimeError, match="cannot schedule new futures after shutdown"):
                use()

    def test_dropping_it_finishes_the_jobs_and_ends_the_threads(self, Executor, gate):
        executor = Executor(1)
        occupy(executor, gate, 1)
        future, [thread] = executor.submit(identity, 1), executor._threads
        del executor
        gate.set()
        thread.join(PATIENCE)
        assert future.result(0) == 1 and not thread.is_alive()


class TestWhatLibrariesDo:
    def test_map_goes_through_an_overridden_submit(self, Executor):
        class Contextual(Executor):
            def submit(self, fn, /, *args, **kwargs):
                return super().submit(contextvars.copy_context().run, fn, *args, **kwargs)

        context = contextvars.Context()
        context.run(variable.set, "carried")
        with Contextual(2) as executor:
            executor.submit(noop).result()
            results = context.run(executor.map, lambda a, b: (a, b, variable.get()), "ab", "cd")
            assert list(results) == [("a", "c", "carried"), ("b", "d", "carried")]

    def test_map_takes_any_future_from_a_patched_submit(self, executor):
        futures = [stdlib.Future() for _ in range(3)]
        executor.submit = lambda _fn, index: futures[index]
        results = executor.map(noop, range(3))
        futures[1].set_exception(OSError())
        futures[0].set_result("first")
        assert next(results) == "first"
        with pytest.raises(OSError):
            next(results)
        assert futures[2].cancelled()

    def test_exit_goes_through_an_overridden_shutdown(self, Executor):
        class Noting(Executor):
            def shutdown(self, wait=True, **options):
                calls.append(wait)
                super().shutdown(wait, **options)

        calls = []
        with Noting():
            pass
        with pytest.raises(KeyboardInterrupt), Noting():
            raise KeyboardInterrupt
        assert calls == [True, True]

    def test_monitoring(self, executor, gate):
        assert executor._work_queue.empty() and not executor._threads
        occupy(executor, gate, 1)
        executor.submit(noop)
        executor.map(identity, range(5))
        assert (executor._work_queue.qsize(), executor._idle_semaphore._value) == (6, 0)
        with executor._shutdown_lock:
            assert not executor._shutdown and not executor._broken
        gate.set()
        eventually(lambda: executor._idle_semaphore._value)
        executor.shutdown()
        assert executor._shutdown
        assert [thread.is_alive() for thread in executor._threads] == [False]

    def test_raising_max_workers(self, executor, gate):
        executor._max_workers = 3
        occupy(executor, gate, 3)
        assert len(executor._threads) == executor._max_workers == 3

    def test_setting_shutdown(self, executor):
        executor._shutdown = True
        with pytest.raises(RuntimeError):
            executor.submit(noop)

    def test_bounding_it_with_a_queue(self, executor, gate):
        executor._work_queue = queue.Queue(maxsize=2)
        occupy(executor, gate, 1)
        producer = threading.Thread(target=lambda: [executor.submit(noop) for _ in range(5)])
        producer.start()
        eventually(executor._work_queue.full)
        producer.join(0.02)
        assert producer.is_alive() and executor._work_queue.qsize() == 2
        gate.set()
        producer.join()


def test_a_subclass_with_a_finalizer_leaves_no_thread(Executor):
    class Tidy(Executor):
        def __del__(self):
            pass

    thread = Tidy(1).submit(threading.current_thread).result(PATIENCE)
    thread.join(PATIENCE)
    assert not thread.is_alive()


@pytest.mark.parametrize("is_shut_down", [False, True])
def test_it_can_be_initialised_again(Executor, is_shut_down):
    with Executor(1) as executor:
        if is_shut_down:
            executor.shutdown()
        executor.__init__(2)
        barrier = threading.Barrier(2)
        assert sorted(executor.map(barrier.wait, [PATIENCE] * 2)) == [0, 1]


def test_a_callback_of_a_failed_job_is_handling_its_error(executor, gate):
    handled, error = queue.SimpleQueue(), ValueError()
    occupy(executor, gate, 1)
    executor.submit(throw, error).add_done_callback(lambda _future: handled.put(sys.exception()))
    gate.set()
    assert handled.get(timeout=PATIENCE) is error
    assert executor.submit(sys.exception).result(PATIENCE) is None
