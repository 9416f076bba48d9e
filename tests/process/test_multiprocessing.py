import multiprocessing

import pytest

from process.child import Child
from process.scene import WORDS
from support import needs_fork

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


LAST_WORDS = """
import atexit, multiprocessing, sys
from process.scene import *

pool = make()

def child(queue):
    queue.put("first")
    pool.submit_after(0.05, queue.put, "last")
    atexit.register(say, "hooks run")
    atexit.register(pool.enqueue, say_after, 0.02, "hook's job")

if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[2])
    queue = context.Queue()
    process = context.Process(target=child, args=[queue])
    process.start()
    assert [queue.get(), queue.get()] == ["first", "last"]
    process.join()
"""


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_a_childs_jobs_can_use_its_queues_and_its_atexit_hooks_the_pool(tmp_path, method):
    (script := tmp_path / "script.py").write_text(LAST_WORDS)
    said = Child(str(script), "Pool", method).finish()
    assert said == ["hook's job", "hooks run"]


@needs_fork
def test_ctrl_c_while_a_child_finishes_its_jobs_cancels_the_rest():
    source = """
        import multiprocessing

        def interrupt():
            while not ewp._process.draining:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)
            say(ewp.current_job().token.wait())

        def child():
            global pool
            pool = ewp.Pool(1)
            pool.enqueue(interrupt)
            pool.enqueue(say, "queued")

        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
        process.join()
    """
    assert Child.of_source(source).finish(quiet=False) == ["True"]
