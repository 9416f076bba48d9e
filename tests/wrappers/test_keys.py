import random
import threading
import time
from concurrent.futures import wait

import pytest

import ewp
from ewp import Duplicate, MemoryLocker, limit, no_overlap, retry, unique
from ewp._core import system_clock
from ewp.wrappers._keys import shared_keys
from support import PATIENCE, eventually, identity, noop, occupy


def in_threads(count, fn):
    barrier = threading.Barrier(count)
    with ewp.Pool(count) as threads:
        futures = [threads.submit(lambda n=n: (barrier.wait(), fn(n))[1]) for n in range(count)]
        return [future.result(PATIENCE) for future in futures]


class Overlaps:
    """A job that notes how many calls with its key ran at once."""

    def __init__(self):
        self.inside, self.most, self.lock = {}, 0, threading.Lock()

    def __call__(self, key):
        with self.lock:
            self.inside[key] = self.inside.get(key, 0) + 1
            self.most = max(self.most, self.inside[key])
        time.sleep(0)
        with self.lock:
            self.inside[key] -= 1


def test_a_busy_key_holds_up_only_its_own_jobs(make_pool, gate):
    pool, order = make_pool(4), []

    @no_overlap(lambda key, number: key)
    def fn(key, number):
        assert key == "B" or gate.wait(PATIENCE)
        order.append((key, number))

    for number in range(100):
        pool.enqueue(fn, "A", number=number)
    pool.submit(fn, "B", 0).result(PATIENCE)
    assert pool.stats().waiting == 99
    gate.set()
    assert pool.join(PATIENCE)
    assert order == [("B", 0), *[("A", number) for number in range(100)]]


def test_equal_keys_exclude_each_other_across_functions_and_pools(make_pool, gate, stuck):
    make_pool().submit(no_overlap(1)(stuck))
    other = make_pool()
    future = other.submit(no_overlap(1.0)(identity), 2)
    assert other.stats().waiting == 1
    assert unique(1)(limit(1, concurrency=1)(identity))(3) == 3  # each kind has its own keys
    gate.set()
    assert future.result(PATIENCE) == 2


def test_the_default_key_is_the_function_however_it_is_wrapped(pool, stuck):
    pool.submit(no_overlap()(retry()(stuck)))
    pool.submit(no_overlap()(retry()(stuck)))
    assert pool.submit(no_overlap()(identity), 1).result(PATIENCE) == 1
    assert pool.stats().waiting == 1


@pytest.mark.parametrize("most", [1, 3])
def test_pooled_direct_and_cancelled_calls_contend(make_pool, most):
    pool, overlaps = make_pool(8), Overlaps()
    fn = (no_overlap(identity) if most == 1 else limit(identity, concurrency=most))(overlaps)

    def contend(seed):
        choices = random.Random(seed)
        for _ in range(300):
            key = choices.choice([-1, -2, 0])  # the first two have one hash
            if choices.random() < 0.2:
                fn(key)
            elif (future := pool.submit(fn, key)) and choices.random() < 0.3:
                future.cancel()

    in_threads(4, contend)
    assert pool.join(PATIENCE)
    assert 1 <= overlaps.most <= most
    assert pool.stats().failed == 0


def test_cancelled_waiters_leave_the_line(pool, gate, stuck):
    fn = no_overlap()(stuck)
    futures = [pool.submit(fn, number) for number in range(7)]
    stuck.arrived()
    assert all(futures[number].cancel() for number in (1, 3, 6))
    futures.append(pool.submit(fn, 7))
    gate.set()
    assert [stuck.arrived().args for _ in range(4)] == [(2,), (4,), (5,), (7,)]


def test_cancelling_a_queued_holder_passes_the_key_on(pool):
    pool.pause()
    futures = [pool.submit(no_overlap()(identity), number) for number in range(5000)]
    assert all(future.cancel() for future in futures[:-1])
    pool.resume()
    assert futures[-1].result(PATIENCE) == 4999


def test_terminate_hands_back_the_waiters(make_pool, stuck):
    pool, fn = make_pool(capacity=None), no_overlap()(stuck)
    for number in range(20_000):
        pool.enqueue(fn, number)
    stuck.arrived()
    leftovers = pool.terminate()
    assert [job.args[0] for job in leftovers.unstarted] == list(range(1, 20_000))
    assert [job.args for job in leftovers.running] == [(0,)]


@pytest.mark.parametrize("wrapper", [no_overlap("key"), limit("key", concurrency=1)])
def test_a_job_does_not_wait_for_its_own_key(call, wrapper):
    @wrapper
    @wrapper
    def depth(n):
        return n and 1 + depth(n - 1)

    assert call(depth, 3) == 3


def test_a_tighter_limit_on_a_key_that_the_job_holds_is_refused(call):
    with pytest.raises(RuntimeError, match="limit of 5"):
        call(limit(concurrency=5)(limit(concurrency=1)(noop)))


@pytest.mark.parametrize("key", [list, lambda missing: 1])
def test_a_bad_key_fails_only_its_job(call, scripted, key):
    fn = scripted("never")
    with pytest.raises(TypeError):
        call(no_overlap(key)(fn))
    assert not fn.calls


def test_keys_may_use_the_table_while_they_are_compared():
    locker = MemoryLocker()

    class Key:
        def __hash__(self):
            return 7

        def __eq__(self, other):
            while leases:
                leases.pop().release()
            return False

    leases = []
    first, second = locker.try_acquire(Key()), locker.try_acquire(Key())
    leases += [first, second]
    last = locker.try_acquire(key := Key())
    assert len(locker) == 1
    assert locker.try_acquire(key) is None
    last.release()
    assert len(locker) == 0


def test_one_of_twenty_equal_submissions_runs(pool, gate, stuck, logged):
    futures = in_threads(20, lambda _: pool.submit(unique()(stuck)))
    gate.set()
    assert pool.join(PATIENCE)
    assert sum(isinstance(future.exception(), Duplicate) for future in futures) == 19
    stats = pool.stats()
    assert (stats.completed, stats.discarded, stats.failed, logged()) == (1, 19, 0, [])


@pytest.mark.parametrize(
    "outer",
    [
        identity,
        retry(),
        ewp.timeout(PATIENCE),
        ewp.circuit_breaker(1),
        ewp.on_result(print),
        ewp.priority(ewp.Priority.LOW),
        limit(rate=5, concurrency=5),
        lambda fn: ewp.chain(fn, noop),
    ],
)
def test_a_queued_job_has_duplicates_whatever_is_outside(timed_pool, outer):
    timed_pool.pause()
    fn = outer(unique()(noop))
    first, *others = [timed_pool.submit(fn) for _ in range(3)]
    assert [type(other.exception(0)) for other in others] == [Duplicate] * 2
    timed_pool.resume()
    assert first.exception(PATIENCE) is None


def test_the_window_counts_from_the_start(timed_pool, clock):
    fn = unique(window=10)(clock.advance)
    timed_pool.pause()
    first = timed_pool.submit(fn, 3)
    clock.advance(100)
    timed_pool.resume()
    first.result(PATIENCE)
    clock.advance(6.5)
    assert isinstance(timed_pool.submit(fn, 0).exception(0), Duplicate)
    clock.advance(0.5)
    assert timed_pool.submit(fn, 0).exception(PATIENCE) is None


def test_a_window_passes_even_if_its_timer_is_late(gate):
    held_up = threading.Event()
    system_clock.call_later(0, lambda: (held_up.set(), gate.wait(PATIENCE)))
    assert held_up.wait(PATIENCE)
    fn = unique(window=0.01)(identity)
    fn(1)
    time.sleep(0.011)
    assert fn(2) == 2
    gate.set()


def test_a_window_on_one_clock_does_not_bind_another(timed_pool):
    fn = unique(window=0.01)(identity)
    assert timed_pool.submit(fn, 1).result(PATIENCE) == 1
    assert fn(2) == 2


def test_failure_cancellation_and_refusal_free_the_key(make_pool, clock, gate, scripted):
    pool = make_pool(1, capacity=1, clock=clock)
    fn = unique(window=100)(scripted(OSError(), "done"))
    assert isinstance(pool.submit(fn).exception(PATIENCE), OSError)
    occupy(pool, gate, 1)
    assert pool.submit(fn).cancel()
    filler = pool.submit(noop)
    assert pool.try_submit(fn) is None
    gate.set()
    filler.result(PATIENCE)
    assert pool.submit(fn).result(PATIENCE) == "done"


def test_the_tables_empty_when_the_windows_pass(make_pool, clock):
    pool, before = make_pool(clock=clock), len(shared_keys)
    fn = unique(identity, window=60)(limit(identity, rate=1)(no_overlap(identity)(identity)))
    for key in range(100_000):
        pool.enqueue(fn, key)
    assert pool.join(PATIENCE)
    assert len(shared_keys) - before == 200_000
    clock.advance(60)
    assert (len(shared_keys), clock.pending) == (before, 0)


def test_real_windows_leave_nothing_behind(call):
    locker = MemoryLocker()
    call(unique(window=0.02, locker=locker)(noop))
    eventually(lambda: len(locker) == 0)


def test_concurrency_is_per_key(pool, gate, stuck):
    fn = limit(identity, concurrency=2)(stuck)
    futures = [pool.submit(fn, key) for key in "aaaab"]
    assert sorted(stuck.arrived().args[0] for _ in range(3)) == ["a", "a", "b"]
    assert pool.stats().waiting == 2
    gate.set()
    assert not wait(futures, PATIENCE).not_done


def test_the_rate_is_a_sliding_window(timed_pool, clock, settle):
    fn = limit(rate=3, per=10)(clock.now)
    futures = [timed_pool.submit(fn)]
    settle(timed_pool, 0)
    clock.advance(4)
    futures += [timed_pool.submit(fn) for _ in range(7)]
    for waiting, seconds in [(5, 6), (4, 4), (2, 6), (1, 4)]:
        settle(timed_pool, waiting)
        assert clock.pending == 3  # waiters need no timers
        clock.advance(seconds)
    assert [future.result(PATIENCE) for future in futures] == [0, 4, 4, 10, 14, 14, 20, 24]


@pytest.mark.parametrize("inner", [identity, no_overlap()])
def test_the_rate_counts_real_starts(timed_pool, clock, settle, inner):
    timed_pool.pause()
    futures = [timed_pool.submit(limit(rate=2)(inner(clock.now))) for _ in range(4)]
    clock.advance(50)
    timed_pool.resume()
    settle(timed_pool, 2)
    clock.advance(1)
    assert [future.result(PATIENCE) for future in futures] == [50, 50, 51, 51]


def test_a_long_job_does_not_slow_the_rate(make_pool, clock, stuck):
    pool = make_pool(clock=clock)
    for number in range(2):
        pool.submit(limit(rate=1)(stuck), number)
    stuck.arrived()
    clock.advance(1)
    assert stuck.arrived().args == (1,)


def test_a_job_that_never_starts_uses_no_rate(timed_pool):
    timed_pool.pause()
    first, second = [timed_pool.submit(limit(rate=1)(identity), n) for n in range(2)]
    assert first.cancel()
    timed_pool.resume()
    assert second.result(PATIENCE) == 1


def test_rates_over_different_periods_stack(timed_pool, clock, settle):
    fn = limit(rate=3, per=60)(limit(rate=2, per=1)(clock.now))
    futures = [timed_pool.submit(fn) for _ in range(4)]
    for waiting, seconds in [(2, 1), (1, 59)]:
        settle(timed_pool, waiting)
        clock.advance(seconds)
    assert [future.result(PATIENCE) for future in futures] == [0, 0, 1, 60]


def test_a_rate_in_real_time(call):
    fn, began = limit(rate=2, per=0.02)(noop), time.perf_counter()
    for _ in range(5):
        call(fn)
    assert time.perf_counter() - began >= 0.04


def test_a_job_that_waits_for_a_key_holds_no_place_in_the_rate(make_pool, clock, settle, gate):
    pool, starts = make_pool(2, clock=clock), []

    @limit(rate=2, per=10)
    @no_overlap(identity)
    def fetch(key):
        starts.append((key, clock.now()))
        assert key == "free" or gate.wait(PATIENCE)

    for key in ["busy"] * 4 + ["free"]:
        pool.enqueue(fetch, key)
    eventually(lambda: pool.stats().completed)
    gate.set()
    for waiting in 3, 1:
        settle(pool, waiting)
        clock.advance(10)
    assert pool.join(PATIENCE)
    assert sorted(starts) == [("busy", 0), ("busy", 10), ("busy", 10), ("busy", 20), ("free", 0)]


def test_a_key_between_two_rates_cannot_deadlock(make_pool):
    pool = make_pool(3)
    fn = limit("outer", rate=1, per=0.001)(
        no_overlap(lambda number: number % 3)(limit("inner", rate=1, per=0.002)(identity))
    )
    assert list(pool.map(fn, range(60), timeout=PATIENCE)) == list(range(60))


@pytest.mark.parametrize("order", [1, -1], ids=["key outside", "timeout outside"])
def test_an_inner_timeout_never_counts_the_wait_for_a_rate(timed_pool, clock, settle, order):
    fn, locker = clock.now, MemoryLocker()
    for wrapper in [ewp.timeout(5), no_overlap("key", locker=locker)][::order]:
        fn = wrapper(fn)
    lease = locker.try_acquire(("no_overlap", "key"))
    futures = [timed_pool.submit(limit("rate", rate=1, per=10)(fn)) for _ in range(3)]
    settle(timed_pool, 3)
    lease.release()
    for waiting in 2, 1:
        settle(timed_pool, waiting)
        clock.advance(10)
    assert [future.result(PATIENCE) for future in futures] == [0, 10, 20]
