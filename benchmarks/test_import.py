"""What importing costs a fresh interpreter. The target is at most twice the stdlib's pool."""

import os
import statistics
import subprocess
import sys

import pytest

import ewp

MODULES = {"ewp": "ewp", "stdlib": "concurrent.futures.thread"}
PROBE = """
import time
began = time.perf_counter()
from {} import ThreadPoolExecutor
print(time.perf_counter() - began)
"""


@pytest.mark.row("import", stdlib=0.5)
@pytest.mark.parametrize("peer", MODULES)
def test_import(record, peer, tmp_path):
    # Without `site`, since .pth files import modules that would then seem free.
    command = [sys.executable, "-S", "-c", "import os" + PROBE.format(MODULES[peer])]
    environment = {
        **os.environ,
        "PYTHONPATH": os.path.dirname(ewp.__path__[0]),
        "PYTHONPYCACHEPREFIX": str(tmp_path),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    times = [float(subprocess.check_output(command, env=environment)) for _ in range(32)]
    record(statistics.median(times[1:]) * 1000, "ms")  # the first run compiles
