"""Arguments and results change threads with their references in balance, with or without a GIL."""

import sys
from datetime import datetime, timedelta

import pytest

import ewp
from support import PATIENCE, identity, once_collected

JOBS = 300
FRESH = {
    "leaf": lambda: bytes(100),
    "tuple": lambda: (bytes(100), (bytes(100),)),
    "long tuple": lambda: (bytes(100),) * 20,
    "container": lambda: frozenset([bytes(100)]),
}
WRAPPERS = {
    "plain": identity,
    "retry": ewp.retry(),
    "deadline": lambda fn: ewp.deadline(datetime.now() + timedelta(hours=1))(fn),
    "keyed by the argument": ewp.no_overlap(identity),
    "two keys": lambda fn: ewp.limit(identity, concurrency=2)(ewp.no_overlap()(fn)),
}
FORMS = {
    "enqueue": lambda pool, fn, value: [pool.enqueue(fn, value) for _ in range(JOBS)],
    "submit": lambda pool, fn, value: [pool.submit(fn, value) for _ in range(JOBS)],
    "keyword": lambda pool, fn, value: [pool.submit(fn, value=value) for _ in range(JOBS)],
    "delayed": lambda pool, fn, value: [pool.submit_after(1e-4, fn, value) for _ in range(JOBS)],
    "map": lambda pool, fn, value: list(pool.map(fn, [value] * JOBS)),
}


def counts(values):
    """Of references to each value, and to each of its items."""
    return [
        [sys.getrefcount(part) for part in (value, *([] if type(value) is bytes else value))]
        for value in values
    ]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_arguments_that_come_back_as_results(pool, form, wrapper):
    values = [make() for make in FRESH.values()]
    before = counts(values)
    for index in range(len(values)):
        FORMS[form](pool, WRAPPERS[wrapper](identity), values[index])
    assert pool.join(PATIENCE)
    assert pool.stats().completed == JOBS * len(values)
    assert values == [make() for make in FRESH.values()]
    once_collected(lambda: counts(values) == before)


@pytest.mark.parametrize("kind", FRESH)
def test_results_that_a_worker_has_made(pool, kind):
    made_here = [FRESH[kind]()]
    results = [pool.submit(FRESH[kind]).result(), *pool.map(lambda _: FRESH[kind](), range(3))]
    assert results == made_here * 4
    once_collected(lambda: counts(results) == counts(made_here) * 4)
