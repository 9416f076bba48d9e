"""Long runs of one tiny function, whose jobs borrow the pool's references when there is no GIL."""

import contextvars
import sys
import weakref

import pytest

import ewp
from support import PATIENCE, eventually, once_collected

RUN = 20_000
request = contextvars.ContextVar("request", default=None)


class Request:
    pass


def function_that_notes(seen):
    """Not a closure, as those are never lent."""
    return eval("lambda *_: seen.append(request.get())", {"seen": seen, "request": request})


def submit_as(value, submit, *call):
    def run():
        request.set(value)
        for _ in range(RUN):
            submit(*call)

    contextvars.Context().run(run)


@pytest.mark.parametrize("arguments", [(), (1,)])
@pytest.mark.parametrize("form", ["enqueue", "submit"])
def test_each_job_has_its_own_submitters_context(make_pool, form, arguments):
    pool, seen = make_pool(1), []
    note = function_that_notes(seen)
    for value in ("first", "second", "first"):
        submit_as(value, getattr(pool, form), note, *arguments)
    contextvars.Context().run(pool.enqueue, note)
    assert pool.join(PATIENCE)
    assert seen == ["first"] * RUN + ["second"] * RUN + ["first"] * RUN + [None]


def test_the_function_and_context_are_freed_while_the_pool_lives_on(pool):
    pool.submit_after(3600, int)
    value, fn = Request(), eval("lambda: None", {})
    watched = [weakref.ref(value), weakref.ref(fn)]
    submit_as(value, pool.enqueue, fn)
    del value, fn
    once_collected(lambda: not any(ref() for ref in watched))


@pytest.mark.parametrize("arguments", [(), (1,)])
def test_jobs_that_are_handed_back_keep_references_in_balance(arguments):
    fn = eval("lambda *_: None", {})
    before = sys.getrefcount(fn)
    pool = ewp.Pool(capacity=None)
    submit_as(None, pool.enqueue, fn, *arguments)
    pool.pause()
    submit_as(None, pool.enqueue, fn, *arguments)
    unstarted = pool.terminate().unstarted
    assert len(unstarted) >= RUN
    assert {(job.fn, job.args) for job in unstarted} == {(fn, arguments)}
    del unstarted
    eventually(lambda: sys.getrefcount(fn) == before)
