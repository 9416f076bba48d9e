import json
import subprocess
import sys
from pathlib import Path

from support import PATIENCE

DEMO = Path(__file__).parents[1] / "examples" / "hash_stdlib.py"


def test_the_demo_checks_its_results_and_ends():
    command = [sys.executable, DEMO, Path(json.__file__).parent]
    output = subprocess.check_output(command, text=True, timeout=PATIENCE)
    assert output.count("same results") == 2
    assert " 0 workers" in output


def test_it_reports_no_race_over_no_files(tmp_path):
    command = [sys.executable, DEMO, tmp_path / "missing"]
    run = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    assert (run.returncode, run.stdout) == (1, "")
    assert "no files" in run.stderr
