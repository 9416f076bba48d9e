"""Without a GIL, a worker frees the numbers among a job's arguments in a way of its own."""

import pytest

import ewp
from support import FREE_THREADED, PATIENCE, occupy, once_collected

kinds = pytest.mark.parametrize("kind", [int, float])


def submit_each(pool, fn, values):
    futures = [pool.submit(fn, value) for value in values]
    return (future.result(PATIENCE) for future in futures)


def submit_keywords(pool, fn, values):
    futures = [pool.submit(fn, value=value) for value in values]
    return (future.result(PATIENCE) for future in futures)


def submit_wrapped(pool, fn, values):
    return submit_each(pool, ewp.retry()(fn), values)


routes = pytest.mark.parametrize(
    "route", [submit_each, submit_keywords, submit_wrapped, ewp.Pool.map]
)


@pytest.mark.skipif(not FREE_THREADED, reason="all threads share one free list")
@routes
@kinds
def test_later_jobs_do_not_compute_in_the_memory_of_an_argument(gate, route, kind):
    def addresses(value):
        temporaries = [value + step for step in range(1, 9)]
        return id(value), set(map(id, temporaries))

    # The first hundred may come from this thread's free list, and so from any thread's heap.
    values = list(map(kind, range(5_000, 5_500)))
    with ewp.Pool(max_workers=1) as pool:
        occupy(pool, gate, 1)
        results = route(pool, addresses, (values.pop() for _ in range(8)))
        gate.set()
        given, made = zip(*results, strict=True)
    assert set(given).isdisjoint(set().union(*made))


@routes
@kinds
def test_numbers_that_a_job_keeps_stay_whole(route, kind):
    kept = []

    def keep(value):
        kept.append(value)
        return value

    with ewp.Pool() as pool:
        results = list(route(pool, keep, map(kind, range(5_000, 7_000))))
    assert results == sorted(kept) == list(range(5_000, 7_000))


@kinds
def test_a_wrapper_can_keep_the_arguments(kind):
    kept = []

    def keep(job, call):
        kept.append(call.args)
        return (yield call)

    with ewp.Pool() as pool:
        for value in map(kind, range(5_000, 5_020)):
            pool.enqueue(ewp.wrap(max, keep), value, value)
    assert sorted(kept) == [(value, value) for value in range(5_000, 5_020)]


@routes
@kinds
def test_a_subclass_of_a_number_is_finalized(route, kind):
    ended = []

    class Noted(kind):
        __slots__ = ()

        def __del__(self):
            ended.append(kind(self))

    with ewp.Pool() as pool:
        assert all(route(pool, lambda value: value > 0, map(Noted, range(1, 9))))
    once_collected(lambda: sorted(ended) == list(range(1, 9)))
