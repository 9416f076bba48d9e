import itertools
import signal
import sys

import pytest

from process.scene import WORDS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

CLOGGED = """
import atexit, concurrent.futures

def interrupt(after=int):
    def send():
        after()
        wait_until_blocked()
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=send, daemon=True).start()

def count_endings():
    say(sum(future.cancelled() for future in others), "cancelled")

pool, gate = make(capacity=1004), threading.Event()
running, others = clog(pool, gate)
others += [pool.submit(say_after, 1, "slept") for _ in range(1000)]
others[-1].add_done_callback(lambda _: gate.set())  # so the running jobs outlast the interrupt
atexit.register(count_endings)
"""
AFTER_CTRL_C = ["1004 cancelled", "held", "held"]
WAITS = [
    "others[-1].result()",
    "list(pool.map(say, range(9)))",
    "concurrent.futures.wait(others)",
    "pool.shutdown()",
    "with pool: pass",
    "with pool: others[-1].result()",
]
WAITS_OF_POOL = ["pool.submit(say, 1)", "list(pool.imap(say, range(9)))", "pool.join()"]


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_cancels_what_is_queued_and_waits_for_what_runs(start, wait):
    child = start(f"{CLOGGED}interrupt()\n{wait}")
    assert child.finish(-signal.SIGINT, quiet=False) == AFTER_CTRL_C
    assert child.errors.endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize("wait", WAITS_OF_POOL)
def test_ctrl_c_ends_the_waits_that_only_pool_has(start_pool, wait):
    child = start_pool(f"{CLOGGED}interrupt()\n{wait}")
    assert child.finish(-signal.SIGINT, quiet=False) == AFTER_CTRL_C


@pytest.mark.parametrize(
    "native_loop",
    [
        "list(pool.map(job, numbers))",
        "list(map(ewp.Future.result, [pool.submit(job, number) for number in numbers]))",
        "list(map(pool.submit, [job] * len(numbers), numbers))",
    ],
)
def test_ctrl_c_ends_a_native_loop_of_short_waits(start_pool, native_loop):
    child = start_pool(f"""
        def job(number):
            if number == 200:
                os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.002)

        numbers = range(20_000)
        pool = make(1, capacity={10 if "map(pool.submit" in native_loop else None})
        try:
            {native_loop}
        except KeyboardInterrupt:
            say(pool.stats().completed < len(numbers) // 2)
        pool.terminate()
    """)
    assert child.finish() == ["True"]


def test_ctrl_c_while_exit_waits_for_jobs(start):
    script = """
atexit.register(lambda: [future.result() for future in running])
interrupt(after=wait_for_exit)
"""
    assert start(CLOGGED + script).finish(quiet=False) == AFTER_CTRL_C


def test_a_second_ctrl_c_does_not_wait_for_running_jobs(start):
    child = start("""
        pool = make()
        _, others = clog(pool, threading.Event())
        others[-1].add_done_callback(lambda _: say("cancelled"))
        raise KeyboardInterrupt
    """)
    child.expect("cancelled")
    child.process.send_signal(signal.SIGINT)
    assert child.finish(-signal.SIGINT, quiet=False) == []


def test_a_handler_that_exits_lets_accepted_jobs_finish(start):
    script = """
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
        pool = make()
        futures = launch(pool)
        pool.submit(os.kill, os.getpid(), signal.SIGTERM)
        while True:  # one long sleep would miss a signal that came just before it
            time.sleep(0.01)
    """
    assert start(script).finish(7) == WORDS


def test_a_token_turns_sigterm_into_a_graceful_stop(start_pool):
    child = start_pool("""
        import itertools
        ran = itertools.count()
        with make(capacity=8, stop_on=ewp.CancelToken.on_signals()) as pool:
            launch(pool)
            say("ready")
            try:
                for accepted in itertools.count():
                    pool.enqueue(next, ran)
            except ewp.PoolClosed:
                pass
        say(next(ran) == accepted)
    """)
    early = list(itertools.takewhile("ready\n".__ne__, child.process.stdout))
    child.process.send_signal(signal.SIGTERM)
    lines = child.finish()
    assert "True" in lines and len(early + lines) == 7


def test_no_handler_is_installed_unasked(start):
    script = """
        make().submit(ewp.timeout(60)(int)).result()
        say(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
        say(signal.getsignal(signal.SIGTERM) is signal.SIG_DFL)
    """
    assert start(script).finish() == ["True", "True"]


@pytest.mark.skipif(not hasattr(signal, "SIGALRM"), reason="needs SIGALRM")
def test_a_handlers_error_does_not_wait_for_the_items_of_an_imap(start_pool):
    script = """
        def ring(*_):
            raise TimeoutError

        def alarm_once_blocked():
            wait_until_blocked()
            os.kill(os.getpid(), signal.SIGALRM)

        def items():
            yield from range(2)
            threading.Thread(target=alarm_once_blocked).start()
            yield 2

        signal.signal(signal.SIGALRM, ring)
        pool, gate = make(1, capacity=1), threading.Event()
        try:
            list(pool.imap(ewp.retry()(lambda _item: gate.wait()), items()))
        except TimeoutError:
            say("in time")
        gate.set()
    """
    assert start_pool(script).finish() == ["in time"]
