"""CPython's own tests, where the interpreter comes with them."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.timeout(300)
def test_cpythons_thread_pool_tests_pass_on_ewp():
    if not (find_spec("test") and find_spec("test.test_concurrent_futures")):
        pytest.skip("this interpreter has no test.test_concurrent_futures")
    command = [sys.executable, Path(__file__).with_name("cpython_suite.py")]
    run = subprocess.run(command, capture_output=True, text=True, timeout=280, check=False)
    assert run.returncode == 0, run.stderr
    assert len(re.findall(r"\bok$", run.stderr, re.MULTILINE)) >= 40
