"""The programs in examples/. The web demo has tests/observing/test_web_demo.py."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import PATIENCE

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)


def test_the_hashing_demo_checks_its_results_and_ends():
    run = run_example("hash_stdlib.py", Path(json.__file__).parent)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("same results") == 2
    assert " 0 workers" in run.stdout


def test_the_hashing_demo_refuses_a_folder_without_files(tmp_path):
    run = run_example("hash_stdlib.py", tmp_path / "missing")
    assert (run.returncode, run.stdout) == (1, "")
    assert "no files" in run.stderr


def test_the_etl_sets_the_bad_rows_aside(tmp_path):
    pytest.importorskip("tqdm")
    rejects = tmp_path / "rejects.csv"
    run = run_example("etl.py", "--rows", "20000", "--rejects", rejects)
    assert run.returncode == 0, run.stderr
    assert "19,980 rows loaded, 20 set aside" in run.stdout
    assert len(rejects.read_text().splitlines()) == 21
    assert "100%" in run.stderr and "Traceback" not in run.stderr


def test_the_crawler_fetches_each_page_once_despite_the_failures():
    run = run_example("crawler.py")
    assert (run.returncode, run.stderr) == (0, "")
    summary, *errors = run.stdout.splitlines()
    assert errors == ["gave up on /gone: HTTP Error 404: Not Found"]
    assert summary.startswith("fetched 30 pages in ")
    # One a page, seven retries and the dead link. On a busy machine, more may really time out.
    assert int(summary.split()[-2]) >= 38
