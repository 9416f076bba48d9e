"""Tools that the tests share."""

import gc
import itertools
import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import threading
import time

import pytest

import ewp

PATIENCE = 20
"""Seconds. Guards against a hang; no test waits this long when it passes."""

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def noop():
    pass


def identity(value):
    return value


def throw(error):
    raise error


def eventually(condition, patience=PATIENCE):
    """Wait until `condition()` is true, for a state that no event announces."""
    deadline = time.monotonic() + patience
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.001)
    return outcome


def once_collected(condition):
    """As `eventually`, with a pass of the collector before each look."""

    def look():
        gc.collect()
        return condition()

    return eventually(look)


def occupy(pool, gate, workers):
    """Put that many workers into jobs that wait at `gate`, and return their futures."""
    arrived = threading.Semaphore(0)

    def hold():
        arrived.release()
        assert gate.wait(PATIENCE)

    futures = []
    for _ in range(workers):
        futures.append(pool.submit(hold))
        assert arrived.acquire(timeout=PATIENCE)
    return futures


def ewp_threads():
    return [thread for thread in threading.enumerate() if type(thread).__module__ == "ewp._core"]


def assert_balanced(pool):
    """Every accepted job has ended, exactly once."""
    stats = pool.stats()
    endings = stats.completed + stats.failed + stats.cancelled + stats.discarded
    assert stats.pushed == stats.processed == endings
    assert (stats.queued, stats.waiting, stats.running) == (0, 0, 0)


def in_finalizer(frame):
    """Python drops what is raised there."""
    return frame is not None and (
        frame.f_code.co_name in ("__del__", "_remove") or in_finalizer(frame.f_back)
    )


def ctrl_c_at_each_call(action):
    """Run `action` again and again, interrupted one call later each time. Yields after each."""
    package = os.path.dirname(ewp.__file__)
    for target in itertools.count(1):
        events = itertools.count(1)

        def profile(frame, event, _argument, target=target, events=events):
            is_ours = frame.f_code.co_filename.startswith(package) and not in_finalizer(frame)
            if is_ours and event in ("call", "c_return") and next(events) == target:
                raise KeyboardInterrupt

        try:
            gc.disable()  # it would run the callbacks of weak references
            sys.setprofile(profile)
            action()
        except KeyboardInterrupt:
            pass
        else:
            return
        finally:
            sys.setprofile(None)
            gc.enable()
        yield


def need_program(name):
    """The program's path. Without it the test is skipped, or fails under EWP_REQUIRE_TOOLS."""
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("EWP_REQUIRE_TOOLS") else pytest.skip)(f"needs {name}")
    return path


def run_script(source, *arguments, timeout=PATIENCE):
    """Run Python source in a fresh interpreter, which is killed if it outlasts `timeout`."""
    command = [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(source), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False)
