"""Drives harness.pyx under ThreadSanitizer, a process for each scenario. Run by `make tsan`."""

import os
import re
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ENGINE = HERE.parents[1] / "src/ewp/_engine"
PRODUCERS = 3
JOBS = 15_000

pytestmark = pytest.mark.timeout(300)


def lifted(name):
    """A function of the engine that needs no Python, though the part that it is in does."""
    code = "".join(part.read_text() for part in ENGINE.glob("*.pyx"))
    source = re.search(rf"^cdef void {name}\(.*\n(?: .*\n|\n)+", code, re.MULTILINE)[0]
    return source.replace("noexcept:", "noexcept nogil:")


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    """`sanitized(call)` makes a call to a function of this file, in a watched process."""
    folder = tmp_path_factory.mktemp("harness")
    (folder / "sweeping.pyx").write_text(lifted("sweep") + lifted("shrink_lane"))
    cython = [sys.executable, "-m", "cython", "--cplus", "--line-directives", "-I.", f"-I{ENGINE}"]
    subprocess.run([*cython, HERE / "harness.pyx", "-o", "harness.cpp"], cwd=folder, check=True)
    flags = "-std=c++17 -O1 -g -shared -fPIC -fsanitize=thread -DEWP_FORCE_ATOMICS -o harness.so"
    includes = [f"-I{ENGINE}", f"-I{sysconfig.get_path('include')}"]
    subprocess.run(["g++", *flags.split(), *includes, "harness.cpp"], cwd=folder, check=True)
    runtime = subprocess.check_output(["g++", "-print-file-name=libtsan.so"], text=True).strip()
    environment = os.environ | {
        "LD_PRELOAD": runtime,
        "PYTHONPATH": os.pathsep.join([str(folder), str(HERE)]),
        "TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=0",
    }

    def sanitized(call):
        command = [sys.executable, "-c", f"import check_races; check_races.{call}"]
        return subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=200, check=False
        )

    return sanitized


def drive(ceiling, capacity, idle_timeout, close_at):
    import harness

    harness.open_pool(ceiling, capacity, idle_timeout)
    with ThreadPoolExecutor(PRODUCERS) as threads:
        producers = [threads.submit(harness.produce, JOBS, n == 0) for n in range(PRODUCERS)]
        turn = 0
        while harness.counts()["pushed"] < close_at:
            turn += 1
            harness.disturb(max(ceiling - turn % 3, 1))
        harness.close_pool()
    while harness.counts()["threads"]:
        time.sleep(0.001)

    counts = harness.counts()
    for accepted, endings in (producer.result() for producer in producers):
        assert endings == [1] * accepted + [0] * (JOBS - accepted)
    assert counts["pushed"] == counts["released"] == sum(p.result()[0] for p in producers)
    assert counts["workers"] == counts["searching"] == 0
    if capacity > JOBS:
        assert counts["swept"], counts
    if capacity > JOBS and idle_timeout is not None:
        assert counts["trims"], counts
        assert counts["starts"] > ceiling, counts


def provoke():
    import harness

    with ThreadPoolExecutor(2) as threads:
        threads.submit(harness.race)
        threads.submit(harness.race)


@pytest.mark.parametrize(
    ("ceiling", "capacity", "idle_timeout", "close_at"),
    [
        pytest.param(4, 10**6, None, PRODUCERS * JOBS, id="rings grow and are swept"),
        pytest.param(4, 10**6, 50, PRODUCERS * JOBS, id="rings shrink and workers retire"),
        pytest.param(1, 10**6, 1, PRODUCERS * JOBS, id="the last worker retires"),
        pytest.param(3, 1, None, 6000, id="close beside blocked producers"),
        pytest.param(3, 3, 20, 9000, id="small capacity and idle timeout"),
    ],
)
def test_each_job_ends_once_without_a_race(sanitized, ceiling, capacity, idle_timeout, close_at):
    done = sanitized(f"drive({ceiling}, {capacity}, {idle_timeout}, {close_at})")
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


def test_a_race_would_be_reported(sanitized):
    done = sanitized("provoke()")
    assert done.returncode != 0
    assert "ThreadSanitizer: data race" in done.stderr
