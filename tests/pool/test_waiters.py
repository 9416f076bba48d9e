"""Many threads that wait at once, and are woken together."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ewp
from support import PATIENCE, identity, needs_fork, run_script


@pytest.mark.parametrize("timeouts", [[None], [1e-5, 1e-4, 3e-4, None]], ids=str)
def test_each_waiter_is_woken_though_others_give_up(pool, timeouts):
    def client(number):
        timeout = timeouts[number % len(timeouts)]
        for turn in range(200):
            future = pool.submit(identity, turn)
            try:
                assert future.result(timeout) == turn
            except TimeoutError:
                assert timeout is not None
        return number

    with ThreadPoolExecutor(48) as clients:
        assert list(clients.map(client, range(48))) == list(range(48))


def test_no_waiter_depends_on_what_another_does_next():
    future, all_woken = ewp.Future(), threading.Barrier(32)

    def client(_number):
        future.result()
        return all_woken.wait(PATIENCE)

    with ThreadPoolExecutor(32) as clients:
        places = clients.map(client, range(32))
        threading.Timer(0.05, future.set_result, [None]).start()
        assert sorted(places) == list(range(32))


@needs_fork
def test_a_waiter_that_a_fork_left_behind_holds_up_no_other():
    done = run_script("""
        import os, threading, time, warnings, ewp
        warnings.simplefilter("ignore")
        future = ewp.Future()
        threading.Thread(target=future.result).start()
        time.sleep(0.05)
        if os.fork():
            print(os.wait()[1])
        else:
            threading.Thread(target=future.result).start()
            time.sleep(0.05)
        future.set_result(None)
    """)
    assert (done.stdout, done.stderr) == ("0\n", "")
