import json
import subprocess
import sys
from pathlib import Path

from support import PATIENCE


def test_the_demo_checks_its_results_and_ends(pytestconfig):
    demo = pytestconfig.rootpath / "examples" / "hash_stdlib.py"
    command = [sys.executable, demo, Path(json.__file__).parent]
    output = subprocess.check_output(command, text=True, timeout=PATIENCE)
    assert output.count("same results") == 2
    assert " 0 workers" in output
