"""Sharing the interpreter with threads that are not the pool's."""

import collections

import pytest

from support import FREE_THREADED, PATIENCE, eventually, run_script


@pytest.mark.skipif(FREE_THREADED, reason="there is no GIL to share")
@pytest.mark.parametrize("workers", [1, 8])
@pytest.mark.parametrize("busy_turns", [0, 5])
def test_another_thread_runs_amid_native_jobs(make_pool, workers, busy_turns):
    """A native job never looks at a request for the GIL, so only the worker can give it up."""
    pool, jobs = make_pool(workers, capacity=None), 200_000
    pool.pause()
    for _ in range(jobs):
        pool.enqueue(collections.deque, range(500), 0)
    pool.resume()
    eventually(lambda: pool.stats().processed)
    for _ in range(busy_turns):  # each earns the pool a longer turn
        before = pool.stats().processed
        while pool.stats().processed == before < jobs:
            pass
    assert pool.terminate().unstarted
    assert pool.join(PATIENCE)


def test_the_interpreters_settings_are_left_alone():
    result = run_script("""
        import signal, sys
        def settings():
            gil = sys._is_gil_enabled()
            return gil, sys.getswitchinterval(), signal.getsignal(signal.SIGINT)
        before = settings()
        import ewp
        with ewp.Pool() as pool:
            assert pool.submit(settings).result() == before
        print(before[0])
    """)
    assert (result.stdout, result.stderr) == (f"{not FREE_THREADED}\n", "")
