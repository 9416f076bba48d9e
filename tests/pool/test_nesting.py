"""Jobs that use their own pool."""

import contextvars
import gc
import itertools
import sys
import threading
import weakref
from concurrent.futures import as_completed, wait
from contextlib import contextmanager, nullcontext

import pytest

import ewp
from support import PATIENCE, eventually, identity, noop, occupy, throw

WAYS_TO_WAIT = {
    "result": lambda child: child.result(),
    "result with a timeout": lambda child: child.result(PATIENCE),
    "wait": lambda child: wait([child]).done.pop().result(),
    "as_completed": lambda child: sum(done.result() for done in as_completed([child])),
}
each_way = pytest.mark.parametrize("wait_for", WAYS_TO_WAIT.values(), ids=WAYS_TO_WAIT)


def test_jobs_that_fan_out_are_let_in_over_the_bound(make_pool):
    pool, ran = make_pool(2, capacity=2), []

    def fan_out(depth):
        ran.append(depth)
        for _ in range(10 if depth < 3 else 0):
            pool.enqueue(fan_out, depth + 1)

    pool.enqueue(fan_out, 0)
    assert pool.join(PATIENCE)
    assert len(ran) == 1111


def test_a_try_from_a_job_still_refuses(make_pool):
    pool = make_pool(1, capacity=1)
    tries = pool.submit(lambda: [pool.try_enqueue(noop) for _ in range(2)])
    assert tries.result() == [True, False]


@each_way
@pytest.mark.parametrize("workers", [1, 3])
def test_parents_get_their_children_without_a_thread_each(make_pool, wait_for, workers):
    pool, sizes = make_pool(workers, idle_timeout=None), []

    def parent(number):
        sizes.append(pool.stats().workers)
        return wait_for(pool.submit(identity, number))

    pool.pause()
    parents = [pool.submit(parent, number) for number in range(300)]
    pool.resume()
    assert [future.result(PATIENCE) for future in parents] == list(range(300))
    assert max(sizes) <= workers + 8
    eventually(lambda: pool.stats().workers <= workers)


@each_way
def test_a_parent_can_wait_for_a_delayed_child(make_pool, wait_for):
    pool = make_pool(1)
    parents = [pool.submit(lambda: wait_for(pool.submit_after(0.002, int, "7"))) for _ in range(20)]
    assert [parent.result(PATIENCE) for parent in parents] == [7] * 20


def test_recursion_within_the_limit_of_workers(make_pool):
    pool, threads = make_pool(1), set()

    def fibonacci(n):
        threads.add(threading.get_ident())
        if n < 2:
            return n
        return sum(f.result() for f in [pool.submit(fibonacci, n - k) for k in (1, 2)])

    assert pool.submit(fibonacci, 16).result(PATIENCE) == 987
    assert len(threads) == 1


def test_a_chain_deeper_than_the_stack(make_pool):
    pool = make_pool(1)

    def descend(depth):
        return depth and 1 + pool.submit(descend, depth - 1).result()

    assert pool.submit(descend, 3000).result(PATIENCE) == 3000


def test_a_child_on_its_parents_thread_is_its_own_job(make_pool):
    pool = make_pool(1)

    def parent():
        child = pool.submit(lambda _: ewp.current_job().args, "child").result()
        error = pool.submit(throw, KeyError()).exception()
        return child, type(error), ewp.current_job().fn

    assert pool.submit(parent).result(PATIENCE) == (("child",), KeyError, parent)


@pytest.mark.parametrize("workers", [1, 8])
def test_a_finalizer_on_a_worker_can_wait_for_a_job(make_pool, workers):
    pool, outcome = make_pool(workers), ewp.Future()

    class Result:
        def __del__(self):
            outcome.set_result(pool.submit(identity, 1).result(PATIENCE))

    pool.pause()
    pool.submit(Result)
    pool.resume()
    eventually(outcome.done)  # without a GIL the finalizer runs here, so no native wait
    assert outcome.result() == 1


def test_running_jobs_may_follow_up_during_shutdown(make_pool, gate):
    pool = make_pool(2)
    occupy(pool, gate, 1)
    parent = pool.submit(lambda: gate.wait() and pool.submit(identity, "follow-up"))
    pool.shutdown(wait=False)
    with pytest.raises(ewp.PoolClosed):
        pool.enqueue(noop)
    gate.set()
    assert not pool.shutdown()
    assert parent.result(0).result(0) == "follow-up"


def test_a_job_can_shut_its_pool_down_but_not_join_it(pool):
    with pytest.raises(RuntimeError, match="own pool"):
        pool.submit(pool.join).result(PATIENCE)
    assert not pool.submit(pool.shutdown).result(PATIENCE)
    assert not pool.try_enqueue(noop)


@pytest.mark.parametrize("way", ["submit", "map"])
def test_a_child_never_gets_the_resource_that_its_parent_is_using(make_pool, way):
    pool = make_pool(1, worker_context=lambda: nullcontext(object()))

    def resources(depth):
        if not depth:
            return [ewp.current_job().resource]
        if way == "map":
            return [ewp.current_job().resource, *next(pool.map(resources, [depth - 1]))]
        return [ewp.current_job().resource, *pool.submit(resources, depth - 1).result()]

    assert len(set(pool.submit(resources, 3).result(PATIENCE))) == 4


def test_a_worker_context_that_was_called_already_is_refused():
    with pytest.raises(TypeError, match="worker_context must return"):
        ewp.Pool(worker_context=contextmanager(lambda: (yield))())


@pytest.mark.parametrize("inner", ["timed map", "map with a resource", "delayed child"])
def test_the_items_of_a_map_do_not_each_get_a_thread_lent(make_pool, inner):
    pool = make_pool(2, worker_context=(lambda: nullcontext(1)) if "resource" in inner else None)

    def parent(number):
        if inner == "delayed child":
            pool.submit_after(0.001, noop).result()
        else:
            timeout = PATIENCE if inner == "timed map" else None
            assert list(pool.map(identity, [number] * 3, timeout=timeout)) == [number] * 3
        return pool.stats().workers

    assert max(pool.map(parent, range(200))) <= 30


@pytest.mark.parametrize("way", ["group", "map", "wrapped map", "as_completed", "high priority"])
def test_children_that_wait_for_children_do_not_each_get_a_thread_lent(make_pool, way):
    pool, sizes = make_pool(2, worker_context=lambda: nullcontext(1)), []

    def child(_number):
        wait([pool.submit(noop) for _ in range(2)])
        sizes.append(pool.stats().workers)

    def parent():
        if way == "group":
            with pool.group() as group:
                return [group.submit(child, number) for number in range(300)]
        if way == "as_completed":
            return list(as_completed([pool.submit(child, number) for number in range(300)]))
        return list(pool.map(child if way == "map" else ewp.retry()(child), range(300)))

    if way == "high priority":
        list(pool.map(ewp.priority(ewp.Priority.HIGH)(child), range(300)))
    else:
        pool.submit(parent).result(PATIENCE)
    assert len(sizes) == 300 and max(sizes) <= 30


def test_a_parent_does_not_keep_the_results_of_all_its_children(make_pool):
    pool, results = make_pool(1), weakref.WeakSet()

    def parent():
        for _ in range(5000):
            results.add(pool.submit(ewp.retry()(threading.Event)).result())
        return len(results)

    assert pool.submit(parent).result(PATIENCE) < 2500


def test_two_maps_in_turn_leave_no_entry_for_each_item(make_pool):
    def parent():
        results = pool.imap(identity, pool.imap(identity, (number for number in range(10_000))))
        [stream] = [part for part in gc.get_referents(results) if "Stream" in str(type(part))]
        assert sum(itertools.islice(results, 5000)) == sum(range(5000))
        return sys.getrefcount(stream)  # each entry holds one

    pool = make_pool(1)
    assert pool.submit(parent).result(PATIENCE) < 100


@pytest.mark.parametrize("way", ["group", "member", "map"])
def test_a_child_in_its_backoff_holds_up_none_of_its_siblings(make_pool, way):
    pool, ran = make_pool(1), []

    @ewp.retry(10**6, backoff=0.001)
    def child(number, group=None):
        if number == 0 and group is not None and ewp.current_job().attempt == 2:
            group.submit(child, 1)
        assert number or ran
        ran.append(number)

    def parent():
        if way == "map":
            return list(pool.map(child, range(2)))
        with pool.group() as group:
            if way == "member":
                return group.submit(child, 0, group)
            return [group.submit(child, number) for number in range(2)]

    pool.submit(parent).result(PATIENCE)
    assert ran == [1, 0]


def test_a_child_may_follow_up_on_the_thread_of_a_parent_that_timed_out(make_pool, clock, gate):
    pool, began, follow_ups = make_pool(1, clock=clock), threading.Event(), []

    def child():
        began.set()
        assert gate.wait(PATIENCE)
        follow_ups.append(pool.try_submit(noop))

    parent = pool.submit(ewp.timeout(1)(lambda: pool.submit(child).result()))
    assert began.wait(PATIENCE)
    clock.advance(1)
    assert isinstance(parent.exception(PATIENCE), ewp.JobTimeout)
    pool.shutdown(wait=False)
    gate.set()
    assert pool.join(PATIENCE)
    assert follow_ups[0].result(0) is None


def test_the_handlers_of_a_child_on_its_parents_thread_have_its_context(make_pool):
    variable, seen = contextvars.ContextVar("variable"), []

    def on_error(_error, _job):
        seen.append(variable.get())
        variable.set("handler")

    def parent():
        variable.set("child")
        child = pool.submit(throw, OSError())
        variable.set("parent")
        child.exception()
        return variable.get()

    pool = make_pool(1, on_error=on_error)
    assert (pool.submit(parent).result(PATIENCE), seen) == ("parent", ["child"])


def test_a_deep_tree_of_waits_needs_threads_for_its_depth_alone(make_pool):
    pool, peak = make_pool(2), []

    def count(leaves):
        if leaves == 1:
            peak.append(pool.stats().workers)
            return 1
        halves = [pool.submit(count, leaves // 2) for _ in range(2)]
        wait(halves)
        return sum(half.result() for half in halves)

    assert pool.submit(count, 2**12).result(3 * PATIENCE) == 2**12
    assert max(peak) <= 4 * 12
