import http.client
import signal
import socket
import sys
from importlib.util import find_spec

import pytest

from process.child import Child
from process.scene import WORDS
from support import PATIENCE

needs_gevent = pytest.mark.skipif(not find_spec("gevent"), reason="needs gevent")

APP = """
import os, sys, threading
sys.argv[1:] = [os.environ["KIND"]]
from process.scene import *

pool = make(capacity=None, shutdown_timeout=15)
pool.submit(say, "preloaded").result()

def app(environ, start_response):
    request = environ["PATH_INFO"][1:]
    pool.submit(later(0.2, say), f"delayed {request}")
    pool.submit(ewp.retry(backoff=0.2)(fail_once), [], f"retried {request}")
    pool.submit(ewp.no_overlap("key")(say_after), 0.01, f"keyed {request}")
    pool.submit(lambda: (wait_for_exit(), say(f"plain {request}")))
    start_response("204 No Content", [])
    return []
"""
CONFIG = """
import os

def post_worker_init(worker):
    os.write(1, b"booted\\n")
"""


@pytest.mark.skipif(sys.platform == "win32" or not find_spec("gunicorn"), reason="needs gunicorn")
@pytest.mark.parametrize(("kind", "threads"), [("Pool", 1), ("Pool", 4), ("drop-in", 1)])
def test_gunicorn_with_preload_runs_every_accepted_job(tmp_path, monkeypatch, kind, threads):
    (tmp_path / "service.py").write_text(APP)
    (config := tmp_path / "config.py").write_text(CONFIG)
    monkeypatch.setenv("KIND", kind)
    for name in ("HOME", "XDG_RUNTIME_DIR"):  # where it may put a control socket
        monkeypatch.setenv(name, str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"--preload --workers 2 --threads {threads} --bind fd://{listener.fileno()}"
        server = Child(
            *("-m", "gunicorn", *options.split(), "--config", str(config)),
            *("--pythonpath", str(tmp_path), "service:app"),
            pass_fds=[listener.fileno()],
        )
        # A worker that gets SIGTERM before it has set its handlers misses it.
        for line in ("preloaded", "booted", "booted"):
            server.expect(line)
        try:
            for request in range(20):
                client = http.client.HTTPConnection(*listener.getsockname(), timeout=PATIENCE)
                client.request("GET", f"/{request}")
                assert client.getresponse().status == 204
                client.close()
        finally:
            server.process.send_signal(signal.SIGTERM)
            lines = server.finish(quiet=False)
    jobs = [f"{job} {n}" for job in ("delayed", "retried", "keyed", "plain") for n in range(20)]
    assert lines == sorted(jobs)
    assert "Traceback" not in server.errors


@needs_gevent
@pytest.mark.parametrize("kind", ["Pool", "ThreadPoolExecutor"])
def test_a_pool_under_gevents_threads_is_refused_by_name(kind):
    child = Child(
        "-c", f"import gevent.monkey; gevent.monkey.patch_all(); import ewp; ewp.{kind}()"
    )
    child.finish(1, quiet=False)
    assert "gevent has patched" in child.errors.splitlines()[-1]


@needs_gevent
def test_gevent_works_if_it_leaves_threads_alone():
    script = """if True:
        import gevent.monkey
        gevent.monkey.patch_all(thread=False)
        from process.scene import *
        futures = launch(make())
        futures[-1].result()
    """
    assert Child("-W", "ignore:The global interpreter lock", "-c", script).finish() == WORDS


@needs_gevent
@pytest.mark.parametrize("call", ["pool.submit(int).result()", "ewp.retry(backoff=0.01)(fail)()"])
def test_patching_after_the_pool_was_made_does_not_freeze_the_process(call):
    script = f"""if True:
        import ewp, gevent.monkey
        pool, fail = ewp.Pool(), lambda: 1 / 0
        gevent.monkey.patch_all()
        {call}
    """
    child = Child("-c", script)
    child.finish(1, quiet=False)
    assert "gevent has patched" in child.errors.splitlines()[-1]
