from concurrent.futures import CancelledError
from functools import reduce

import pytest

import ewp
from ewp import Priority, chain, on_result, pipeline, priority, retry
from support import PATIENCE, identity, noop, throw


def test_a_chain_gives_each_step_the_arguments(call, scripted):
    first, second = scripted(1), scripted(2)
    assert call(chain(first, second), "a", b=3) == 2
    assert first.calls == second.calls == [(("a",), {"b": 3})]


def test_a_pipeline_passes_values_on(call):
    assert call(pipeline(int, lambda n: (n, n), sum), "11", base=2) == 6


@pytest.mark.parametrize("join", [chain, pipeline])
def test_the_first_error_stops_it(call, scripted, join):
    last = scripted("never")
    with pytest.raises(OSError):
        call(join(noop, scripted(OSError()), last))
    assert not last.calls


@pytest.mark.parametrize("join", [chain, pipeline])
def test_a_step_retries_alone_and_holds_no_worker(timed_pool, clock, scripted, settle, join):
    first, second = scripted(1), scripted(OSError(), 2)
    future = timed_pool.submit(join(first, retry()(second), lambda *_: ewp.current_job().attempt))
    settle(timed_pool, 1)
    assert timed_pool.submit(identity, 5).result(PATIENCE) == 5
    clock.advance(1)
    assert future.result(PATIENCE) == 1
    assert (len(first.calls), len(second.calls), timed_pool.stats().pushed) == (1, 2, 2)


def test_a_step_holds_its_key_only_while_it_runs(pool, stuck):
    pool.submit(chain(ewp.no_overlap("key")(noop), stuck))
    stuck.arrived()
    assert pool.submit(ewp.no_overlap("key")(identity), 1).result(PATIENCE) == 1


def test_a_chain_is_its_own_default_key(pool, stuck):
    pool.submit(ewp.unique()(chain(noop, stuck)))
    assert pool.submit(ewp.unique()(chain(noop, int))).result(PATIENCE) == 0


def test_an_interrupt_stops_a_chain_between_steps(pool, gate, stuck, scripted):
    last = scripted("never")
    future = pool.submit(chain(stuck, last))
    stuck.arrived()
    future.interrupt()
    gate.set()
    assert pool.join(PATIENCE)
    assert future.cancelled()
    assert not last.calls


def test_a_chain_is_named_after_its_steps():
    assert retry()(pipeline(noop, identity)).__name__ == "pipeline(noop, identity)"


def test_the_name_of_a_folded_pipeline_stays_short(call):
    folded = reduce(pipeline, [abs] * 2_000)
    assert len(folded.__name__) < 1_100
    assert call(folded, -1) == 1


def test_on_result_sees_the_outcome_and_passes_it_on(call, scripted):
    values, errors, error = [], [], OSError()
    fn = on_result(values.append, errors.append)(scripted(1, error, CancelledError()))
    assert call(fn) == 1
    for kind in (OSError, CancelledError):
        with pytest.raises(kind):
            call(fn)
    assert (values, errors) == ([1], [error])


def test_a_callback_that_raises_is_reported(call, scripted, logged):
    fn = on_result(lambda _: throw(KeyError()), lambda _: 1 / 0)(scripted(1, OSError()))
    assert call(fn) == 1
    with pytest.raises(OSError):
        call(fn)
    assert [type(error) for error in logged()] == [KeyError, ZeroDivisionError]


def test_a_timeout_is_told_at_once_to_a_callback_that_retries(call, stuck, scripted):
    tell = scripted(OSError(), None)
    fn = on_result(failure=retry(backoff=0.001)(tell))(ewp.timeout(0.02)(stuck))
    with pytest.raises(ewp.JobTimeout):
        call(fn)
    assert len(tell.calls) == 2


def started_order(pool, jobs):
    order = []
    pool.pause()
    for wrapper, label in jobs:
        pool.enqueue(wrapper(order.append), label)
    pool.resume()
    assert pool.join(PATIENCE)
    return order


@pytest.mark.parametrize("outer", [identity, retry(), ewp.unique(identity), chain])
def test_higher_priorities_start_first(timed_pool, outer):
    jobs = [(lambda fn, p=level: outer(priority(p)(fn)), level) for level in Priority]
    assert started_order(timed_pool, jobs) == [Priority.HIGH, Priority.NORMAL, Priority.LOW]


def test_the_outer_priority_counts(timed_pool):
    def demoted(fn):
        return priority(Priority.LOW)(priority(Priority.HIGH)(fn))

    assert started_order(timed_pool, [(demoted, 1), (identity, 2)]) == [2, 1]


def test_no_priority_is_starved(timed_pool):
    jobs = [(priority(level), level) for level in Priority for _ in range(500)]
    first = started_order(timed_pool, jobs)[:200]
    counts = [first.count(level) for level in Priority]
    assert 0 < counts[0] <= counts[1] < counts[2]
