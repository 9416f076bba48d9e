import socket
import subprocess
import sys
import textwrap

import pytest
from wrappers.conftest import call, no_key_stays_held, scripted, settle, stuck, timed_pool

from support import PATIENCE, eventually, need_program

__all__ = ["call", "no_key_stays_held", "scripted", "settle", "stuck", "timed_pool"]


class RedisServer:
    """A redis-server of the test's own, on a free loopback port."""

    def __init__(self, directory):
        self.redis = pytest.importorskip("redis")
        self.program, self.directory, self.clients = need_program("redis-server"), directory, []
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        self.start()

    def start(self):
        log = self.directory / "redis.log"
        log.write_text("")
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(
            [self.program, *options, "--logfile", log], cwd=self.directory
        )
        eventually(lambda: "Ready to accept" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()

    def stop(self):
        self.process.kill()
        self.process.wait(PATIENCE)

    def client(self, **options):
        self.clients.append(self.redis.Redis("127.0.0.1", self.port, **options))
        return self.clients[-1]


@pytest.fixture
def redis_server(tmp_path):
    server = RedisServer(tmp_path)
    yield server
    server.stop()
    for client in server.clients:
        client.close()


@pytest.fixture
def start_script():
    """`start_script(source)` starts Python with pipes, and kills it at the end of the test."""
    processes = []

    def start_script(source):
        command, pipe = [sys.executable, "-c", textwrap.dedent(source)], subprocess.PIPE
        processes.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
        return processes[-1]

    yield start_script
    for process in processes:
        with process:
            process.kill()
