"""Keys under Ctrl-C, signal handlers, finalizers and fork."""

import signal
import sys

import pytest

import ewp
from ewp.wrappers._keys import shared_keys
from support import PATIENCE, identity, needs_fork, once_collected, run_script


class Key:
    """Hashed and compared in Python, so that it can be interrupted there too."""

    def __hash__(self):
        return 1

    def __eq__(self, other):
        return isinstance(other, Key)


def stack(fn):
    for wrapper in (ewp.limit, ewp.no_overlap, ewp.unique):
        options = {"concurrency": 1} if wrapper is ewp.limit else {}
        fn = ewp.retry(1)(wrapper(lambda _: Key(), **options)(fn))
    return ewp.circuit_breaker()(fn)


def at_each_bytecode(action, intrude):
    """Repeat `action`, with `intrude` called at its first bytecode, then its second, and so on."""
    for target in range(1, 100_000):
        seen = 0

        def trace(frame, event, _argument, target=target):
            nonlocal seen
            frame.f_trace_opcodes = True
            if event == "opcode" and "wrappers" in frame.f_code.co_filename:
                seen += 1
                if seen == target:
                    intrude()
            return trace

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            action()
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(previous)
        if seen < target:
            assert target > 20
            return
        yield


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("how", ["direct", "submit", "cancel"])
def test_ctrl_c_at_any_bytecode_leaves_no_key_held(make_pool, how):
    pool, fn, before = make_pool(1), stack(identity), len(shared_keys)
    pool.submit(int).result(PATIENCE)
    actions = {
        "direct": lambda: fn(1),
        "submit": lambda: pool.submit(fn, 1),
        "cancel": lambda: (pool.pause(), pool.submit(fn, 1).cancel()),
    }
    for _ in at_each_bytecode(actions[how], interrupt):
        pool.resume()
        assert pool.join(PATIENCE)
        assert len(shared_keys) <= before
    assert pool.stats().failed == 0


def test_a_handler_can_submit_the_same_key_at_any_bytecode(make_pool):
    pool, ran = make_pool(4), []
    fn = ewp.no_overlap(lambda _: Key())(ewp.limit(lambda _: Key(), concurrency=1)(ran.append))
    for _ in at_each_bytecode(lambda: pool.enqueue(fn, 1), lambda: pool.enqueue(fn, 2)):
        assert pool.join(PATIENCE)
        assert sorted(ran) == [1, 2]
        ran.clear()


def test_finalizers_can_submit_the_same_key(make_pool):
    pool, ran = make_pool(4, capacity=None), []

    class Finalized(Key):
        def __del__(self):
            pool.enqueue(fn, Key())

    fn = ewp.no_overlap(lambda key: type(key)())(lambda key: ran.append(type(key)))
    for _ in range(200):
        key = Finalized()
        key.cycle = key
        pool.enqueue(fn, key)
    del key
    # A worker may let go of a job's arguments only after `join` has returned.
    once_collected(lambda: len(ran) >= 600)
    assert pool.join(PATIENCE)
    assert (ran.count(Finalized), ran.count(Key)) == (200, 400)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX signals")
def test_ctrl_c_ends_the_waits_of_a_direct_call():
    done = run_script("""
        import ewp, signal

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        locker = ewp.MemoryLocker()
        lease = locker.try_acquire(("no_overlap", "key"))
        for fn in [
            ewp.retry(backoff=1000)(lambda: 1 / 0),
            ewp.no_overlap("key", locker=locker)(int),
            ewp.timeout(1000)(lambda: ewp.current_job().token.wait()),
        ]:
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                fn()
            except KeyboardInterrupt:
                print("interrupted")
        lease.release()
        print(len(locker), ewp._core.system_clock.pending)
    """)
    assert (done.stdout.split(), done.stderr) == (["interrupted"] * 3 + ["0", "0"], "")


@needs_fork
def test_a_forked_child_has_no_keys_timers_or_schedules():
    done = run_script("""
        import ewp, os, threading, warnings

        warnings.simplefilter("ignore", DeprecationWarning)
        pool, gate = ewp.Pool(), threading.Event()
        once = ewp.unique(window=1000)(ewp.limit(rate=1, per=1000)(os.getpid))
        once()
        holder = pool.submit(ewp.no_overlap("key")(gate.wait))
        waiter = pool.submit(ewp.no_overlap("key")(os.getpid))
        schedule = pool.every(1000, print)

        @ewp.no_overlap("forking")
        def fork():
            return os.fork()

        if not (child := fork()):
            assert pool.submit(once).result() == os.getpid()
            assert pool.submit_after(0.001, ewp.no_overlap("key")(int)).result() == 0
            assert ewp.timeout(10)(ewp.no_overlap("forking")(int))() == 0
            assert isinstance(waiter.exception(), RuntimeError)
            assert not schedule.active
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        assert schedule.active and not waiter.done()
        gate.set()
        assert waiter.result() == os.getpid()
    """)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX signals")
def test_ctrl_c_frees_no_key_while_a_call_runs_on_beneath_a_decorator():
    done = run_script("""
        import ewp, functools, signal, threading, time

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        locker, gate = ewp.MemoryLocker(), threading.Event()

        @ewp.timeout(1000)
        def inner():
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            gate.wait()

        try:
            ewp.no_overlap(locker=locker)(functools.wraps(inner)(lambda: inner()))()
        except KeyboardInterrupt:
            print(len(locker))
        gate.set()
        while len(locker):
            time.sleep(0.001)
    """)
    assert (done.stdout.strip(), done.stderr) == ("1", "")
