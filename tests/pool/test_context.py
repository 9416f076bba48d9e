"""What a job finds around it: context variables, and itself."""

import contextvars
import weakref

import pytest

import ewp
from support import PATIENCE, eventually, occupy, run_script, throw

user = contextvars.ContextVar("user", default="nobody")


def as_user(name, fn, *args):
    def call():
        user.set(name)
        return fn(*args)

    return contextvars.Context().run(call)


def swap_user():
    before = user.get()
    user.set("intruder")
    return before


def test_a_job_gets_the_context_as_it_was_at_submit(pool):
    def submit_then_change():
        future = pool.submit(swap_user)
        user.set("later")
        pool.resume()
        return future.result(), user.get()

    pool.pause()
    assert as_user("ann", submit_then_change) == ("ann", "later")


def test_nothing_leaks_to_the_next_job(make_pool):
    pool = make_pool(1)
    pool.pause()
    futures = as_user("ann", lambda: [pool.submit(swap_user), pool.submit(swap_user)])
    futures += [contextvars.Context().run(pool.submit, swap_user) for _ in range(2)]
    futures[2].add_done_callback(lambda _: user.set("callback"))
    futures += [as_user("bob", pool.submit, swap_user)]
    pool.resume()
    assert [f.result() for f in futures] == ["ann", "ann", "nobody", "nobody", "bob"]


def test_a_child_on_its_parents_thread_has_its_own_copy(make_pool):
    pool = make_pool(1)
    parent = as_user("ann", pool.submit, lambda: (pool.submit(swap_user).result(), user.get()))
    assert parent.result() == ("ann", "ann")


def test_a_job_can_copy_its_context_and_reset_variables(pool):
    def job():
        token = user.set("inner")
        copy = contextvars.copy_context()
        user.reset(token)
        return copy[user], user.get()

    assert as_user("ann", pool.submit, job).result() == ("inner", "ann")


def test_a_finalizer_may_set_a_variable_in_the_middle_of_a_submit():
    result = run_script("""
        import contextvars, gc, ewp
        variable = contextvars.ContextVar("variable")
        class Garbage:
            def __init__(self): self.cycle = self
            def __del__(self): variable.set(["new"])
        variable.set(["new"])
        with ewp.Pool(1) as pool:
            for turn in range(2000):
                gc.set_threshold(turn % 7 + 1)
                Garbage()
                assert pool.submit(variable.get).result() == ["new"]
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_an_idle_worker_keeps_no_variable(pool):
    value = {"secret"}
    reference = weakref.ref(value)
    as_user(value, pool.submit, int).result()
    del value
    eventually(lambda: reference() is None)


def test_current_job_describes_the_job_and_raises_outside_one(pool):
    job = pool.submit(lambda *_, **__: ewp.current_job(), 1, key=2).result()
    assert (job.args, job.kwargs, job.attempt, job.resource) == ((1,), {"key": 2}, 1, None)
    assert not job.token.cancelled
    with pytest.raises(RuntimeError, match="outside a job"):
        ewp.current_job()


def test_interrupting_a_future_fires_only_its_own_token(pool, gate):
    def cooperate():
        token = ewp.current_job().token
        token.wait(PATIENCE)
        token.check()

    (other,) = occupy(pool, gate, 1)
    future = pool.submit(cooperate)
    eventually(future.running)
    assert not future.cancel()
    future.interrupt()
    eventually(future.cancelled)
    assert other.running()


@pytest.mark.parametrize("fn", [throw, ewp.retry(1)(throw)], ids=["plain", "wrapped"])
def test_on_error_sees_the_failed_jobs_context(make_pool, gate, fn):
    seen = []
    pool = make_pool(1, on_error=lambda *_: seen.append(user.get()))
    as_user("first", occupy, pool, gate, 1)
    as_user("second", pool.submit, fn, ValueError())
    gate.set()
    assert pool.join(PATIENCE)
    assert seen == ["second"]
