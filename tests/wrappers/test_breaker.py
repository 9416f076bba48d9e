import pytest

import ewp
from ewp import CircuitOpen, JobTimeout, circuit_breaker
from support import PATIENCE, identity, throw


@pytest.fixture
def pool(make_pool, clock):
    return make_pool(4, clock=clock)


@pytest.fixture
def outcome(pool):
    def outcome(fn, *args):
        future = pool.submit(fn, *args)
        return type(future.exception()) if future.exception(PATIENCE) else future.result()

    return outcome


def test_only_failures_in_a_row_open_it(call, scripted):
    script = scripted(OSError(), "fine", OSError(), OSError(), "never")
    fn = circuit_breaker(2)(script)
    with pytest.raises(OSError):
        call(fn)
    assert call(fn) == "fine"
    for kind in (OSError, OSError, CircuitOpen, CircuitOpen):
        with pytest.raises(kind):
            call(fn)
    assert len(script.calls) == 4


def test_one_probe_closes_it(pool, outcome, clock, gate, stuck):
    breaker = circuit_breaker(1, 30)
    assert outcome(breaker(throw), OSError()) is OSError
    clock.advance(29)
    assert outcome(breaker(identity), 1) is CircuitOpen
    clock.advance(1)
    probe = pool.submit(breaker(stuck))
    stuck.arrived()
    assert outcome(breaker(identity), 1) is CircuitOpen
    gate.set()
    assert probe.result(PATIENCE) == "late"
    assert outcome(breaker(identity), 1) == 1


def test_a_failed_probe_starts_another_cooldown(outcome, clock, scripted):
    fn = circuit_breaker(2, 30)(scripted(OSError(), OSError(), OSError(), "fine"))
    assert [outcome(fn), outcome(fn)] == [OSError] * 2
    clock.advance(30)
    assert [outcome(fn), outcome(fn)] == [OSError, CircuitOpen]
    clock.advance(30)
    assert outcome(fn) == "fine"


def test_a_cancelled_probe_makes_way_for_another(pool, outcome, clock, settle):
    breaker = circuit_breaker(1, 30)
    outcome(breaker(throw), OSError())
    clock.advance(30)
    probe = pool.submit(breaker(ewp.retry()(throw)), OSError())
    settle(pool, 1)
    assert probe.cancel()
    assert outcome(breaker(identity), 1) == 1


def test_a_probe_that_hangs_does_not_keep_it_open(pool, outcome, clock, stuck):
    breaker = circuit_breaker(1, 30)
    outcome(breaker(throw), OSError())
    clock.advance(30)
    probe = pool.submit(breaker(ewp.timeout(1)(stuck)))
    stuck.arrived()
    clock.advance(1)
    assert isinstance(probe.exception(PATIENCE), JobTimeout)
    clock.advance(30)
    assert outcome(breaker(identity), 1) == 1


def test_a_success_from_before_does_not_close_it(pool, outcome, gate, stuck):
    breaker = circuit_breaker(1)
    early = pool.submit(breaker(stuck))
    stuck.arrived()
    outcome(breaker(throw), OSError())
    gate.set()
    early.result(PATIENCE)
    assert outcome(breaker(identity), 1) is CircuitOpen


@pytest.mark.parametrize("inner", [identity, ewp.no_overlap(), ewp.unique(identity)])
def test_jobs_that_were_queued_fail_fast_too(timed_pool, scripted, inner):
    script = scripted(OSError())
    fn = circuit_breaker(2)(inner(ewp.retry(1)(script)))
    timed_pool.pause()
    futures = [timed_pool.submit(fn, number) for number in range(5)]
    timed_pool.resume()
    assert [type(f.exception(PATIENCE)) for f in futures] == [OSError] * 2 + [CircuitOpen] * 3


def test_other_errors_do_not_count(outcome):
    fn = circuit_breaker(1, on=OSError)(throw)
    kinds = [KeyError, ewp.Duplicate, OSError]
    assert [outcome(fn, kind()) for kind in [*kinds, KeyError]] == [*kinds, CircuitOpen]


@pytest.mark.parametrize("form", ["calls", "chain", "children", "time limit"])
def test_what_the_probe_calls_is_let_through(pool, outcome, clock, scripted, form):
    breaker = circuit_breaker(1)
    inner = breaker(scripted(OSError(), 1))
    bodies = {
        "calls": lambda: inner() * inner(),
        "chain": ewp.chain(inner, inner),
        "children": lambda: pool.submit(inner).result() * max(pool.map(inner, [0])),
        "time limit": lambda: ewp.timeout(60)(inner)(),
    }
    outer = breaker(bodies[form])
    assert [outcome(outer), outcome(outer)] == [OSError, CircuitOpen]
    clock.advance(30)
    assert [outcome(outer), outcome(inner)] == [1, 1]


def test_a_child_that_outlives_a_failed_probe_counts_by_itself(pool, outcome, clock):
    breaker, children = circuit_breaker(1), []

    def leave_a_child():
        children.append(pool.submit_after(31, breaker(throw), KeyError()))
        raise OSError

    assert outcome(breaker(throw), OSError()) is OSError
    clock.advance(30)
    assert outcome(breaker(leave_a_child)) is OSError
    clock.advance(31)
    assert type(children[0].exception(PATIENCE)) is KeyError
    assert outcome(breaker(identity), 1) is CircuitOpen


def test_an_open_circuit_names_its_cause(call):
    fn = ewp.retry(backoff=0)(circuit_breaker(1)(throw))
    with pytest.raises(CircuitOpen, match="after OSError: no route"):
        call(fn, OSError("no route"))


def test_a_cooldown_does_not_reach_into_another_clock(outcome):
    breaker = circuit_breaker(1)
    with pytest.raises(OSError):
        breaker(throw)(OSError())
    assert outcome(breaker(identity), 1) == 1


def test_an_inner_circuits_refusal_of_a_waiting_job_is_no_failure(pool, outcome):
    site, host = circuit_breaker(2), circuit_breaker(1)
    fn = site(host(ewp.limit(concurrency=1)(throw)))
    pool.pause()
    futures = [pool.submit(fn, OSError()) for _ in range(5)]
    pool.resume()
    assert [type(future.exception(PATIENCE)) for future in futures] == [OSError] + [CircuitOpen] * 4
    assert outcome(site(identity), 1) == 1
