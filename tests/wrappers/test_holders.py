"""Workers that wait for a key which a queued job holds: each gets it, on few threads."""

import threading
from datetime import datetime, timedelta

import pytest

import ewp
from ewp import limit, no_overlap, unique
from support import PATIENCE, eventually, identity, noop


class View:
    """Another locker on the same keys, as two clients of one server are."""

    def __init__(self, locker):
        self.try_acquire = locker.try_acquire


@pytest.fixture(params=["direct", "child"])
def wait_for(request):
    """`wait_for(pool, fn)`, in a job, calls `fn` itself or as a child."""
    if request.param == "direct":
        return lambda _pool, fn: fn()
    return lambda pool, fn: pool.submit(fn).result()


def test_a_direct_call_in_the_only_worker_waits_for_a_queued_holder(make_pool, gate):
    pool, fn = make_pool(1), no_overlap()(identity)
    outer = pool.submit(lambda: gate.wait(PATIENCE) and fn(1))
    holder = pool.submit(fn, 2)
    gate.set()
    assert (outer.result(PATIENCE), holder.result(PATIENCE)) == (1, 2)


@pytest.mark.parametrize("level", [ewp.Priority.NORMAL, ewp.Priority.LOW])
def test_jobs_that_wait_for_a_queued_holder_do_not_each_get_a_thread_lent(
    make_pool, wait_for, level
):
    pool, keyed = make_pool(2), no_overlap()(noop)

    def parent():
        wait_for(pool, keyed)
        return pool.stats().workers

    pool.pause()
    parents = [pool.submit(parent) for _ in range(300)]
    pool.enqueue(ewp.priority(level)(keyed))
    pool.resume()
    assert max(future.result(PATIENCE) for future in parents) <= 30


@pytest.mark.parametrize(
    "wrapper",
    [
        unique(identity),
        no_overlap(lambda number: number % 10),
        no_overlap(identity, locker=View(ewp.MemoryLocker())),
        limit(concurrency=100),
        ewp.deadline(datetime.now() + timedelta(days=1)),
    ],
    ids=["unique", "no_overlap", "locker", "limit", "deadline"],
)
def test_no_thread_is_lent_for_a_holder_that_no_worker_needs(make_pool, wait_for, wrapper):
    pool, rated, running = make_pool(1), limit(rate=1, per=0.002)(lambda: None), set()

    @wrapper
    def parent(number):
        running.add(number)
        wait_for(pool, rated)
        beside = running - {number}
        running.remove(number)
        return beside

    parents = [pool.submit(parent, number) for number in range(30)]
    assert [future.result(PATIENCE) for future in parents] == [set()] * 30


def test_no_thread_is_lent_for_a_backoff_under_a_lease(make_pool, wait_for, scripted):
    pool, leased = make_pool(1), no_overlap(object(), locker=View(ewp.MemoryLocker()))
    slow = leased(ewp.retry(backoff=0.25)(scripted(OSError(), None)))
    pool.pause()
    parent = pool.submit(wait_for, pool, slow)
    other = pool.submit(no_overlap(locker=View(ewp.MemoryLocker()))(lambda: parent.done()))
    pool.resume()
    assert other.result(PATIENCE)


def test_the_wait_passes_through_the_line_and_through_other_keys(make_pool, wait_for):
    pool, order = make_pool(1), []
    near, far = no_overlap("near"), no_overlap("far")
    pool.pause()
    parent = pool.submit(wait_for, pool, near(lambda: order.copy()))
    pool.enqueue(order.append, "needless")
    for name in ["far", "far too"]:
        pool.enqueue(far(order.append), name)
    pool.enqueue(near(far(order.append)), "both")
    pool.enqueue(near(order.append), "near")
    pool.resume()
    assert parent.result(PATIENCE) == ["far", "far too", "both", "near"]


def test_the_wait_passes_through_a_thread_that_is_no_worker(make_pool, wait_for):
    pool, locker = make_pool(1), ewp.MemoryLocker()
    near, far = no_overlap("near", locker=locker), no_overlap("far", locker=locker)
    pool.pause()
    parent = pool.submit(wait_for, pool, near(lambda: "done"))
    pool.enqueue(far(noop))
    outsider = threading.Thread(target=near(far(noop)))
    outsider.start()
    eventually(lambda: len(locker) == 2)
    pool.resume()
    assert parent.result(PATIENCE) == "done"
    outsider.join()


@pytest.mark.parametrize("inner", [identity, no_overlap("b")], ids=["queued", "in line"])
def test_a_lease_is_freed_though_its_holder_is_not_known(make_pool, wait_for, inner):
    pool, server = make_pool(1), ewp.MemoryLocker()
    ours, theirs = (no_overlap("a", locker=View(server)) for _ in range(2))
    pool.pause()
    parent = pool.submit(wait_for, pool, ours(lambda: 1))
    pool.enqueue(inner(noop))
    pool.enqueue(theirs(inner(noop)))
    pool.resume()
    assert parent.result(PATIENCE) == 1
