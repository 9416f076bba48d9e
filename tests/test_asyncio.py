"""`Pool.run`, `Pool.ashutdown`, `async with` and awaiting futures, on both loops."""

import asyncio
import concurrent.futures
import contextvars
import threading
import time
import weakref
from contextlib import closing

import pytest

import ewp
from ewp import _asyncio
from support import PATIENCE, eventually, identity, noop, occupy, once_collected, throw

variable = contextvars.ContextVar("variable")


@pytest.fixture(params=["asyncio", "uvloop"])
def run(request):
    """Use it as a decorator to run an `async def` at once."""
    library = pytest.importorskip(request.param)
    return lambda main: library.run(asyncio.wait_for(main(), PATIENCE))


@pytest.fixture
def full_pool(make_pool, gate, clock):
    """One worker and one place, both taken until `gate` opens."""
    pool = make_pool(1, capacity=1, clock=clock)
    occupy(pool, gate, 1)
    pool.submit(noop)
    return pool


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


async def started(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    return task


async def cancel(*tasks):
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert all(task.cancelled() for task in tasks)


def stand_ins():
    return {thread for thread in threading.enumerate() if thread.name.startswith("ewp-stand-in")}


def test_values_errors_and_context(run, pool):
    @run
    async def main():
        variable.set("task")
        assert await pool.run(dict, fn=1, self=2) == {"fn": 1, "self": 2}
        assert await pool.run(variable.get) == "task"
        assert await pool.run(ewp.retry()(identity), 1) == 1
        with pytest.raises(OSError, match="disk"):
            await pool.run(throw, OSError("disk"))
        with pytest.raises(TypeError, match="fn"):
            await pool.run(3)


def test_a_future_can_be_awaited_by_many_and_again(run, pool, gate):
    @run
    async def main():
        future = pool.submit(gate.wait, PATIENCE)
        asyncio.get_running_loop().call_later(0.005, gate.set)
        together = [asyncio.ensure_future(future) for _ in range(3)]
        assert await asyncio.gather(*together, asyncio.wrap_future(future)) == [True] * 4
        assert await future is True


@pytest.mark.parametrize(
    ("raised", "seen"),
    [
        (StopIteration(), RuntimeError),
        (asyncio.CancelledError(), concurrent.futures.CancelledError),
        (concurrent.futures.CancelledError(), concurrent.futures.CancelledError),
    ],
)
def test_errors_that_asyncio_would_misread(run, pool, raised, seen):
    @run
    async def main():
        with pytest.raises(seen) as caught:
            await pool.run(throw, raised)
        assert raised in (caught.value, caught.value.__cause__)


def test_the_loop_is_woken_once_for_many_completions(pool):
    class Counting(asyncio.SelectorEventLoop):
        wakeups = 0

        def call_soon_threadsafe(self, *args, **kwargs):
            self.wakeups += 1
            return super().call_soon_threadsafe(*args, **kwargs)

    async def main():
        pool.pause()
        tasks = [await started(pool.run(identity, number)) for number in range(200)]
        await asyncio.sleep(0)
        pool.resume()
        assert pool.join(PATIENCE)
        assert await asyncio.gather(*tasks) == list(range(200))
        assert asyncio.get_running_loop().wakeups == 1

    pool.resize(max_workers=1)
    with asyncio.Runner(loop_factory=Counting) as runner:
        runner.run(main())


def test_every_run_gives_other_tasks_a_turn(run, pool):
    @run
    async def main():
        for number in range(500):
            turns = []
            asyncio.get_running_loop().call_soon(turns.append, number)
            assert [await pool.run(identity, number)] == turns


def test_cancelling_the_task_cancels_the_job_or_its_token(run, make_pool):
    pool, began, stopped = make_pool(1), threading.Event(), []

    def job():
        began.set()
        stopped.append(ewp.current_job().token.wait(PATIENCE))

    @run
    async def main():
        running = await started(pool.run(job))
        queued = await started(pool.run(stopped.append, "ran"))
        await until(began.is_set)
        await cancel(queued, running)

    assert pool.join(PATIENCE) and stopped == [True]


@pytest.mark.parametrize(
    "stop", [ewp.Pool.terminate, lambda pool: pool.shutdown(cancel_futures=True)]
)
def test_a_job_that_the_pool_drops_fails_its_task_group(run, pool, stop):
    @run
    async def main():
        pool.pause()
        with pytest.raises(ExceptionGroup) as caught:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(pool.run(noop))
                await until(lambda: pool.stats().queued)
                stop(pool)
        assert caught.group_contains(concurrent.futures.CancelledError, match="pool was stopped")


def test_a_cancelled_future_cancels_its_awaiter(run, pool):
    @run
    async def main():
        pool.pause()
        future = pool.submit(noop)
        task = await started(asyncio.wait_for(future, None))
        future.cancel()
        await asyncio.wait([task])
        assert task.cancelled()


def test_a_failure_whose_awaiter_was_cancelled_is_logged(run, pool, gate, logged):
    began = threading.Event()

    @run
    async def main():
        task = await started(pool.run(lambda: (began.set(), gate.wait(PATIENCE) / 0)))
        await until(began.is_set)
        await cancel(task)

    gate.set()
    [error] = once_collected(logged)
    assert isinstance(error, ZeroDivisionError)


def test_a_job_may_outlive_the_loop(pool, gate, logged):
    loop = asyncio.new_event_loop()
    task = loop.run_until_complete(started(pool.run(gate.wait, PATIENCE)))
    task._log_destroy_pending = False
    loop.close()
    gate.set()
    assert pool.join(PATIENCE) and not logged()
    reference = weakref.ref(loop)
    del loop, task
    once_collected(lambda: reference() is None)


def test_tasks_wait_for_room_in_order_on_one_thread(run, full_pool, gate):
    order = []

    async def client(number):
        variable.set(number)
        await full_pool.run(lambda: order.append(variable.get()))

    @run
    async def main():
        before = stand_ins()
        tasks = [await started(client(number)) for number in range(300)]
        assert len(stand_ins() - before) <= 1 and full_pool.stats().queued == 1
        await cancel(*tasks[::3])
        gate.set()
        await asyncio.gather(client(300), *tasks, return_exceptions=True)

    assert order == [number for number in range(300) if number % 3] + [300]
    assert full_pool.stats().rejected == 0


def test_cancelling_the_wait_for_room_leaves_nothing_behind(run, full_pool):
    @run
    async def main():
        await cancel(*[await started(full_pool.run(noop)) for _ in range(5)])
        await until(lambda: not _asyncio._lines and not stand_ins())

    assert full_pool.stats().pushed == 2


def test_a_job_let_in_as_its_task_is_cancelled_is_cancelled_too(run, full_pool, gate):
    @run
    async def main():
        task = await started(full_pool.run(lambda: ewp.current_job().token.wait(PATIENCE * 2)))
        gate.set()
        eventually(lambda: full_pool.stats().pushed == 3)  # the loop has not heard yet
        await cancel(task)

    assert full_pool.join(PATIENCE)


def test_a_shutdown_refuses_those_who_wait_for_room(run, full_pool):
    @run
    async def main():
        tasks = [await started(full_pool.run(noop)) for _ in range(3)]
        with pytest.raises(TypeError, match="fn"):
            await full_pool.run(3)
        full_pool.shutdown(wait=False)
        errors = await asyncio.gather(*tasks, return_exceptions=True)
        assert [type(error) for error in errors] == [ewp.PoolClosed] * 3


def test_a_task_gets_its_turn_among_blocked_threads(run, make_pool, gate):
    pool = make_pool(1, capacity=1)

    def flood():
        while not gate.is_set():
            pool.enqueue(time.sleep, 0.001)

    floods = [make_pool().submit(flood) for _ in range(3)]

    @run
    async def main():
        await until(lambda: pool.stats().completed > 5)
        assert [await pool.run(identity, number) for number in range(10)] == list(range(10))

    gate.set()
    assert [future.result(PATIENCE) for future in floods] == [None] * 3


def test_several_loops_share_a_small_pool(run, make_pool):
    pool = make_pool(2, capacity=3, idle_timeout=None)

    async def client():
        return sum([await pool.run(identity, number) for number in range(50)])

    async def main():
        return sum(await asyncio.gather(*[client() for _ in range(20)]))

    assert list(make_pool().map(run, [main] * 4)) == [20 * 1225] * 4


def test_a_loop_inside_a_job_completes_on_one_worker(run, make_pool):
    pool = make_pool(1, capacity=1)

    async def main():
        return await asyncio.gather(*[pool.run(identity, number) for number in range(5)])

    assert pool.submit(run, main).result(PATIENCE) == list(range(5))


def test_ashutdown_leaves_the_loop_free(run, full_pool, gate):
    @run
    async def main():
        with pytest.raises(ValueError, match="timeout"):
            await full_pool.ashutdown(timeout=-1)
        ending = await started(full_pool.ashutdown())
        with pytest.raises(ewp.PoolClosed):
            await full_pool.run(noop)
        gate.set()
        assert not await ending

    assert (full_pool.stats().completed, full_pool.stats().workers) == (2, 0)


def test_ashutdown_with_a_timeout(run, full_pool):
    leftovers = run(lambda: full_pool.ashutdown(timeout=0.01))
    assert (len(leftovers.running), [job.fn for job in leftovers.unstarted]) == (1, [noop])


def test_a_cancelled_ashutdown_goes_on_and_loses_no_leftovers(run, full_pool, gate):
    @run
    async def main():
        await cancel(await started(full_pool.ashutdown(cancel_futures=True)))
        await until(lambda: full_pool.stats().cancelled)
        gate.set()
        assert [job.fn for job in (await full_pool.ashutdown()).unstarted] == [noop]


def test_a_cancelled_ashutdown_keeps_its_timeout(run, full_pool, clock):
    @run
    async def main():
        await cancel(await started(full_pool.ashutdown(timeout=1000)))
        clock.advance(900)
        assert not full_pool.stats().cancelled
        clock.advance(100)
        await until(lambda: full_pool.stats().cancelled)


def test_async_with(run, make_pool, gate):
    @run
    async def main():
        async with make_pool() as pool:
            future = pool.submit(gate.wait, PATIENCE)
            asyncio.get_running_loop().call_soon(gate.set)
        assert future.result(0)
        with pytest.raises(ewp.ShutdownTimeout):
            async with make_pool(shutdown_timeout=0.01) as pool:
                pool.submit_after(60, noop)


def test_async_with_calls_the_ashutdown_of_a_subclass(run):
    class Own(ewp.Pool):
        async def ashutdown(self):
            await super().ashutdown(timeout=0)

    @run
    async def main():
        with pytest.raises(ewp.ShutdownTimeout) as caught:
            async with Own() as pool:
                pool.submit_after(60, noop)
        assert [job.fn for job in caught.value.leftovers.unstarted] == [noop]


@pytest.mark.parametrize("pause", [0, PATIENCE], ids=["while leaving", "in the block"])
def test_cancelling_an_async_with_cancels_the_jobs(run, full_pool, pause):
    async def block():
        async with full_pool:
            if pause:
                await asyncio.sleep(pause)

    @run
    async def main():
        await cancel(await started(block()))

    eventually(lambda: full_pool.stats().cancelled == 1)


def test_run_without_an_asyncio_loop_accepts_no_job(pool):
    with pytest.raises(RuntimeError, match="no running event loop"):
        pool.run(noop).send(None)
    assert pool.stats().pushed == 0


def test_asyncio_wait_takes_futures(run, pool, gate):
    @run
    async def main():
        asyncio.get_running_loop().set_debug(True)  # so that it refuses calls from other threads
        (held,), quick = occupy(pool, gate, 1), pool.submit(identity, 1)
        waiting = asyncio.wait([held, quick], return_when=asyncio.FIRST_COMPLETED)
        assert await waiting == ({quick}, {held})
        assert not held._done_callbacks
        asyncio.get_running_loop().call_soon(gate.set)
        assert await asyncio.wait([held]) == ({held}, set())


def test_ctrl_c_among_a_batch_of_outcomes_strands_none_of_the_others(pool):
    async def client(number):
        if await pool.run(identity, number) in (1, 2):
            raise KeyboardInterrupt
        return number

    pool.resize(max_workers=1)
    pool.pause()
    with closing(asyncio.new_event_loop()) as loop:
        tasks = [loop.create_task(client(number)) for number in range(5)]
        for _ in range(3):
            loop.run_until_complete(asyncio.sleep(0))
        pool.resume()
        assert pool.join(PATIENCE)
        everything = asyncio.gather(*tasks, return_exceptions=True)
        for _ in range(2):
            with pytest.raises(KeyboardInterrupt):
                loop.run_until_complete(everything)
        outcomes = loop.run_until_complete(asyncio.wait_for(everything, PATIENCE))
    assert [outcomes[0], *outcomes[3:]] == [0, 3, 4]


def test_tasks_that_go_on_together_keep_their_own_context(run, pool):
    async def client(number):
        variable.set(number)
        await pool.run(noop)
        return variable.get(), asyncio.current_task()

    @run
    async def main():
        pool.pause()
        tasks = [await started(client(number)) for number in range(5)]
        pool.resume()
        assert pool.join(PATIENCE)
        assert await asyncio.gather(*tasks) == list(enumerate(tasks))


def test_the_debug_mode_names_a_task_that_is_slow_after_its_job(pool, gate, caplog):
    async def main():
        loop = asyncio.get_running_loop()
        task = asyncio.create_task(pool.run(gate.wait, PATIENCE), name="the slow one")
        await asyncio.sleep(0)
        loop.slow_callback_duration = 0
        gate.set()
        await task

    asyncio.run(main(), debug=True)
    assert any("Executing <Task finished name='the slow one'" in text for text in caplog.messages)


def test_the_message_of_a_cancellation_reaches_the_task(run, pool):
    @run
    async def main():
        pool.pause()
        task = await started(pool.run(noop))
        task.cancel("enough")
        with pytest.raises(asyncio.CancelledError, match="enough"):
            await task


@pytest.mark.parametrize("capacity", [3, 100])
def test_tasks_that_are_cancelled_together_start_no_job(run, make_pool, capacity):
    pool, ran = make_pool(1, capacity=capacity), []

    async def clean_up_slowly():
        try:
            await asyncio.sleep(PATIENCE)
        finally:
            eventually(lambda: not pool.stats().running)

    @run
    async def main():
        tasks = [await started(pool.run(lambda: ewp.current_job().token.wait(PATIENCE)))]
        await until(lambda: pool.stats().running)
        tasks.append(await started(clean_up_slowly()))
        tasks += [await started(pool.run(ran.append, number)) for number in range(20)]
        await until(lambda: pool.stats().queued == min(capacity, 20))
        await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    assert pool.join(PATIENCE)
    assert ran == []


def test_a_result_comes_after_what_its_job_sent_to_the_loop(run):
    order = []

    async def emit():
        order.append("sent")

    @run
    async def main():
        loop, gate = asyncio.get_running_loop(), threading.Event()
        with ewp.ThreadPoolExecutor(1) as executor:
            executor.submit(gate.wait, PATIENCE)
            future = loop.run_in_executor(executor, asyncio.run_coroutine_threadsafe, emit(), loop)
            gate.set()
        await future
        order.append("result")

    assert order == ["sent", "result"]


def test_a_child_can_run_a_loop_though_its_parent_has_one(make_pool):
    pool = make_pool(1)

    async def parent():
        return pool.submit(asyncio.run, asyncio.sleep(0, "slept")).result()

    assert pool.submit(asyncio.run, parent()).result(PATIENCE) == "slept"
