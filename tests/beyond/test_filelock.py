import os
import shutil
import sys
import textwrap
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
from wrappers.test_lockers import acquire

import ewp
from support import PATIENCE, ctrl_c_at_each_call, eventually, identity, run_script, throw

pytest.importorskip("filelock")
from ewp.integrations import _chores, filelock
from ewp.integrations._chores import Chores
from ewp.integrations._files import File
from ewp.integrations.filelock import FileLocker

removes_open_files = pytest.mark.skipif(sys.platform == "win32", reason="removes an open file")
has_rlimit = pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_NOFILE")


@pytest.fixture
def locker(tmp_path):
    return FileLocker(tmp_path)


def lock_files(directory):
    return list(directory.glob("*.ewp-lock"))


def open_files(directory):
    return [file for file in psutil.Process().open_files() if str(directory) in file.path]


@pytest.fixture
def source(tmp_path):
    """A script with a `locker` on the test's directory."""
    return lambda body: (
        textwrap.dedent(f"""
        import ewp, os, sys
        from concurrent.futures import Future
        from ewp.integrations.filelock import FileLocker
        locker = FileLocker({str(tmp_path)!r})
        def acquire(key):
            answer = locker.try_acquire(key)
            return answer.result() if isinstance(answer, Future) else answer
        def limit_descriptors():
            import resource
            resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
    """)
        + textwrap.dedent(body)
    )


@pytest.fixture
def start_holder(source, start_script):
    """`start_holder(count)` is a process that holds the keys in `range(count)`."""

    def start_holder(count):
        holder = start_script(
            source(f"print(all(acquire(key) for key in range({count})), flush=True), input()")
        )
        assert holder.stdout.readline() == "True\n"
        return holder

    return start_holder


def kill(process):
    process.kill()
    process.wait(PATIENCE)


@pytest.fixture
def hold_up(tmp_path, stuck, monkeypatch):
    """`hold_up(method, suffix)` keeps the next thread that calls it on such a file at the gate."""

    def hold_up(method, suffix):
        original, once = getattr(File, method), {None: True}

        def slow(file):
            outcome = original(file)
            ours = file.path.startswith(str(tmp_path)) and file.path.endswith(suffix)
            if ours and once.pop(None, False):
                stuck()
            return outcome

        monkeypatch.setattr(File, method, slow)

    return hold_up


@removes_open_files
def test_finished_jobs_leave_no_files_and_no_descriptors(locker, pool, tmp_path):
    fn = ewp.no_overlap(identity, locker=locker)(identity)
    assert list(pool.map(fn, range(200))) == list(range(200))
    assert not lock_files(tmp_path)
    eventually(lambda: not open_files(tmp_path))


def test_exit_leaves_the_seat_vacant(source, tmp_path):
    script = "ewp.integrations._seats._graces.pause = 1000; acquire('a').release()"
    assert run_script(source(script)).stderr == ""
    assert (tmp_path / "0.ewp-seat").read_bytes()[1:].isspace()


def test_seats_are_reused(locker, tmp_path):
    for key in range(20):
        acquire(locker, key).release()
        eventually(lambda: not open_files(tmp_path))
    assert [path.name for path in tmp_path.glob("*.ewp-seat")] == ["0.ewp-seat"]


def test_all_keys_and_lockers_share_one_descriptor(tmp_path):
    leases = [acquire(FileLocker(tmp_path), key) for key in range(50)]
    assert len(open_files(tmp_path)) == 1
    for lease in leases:
        lease.release()
    eventually(lambda: not open_files(tmp_path))


@has_rlimit
def test_a_full_queue_needs_few_descriptors(source, tmp_path):
    done = run_script(
        source("""
        limit_descriptors()
        fn = ewp.unique(lambda number: number, locker=locker)(int)
        with ewp.Pool(2) as pool:
            pool.pause()
            futures = [pool.submit(fn, number) for number in range(10_000)]
            print(acquire(("unique", 0)), acquire(("unique", 9_999)))
            for file in [open(os.devnull) for _ in range(16)]:
                file.close()
            pool.resume()
        print([future.result() for future in futures] == list(range(10_000)))
    """),
        timeout=3 * PATIENCE,
    )
    assert (done.stdout.split(), done.stderr) == (["None", "None", "True"], "")
    assert not lock_files(tmp_path)


@has_rlimit
def test_a_lease_outlasts_a_lack_of_descriptors(source):
    done = run_script(
        source("""
        limit_descriptors()
        plain, window, files = acquire("plain"), acquire("window"), []
        try:
            while True:
                files.append(os.open(os.devnull, os.O_RDONLY))
        except OSError:
            plain.on_lost(lambda: print("lost"))
            plain.release(), window.release(1000)
        for file in files:
            os.close(file)
        print(acquire("plain") is not None, acquire("window"), locker.sweep())
    """)
    )
    assert (done.stdout.split(), done.stderr) == (["True", "None", "2"], "")


def test_a_killed_holders_keys_are_free_though_its_seat_is_taken(locker, start_holder):
    holder = start_holder(3)
    assert [acquire(locker, key) for key in range(3)] == [None] * 3
    kill(holder)
    start_holder(1)
    assert acquire(locker, 0) is None
    acquire(locker, 1).release()


def test_processes_share_out_a_killed_holders_keys(source, start_script, start_holder):
    holder = start_holder(900)
    script = """
        print(flush=True), input()
        own = sum(acquire(key) is not None for key in range({}, 600, 3))
        print(own, *[key for key in range(600, 900) if acquire(key)], flush=True), input()
    """
    rivals = [start_script(source(script.format(number))) for number in range(3)]
    for rival in rivals:
        rival.stdout.readline()
    kill(holder)
    for rival in rivals:
        print(file=rival.stdin, flush=True)
    answers = [list(map(int, rival.stdout.readline().split())) for rival in rivals]
    assert [answer[0] for answer in answers] == [200] * 3
    assert sorted(key for answer in answers for key in answer[1:]) == list(range(600, 900))


def test_a_probe_never_makes_a_dead_holder_look_alive(
    locker, tmp_path, start_holder, pool, gate, stuck, hold_up
):
    kill(start_holder(200))
    hold_up("try_lock", ".ewp-seat")
    first = pool.submit(acquire, locker, 0)
    stuck.arrived()
    threads = threading.active_count()
    attempts = [locker.try_acquire(key) for key in range(1, 200)]
    assert not any(attempt.done() for attempt in attempts)
    assert threading.active_count() < threads + 20
    gate.set()
    for attempt in [first, *attempts]:
        attempt.result(PATIENCE).release()


@pytest.mark.parametrize("after", [0, 1000])
def test_a_release_in_the_middle_of_an_attempt(locker, pool, gate, stuck, hold_up, after):
    lease = acquire(locker, "a")
    hold_up("read", ".ewp-lock")
    attempt = pool.submit(acquire, locker, "a")
    stuck.arrived()
    lease.release(after)
    gate.set()
    successor = attempt.result(PATIENCE)
    assert (successor is None) == bool(after)
    assert acquire(locker, "a") is None
    if successor:
        successor.release()


def test_keys_are_freed_where_files_cannot_be_removed(locker, tmp_path, monkeypatch):
    def unlink(path):
        raise PermissionError(path)

    other = acquire(locker, "other")
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", unlink)
        for _ in range(3):
            lease = acquire(locker, "a")
            assert acquire(locker, "a") is None
            lease.release()
        assert locker.sweep() == 2
    other.release()


@removes_open_files
def test_the_next_in_a_killed_holders_seat_sweeps(locker, tmp_path, start_holder):
    kill(start_holder(100))
    acquire(locker, "a").release()
    eventually(lambda: not lock_files(tmp_path))


@removes_open_files
def test_a_sweep_without_a_spare_thread_does_not_wait_for_its_own_caller(
    source, start_holder, tmp_path
):
    kill(start_holder(3))
    done = run_script(
        source("""
        ewp.integrations.filelock.errand = lambda fn: fn()
        acquire("a").release()
    """)
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert not lock_files(tmp_path)


def test_ctrl_c_at_any_call_leaves_no_file_locked(locker):
    lease = acquire(locker, "a")
    interrupts = 0
    for _ in ctrl_c_at_each_call(lambda: locker.try_acquire("a")):
        assert locker.try_acquire("a") is None
        interrupts += 1
    assert interrupts > 20
    lease.release()


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_child_forked_as_a_seat_is_opened_does_not_keep_it(locker, source, start_script):
    holder = start_script(
        source("""
        import threading, time, warnings
        warnings.simplefilter("ignore")
        forking, forked, real_open = threading.Event(), threading.Event(), os.open
        os.register_at_fork(before=forking.set)
        def fork():
            if os.fork():
                return forked.set()
            os.write(1, b"child\\n"), os.read(0, 1), os._exit(0)
        def slow_open(path, *rest):
            descriptor = real_open(path, *rest)
            if path.endswith(".ewp-seat"):
                threading.Thread(target=fork).start()
                forking.wait(), forked.wait(0.1)  # in vain, if the fork is held off
            return descriptor
        os.open = slow_open
        acquire("a"), os.write(1, b"held\\n"), time.sleep(1000)
    """)
    )
    assert {holder.stdout.readline() for _ in range(2)} == {"child\n", "held\n"}
    kill(holder)
    lease = acquire(locker, "a")
    holder.stdin.close()  # ends the child
    lease.release()


@pytest.fixture
def without_timers(monkeypatch):
    """`without_timers()` is a block in which chores can set no timer."""

    @contextmanager
    def without_timers():
        with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="no thread"):
            clock = SimpleNamespace(call_later=lambda *_: throw(RuntimeError("no thread")))
            patch.setattr(_chores, "system_clock", clock)
            yield

    return without_timers


def test_chores_go_on_after_a_timer_could_not_be_set(without_timers):
    chores, done = Chores(0), threading.Event()
    with without_timers():
        chores.add(lambda: True)
    with without_timers():
        chores._plan()
    chores.add(lambda: done.set() or True)
    assert done.wait(PATIENCE)


def test_an_attempt_that_raises_takes_no_key_later(locker, tmp_path, monkeypatch, without_timers):
    monkeypatch.setattr(filelock, "_soon", Chores(0))
    acquire(locker, "a").release(1000)
    eventually(lambda: not open_files(tmp_path))  # the seat needs a timer until then
    with File(str(lock_files(tmp_path)[0])) as file:
        eventually(file.try_lock)
        with without_timers():
            locker.try_acquire("a")
    assert not filelock._soon._chores


def test_removing_files_lets_no_second_holder_in(tmp_path, pool):
    inside = threading.Lock()

    def contend(locker):
        for _ in range(100):
            lease = eventually(lambda: acquire(locker, "a"))
            assert inside.acquire(blocking=False)
            lock_files(tmp_path)  # lets the others run
            inside.release()
            lease.release()
            locker.sweep()

    assert len(list(pool.map(contend, [FileLocker(tmp_path) for _ in range(4)]))) == 4


@removes_open_files
def test_a_sweep_removes_only_its_own_spent_files(locker, tmp_path):
    (other := tmp_path / "other.lock").touch()
    (tmp_path / f"{'0' * 64}.ewp-lock").touch()  # as a killed holder leaves it
    held = acquire(locker, "held")
    acquire(locker, "window").release(1000)
    acquire(locker, "past").release(1e-9)
    eventually(lambda: locker.sweep() == 2)
    assert other.exists()
    assert acquire(locker, "held") is acquire(locker, "window") is None
    held.release()


@removes_open_files
def test_past_windows_do_not_pile_up(locker, tmp_path):
    for key in range(500):
        acquire(locker, key).release(1e-9)
        eventually(lambda: len(lock_files(tmp_path)) <= 128)


def test_a_sweep_never_makes_a_free_key_look_held(locker, tmp_path, pool, gate, stuck, hold_up):
    lease = acquire(locker, "a")
    (path,) = lock_files(tmp_path)
    lease.release()
    path.touch()
    hold_up("read", ".ewp-lock")
    sweep = pool.submit(locker.sweep)
    stuck.arrived()
    attempt = locker.try_acquire("a")
    assert isinstance(attempt, Future)
    gate.set()
    attempt.result(PATIENCE).release()
    sweep.result(PATIENCE)


@removes_open_files
@pytest.mark.parametrize("pattern", ["*.ewp-lock", "*.ewp-seat", None])
def test_a_deleted_file_is_a_lost_lease(locker, tmp_path, pool, gate, stuck, monkeypatch, pattern):
    monkeypatch.setattr(filelock, "_each_second", Chores(0.01))
    future = pool.submit(ewp.no_overlap("a", locker=locker)(stuck))
    token = stuck.arrived().token
    if pattern:
        next(tmp_path.glob(pattern)).unlink()
    else:
        shutil.rmtree(tmp_path)
    successor = acquire(locker, ("no_overlap", "a"))
    assert isinstance(future.exception(PATIENCE), ewp.LeaseLost)
    assert token.cancelled
    next_in_line = pool.submit(ewp.no_overlap("a", locker=locker)(identity), 1)
    asked = threading.Event()
    take = locker._take
    monkeypatch.setattr(locker, "_take", lambda path: (take(path), asked.set())[0])
    gate.set()
    assert asked.wait(PATIENCE)  # so the first job has released what it had
    assert acquire(locker, ("no_overlap", "a")) is None
    assert not next_in_line.done()
    successor.release()
    assert next_in_line.result(PATIENCE) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs O_NOFOLLOW")
def test_a_link_in_place_of_a_lock_file_is_not_followed(locker, tmp_path):
    lease = acquire(locker, "a")
    (path,) = lock_files(tmp_path)
    lease.release()
    path.symlink_to(target := tmp_path / "target")
    with pytest.raises(OSError):
        acquire(locker, "a")
    assert not target.exists()


def test_a_relative_directory_stays_where_it_was(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    locker = FileLocker("locks")
    monkeypatch.chdir("locks")
    acquire(locker, "a").release(1000)
    assert len(lock_files(tmp_path / "locks")) == 1


@pytest.mark.parametrize("directory", [None, "", b"locks"])
def test_a_bad_directory(directory):
    with pytest.raises((TypeError, ValueError), match="directory"):
        FileLocker(directory)
