import math
import sys
import threading
from concurrent.futures import CancelledError
from datetime import timedelta

import pytest

import ewp
from ewp import CancelToken
from ewp._core import system_clock
from support import PATIENCE, eventually, identity, noop, run_script


def test_a_token_fires_once():
    token, calls = CancelToken(), []
    token.on_cancel(lambda: calls.append("before"))
    token.on_cancel(lambda: calls.append("taken off"))()
    token.check()
    assert (token.cancelled, token.remaining, token.wait(0.001)) == (False, None, False)
    token.cancel()
    token.cancel()
    token.on_cancel(lambda: calls.append("after"))
    assert (token.cancelled, token.remaining, token.wait()) == (True, 0, True)
    assert calls == ["before", "after"]
    with pytest.raises(CancelledError):
        token.check()


def test_every_waiter_wakes(pool):
    token = CancelToken()
    futures = [pool.submit(token.wait, PATIENCE) for _ in range(4)]
    token.cancel()
    assert all(future.result(PATIENCE) for future in futures)


def test_a_token_with_a_timeout():
    hours = CancelToken(timedelta(hours=100)).remaining / 3600
    assert 99.9 < hours <= 100
    assert CancelToken(0).cancelled
    assert CancelToken(0.01).wait(PATIENCE)
    told = threading.Event()
    CancelToken(0.01).on_cancel(told.set)
    assert told.wait(PATIENCE)


def test_a_token_has_a_timer_only_while_somebody_listens():
    before, token = system_clock.pending, CancelToken(1000)
    token.on_cancel(noop)()
    assert system_clock.pending <= before
    token.on_cancel(noop)
    token.cancel()
    assert system_clock.pending <= before


def test_a_callback_that_raises_stops_no_other(logged):
    token, calls = CancelToken(), []
    token.on_cancel(lambda: 1 / 0)
    token.on_cancel(lambda: calls.append(1))
    token.cancel()
    assert (calls, [type(error) for error in logged()]) == ([1], [ZeroDivisionError])


def test_bad_arguments():
    for value, kind in [(-1, ValueError), (math.nan, ValueError), ("1", TypeError)]:
        for method in (CancelToken, CancelToken().wait):
            with pytest.raises(kind, match="timeout"):
                method(value)
    with pytest.raises(TypeError, match="callback"):
        CancelToken().on_cancel(None)


@pytest.mark.parametrize("wrapper", [identity, ewp.retry(backoff=0), ewp.timeout(PATIENCE)])
@pytest.mark.parametrize("how", ["interrupt", "terminate"])
def test_a_job_that_heeds_its_token_counts_as_cancelled(pool, wrapper, how, logged):
    started = threading.Event()

    def fn():
        started.set()
        ewp.current_job().token.wait(PATIENCE)
        ewp.current_job().token.check()

    future = pool.submit(wrapper(fn))
    assert started.wait(PATIENCE)
    future.interrupt() if how == "interrupt" else pool.terminate()
    assert pool.join(PATIENCE)
    assert (future.cancelled(), pool.stats().cancelled, logged()) == (True, 1, [])


def is_closed(pool):
    return pool.try_submit(noop) is None


def test_stop_on_refuses_new_jobs_and_finishes_the_rest(make_pool, gate, stuck):
    token = CancelToken()
    pool = make_pool(1, stop_on=token)
    futures = [pool.submit(stuck, number) for number in range(2)]
    schedule = pool.every(1000, noop)
    token.cancel()
    assert is_closed(pool)
    assert not schedule.active
    gate.set()
    assert [future.result(PATIENCE) for future in futures] == [0, 1]


def test_stop_on_a_token_that_has_fired_or_will(make_pool):
    assert is_closed(make_pool(stop_on=CancelToken(0)))
    pool = make_pool(stop_on=CancelToken(0.01))
    eventually(lambda: is_closed(pool))


def test_stop_on_keeps_to_the_shutdown_timeout(make_pool, clock):
    token = CancelToken()
    pool = make_pool(stop_on=token, shutdown_timeout=5, clock=clock)
    future = pool.submit_after(100, identity, 1)
    token.cancel()
    clock.advance(5)
    assert pool.join(PATIENCE)
    assert future.cancelled()
    assert [job.args for job in pool.shutdown().unstarted] == [(1,)]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_the_first_signal_stops_the_pool_and_the_handlers_come_back(name):
    source = """
        import ewp, os, signal, sys

        def handlers():
            return [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]

        before = handlers()
        try:
            ewp.CancelToken.on_signals(signal.SIGINT, signal.SIGKILL)
        except OSError:
            assert handlers() == before
        earlier, token = ewp.CancelToken.on_signals(), ewp.CancelToken.on_signals()
        with ewp.Pool(stop_on=token) as pool:
            pool.enqueue(os.kill, os.getpid(), getattr(signal, sys.argv[1]))
            assert token.wait()
            assert not pool.try_enqueue(int)
        assert earlier.cancelled and handlers() == before
    """
    done = run_script(source, name)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_callback_that_is_a_coroutine_function_is_reported(logged):
    async def callback():
        pass

    token = ewp.CancelToken()
    token.on_cancel(callback)
    token.cancel()
    assert [type(error) for error in logged()] == [TypeError]


def test_a_late_callback_runs_here_and_now_whatever_a_subclass_does(make_pool):
    class Once(ewp.CancelToken):
        def cancel(self):
            assert not self.cancelled
            super().cancel()

    token = Once()
    token.cancel()

    def register(_number):
        for _ in range(2_000):
            ran_on = []
            token.on_cancel(lambda ran_on=ran_on: ran_on.append(threading.get_ident()))
            assert ran_on == [threading.get_ident()]

    list(make_pool(min_workers=4).map(register, range(4)))
