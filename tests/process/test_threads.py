"""Threads that start late, start badly, or are joined by a caller who gets interrupted."""

import signal

import pytest


def test_shutdown_waits_for_a_thread_that_another_is_starting(start):
    script = """
        pool, gate, starting = make(), threading.Event(), threading.Event()
        occupy_one(pool, gate)
        start = ewp._core.Thread.start

        def start_late(thread):
            starting.set()
            wait_until_blocked()
            start(thread)

        submitter = threading.Thread(target=pool.submit, args=(int,))
        ewp._core.Thread.start = start_late
        submitter.start()
        starting.wait()
        gate.set()
        pool.shutdown()
        say(pool.stats().workers, pool.stats().completed)
    """
    assert start(script).finish() == ["0 2"]


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs a signal for one thread")
def test_shutdown_still_waits_for_workers_after_ctrl_c(start_pool):
    script = """
        import contextlib

        @contextlib.contextmanager
        def slow_to_leave():
            yield
            wait_until_blocked()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupted.wait()
            wait_until_blocked()
            left.append(True)

        interrupted, left = threading.Event(), []
        pool = make(1, worker_context=slow_to_leave)
        pool.submit(int).result()
        with contextlib.suppress(KeyboardInterrupt):
            pool.shutdown()
        interrupted.set()
        pool.shutdown()
        say(left)
    """
    assert start_pool(script).finish() == ["[True]"]


def test_a_thread_that_runs_out_of_memory_as_it_begins_still_serves(start):
    script = """
        def fail(thread):
            raise MemoryError

        threading.Thread._bootstrap_inner = fail
        with make() as pool:
            say(pool.submit(later(0.001, abs), -7).result())
        say(pool.stats().workers)
    """
    assert start(script).finish() == ["0", "7"]


@pytest.mark.parametrize("error", ["RuntimeError", "NotImplementedError", "ValueError"])
def test_a_handlers_error_during_a_threads_start_reaches_the_caller(start, error):
    script = f"""
        pool, gate = make(), threading.Event()
        occupy_one(pool, gate)

        def handler(_number, _frame):
            raise {error}("from the handler")

        signal.signal(signal.SIGINT, handler)
        start = ewp._core.Thread.start
        ewp._core.Thread.start = lambda thread: signal.raise_signal(signal.SIGINT)
        try:
            pool.submit(say, "accepted")
        except {error} as error:
            say(error)
        ewp._core.Thread.start = start
        gate.set()
    """
    assert start(script).finish() == ["accepted", "from the handler"]


def test_a_handler_may_shut_down_while_the_timer_thread_starts(start_pool):
    script = """
        pool = make(min_workers=1)
        pool.start()
        signal.signal(signal.SIGINT, lambda *_: pool.shutdown())
        start = ewp._core.Thread.start

        def start_after_a_signal(thread):
            ewp._core.Thread.start = start
            signal.raise_signal(signal.SIGINT)
            start(thread)

        ewp._core.Thread.start = start_after_a_signal
        say(pool.submit_after(0.001, abs, -7).result())
    """
    assert start_pool(script).finish() == ["7"]


def test_a_handler_may_shut_down_while_its_thread_keeps_others_from_ending(start):
    script = """
        pool, gate = make(), threading.Event()
        occupy_one(pool, gate)
        signal.signal(signal.SIGINT, lambda *_: pool.shutdown())
        with threading._active_limbo_lock:  # as in `Thread.start` and `threading.enumerate`
            pool.submit(say, "accepted")
            gate.set()
            signal.raise_signal(signal.SIGINT)
        try:
            pool.submit(int)
        except RuntimeError:
            say("closed")
    """
    assert start(script).finish() == ["accepted", "closed"]


@pytest.mark.parametrize("controller", ["None", "ewp.AdaptiveController()"])
def test_a_handler_that_holds_up_threads_waits_for_nobody_who_starts_one(start_pool, controller):
    script = f"""
        def start_threads():
            go.wait()
            pool.resize(min_workers=2)
            pool.submit_after(0.001, say, "delayed")
            started.set()

        pool, go, started = make(controller={controller}), threading.Event(), threading.Event()
        threading.Thread(target=start_threads).start()
        with threading._active_limbo_lock:
            go.set()
            started.wait()
            pool.try_submit(say, "accepted")
            pool.resize(min_workers=1)
            pool.shutdown(timeout=60)
    """
    assert start_pool(script).finish() == ["accepted", "delayed"]


def test_a_handler_that_holds_up_threads_may_close_the_dashboard(start_pool):
    script = """
        import ewp.dashboard

        server = ewp.dashboard.serve(pool := make(), port=0)
        with threading._active_limbo_lock:
            server.dashboard.stop()
            server.close()
        while threading.active_count() > 1:
            time.sleep(0.001)
        say("closed")
    """
    assert start_pool(script).finish() == ["closed"]


def test_a_finalizer_may_join_a_frozen_worker(start_pool):
    script = """
        class Owner:
            def __del__(self, write=os.write):
                self.thread.join()
                write(1, b"joined")

        pool, gate = make(), threading.Event()
        pool.submit(gate.wait)
        while not pool.stats().running:
            time.sleep(0.001)
        owner = Owner()
        owner.thread = threading.enumerate()[1]
        pool.terminate()
    """
    assert start_pool(script).finish() == ["joined"]
