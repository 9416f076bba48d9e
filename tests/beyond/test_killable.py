import multiprocessing
import os
import time
from concurrent.futures import CancelledError
from concurrent.futures.process import BrokenProcessPool

import psutil
import pytest

import ewp
from beyond import elsewhere
from ewp import offload
from process.child import Child
from support import (
    PATIENCE,
    eventually,
    needs_fork,
    once_collected,
    run_script,
)

pebble = pytest.importorskip("pebble")
from ewp.integrations.killable import KillableExecutor  # noqa: E402

LATE_SCRIPT = """
import ewp
from ewp.integrations.killable import KillableExecutor
from process.scene import wait_for_exit

def say():
    print("late")

if __name__ == "__main__":
    pool = ewp.Pool()
    pool.enqueue(ewp.chain(wait_for_exit, ewp.offload(KillableExecutor(1))(say)))
"""

NESTED_SCRIPT = """
import multiprocessing
from ewp.integrations.killable import KillableExecutor

def child():
    global executor
    executor = KillableExecutor(1, idle_timeout=3600)
    executor.submit(int).result()

if __name__ == "__main__":
    process = multiprocessing.get_context("spawn").Process(target=child)
    process.start()
    process.join()
    print(process.exitcode)
"""


@pytest.fixture
def executor():
    executor = KillableExecutor(2)
    yield executor
    executor.terminate()


def pid_of_call(directory):
    return eventually(lambda: elsewhere.announced(directory))[0]


@pytest.mark.parametrize("endless", [elsewhere.spin, elsewhere.spin_in_c])
def test_a_timeout_kills_before_the_key_is_free(executor, timed_pool, clock, tmp_path, endless):
    future = timed_pool.submit(
        ewp.timeout(1)(ewp.no_overlap("a")(offload(executor)(endless))), tmp_path
    )
    pid = pid_of_call(tmp_path)
    successor = timed_pool.submit(ewp.no_overlap("a")(psutil.pid_exists), pid)
    clock.advance(1)
    assert isinstance(future.exception(PATIENCE), ewp.JobTimeout)
    assert successor.result(PATIENCE) is False


def test_terminating_the_pool_kills(executor, pool, tmp_path):
    future = pool.submit(offload(executor)(elsewhere.spin), tmp_path)
    pid = pid_of_call(tmp_path)
    assert not future.cancel()
    assert len(pool.terminate().running) == 1
    assert future.cancelled()
    eventually(lambda: not psutil.pid_exists(pid))


def test_a_kill_spares_other_calls(executor, tmp_path):
    (spinning := tmp_path / "spinning").mkdir()
    doomed = executor.submit(elsewhere.spin, spinning)
    spared = executor.submit(elsewhere.wait_for_go, tmp_path, "spared")
    cancelled = executor.submit(elsewhere.die)
    pid_of_call(spinning), pid_of_call(tmp_path)
    assert cancelled.cancel()
    doomed.interrupt()
    with pytest.raises(CancelledError):
        doomed.result(PATIENCE)
    (tmp_path / "go").touch()
    assert spared.result(PATIENCE) == "spared"


def test_terminating_the_executor_kills(executor, tmp_path):
    executor.submit(elsewhere.spin, tmp_path)
    pid = pid_of_call(tmp_path)
    executor.terminate()
    assert not psutil.pid_exists(pid)
    with pytest.raises(ewp.PoolClosed):
        executor.submit(os.getpid)


def test_ctrl_c_in_its_block_kills(executor, tmp_path):
    with pytest.raises(KeyboardInterrupt), executor:
        futures = [executor.submit(time.sleep, PATIENCE), executor.submit(elsewhere.spin, tmp_path)]
        futures.append(executor.submit(os.getpid))
        pid = pid_of_call(tmp_path)
        raise KeyboardInterrupt
    assert not psutil.pid_exists(pid)
    assert all(future.cancelled() for future in futures)


def test_an_unread_failure_is_logged_under_its_function(caplog):
    with KillableExecutor(1) as executor:
        executor.submit(int, "two")
    assert once_collected(lambda: caplog.messages) == ["job int failed"]


def test_a_process_is_reused_and_ends_with_the_executor(tmp_path):
    with KillableExecutor(1, initializer=elsewhere.announce, initargs=[tmp_path]) as executor:
        elsewhere.relay.target = executor
        pid, _value = elsewhere.decorated(1)
        with pytest.raises(ZeroDivisionError):
            executor.submit(elsewhere.divide, 1, b=0).result(PATIENCE)
        with pytest.raises(Exception, match="lambda"):
            executor.submit(lambda: None).result(PATIENCE)
        assert executor.submit(os.getpid).result(PATIENCE) == pid
    assert elsewhere.announced(tmp_path) == [pid]
    assert not psutil.pid_exists(pid)


def test_an_idle_process_ends():
    with KillableExecutor(idle_timeout=0.01) as executor:
        pid = executor.submit(os.getpid).result(PATIENCE)
        eventually(lambda: not psutil.pid_exists(pid))


def test_a_crash_can_be_retried(executor, tmp_path):
    retried = ewp.retry(2, on=pebble.ProcessExpired, backoff=0)
    assert retried(offload(executor)(elsewhere.die_once))(tmp_path / "marker") == "survived"


def test_a_process_that_exits_with_status_0_fails_its_call():
    with KillableExecutor(1) as executor:
        with pytest.raises(BrokenProcessPool, match="status 0"):
            executor.submit(os._exit, 0).result(PATIENCE)
        assert executor.submit(abs, -1).result(PATIENCE) == 1


@needs_fork
def test_the_exit_of_a_forked_child_ends_no_process_of_the_parent():
    source = """
        from ewp.integrations.killable import KillableExecutor
        executor = KillableExecutor(1)
        pid = executor.submit(os.getpid).result()
        if not os.fork():
            sys.exit()
        say(os.wait()[1], executor.submit(os.getpid).result() == pid)
    """
    assert Child.of_source(source).finish() == ["0 True"]


def test_a_child_of_multiprocessing_does_not_wait_for_an_idle_process(tmp_path):
    (script := tmp_path / "script.py").write_text(NESTED_SCRIPT)
    assert Child(script).finish() == ["0"]


def test_an_atexit_hook_may_leave_a_call_to_finish():
    source = """
        import atexit
        from ewp.integrations.killable import KillableExecutor
        executor = KillableExecutor(1)
        atexit.register(executor.submit, print, "late")
    """
    assert Child.of_source(source).finish() == ["late"]


def test_a_process_that_dies_while_idle_is_replaced():
    with KillableExecutor(1) as executor:
        pid = executor.submit(os.getpid).result(PATIENCE)
        psutil.Process(pid).kill()
        assert ewp.retry(2, backoff=0)(offload(executor)(os.getpid))() != pid


def test_a_failing_initializer_fails_the_call():
    with KillableExecutor(initializer=elsewhere.die) as executor, pytest.raises(BrokenProcessPool):
        executor.submit(time.time).result(PATIENCE)


def test_exit_finishes_calls_and_kills_those_that_time_out():
    done = run_script("""
        import ewp, os, time
        from ewp.integrations.killable import KillableExecutor
        offload, pool = ewp.offload(KillableExecutor(2)), ewp.Pool()
        say = lambda outcome: os.write(1, f"{type(outcome).__name__} ".encode())
        report = ewp.on_result(say, say)
        pool.submit(report(ewp.timeout(0.3)(offload(time.sleep))), 1000).add_done_callback(
            ewp.Future.exception
        )
        pool.enqueue(report(offload(abs)), -1)
    """)
    assert (sorted(done.stdout.split()), done.stderr) == (["JobTimeout", "int"], "")


def test_a_process_that_starts_during_exit_finds_the_script(tmp_path):
    (script := tmp_path / "script.py").write_text(LATE_SCRIPT)
    assert Child(script).finish() == ["late"]


def test_what_a_call_prints_is_flushed_before_its_result_comes(capfd, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with KillableExecutor(1) as executor:
        executor.submit(print, "said").result(PATIENCE)
        assert capfd.readouterr().out.split() == ["said"]


def test_a_call_ends_when_its_parent_is_killed(tmp_path):
    source = """
        from beyond import elsewhere
        from ewp.integrations.killable import KillableExecutor
        from pathlib import Path
        KillableExecutor(1).submit(elsewhere.spin, Path(sys.argv[1])).result()
    """
    parent = Child.of_source(source, str(tmp_path))
    pid_of_call(tmp_path)
    parent.process.kill()
    parent.finish(parent.process.wait(), quiet=False)  # the call holds the pipes until it ends
    assert "Fatal Python error" not in parent.errors  # which the watchdog's abort would print


@pytest.mark.parametrize(
    "options",
    [
        {"max_workers": 0},
        {"mp_context": "spawn"},
        {"initializer": 1},
        {"initargs": 1},
        {"idle_timeout": -1},
    ],
)
def test_bad_options(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        KillableExecutor(**{"mp_context": multiprocessing.get_context("spawn"), **options})


def test_a_handler_that_holds_up_threads_may_terminate():
    script = """
        from ewp.integrations.killable import KillableExecutor

        executor = KillableExecutor(1)
        executor.submit(int).result()
        future = executor.submit(time.sleep, 3600)
        while not future.running():
            time.sleep(0.001)
        with threading._active_limbo_lock:  # as in `Thread.start` and `threading.enumerate`
            executor.terminate()
        executor.terminate()
        say(future.done())
    """
    assert Child.of_source(script).finish() == ["True"]
