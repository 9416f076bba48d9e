"""Real libraries that take an executor."""

import asyncio
import contextlib
import contextvars
import threading
import time

import pytest

import ewp
from support import PATIENCE, eventually, identity, occupy, throw

variable = contextvars.ContextVar("variable")


@pytest.fixture(params=[ewp.ThreadPoolExecutor, ewp.Pool])
def executor(request, gate):
    with request.param(2) as executor:
        yield executor
        gate.set()


@pytest.fixture(params=["asyncio", "uvloop"])
def run_loop(request):
    return pytest.importorskip(request.param).run


def test_as_asyncios_default_executor(run_loop):
    executor = ewp.ThreadPoolExecutor(thread_name_prefix="default")

    async def main():
        loop = asyncio.get_running_loop()
        loop.set_default_executor(executor)
        variable.set("carried")
        assert await asyncio.to_thread(variable.get) == "carried"
        thread = await loop.run_in_executor(None, threading.current_thread)
        assert thread.name.startswith("default_")
        jobs = [asyncio.to_thread(identity, number) for number in range(500)]
        assert await asyncio.gather(*jobs) == list(range(500))

    run_loop(main())
    assert executor._shutdown and executor.stats().completed == 502


def test_run_in_executor(run_loop, executor, gate):
    async def main():
        loop = asyncio.get_running_loop()
        assert await loop.run_in_executor(executor, pow, 2, 5) == 32
        with pytest.raises(OSError, match="disk"):
            await loop.run_in_executor(executor, throw, OSError("disk"))
        occupy(executor, gate, 2)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(loop.run_in_executor(executor, time.sleep, PATIENCE), 0.001)
        await asyncio.sleep(0)
        assert executor.stats().cancelled == 1

    run_loop(main())


@pytest.fixture
def grpc():
    return pytest.importorskip("grpc")


@pytest.fixture
def serve(grpc, executor, gate):
    """`serve(**options)` starts an echo server that answers once `gate` opens; gives its stub."""
    opened = []

    def echo(request, _context):
        assert gate.wait(PATIENCE)
        return request

    def serve(**options):
        methods = {"Echo": grpc.unary_unary_rpc_method_handler(echo)}
        handlers = [grpc.method_handlers_generic_handler("test", methods)]
        server = grpc.server(executor, handlers, **options)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        channel = grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)])
        opened.append((server, channel))
        return channel.unary_unary("/test/Echo")

    yield serve
    for server, channel in opened:
        channel.close()
        assert server.stop(None).wait(PATIENCE)


def test_a_grpc_server_queues_its_overload(serve, executor, gate):
    echo = serve()
    calls = [echo.future(b"%d" % number, timeout=PATIENCE) for number in range(300)]
    eventually(lambda: (executor.stats().running, executor.stats().queued) == (2, 298))
    gate.set()
    assert [call.result() for call in calls] == [b"%d" % number for number in range(300)]


def test_a_grpc_server_sheds_its_overload_and_recovers(grpc, serve, executor, gate):
    echo = serve(maximum_concurrent_rpcs=10)
    calls = [echo.future(b"", timeout=PATIENCE) for _ in range(50)]
    eventually(lambda: sum(call.done() for call in calls) == 40)
    gate.set()
    codes = [call.code() for call in calls]
    assert codes.count(grpc.StatusCode.OK) == 10
    assert codes.count(grpc.StatusCode.RESOURCE_EXHAUSTED) == 40
    eventually(lambda: executor.stats().completed == 10)
    assert echo(b"again", timeout=PATIENCE) == b"again"


def test_tqdms_thread_map(monkeypatch):
    concurrent = pytest.importorskip("tqdm.contrib.concurrent")
    monkeypatch.setattr("concurrent.futures.ThreadPoolExecutor", ewp.ThreadPoolExecutor)
    monkeypatch.setattr("tqdm.std.tqdm.monitor_interval", 0)
    threads = concurrent.thread_map(lambda _: threading.current_thread(), range(50), disable=True)
    assert [type(thread).__module__ for thread in threads] == ["ewp._core"] * 50


def test_dasks_scheduler(executor):
    dask = pytest.importorskip("dask")
    total = dask.delayed(sum)([dask.delayed(pow)(number, 2) for number in range(20)])
    assert total.compute(scheduler=executor) == 2470
    assert executor.stats().completed > 0


def test_tornados_run_on_executor(executor):
    concurrent = pytest.importorskip("tornado.concurrent")

    class Service:
        @concurrent.run_on_executor
        def divide(self, dividend, divisor):
            return dividend / divisor

    async def main():
        service = Service()
        service.executor = executor
        assert await service.divide(6, 3) == 2
        with pytest.raises(ZeroDivisionError):
            await service.divide(6, 0)

    asyncio.run(main())


def test_a_run_of_quick_jobs_lets_other_tasks_in(run_loop, executor):
    async def main():
        loop = asyncio.get_running_loop()
        for _ in range(100):
            turns = []
            (future := executor.submit(int)).result(PATIENCE)
            loop.call_soon(turns.append, "other")
            await asyncio.wrap_future(future)
            assert turns == ["other"]

    run_loop(main())


def test_a_future_can_be_wrapped_for_a_loop_that_is_not_running(run_loop, executor, gate):
    other = asyncio.new_event_loop()

    async def wrap():
        return [asyncio.wrap_future(executor.submit(gate.wait, PATIENCE), loop=other)]

    with contextlib.closing(other):
        [wrapped] = run_loop(wrap())
        gate.set()
        assert other.run_until_complete(asyncio.wait_for(wrapped, PATIENCE))


def test_a_job_may_outlive_its_loop(run_loop, executor, gate, caplog):
    async def leave_behind():
        future = executor.submit(gate.wait, PATIENCE)
        asyncio.wrap_future(future)
        return [future]

    [future] = run_loop(leave_behind())
    gate.set()
    executor.shutdown()
    assert (future.result(), caplog.records) == (True, [])


def test_a_callback_that_ctrl_c_made_the_loop_drop_strands_no_job(executor, gate):
    async def main():
        loop = asyncio.get_running_loop()
        waiting = loop.run_in_executor(executor, gate.wait, PATIENCE)
        loop._ready.pop()
        gate.set()
        assert await asyncio.wait_for(waiting, PATIENCE)

    asyncio.run(main())
