import pytest

from process.scene import WORDS
from support import needs_fork

pytestmark = needs_fork


def test_the_child_starts_afresh_and_the_parent_is_untouched(start):
    script = """
        import concurrent.futures
        pool, gate = make(), threading.Event()
        finished = pool.submit(abs, -7)
        finished.result()
        running, others = clog(pool, gate)
        results = pool.map(abs, [-1, -2])
        before = pool.stats()
        if not os.fork():
            gate.set()
            assert pool.stats().pushed == pool.stats().workers == 0
            assert finished.result() == 7
            assert not concurrent.futures.wait(running + others).not_done
            for read in [future.result for future in running + others] + [results.__next__]:
                try:
                    read()
                except RuntimeError as error:
                    assert "fork" in str(error)
                else:
                    say("inherited")
            launch(pool)
            sys.exit()
        assert os.wait()[1] == 0
        assert pool.stats() == before
        assert others[0].cancel() and others[1].cancel()
        gate.set()
        assert list(results) == [1, 2]
    """
    assert start(script).finish() == sorted([*WORDS, "held", "held", "keyed", "queued"])


def test_the_child_inherits_no_claim_rate_schedule_or_unread_failure(start_pool):
    child = start_pool("""
        pool, gate = make(), threading.Event()
        once = ewp.unique("once", window=3600)(say)
        slow = ewp.limit("slow", rate=1, per=3600)(say)
        single = ewp.limit("single", concurrency=1)
        pool.submit(once, "once").result()
        pool.submit(slow, "slow").result()
        unread = pool.submit(divmod, 1, 0)
        pool.join()
        parent = os.getpid()
        pool.every(0.001, lambda: os.getpid() == parent or say("scheduled"))
        holding = threading.Event()
        pool.submit(single(lambda: (holding.set(), gate.wait())))
        holding.wait()
        if not os.fork():
            for fn, word in [(once, "once"), (slow, "slow"), (single(say), "single")]:
                pool.submit_after(0.01, fn, word)
            sys.exit()
        assert os.wait()[1] == 0
        gate.set()
    """)
    assert child.finish(quiet=False) == ["once", "once", "single", "slow", "slow"]
    assert child.errors.count("ZeroDivisionError") == 1


def test_the_child_keeps_the_pools_settings(start_pool):
    script = """
        class Three:
            def desired_workers(self, stats):
                return 3

        closed, paused, sized = make(), make(), make(2, controller=Three(), control_interval=0.001)
        closed.shutdown()
        paused.pause()
        sized.resize(max_workers=4)
        sized.submit(int).result()
        if not os.fork():
            assert closed.try_submit(int) is None
            held = paused.submit(say, "resumed")
            barrier = threading.Barrier(3)
            assert sorted(sized.map(barrier.wait, [10] * 3)) == [0, 1, 2]
            assert not held.done()
            sys.exit()
        assert os.wait()[1] == 0
    """
    assert start_pool(script).finish() == ["resumed"]


@pytest.mark.parametrize("wrapper", ["", "ewp.no_overlap('job')", "ewp.timeout(60)"])
def test_a_job_may_fork(start, wrapper):
    script = f"""
        def job():
            forked.wait()
            if os.fork():
                return os.wait()[1]
            pool.submit(say, "in the child").result()
            pool.shutdown()

        pool, forked = make(1), threading.Event()
        future = pool.submit({wrapper}(job))
        future.add_done_callback(lambda _: say("ended"))
        pool.submit(say, "queued")
        forked.set()
        assert future.result() == 0
    """
    assert start(script).finish() == ["ended", "in the child", "queued"]


def test_forks_amid_a_busy_pool(start):
    script = """
        def churn():
            while not done.is_set():
                for future in [pool.submit(fn, n) for n in range(20) for fn in (abs, keyed)]:
                    future.cancel() or future.exception()

        keyed = ewp.no_overlap("key")(ewp.timeout(60)(ewp.unique(lambda n: n)(abs)))
        sys.setswitchinterval(1e-5)
        pool, done = make(4), threading.Event()
        threads = [threading.Thread(target=churn) for _ in range(2)]
        for thread in threads:
            thread.start()
        for _ in range(20):
            if not os.fork():
                again = ewp.no_overlap("key")(ewp.timeout(60)(abs))
                os._exit(pool.submit(again, -7).result())
            say(os.waitstatus_to_exitcode(os.wait()[1]))
        done.set()
        for thread in threads:
            thread.join()
    """
    assert start(script).finish() == ["7"] * 20


def test_a_timed_token_stops_the_pool_in_the_child_too(start_pool):
    script = """
        pool = make(stop_on=ewp.CancelToken(timeout=0.2))
        if not os.fork():
            while not pool.closed:
                time.sleep(0.001)
            os._exit(0)
        say(os.wait()[1])
    """
    assert start_pool(script).finish() == ["0"]


def test_a_controller_that_refuses_the_child_breaks_no_pool(start_pool):
    script = """
        class Picky:
            def for_pool(self, stats):
                assert os.getpid() == parent
                return self

            def desired_workers(self, stats):
                return 1

        parent = os.getpid()
        first = make(controller=Picky(), on_error=lambda error, job: second.submit(say, "told"))
        second = make()
        second.submit(int).result()
        if not os.fork():
            second.join()
            first.submit(say, "served").result()
            os._exit(0)
        say(os.wait()[1])
    """
    assert start_pool(script).finish() == ["0", "served", "told"]


def test_an_inherited_atexit_hook_may_submit(start_pool):
    script = """
        import atexit
        pool = make()
        atexit.register(lambda: pool.submit(say, "flushed").result())
        import multiprocessing.util
        if os.fork():
            os.wait()
    """
    assert start_pool(script).finish() == ["flushed"] * 2
