"""`Pool.map` and `Pool.imap`. tests/stdlib has what they share with the stdlib's map."""

import contextvars
import io
import itertools
import threading
import time
import tracemalloc
import weakref
from collections.abc import Sized
from concurrent.futures import CancelledError, Future
from operator import call

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ewp
from support import (
    PATIENCE,
    assert_balanced,
    eventually,
    identity,
    noop,
    occupy,
    once_collected,
    throw,
)

variable = contextvars.ContextVar("variable", default="unset")
either_map = pytest.mark.parametrize("method", ["map", "imap"])
plain_or_wrapped = pytest.mark.parametrize(
    "wrap", [identity, ewp.retry(1)], ids=["plain", "wrapped"]
)


class Thing:
    pass


def fail_on_sevens(number):
    if number % 7 == 6:
        raise ValueError(number)
    return number


@given(
    size=st.integers(0, 700),
    window=st.integers(1, 600),
    workers=st.integers(1, 4),
    capacity=st.sampled_from([1, 3, 300, None]),
    ordered=st.booleans(),
    wrap=st.sampled_from([identity, ewp.retry(1)]),
    source=st.sampled_from([list, lambda items: (item for item in items)]),
)
def test_each_item_ends_once(size, window, workers, capacity, ordered, wrap, source):
    with ewp.Pool(workers, capacity=capacity, idle_timeout=None) as pool:
        options = {"window": window, "ordered": ordered, "return_exceptions": True}
        outcomes = list(pool.imap(wrap(fail_on_sevens), source(range(size)), **options))
        assert list(pool.map(wrap(identity), source(range(size)))) == list(range(size))
    numbers = [o.args[0] if isinstance(o, ValueError) else o for o in outcomes]
    assert (numbers if ordered else sorted(numbers)) == list(range(size))
    assert (pool.stats().pushed, pool.stats().failed) == (2 * size, size // 7)
    assert_balanced(pool)


def test_slow_items_after_many_fast_ones_spread_over_all_workers(make_pool):
    barrier = threading.Barrier(8, timeout=PATIENCE)
    pool = make_pool(8)
    for _ in range(10):
        results = list(pool.map(call, [noop] * 20_000 + [barrier.wait] * 8))
        assert sorted(results[-8:]) == list(range(8))


@either_map
def test_results_come_out_while_later_items_run(make_pool, gate, method):
    results = getattr(make_pool(1), method)(call, [int] * 100 + [gate.wait])
    assert list(itertools.islice(results, 100)) == [0] * 100
    gate.set()
    assert list(results) == [True]


def test_unordered_results_pass_a_slow_item(pool, gate):
    results = pool.imap(call, [gate.wait] + [int] * 500, window=4, ordered=False)
    assert list(itertools.islice(results, 500)) == [0] * 500
    gate.set()
    assert list(results) == [True]


@plain_or_wrapped
def test_closing_an_endless_imap(pool, wrap):
    pulled = []
    source = (pulled.append(number) or number for number in itertools.count())
    with pool.imap(wrap(identity), source, window=8) as results:
        assert not pulled
        assert list(itertools.islice(results, 5)) == [0, 1, 2, 3, 4]
    assert len(pulled) <= 14 and list(results) == []
    assert pool.submit(identity, 1).result() == 1


def test_the_default_window_is_four_a_worker(make_pool):
    pool = make_pool(3)
    source = iter(range(100))
    next(pool.imap(identity, source))
    assert next(source) == 12


def test_input_is_read_on_the_callers_thread(pool):
    threads = set(pool.imap(identity, (threading.current_thread() for _ in range(1000))))
    assert threads == {threading.current_thread()}


def test_a_ready_result_does_not_wait_behind_slow_input(pool):
    pulled = []

    def source():
        for number in range(20):
            assert pool.join(PATIENCE)
            time.sleep(0.002)
            pulled.append(number)
            yield number

    assert max(len(pulled) - number for number in pool.imap(identity, source())) <= 2


def test_an_error_of_the_input_comes_after_the_results_before_it(pool):
    results = pool.imap(identity, map(fail_on_sevens, range(10)), return_exceptions=True)
    assert list(itertools.islice(results, 6)) == list(range(6))
    with pytest.raises(ValueError):
        next(results)


def test_a_shutdown_ends_an_imap_with_an_error(pool):
    results = pool.imap(identity, range(100), window=4)
    next(results)
    pool.shutdown()
    assert list(itertools.islice(results, 3)) == [1, 2, 3]
    with pytest.raises(ewp.PoolClosed):
        next(results)


def test_return_exceptions_does_not_swallow_an_exit(pool):
    with pytest.raises(SystemExit):
        list(pool.imap(throw, [SystemExit()], return_exceptions=True))


@plain_or_wrapped
def test_failures_that_never_come_out_are_logged(pool, logged, wrap):
    results = pool.map(wrap(throw), [OSError("read"), OSError("unread")])
    assert pool.join(PATIENCE)
    with pytest.raises(OSError, match="read"):
        next(results)
    once_collected(logged)
    assert [str(error) for error in logged()] == ["unread"]


def test_on_error_and_current_job_see_the_item(make_pool):
    seen = []
    pool = make_pool(1, on_error=lambda _error, job: seen.append(job.args))
    list(pool.imap(fail_on_sevens, range(200), return_exceptions=True))
    assert seen == [(number,) for number in range(6, 200, 7)]
    arguments = pool.map(lambda *_: ewp.current_job().args, range(200), range(200))
    assert list(arguments) == [(number, number) for number in range(200)]


def test_an_item_that_returns_a_coroutine_fails(make_pool):
    async def coroutine():
        pass

    outcomes = make_pool(1).imap(
        call, [int] * 50 + [coroutine, int], window=99, return_exceptions=True
    )
    assert [type(outcome) for outcome in outcomes] == [int] * 50 + [TypeError, int]


def test_each_item_has_its_own_copy_of_the_context(make_pool):
    def swap(_item):
        return variable.set("item").old_value

    context = contextvars.Context()
    context.run(variable.set, "caller")
    assert set(context.run(make_pool(1).map, swap, range(500))) == {"caller"}


@plain_or_wrapped
def test_closing_cancels_running_tokens_and_frees_places(make_pool, wrap):
    pool = make_pool(2)
    results = pool.map(wrap(lambda _: ewp.current_job().token.wait(PATIENCE * 2)), range(10))
    eventually(lambda: pool.stats().running == 2)
    results.close()
    assert pool.join(PATIENCE)
    assert pool.stats().cancelled >= 8


def test_closing_from_another_thread_ends_the_iteration(pool):
    def close_and_wait(_item):
        results.close()
        ewp.current_job().token.check()

    results = pool.imap(close_and_wait, itertools.count())
    assert list(results) == []
    assert pool.join(PATIENCE)


def test_two_readers_at_once_are_refused(pool):
    def source():
        yield next(results)

    results = pool.imap(identity, source())
    with pytest.raises(ValueError, match="already executing"):
        next(results)


def test_pause_stops_a_run_of_tiny_items(make_pool):
    pool = make_pool(1)
    results = pool.map(call, [noop] * 1000 + [pool.pause] + [noop] * 1000)
    eventually(lambda: pool.stats().completed >= 1001)
    assert not pool.join(0.01) and pool.stats().completed == 1001
    pool.resume()
    assert len(list(results)) == 2001


def test_terminate_hands_back_the_items_beyond_capacity_too(make_pool, gate):
    pool = make_pool(1, capacity=3)
    occupy(pool, gate, 1)
    results = pool.map(pow, range(10), range(10))
    assert pool.stats().queued == 3
    assert [job.args for job in pool.terminate().unstarted] == [(n, n) for n in range(10)]
    with pytest.raises(CancelledError):
        next(results)


def test_a_long_map_lets_a_blocked_producer_in(make_pool):
    """Until it is in, the items are slow: half of them would take all of PATIENCE."""
    pool, accepted = make_pool(1, capacity=4), threading.Event()
    results = pool.map(lambda _: accepted.wait(PATIENCE / 2000), range(4000))
    pool.submit(noop)
    accepted.set()
    assert sum(results) > 2000


@plain_or_wrapped
def test_the_timeout_covers_the_wait_for_room(make_pool, gate, wrap):
    pool = make_pool(1, capacity=1)
    occupy(pool, gate, 1)
    pool.submit(noop)
    with pytest.raises(TimeoutError):
        next(pool.map(wrap(identity), range(3), timeout=0.01))


@either_map
@plain_or_wrapped
def test_nested_maps_complete_on_one_worker(make_pool, method, wrap):
    mapper = getattr(make_pool(1, capacity=2), method)

    @wrap
    def leaves(depth):
        return sum(mapper(leaves, [depth - 1] * 3)) if depth else 1

    assert list(mapper(leaves, [3])) == [27]


def test_a_wrapped_item_waits_without_a_worker(make_pool, clock):
    pool = make_pool(1, clock=clock)

    @ewp.retry(2, backoff=10)
    def flaky(number):
        if number == 0 and ewp.current_job().attempt == 1:
            raise OSError
        return number

    results = pool.imap(flaky, range(3), ordered=False)
    assert [next(results), next(results)] == [1, 2]
    clock.advance(10)
    assert list(results) == [0]
    assert pool.stats().completed == 3


def test_discarded_items_come_out_as_duplicates(pool):
    once = ewp.unique(key=identity, window=60, locker=ewp.MemoryLocker())(identity)
    outcomes = pool.imap(once, "aab", return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [str, ewp.Duplicate, str]


def test_only_sized_input_gives_a_length(pool):
    results = pool.imap(pow, range(5), [1, 2, 3])
    next(results)
    assert len(results) == 2 and len(list(results)) == 2
    assert len(results) == 0 and results
    assert not isinstance(pool.imap(identity, iter([1])), Sized)
    assert next(pool.imap(identity, range(10**30))) == 0


def test_tqdm_shows_the_total(pool, monkeypatch):
    tqdm = pytest.importorskip("tqdm").tqdm
    monkeypatch.setattr(tqdm, "monitor_interval", 0)
    screen = io.StringIO()
    assert sum(tqdm(pool.imap(identity, range(100)), file=screen)) == 4950
    assert "100/100" in screen.getvalue()


def test_memory_does_not_grow_with_the_input(make_pool):
    """Neither side runs bytecode here, which free-threaded builds need in order to free."""
    pool, source = make_pool(2), map(bytes, itertools.repeat(1000, 50_000))
    tracemalloc.start()
    try:
        assert sum(map(len, pool.imap(bytes.upper, source, window=64)))
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_a_cycle_through_an_unread_result_is_collected(pool):
    thing = Thing()
    thing.results = pool.map(identity, [thing])
    reference = weakref.ref(thing)
    del thing
    once_collected(lambda: reference() is None)


def test_an_imap_keeps_its_pool_open():
    assert sum(ewp.Pool().imap(identity, range(1000))) == 499_500


def test_many_threads_map_on_one_small_pool(make_pool):
    pool = make_pool(3, capacity=50, idle_timeout=None)

    def client(window):
        abandoned = pool.imap(identity, itertools.count(), window=window)
        next(abandoned)
        total = sum(pool.imap(identity, range(5000), window=window))
        abandoned.close()
        return total + sum(pool.map(identity, range(5000)))

    assert set(make_pool(8).map(client, [1, 2, 7, 64, 300, 4096] * 2)) == {4999 * 5000}


@pytest.mark.parametrize(
    ("use", "error", "name"),
    [
        (lambda pool: pool.imap(identity), TypeError, "iterable"),
        (lambda pool: pool.imap(identity, 3), TypeError, "iterable"),
        (lambda pool: pool.imap(3, [1]), TypeError, "fn"),
        (lambda pool: pool.imap(identity, [1], window=0), ValueError, "window"),
        (lambda pool: pool.imap(identity, [1], window=1.5), TypeError, "window"),
        (lambda pool: pool.map(identity, [1], buffersize=0), ValueError, "buffersize"),
        (lambda pool: pool.map(identity, [1], timeout=float("nan")), ValueError, "timeout"),
    ],
)
def test_bad_arguments(pool, use, error, name):
    with pytest.raises(error, match=name):
        use(pool)
    assert pool.stats().pushed == 0


def test_ctrl_c_while_map_reads_its_input_cancels_the_items(make_pool, gate):
    pool = make_pool(1)
    occupy(pool, gate, 1)
    with pytest.raises(KeyboardInterrupt):
        pool.map(identity, map(call, [int, int, lambda: throw(KeyboardInterrupt)]))
    assert pool.stats().cancelled == 2


@pytest.mark.parametrize("kind", [ewp.Pool, ewp.ThreadPoolExecutor])
def test_a_job_starts_after_the_items_of_an_earlier_map(kind, gate):
    order, started, fed = [], threading.Event(), threading.Event()

    def note(number):
        started.set()
        assert fed.wait(PATIENCE)
        order.append(number)

    def numbers():
        yield from (0, 1)
        gate.set()
        assert started.wait(PATIENCE)
        yield from (2, 3)

    with kind(1) as pool:
        occupy(pool, gate, 1)
        pool.map(note, numbers())
        pool.submit(order.append, "last")
        fed.set()
    assert order == [0, 1, 2, 3, "last"]


def test_an_endless_imap_starves_no_other_producer(make_pool, gate):
    pool = make_pool(1, capacity=1)
    results = pool.imap(time.sleep, itertools.repeat(0.001))
    next(results)
    reader = threading.Thread(target=any, args=((gate.is_set() for _ in results),))
    reader.start()
    try:
        assert pool.submit_within(PATIENCE, identity, 7).result(PATIENCE) == 7
    finally:
        gate.set()
        reader.join()


def test_a_subclass_that_keeps_its_own_futures_can_be_collected():
    class Tracking(ewp.Pool):
        def submit(self, fn, /, *args):
            self.made.append(future := Future())
            return future

    with Tracking() as pool:
        pool.made = []
        results = pool.map(abs, [-1, -2])
        pool.made[0].set_result(1)
        pool.made[1].set_result(2)
        assert list(results) == [1, 2]
    gone = weakref.ref(pool)
    del pool, results
    once_collected(lambda: gone() is None)


@pytest.mark.parametrize("kind", [Future, ewp.Future])
def test_a_job_may_map_through_a_subclass_that_makes_its_own_futures(kind):
    class Relaying(ewp.Pool):
        def submit(self, fn, /, *args):
            own = kind()
            super().submit(fn, *args).add_done_callback(lambda job: own.set_result(job.result()))
            return own

    with Relaying(1, shutdown_timeout=PATIENCE) as pool:
        assert pool.submit(lambda: list(pool.map(abs, [-1, -2]))).result(PATIENCE) == [1, 2]


def test_a_job_may_map_through_a_subclass_that_passes_items_to_another_pool(make_pool):
    other = make_pool(1, name="other")

    class Routing(ewp.Pool):
        def submit(self, fn, /, *args):
            return other.submit(fn, *args) if args else super().submit(fn)

    def where(_item):
        return threading.current_thread().name

    other.pause()
    with Routing(shutdown_timeout=PATIENCE) as pool:
        future = pool.submit(lambda: list(pool.map(where, [1])))
        eventually(lambda: other.stats().queued)
        for _ in range(20):
            pool.submit(noop).result(PATIENCE)
        other.resume()
        assert future.result(PATIENCE) == ["other_0"]
    assert_balanced(pool)


@pytest.mark.parametrize("kind", [ewp.Pool, ewp.ThreadPoolExecutor])
def test_an_item_starts_after_the_jobs_that_came_before_it(kind, gate):
    order = []

    def items():
        for number in range(0, 600, 3):
            executor.submit(order.append, number)
            yield from (number + 1, number + 2)

    with kind(1) as executor:
        occupy(executor, gate, 1)
        executor.map(order.append, items())
        gate.set()
    assert order == list(range(600))


def test_a_run_of_tiny_items_stops_for_an_urgent_job(make_pool):
    pool, order = make_pool(1), []
    urgent = ewp.priority(ewp.Priority.HIGH)(order.append)

    def item(number):
        order.append(number)
        if number % 1001 == 1000:
            pool.enqueue(urgent, ("after", number))

    list(pool.map(item, range(10_000)))
    assert pool.join(PATIENCE)
    places = {thing: place for place, thing in enumerate(order)}
    waits = [places["after", number] - places[number] for number in range(1000, 10_000, 1001)]
    assert max(waits) <= 3  # lower lanes get two turns in a row at most


@plain_or_wrapped
def test_later_items_keep_the_context_in_which_the_map_was_made(pool, wrap):
    def read():
        variable.set("made")
        results = pool.imap(wrap(lambda _item: variable.get()), range(4), window=1)
        variable.set("later")
        return list(results), variable.get()

    assert contextvars.Context().run(read) == (["made"] * 4, "later")


def test_a_job_that_stops_its_map_does_not_complete_with_a_part_of_it(pool, gate):
    reading = threading.Event()

    def total():
        results = pool.imap(lambda number: number < 3 or gate.wait(PATIENCE), range(100), window=4)
        ewp.current_job().token.on_cancel(results.close)
        return sum(reading.set() or result for result in results)

    future = pool.submit(total)
    assert reading.wait(PATIENCE)
    future.interrupt()
    gate.set()
    with pytest.raises(CancelledError):
        future.result(PATIENCE)


@plain_or_wrapped
def test_closing_ends_the_readers_wait_for_room(make_pool, gate, wrap):
    pool, elsewhere, reading = make_pool(1, capacity=1), make_pool(), threading.Event()
    occupy(pool, gate, 1)
    pool.enqueue(noop)
    results = pool.imap(wrap(identity), (reading.set() for _ in range(5)))
    reader = elsewhere.submit(list, results)
    assert reading.wait(PATIENCE)
    results.close()
    assert reader.result(PATIENCE) == []
    assert pool.stats().pushed == 2
