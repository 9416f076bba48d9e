"""Which job a Duplicate discards, and which it fails."""

import contextlib
import functools
import gc
from types import GeneratorType, SimpleNamespace

import pytest

import ewp
from ewp import Duplicate, retry, unique
from support import PATIENCE, identity, noop, throw


def decorated(fn):
    return functools.wraps(fn)(lambda *args: fn(*args))


def with_cleanup(job, call):
    try:
        return (yield call)
    finally:
        yield ewp.Call(noop)


@pytest.fixture
def taken():
    """A wrapper whose key is held."""
    locker = ewp.MemoryLocker()
    lease = locker.try_acquire(("unique", "key"))
    yield unique("key", locker=locker)
    lease.release()


OUTSIDE = [
    identity,
    decorated,
    retry(),
    ewp.timeout(PATIENCE),
    lambda fn: decorated(decorated(fn)),
    lambda fn: functools.partial(decorated(fn)),
    lambda fn: decorated(retry()(decorated(fn))),
    lambda fn: decorated(ewp.timeout(PATIENCE)(decorated(fn))),
    lambda fn: ewp.chain(noop, decorated(fn)),
    lambda fn: ewp.wrap(fn, with_cleanup),
    type("Partial", (functools.partial,), {}),
]


def endings(pool):
    assert pool.join(PATIENCE)
    stats = pool.stats()
    return stats.discarded, stats.failed


@pytest.mark.parametrize("outside", OUTSIDE)
def test_a_job_is_discarded_by_its_own_wrapper(pool, taken, logged, outside):
    pool.enqueue(outside(taken(noop)))
    assert (endings(pool), logged()) == ((1, 0), [])


def test_a_decorated_method_is_discarded(pool, taken, logged):
    class Service:
        @decorated
        @taken
        def sync(self):
            pass

        @taken
        def __call__(self):
            pass

    pool.enqueue(Service().sync)
    pool.enqueue(Service())
    assert (endings(pool), logged()) == ((2, 0), [])


@pytest.mark.parametrize("outside", [*OUTSIDE, unique()])
@pytest.mark.parametrize("through", ["a call", "a future"])
def test_the_duplicate_of_another_job_is_a_failure(make_pool, taken, outside, through):
    errors = []
    pool = make_pool(on_error=lambda error, _job: errors.append(type(error)))

    def parent():
        taken(noop)() if through == "a call" else pool.submit(taken(noop)).result()

    pool.enqueue(outside(parent))
    assert (endings(pool), errors) == ((through == "a future", 1), [Duplicate])


@pytest.mark.parametrize("outside", [functools.partial, decorated])
def test_a_function_that_wraps_itself_with_a_taken_key_fails(pool, taken, logged, outside):
    def crawl():
        taken(crawl)()

    pool.enqueue(outside(crawl))
    assert (endings(pool), len(logged())) == ((0, 1), 1)


@pytest.mark.parametrize("outside", [identity, decorated])
def test_a_function_that_calls_itself_with_a_taken_key_fails(pool, logged, outside):
    @outside
    @unique()
    def crawl():
        crawl()

    pool.enqueue(crawl)
    assert (endings(pool), len(logged())) == ((0, 1), 1)


def test_a_group_sees_only_the_failure(pool, taken):
    with pool.group() as group:
        group.submit(taken(noop))
    with pytest.raises(ExceptionGroup) as caught, pool.group() as group:
        group.submit(lambda: taken(noop)())
    assert [type(error) for error in caught.value.exceptions] == [Duplicate]


def test_on_result_sees_only_the_failure(call, taken):
    seen, error = [], Duplicate()
    watched = ewp.on_result(failure=seen.append)
    for fn in (taken(noop), decorated(taken(noop)), functools.partial(throw, error)):
        with pytest.raises(Duplicate):
            call(watched(fn))
    assert seen == [error]


def test_a_circle_of_decorators_is_left(pool, taken):
    def job():
        taken(noop)()

    job.__wrapped__ = job
    assert isinstance(pool.submit(job).exception(PATIENCE), Duplicate)
    assert endings(pool) == (0, 1)


class OwnLocker(ewp.MemoryLocker):
    """The wrappers ask it as they would a shared one."""


@pytest.mark.parametrize("outside", [identity, decorated, retry(on=ConnectionError)])
@pytest.mark.parametrize("kind", [ewp.MemoryLocker, OwnLocker])
def test_a_retry_is_no_duplicate_of_its_first_attempt(timed_pool, scripted, kind, outside):
    def call(fn):
        return timed_pool.submit(fn).result(PATIENCE)

    fetch = outside(unique(window=60, locker=kind())(noop))
    store = scripted(OSError(), "stored")
    assert call(retry(backoff=0)(ewp.chain(fetch, store))) == "stored"
    with pytest.raises(Duplicate):
        call(fetch)


@pytest.mark.parametrize("kind", [ewp.MemoryLocker, OwnLocker])
@pytest.mark.parametrize("where", ["inside", "between", "around the second"])
def test_only_a_retry_around_the_first_call_passes_its_window(call, scripted, kind, where):
    once, again = unique("key", window=60, locker=kind()), retry(on=OSError, backoff=0)
    send, flaky = scripted("sent"), scripted(OSError(), None)
    steps = {
        "inside": [once(ewp.chain(again(flaky), send)), once(send)],
        "between": [once(send), again(flaky), once(send)],
        "around the second": [once(send), again(ewp.chain(flaky, once(send)))],
    }
    with pytest.raises(Duplicate):
        call(ewp.chain(*steps[where]))
    assert len(send.calls) == 1


@pytest.mark.parametrize("kind", [ewp.MemoryLocker, OwnLocker])
def test_each_retry_passes_the_window_once(call, scripted, kind):
    send = scripted("sent", OSError(), "sent")
    once = unique("key", window=60, locker=kind())(send)
    with pytest.raises(Duplicate):
        call(retry(backoff=0)(ewp.chain(once, scripted(OSError(), None), once)))
    assert len(send.calls) == 3


@pytest.mark.parametrize("kind", [ewp.MemoryLocker, OwnLocker])
def test_a_retry_between_two_plain_decorators_passes_its_window(call, scripted, kind):
    fetch = decorated(unique(window=60, locker=kind())(noop))
    job = retry(backoff=0)(ewp.chain(fetch, scripted(OSError(), "stored")))
    assert call(ewp.on_result()(decorated(job))) == "stored"


@pytest.mark.parametrize("kind", [ewp.MemoryLocker, OwnLocker])
def test_a_retry_passes_the_window_of_its_late_call(timed_pool, clock, stuck, gate, settle, kind):
    fn = ewp.timeout(1)(decorated(unique(window=60, locker=kind())(stuck)))
    future = timed_pool.submit(retry(backoff=0)(fn))
    stuck.arrived()
    clock.advance(1)
    settle(timed_pool, 1)
    gate.set()
    assert future.result(PATIENCE) == "late"


def test_a_refusal_that_outlasts_the_window_does_not_discard_the_retry(
    timed_pool, clock, settle, scripted
):
    lease, refusal = ewp.MemoryLocker().try_acquire("key"), ewp.Future()
    answers = iter([lease, refusal, lease])
    locker = SimpleNamespace(try_acquire=lambda key: next(answers))
    once = unique(window=60, locker=locker)(noop)
    future = timed_pool.submit(retry(backoff=0)(ewp.chain(once, scripted(OSError(), None))))
    settle(timed_pool, 1)
    clock.advance(61)
    refusal.set_result(None)
    assert future.exception(PATIENCE) is None


@pytest.mark.parametrize("is_stacked", [False, True])
def test_a_duplicate_that_is_being_refused_does_not_discard_the_retry(
    timed_pool, clock, settle, scripted, is_stacked
):
    keys, refusal = ewp.MemoryLocker(), ewp.Future()
    locker = SimpleNamespace(try_acquire=lambda key: keys.try_acquire(key) or refusal)
    once = unique(window=60, locker=locker)(unique(locker=locker)(noop) if is_stacked else noop)
    future = timed_pool.submit(retry(backoff=1)(ewp.chain(once, scripted(OSError(), None))))
    settle(timed_pool, 1)
    duplicate = timed_pool.submit(once)
    clock.advance(1)
    settle(timed_pool, 2)
    refusal.set_result(None)
    assert future.exception(PATIENCE) is None
    assert isinstance(duplicate.exception(PATIENCE), Duplicate)


def test_a_retry_does_not_join_another_job_that_holds_its_key(timed_pool, clock, settle, scripted):
    def cached(job, inner):
        yield 0

    locker = ewp.MemoryLocker()
    fetch = unique("key", window=60, locker=locker)(ewp.wrap(noop, cached))
    future = timed_pool.submit(retry(backoff=1)(ewp.chain(fetch, scripted(OSError(), None))))
    settle(timed_pool, 1)
    lease = locker.try_acquire(("unique", "key"))  # no call has started, so no window has
    clock.advance(1)
    assert isinstance(future.exception(PATIENCE), Duplicate)
    lease.release()


def test_a_window_keeps_no_steps_of_failed_attempts(call):
    def poll(job, inner):
        yield inner
        if job.attempt < 50:
            raise OSError
        gc.collect()
        generators = [thing for thing in gc.get_objects() if type(thing) is GeneratorType]
        return [generator.__name__ for generator in generators].count("poll")

    once = unique(window=60, locker=ewp.MemoryLocker())(noop)
    assert call(retry(50, backoff=0)(ewp.wrap(once, poll))) == 1


def test_steps_that_skip_a_duplicate_are_no_retry(call):
    sent = []

    def each(job, inner):
        for item in "aaab":
            with contextlib.suppress(Duplicate):
                yield ewp.Call(inner.fn, item)

    call(ewp.wrap(unique(identity, window=60, locker=ewp.MemoryLocker())(sent.append), each))
    assert sent == ["a", "b"]


@pytest.mark.parametrize("windows", [(60, None), (None, 60)])
def test_stacked_uniques_run_their_job_and_keep_the_longer_window(call, windows):
    locker = ewp.MemoryLocker()
    outer, inner = (unique(window=window, locker=locker) for window in windows)
    fn = outer(inner(identity))
    assert call(fn, 1) == 1
    with pytest.raises(Duplicate):
        call(fn, 2)


@pytest.mark.parametrize("windows", [(60, None), (None, 60)])
def test_stacked_uniques_keep_a_shared_key_from_other_processes(call, scripted, windows):
    locker = OwnLocker()
    outer, inner = (unique("key", window=window, locker=locker) for window in windows)
    leases = []
    rival = outer(inner(lambda: leases.append(locker.try_acquire(("unique", "key")))))
    call(retry(backoff=0)(ewp.chain(rival, scripted(OSError(), None))))
    assert [*leases, locker.try_acquire(("unique", "key"))] == [None] * 3


@pytest.mark.parametrize("windows", [(60, None), (None, 60), (60, 60)])
def test_a_retry_that_had_no_lease_does_not_lengthen_its_window(timed_pool, clock, settle, windows):
    answers = iter([ewp.MemoryLocker().try_acquire("key")])
    locker = SimpleNamespace(try_acquire=lambda key: next(answers, None))
    outer, inner = (unique("key", window=window, locker=locker) for window in windows)
    runs = []
    steps = ewp.chain(outer(inner(lambda: runs.append(1))), lambda: throw(OSError()))
    future = timed_pool.submit(retry(attempts=3, backoff=40)(steps))
    for _ in range(2):
        settle(timed_pool, 1)
        clock.advance(40)
    assert isinstance(future.exception(PATIENCE), Duplicate)
    assert len(runs) == 2


def test_calls_that_a_decorator_repeats_are_duplicates(call):
    sent = []
    send = unique(identity, window=60, locker=ewp.MemoryLocker())(sent.append)

    @functools.wraps(send)
    def send_each(items):
        for item in items:
            with contextlib.suppress(Duplicate):
                send(item)

    call(retry()(send_each), "aab")
    assert sent == ["a", "b"]
