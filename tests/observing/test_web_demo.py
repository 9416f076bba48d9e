import json
import re
import runpy
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from observing.web import fetch, last_sample
from support import PATIENCE, eventually, need_program

DEMO = Path(__file__).parents[2] / "examples" / "web_demo.py"

POST_ORDERS = """
wrk.method = "POST"
wrk.body = '{"item": "tea"}'
replies = 0
function response(status, headers, body)
    io.write("reply ", status, " ", body)
    io.flush()
    replies = replies + 1
    if replies == 1000 then os.exit(0) end
end
"""

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="sends signals")


@pytest.fixture(scope="module")
def demo():
    return SimpleNamespace(**runpy.run_path(str(DEMO)))


@pytest.fixture
def shop(demo):
    """The demo's application and server in this process, with the pool paused."""
    shop = demo.Shop()
    shop.pool.pause()
    with demo.make_server("127.0.0.1", 0, shop, demo.Server, demo.Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        shop.url = f"http://127.0.0.1:{server.server_port}"
        yield shop
        server.shutdown()
    shop.pool.shutdown(cancel_futures=True)


def test_bad_orders_are_refused_and_never_reach_the_pool(shop, demo):
    def status(body, **headers):
        return fetch(shop.url + "/order", "POST", body, **headers).status

    for body in (b"", b"{", b"\xff\xfe\xfd", b"[]", b'"tea"', b"[" * 60_000, b"9" * 60_000):
        assert status(body) == 400
    assert status(b"{}".ljust(demo.LARGEST_ORDER + 1)) == 413
    assert status(b"{}".ljust(20_000_000)) == 413
    assert status(b"{}", Content_Length="9" * 5000) == 413
    assert status(b"{}", Content_Length="-1") == 411
    assert fetch(shop.url + "/order").status == 405
    assert fetch(shop.url + "/other").status == 404
    assert shop.pool.stats().pushed == 0
    assert status(b"{}".ljust(demo.LARGEST_ORDER)) == 202


def test_a_full_pool_gets_503_and_the_page_shows_it(shop):
    for _ in range(999):
        shop.accept({})
    assert fetch(shop.url + "/order", "POST", b"{}").status == 202
    refusal = fetch(shop.url + "/order", "POST", b"{}")
    assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")

    assert fetch(shop.url + "/").headers["Location"] == "/metrics"
    assert b"<title>ewp dashboard" in fetch(shop.url + "/metrics").body
    assert fetch(shop.url + "/metrics", Host="a.test").status == 403
    stats = last_sample(fetch(shop.url + "/metrics?samples"))["orders"]
    assert stats.items() >= {"min_workers": 1, "max_workers": 100, "queued": 1000}.items()


@contextmanager
def running_demo(folder, *options, slow_motion=False):
    """The demo as a process. In `slow_motion`, no job ends before the process reads a line."""
    prelude = "import runpy, signal, sys, threading, time\n"
    prelude += "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    if slow_motion:
        prelude += "gate = threading.Event(); time.sleep = lambda seconds: gate.wait()\n"
        prelude += "threading.Thread(target=lambda: (input(), gate.set())).start()\n"
    script = prelude + f"runpy.run_path({str(DEMO)!r}, run_name='__main__')"
    command = [sys.executable, "-c", script, "--port", "0", *options]
    log = folder / "log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=output) as process,
    ):
        try:
            port = eventually(lambda: re.search(r"localhost:(\d+)/", log.read_text()))[1]
            yield SimpleNamespace(
                process=process, url=f"http://127.0.0.1:{port}", log=log.read_text
            )
        finally:
            process.kill()


def account(run):
    """Wait for the demo to end. Gives the totals, once they agree with the log of outcomes."""
    run.process.communicate(b"\n", PATIENCE)
    log = run.log()
    assert (run.process.returncode, "Traceback" in log) == (0, False), log[-2000:]
    summary = log.splitlines()[-1].partition("stopped:")[2]
    totals = {name: int(count) for count, name in re.findall(r"(\d+) (\w+)", summary)}
    outcomes = re.findall(r"order (\w+) (completed|failed) on attempt (\d)", log)
    ids = {order_id for order_id, _, _ in outcomes}
    assert len(ids) == len(outcomes) == totals["accepted"] - totals["cancelled"]
    assert Counter(outcome for _, outcome, _ in outcomes) == Counter(
        completed=totals["completed"], failed=totals["failed"]
    )
    if not totals["cancelled"]:  # a job that is told to stop fails without a retry
        assert all(attempt == "3" for _, outcome, attempt in outcomes if outcome == "failed")
    return SimpleNamespace(ids=ids, **totals)


def order(run):
    return fetch(run.url + "/order", "POST", b'{"item": "tea"}')


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_drains_the_pool_and_then_stops_the_server(tmp_path, name):
    with running_demo(tmp_path, slow_motion=True) as run:
        ids = {json.loads(order(run).body)["id"] for _ in range(120)}
        run.process.send_signal(signal.Signals[name])
        eventually(lambda: "draining" in run.log())
        assert order(run).status == 503
        assert fetch(run.url + "/metrics").status == 200
        totals = account(run)
    assert (totals.ids, totals.cancelled, totals.rejected) == (ids, 0, 1)


@posix_only
def test_a_second_ctrl_c_gives_up_on_the_backlog(tmp_path):
    def stats():
        return last_sample(fetch(run.url + "/metrics?samples"))["orders"]

    with running_demo(tmp_path, "--simulate", slow_motion=True) as run:
        for _ in range(120):
            order(run)
        run.process.send_signal(signal.SIGINT)
        eventually(lambda: "draining" in run.log())
        run.process.send_signal(signal.SIGINT)
        eventually(lambda: stats()["cancelled"])
        assert account(run).cancelled >= 20


def output_while_it_grows(command, path):
    """Only a standstill is a hang: on a busy machine, a thread for each request can take 25 ms."""
    with path.open("w") as file, subprocess.Popen(command, stdout=file) as process:
        try:
            while process.poll() is None:
                size = path.stat().st_size
                eventually(
                    lambda size=size: process.poll() is not None or path.stat().st_size > size
                )
        finally:
            process.kill()
    assert process.returncode == 0
    return path.read_text()


@posix_only
@pytest.mark.timeout(300)
def test_under_wrk_every_accepted_order_is_accounted_for(tmp_path):
    connections = 16
    script = tmp_path / "orders.lua"
    script.write_text(POST_ORDERS)
    wrk = [need_program("wrk"), "-t1", f"-c{connections}", "-d1h", "-s", script]
    with running_demo(tmp_path) as run:
        output = output_while_it_grows([*wrk, run.url + "/order"], tmp_path / "replies")
        run.process.terminate()
        totals = account(run)
    replies = re.findall(r"reply (\d+) (.*)", output)
    promised = {json.loads(body)["id"] for status, body in replies if status == "202"}
    assert {status for status, _ in replies} - {"503"} == {"202"}
    assert len(replies) == 1000
    assert promised <= totals.ids
    assert totals.cancelled == 0
    # As it ends, wrk leaves at most one reply unread on each connection.
    assert 0 <= totals.accepted + totals.rejected - len(replies) <= connections
