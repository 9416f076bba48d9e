import pytest

from process.scene import WORDS
from support import PATIENCE


@pytest.mark.parametrize("ending", ["pass", "del pool", "pool.shutdown(wait=False)"])
def test_accepted_jobs_finish_in_silence(start, ending):
    assert start(f"pool = make(); launch(pool); {ending}").finish() == WORDS


@pytest.mark.parametrize(("ending", "status"), [("sys.exit(3)", 3), ("1 / 0", 1)])
def test_accepted_jobs_finish_when_main_fails(start, ending, status):
    assert start(f"pool = make(); launch(pool); {ending}").finish(status, quiet=False) == WORDS


def test_exit_resumes_a_pause_and_ends_schedules(start_pool):
    script = """
        pool, idle = make(), make()
        pool.pause()
        launch(pool)
        pool.every(0.001, time.sleep, 0.002)
        idle.every(3600, say, "scheduled")
    """
    assert start_pool(script).finish() == WORDS


def test_an_endless_job_that_shutdown_gave_up_on_does_not_delay_exit(start_pool):
    script = """
        pool = make()
        clog(pool, threading.Event())
        leftovers = pool.shutdown(timeout=0.2)
        say(len(leftovers.running), *sorted(job.args[-1] for job in leftovers.unstarted))
    """
    assert start_pool(script).finish() == ["2 delayed keyed queued retried"]


def test_a_call_that_timed_out_does_not_delay_exit(start):
    script = "say(type(make().submit(ewp.timeout(0.01)(forever)).exception()).__name__)"
    assert start(script).finish() == ["JobTimeout"]


@pytest.mark.parametrize("company", ["pass", "threading.Thread(target=outlive_main).start()"])
def test_shutdown_timeout_bounds_exit_for_all_pools_together(start_pool, company):
    pools = 6 * PATIENCE  # whose timeouts, one after another, would outlast the watchdog
    child = start_pool(f"""
        import atexit
        outlive_main = threading.main_thread().join
        pools = [make(shutdown_timeout=0.2) for _ in range({pools})]
        for pool in pools:
            occupy_one(pool, threading.Event())
            pool.submit_after(3600, say, "delayed")
        {company}
        began = time.perf_counter()
        atexit.register(lambda: say(time.perf_counter() - began >= 0.2))
    """)
    assert child.finish(quiet=False) == ["True"]
    assert child.errors.count("did not shut down in time: <Leftovers: 1 unstarted, 1 run") == pools


def test_a_pool_with_no_timeout_may_wait_for_one_that_has(start_pool):
    script = """
        patient, hasty = make(), make(shutdown_timeout=0.05)
        far_off = hasty.submit_after(3600, say, "delayed")
        patient.submit(far_off.result).add_done_callback(lambda f: say(repr(f.exception())))
    """
    assert start_pool(script).finish(quiet=False) == ["CancelledError()"]


def test_a_thread_that_outlives_main_can_still_submit(start):
    script = """
        def outlive():
            threading.main_thread().join()
            pool.submit(say, "first").result()
            launch(pool)

        pool = make()
        threading.Thread(target=outlive).start()
    """
    assert start(script).finish() == sorted(["first", *WORDS])


def test_pools_are_left_alone_while_a_thread_outlives_main(start_pool):
    script = """
        def outlive():
            threading.main_thread().join()
            while turns.acquire(blocking=False):
                pass
            turns.acquire()
            say(held.done(), far_off.cancel())

        paused, hasty, scheduled = make(), make(shutdown_timeout=0.01), make()
        paused.pause()
        held = paused.submit(say, "resumed")
        far_off = hasty.submit_after(3600, say, "delayed")
        turns = threading.Semaphore(0)
        scheduled.every(0.001, turns.release)
        scheduled.every(3600, say, "scheduled")
        threading.Thread(target=outlive).start()
    """
    assert start_pool(script).finish() == ["False True", "resumed"]


@pytest.mark.parametrize("daemon", [True, False])
def test_a_thread_that_keeps_the_pool_busy_does_not_prevent_exit(start, daemon):
    script = f"""
        def feed():
            last = pool.submit(int)
            try:
                while {daemon} or threading.main_thread().is_alive():
                    previous, last = last, pool.submit(time.sleep, 0.002)
                    previous.result()
                    busy.set()
            except RuntimeError:
                pass

        pool, busy = make(1), threading.Event()
        threading.Thread(target=feed, daemon={daemon}).start()
        busy.wait()
        pool.submit(say, "accepted")
    """
    assert start(script).finish() == ["accepted"]


def test_jobs_may_feed_each_others_pools_during_exit(start):
    script = """
        def bounce(left):
            wait_for_exit()
            pools[left % 3].submit(bounce, left - 1) if left else say("landed")

        pools = [make() for _ in range(3)]
        for pool in pools:
            pool.submit(int).result()
        pools[0].submit(bounce, 3000)
    """
    assert start(script).finish() == ["landed"]


@pytest.mark.parametrize("executor", ["ThreadPoolExecutor", "ProcessPoolExecutor"])
@pytest.mark.parametrize("company", ["pass", "threading.Thread(target=outlive_main).start()"])
def test_jobs_finish_before_the_stdlibs_executors_stop(start_pool, executor, company):
    script = f"""
        import concurrent.futures

        def delegate():
            wait_for_exit()
            time.sleep(0.05)
            say(executor.submit(abs, -7).result())

        outlive_main = threading.main_thread().join
        pool = make()
        pool.submit(delegate)
        executor = concurrent.futures.{executor}(1)
        executor.submit(int).result()
        {company}
    """
    assert start_pool(script).finish() == ["7"]


@pytest.mark.parametrize("moment", ["int", "threading.main_thread().join"])
def test_exit_waits_for_a_thread_that_a_job_starts(start, moment):
    script = f"""
        def job():
            time.sleep(0.02)
            threading.Thread(target=say_after, args=(0.05, "helper")).start()

        pool = make()
        threading.Thread(target=lambda: ({moment}(), pool.submit(job))).start()
    """
    assert start(script).finish() == ["helper"]


def test_an_atexit_hook_may_submit(start_pool):
    assert start_pool("import atexit; atexit.register(launch, make())").finish() == WORDS


def test_a_job_that_comes_too_late_is_refused(start):
    script = """
        class Late:
            def __del__(self, write=os.write):
                try:
                    self.pool.submit(write, 1, b"ran")
                except RuntimeError:
                    write(1, b"refused")
                self.pool.shutdown()

        late = Late()
        late.pool = make()
        late.pool.submit(int)
    """
    assert start(script).finish() == ["refused"]


def test_workers_leave_their_contexts_and_unread_failures_are_logged(start_pool):
    child = start_pool("""
        from contextlib import contextmanager

        @contextmanager
        def connection():
            yield
            say_after(0.02, "closed")

        pool = make(worker_context=connection)
        unread = pool.submit(divmod, 1, 0)
    """)
    assert child.finish(quiet=False) == ["closed"]
    assert child.errors.count("ZeroDivisionError") == 1


def test_a_job_that_submits_itself_can_see_the_exit(start):
    script = """
        import ewp
        pool, began = ewp.Pool(), threading.Event()
        def poll():
            began.set()
            say("last") if pool.closed else pool.enqueue(poll)
        pool.enqueue(poll)
        began.wait()
    """
    assert start(script).finish() == ["last"]


def test_exit_does_not_wait_for_a_manual_clock(start):
    script = """
        import ewp.testing
        pool = ewp.Pool(clock=ewp.testing.ManualClock())
        pool.submit_after(60, say, "never")
        pool.submit(say, "now").result()
    """
    assert start(script).finish(quiet=False) == ["now"]


def test_exit_waits_for_a_key_whatever_the_clock(start):
    script = """
        import ewp.testing
        other, pool = ewp.Pool(), ewp.Pool(clock=ewp.testing.ManualClock())
        other.submit(ewp.no_overlap("key")(time.sleep), 0.2)
        pool.submit(ewp.no_overlap("key")(say), "ran")
    """
    assert start(script).finish() == ["ran"]


def test_exit_finishes_a_turn_that_is_in_its_backoff(start_pool):
    script = """
        pool, tries = make(), []
        pool.every(0.001, ewp.retry(backoff=0.2)(fail_once), tries, "retried")
        while not pool.stats().waiting:
            time.sleep(0.001)
    """
    assert set(start_pool(script).finish()) == {"retried"}


def test_idle_workers_of_a_terminated_pool_leave_their_contexts(start_pool):
    script = """
        from contextlib import contextmanager

        @contextmanager
        def connection():
            yield
            wait_for_exit()
            say_after(0.02, "closed")

        ewp._resources._GRACE = 3600
        pool, gate = make(worker_context=connection), threading.Event()
        occupy_one(pool, gate)
        pool.submit(int).result()
        pool.terminate()
    """
    assert start_pool(script).finish() == ["closed"]


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize("stuck", ["forever(); yield", "yield; forever()"])
def test_a_shutdowns_timeout_covers_a_context_that_hangs(start_pool, stuck, wait):
    child = start_pool(f"""
        from contextlib import contextmanager

        @contextmanager
        def connection():
            began.set(); {stuck}

        ewp._resources._GRACE, began = 0.01, threading.Event()
        pool = make(min_workers=1, worker_context=connection)
        pool.start()
        began.wait()
        pool.shutdown({wait}, timeout=0.01)
    """)
    assert child.finish(quiet=False) == []
    assert child.errors.count("did not leave its worker_context") == 1


def test_exit_waits_for_the_log_of_a_shutdown_that_timed_out(start_pool):
    script = """
        import logging

        class Slow(logging.Handler):
            def handle(self, record):
                wait_for_exit()
                say_after(0.05, record.getMessage())

        logging.root.addHandler(Slow())
        pool = make(name="slow")
        future = pool.submit_after(3600, int)
        pool.shutdown(wait=False, timeout=0)
        while not future.done():
            time.sleep(0.001)
    """
    [line] = start_pool(script).finish()
    assert line.startswith("slow did not shut down in time")
