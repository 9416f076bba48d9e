"""A script in a process of its own, under a watchdog."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
from contextlib import suppress
from pathlib import Path

from support import PATIENCE

TESTS = Path(__file__).parent.parent
PRELUDE = "import os, signal, sys, threading, time\nimport ewp\nfrom process.scene import *\n"


class Child:
    def __init__(self, *arguments, patience=PATIENCE, **options):
        path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
        self.process = subprocess.Popen(
            [sys.executable, "-X", "faulthandler", "-W", "ignore:This process", *arguments],
            env={**os.environ, "PYTHONPATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **options,
        )
        self.watchdog = threading.Timer(patience, self.abort)
        self.watchdog.start()

    @classmethod
    def of_source(cls, source, *arguments):
        return cls("-c", PRELUDE + textwrap.dedent(source), *arguments)

    def abort(self):
        """End it and its children, with a traceback for each thread where that is possible."""
        if sys.platform == "win32":
            self.process.kill()
        else:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGABRT)

    def expect(self, line):
        said = self.process.stdout.readline().strip()
        if said != line:
            self.abort()
            self.finish()
        assert said == line

    def finish(self, status=0, *, quiet=True):
        """Wait for the end, and return the lines not yet read, sorted. Sets `errors`."""
        errors = []
        reader = threading.Thread(target=lambda: errors.append(self.process.stderr.read()))
        reader.start()
        with self.process:
            lines = self.process.stdout.read().splitlines()
            reader.join()
        self.watchdog.cancel()
        self.watchdog.join()
        self.errors = errors[0]
        assert self.process.returncode == status, f"{self.process.returncode}\n{self.errors}"
        assert not (quiet and self.errors), self.errors
        return sorted(lines)
