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


def test_idle_threads_retire_and_new_ones_are_initialized(monkeypatch):
    monkeypatch.setattr("ewp._executor.IDLE_TIMEOUT", 0.001)
    calls = []
    with ewp.ThreadPoolExecutor(1, initializer=calls.append, initargs=(1,)) as executor:
        for _ in range(2):
            executor.submit(noop).result()
            eventually(lambda: not executor._threads)
    assert calls == [1, 1]
    assert executor.stats().completed == 2


def test_ctrl_c_in_the_block_cancels_what_is_queued(gate):
    with pytest.raises(KeyboardInterrupt), ewp.ThreadPoolExecutor(1) as executor:
        [running] = occupy(executor, gate, 1)
        queued = executor.submit(noop)
        queued.add_done_callback(lambda _: gate.set())
        raise KeyboardInterrupt
    assert queued.cancelled() and running.done()
