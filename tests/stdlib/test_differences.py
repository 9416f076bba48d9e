"""Where the drop-in departs from the stdlib, as docs/switching.md lists."""

import concurrent.futures as stdlib
import queue
import threading

import pytest

import ewp
from support import eventually, identity, noop, occupy


def test_what_it_cannot_honour_is_refused():
    with pytest.raises(TypeError, match="PriorityQueue"):
        ewp.ThreadPoolExecutor()._work_queue = queue.PriorityQueue()
    with pytest.raises(TypeError, match="prepare_context"):
        type("Custom", (ewp.ThreadPoolExecutor,), {"prepare_context": noop})
    with ewp.ThreadPoolExecutor() as executor, pytest.raises(stdlib.InvalidStateError):
        executor.submit(noop).set_result(1)


def test_a_bounded_map_reads_no_further_than_the_bound(gate):
    with ewp.ThreadPoolExecutor(1) as executor:
        executor._work_queue = queue.Queue(maxsize=2)
        occupy(executor, gate, 1)
        pulled = []
        source = (pulled.append(number) for number in range(100))
        producer = threading.Thread(target=executor.map, args=(identity, source))
        producer.start()
        eventually(lambda: len(pulled) >= 3)
        producer.join(0.02)
        so_far = len(pulled)
        gate.set()
        producer.join()
    assert so_far == 3 and executor.stats().completed == 101


def test_idle_threads_retire_unless_they_may_own_something(monkeypatch):
    monkeypatch.setattr("ewp._executor.IDLE_TIMEOUT", 0.001)
    with (
        ewp.ThreadPoolExecutor(1) as single,
        ewp.ThreadPoolExecutor(2, initializer=noop) as initialized,
        ewp.ThreadPoolExecutor(2) as executor,
    ):
        kept = [each.submit(threading.current_thread).result() for each in (single, initialized)]
        for _ in range(5):
            executor.submit(noop).result()
            eventually(lambda: not executor._threads)
        assert [thread.is_alive() for thread in kept] == [True, True]
    assert executor.stats().completed == 5


def test_ctrl_c_in_the_block_cancels_what_is_queued(gate):
    with pytest.raises(KeyboardInterrupt), ewp.ThreadPoolExecutor(1) as executor:
        [running] = occupy(executor, gate, 1)
        queued = executor.submit(noop)
        queued.add_done_callback(lambda _: gate.set())
        raise KeyboardInterrupt
    assert queued.cancelled() and running.done()
