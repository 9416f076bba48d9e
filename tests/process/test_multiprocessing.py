import multiprocessing

import pytest

from process.child import Child
from process.scene import WORDS

MULTIPROCESSING = """
import multiprocessing, sys
from process.scene import *

pool = make()

def child():
    global unread
    launch(pool)
    unread = ewp.Pool().submit(divmod, 1, 0)

def run_child():
    process = multiprocessing.get_context(sys.argv[2]).Process(target=child)
    process.start()
    process.join()
    return process.exitcode

if __name__ == "__main__":
    assert pool.submit(int).result() == 0
    assert (pool.submit(run_child).result() if sys.argv[3] == "job" else run_child()) == 0
"""


@pytest.mark.parametrize(
    ("kind", "method", "starter"),
    [
        ("Pool", "fork", "main"),
        ("Pool", "fork", "job"),
        ("Pool", "forkserver", "main"),
        ("Pool", "spawn", "main"),
        ("drop-in", "fork", "main"),
        ("drop-in", "fork", "job"),
    ],
)
def test_a_child_of_multiprocessing_finishes_its_jobs(tmp_path, kind, method, starter):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"needs {method}")
    script = tmp_path / "script.py"
    script.write_text(MULTIPROCESSING)
    child = Child(str(script), kind, method, starter)
    assert child.finish(quiet=False) == WORDS
    assert child.errors.count("ZeroDivisionError") == 1
