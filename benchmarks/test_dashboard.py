"""What an open dashboard costs a producer that enqueues as fast as it can.

The effect is smaller than a machine's drift, so each watched round is compared with the
unwatched one next to it.
"""

import itertools
import select
import subprocess
import sys
import time
from statistics import median

import pytest

import ewp
from ewp.dashboard import serve
from observing.browser import chromium
from peers import noop, peers

BATCH = 10_000
INTERVAL = 1.0  # seconds between an open page's updates, by default

# For each line that it reads, asks what the page asks. The drawing is left to another machine.
CLIENT = """
import json, sys, urllib.request
get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
for _ in sys.stdin:
    print(len(json.load(get(sys.argv[1] + "?samples="))["samples"]), flush=True)
"""


def flood(pool, seconds, finished=lambda: True):
    """Enqueue for that long, and until `finished()`. Gives the time it took, and per job."""
    before = pool.stats().completed
    enqueue, jobs, began = pool.enqueue, 0, time.perf_counter()
    while not (finished() & (time.perf_counter() - began >= seconds)):
        for _ in itertools.repeat(None, BATCH):
            enqueue(noop)
        jobs += BATCH
    pool.join()
    elapsed = time.perf_counter() - began
    assert pool.stats().completed - before == jobs
    return elapsed, elapsed / jobs


def compare(watched, unwatched, pairs):
    """Nanoseconds a job, with the time that one update takes away spread over its interval."""
    costs, losses = [], []
    for number in range(pairs):
        turns = (watched, unwatched) if number % 2 else (unwatched, watched)
        rounds = {turn: turn() for turn in turns}
        (elapsed, slower), (_, cost) = rounds[watched], rounds[unwatched]
        costs.append(cost * 1e9)
        losses.append(elapsed * (1 - cost / slower))
    return {"unwatched": median(costs), "ewp": median(costs) / (1 - median(losses) / INTERVAL)}


@pytest.fixture(scope="module")
def remote_page():
    """Short rounds, with one whole update or none: a sample, and a request from another process."""
    with ewp.Pool() as pool, serve(pool) as server:
        command = [sys.executable, "-c", CLIENT, server.url]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen(command, **pipes) as client:

            def answered():
                return bool(select.select([client.stdout], [], [], 0)[0])

            def watched():
                client.stdin.write(b"\n")
                figures = flood(pool, 0.04, answered)
                assert client.stdout.readline() == b"1\n"
                server.dashboard.stop()  # so the next request has to take a sample
                return figures

            server.dashboard.stop()
            return compare(watched, lambda: flood(pool, 0.04, lambda: not answered()), pairs=100)


@pytest.fixture(scope="module")
def local_browser(tmp_path_factory):
    """Rounds of a whole interval, with Chromium drawing the page on the same cores, or idle."""
    with ewp.Pool() as pool, chromium(tmp_path_factory.mktemp("chromium")) as tab:

        def watched():
            with serve(pool) as server:
                tab.visit(server.url)
                tab.shows("h2", pool.name)
                time.sleep(INTERVAL / 5)  # loading the page is not part of keeping it open
                figures = flood(pool, INTERVAL)
                assert sum("?samples" in url for url in tab.requests()) >= 2
                tab.leave()
            time.sleep(INTERVAL / 5)
            return figures

        return compare(watched, lambda: flood(pool, INTERVAL), pairs=14)


@pytest.mark.row("enqueue, with the dashboard open elsewhere", unwatched=1 / 1.02)
@peers("unwatched")
def test_serving(record, remote_page, peer):
    record(remote_page[peer], "ns")


# No target: this adds the browser's own work, and rounds this long differ by more than 2% anyway.
@pytest.mark.row("enqueue, with the dashboard open in Chromium here")
@peers("unwatched")
def test_serving_and_drawing(record, local_browser, peer):
    record(local_browser[peer], "ns")
