"""Random stacks of wrappers over random failures."""

import functools
import random
import time
from collections import Counter
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ewp
from ewp.wrappers._keys import shared_keys
from support import PATIENCE, assert_balanced, eventually


def plain(fn):
    return functools.wraps(fn)(lambda *args: fn(*args))


# Each takes the function, a key that is this layer's own, and a log.
LAYERS = {
    "retry": lambda fn, key, log: ewp.retry(2, backoff=0)(fn),
    "retry later": lambda fn, key, log: ewp.retry(2, on=OSError, backoff=0.0002)(fn),
    "timeout": lambda fn, key, log: ewp.timeout(PATIENCE)(fn),
    "deadline": lambda fn, key, log: ewp.deadline(datetime.now() + timedelta(days=1))(fn),
    "missed": lambda fn, key, log: ewp.deadline(datetime.now() - timedelta(days=1))(fn),
    "no_overlap": lambda fn, key, log: ewp.no_overlap(key)(fn),
    "unique": lambda fn, key, log: ewp.unique(key)(fn),
    "limit": lambda fn, key, log: ewp.limit(key, concurrency=2, rate=2, per=0.0005)(fn),
    "breaker": lambda fn, key, log: ewp.circuit_breaker(2, 1000)(fn),
    "on_result": lambda fn, key, log: ewp.on_result(log, lambda e: log(type(e)))(fn),
    "priority": lambda fn, key, log: ewp.priority(ewp.Priority.LOW)(fn),
    "chain": lambda fn, key, log: ewp.chain(fn, fn),
    "pipeline": lambda fn, key, log: ewp.pipeline(abs, fn),
    "plain": lambda fn, key, log: plain(fn),
}
ERRORS = [None, None, OSError, KeyError, StopIteration, SystemExit, ewp.Duplicate]


def build(names, fn, log, layers=LAYERS):
    for name in names:
        fn = layers[name](fn, object(), log)
    return fn


def story(names, script, call):
    """All that can be seen of three calls in a row."""
    log, errors = [], iter(script)

    def work(number):
        log.append(("call", number, ewp.current_job().attempt))
        if error := next(errors, None):
            raise error
        return number + 1

    fn = build(["priority", *names], work, log.append)
    for number in range(3):
        try:
            log.append(("value", call(fn, number)))
        except (Exception, SystemExit) as error:
            log.append(("error", type(error)))
    return log


@settings(max_examples=300)
@given(st.lists(st.sampled_from(list(LAYERS)), max_size=6), st.lists(st.sampled_from(ERRORS)))
def test_pooled_and_direct_calls_agree(names, script):
    with ewp.Pool(2) as pool:
        pooled = story(names, script, lambda fn, n: pool.submit(fn, n).result(PATIENCE))
    assert pooled == story(names, script, lambda fn, n: fn(n))
    assert_balanced(pool)


HASTY = {
    "short timeout": lambda fn, key, log: ewp.timeout(0.001)(fn),
    "window": lambda fn, key, log: ewp.unique(lambda n: (key, n % 20), window=0.001)(fn),
    "hot key": lambda fn, key, log: ewp.no_overlap(lambda n: (key, n % 2))(fn),
}


@pytest.mark.parametrize("seed", range(40))
def test_each_job_ends_once_whatever_races(seed):
    choices, layers, before = random.Random(seed), LAYERS | HASTY, len(shared_keys)
    inside, overlaps, endings, failures = set(), [], Counter(), []

    def work(number):
        if number % 3 in inside:
            overlaps.append(number)
        inside.add(number % 3)
        time.sleep(0.002 if number % 16 == 0 else 0)
        inside.discard(number % 3)
        if error := ERRORS[number % len(ERRORS)]:
            raise error
        return number

    guarded = ewp.no_overlap(lambda number: (seed, number % 3))(work)
    names = [*LAYERS, *HASTY, *HASTY]
    stacks = [build(choices.sample(names, 4), guarded, id, layers) for _ in range(4)]
    pool = ewp.Pool(choices.choice([1, 4]), on_error=lambda error, job: failures.append(job))
    futures = []
    for number in range(120):
        fn, delay = choices.choice(stacks), choices.choice([None, None, 0, 0.001])
        future = pool.submit(fn, number) if delay is None else pool.submit_after(delay, fn, number)
        future.add_done_callback(lambda _, number=number: endings.update([number]))
        futures.append(future)
        if choices.random() < 0.2:
            time.sleep(0)
            getattr(choices.choice(futures), choices.choice(["cancel", "interrupt"]))()
    if seed % 4 == 0:
        pool.terminate()
    assert pool.join(PATIENCE)
    pool.shutdown()
    assert_balanced(pool)
    assert endings == Counter(range(120))
    assert pool.stats().cancelled == sum(future.cancelled() for future in futures)
    assert pool.stats().failed == len(set(failures)) == len(failures)
    assert not overlaps
    eventually(lambda: len(shared_keys) <= before)
