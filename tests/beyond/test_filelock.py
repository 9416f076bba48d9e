import shutil
import sys
import threading
from concurrent.futures import Future

import psutil
import pytest
from wrappers.test_lockers import acquire

import ewp
from support import PATIENCE, eventually, identity

pytest.importorskip("filelock")
from ewp.integrations import filelock
from ewp.integrations.filelock import FileLocker

removes_open_files = pytest.mark.skipif(sys.platform == "win32", reason="removes an open file")


@pytest.fixture
def locker(tmp_path):
    return FileLocker(tmp_path)


def lock_files(directory):
    return list(directory.glob("*.ewp-lock"))


@removes_open_files
def test_finished_jobs_leave_no_files_and_no_descriptors(locker, pool, tmp_path):
    fn = ewp.no_overlap(identity, locker=locker)(identity)
    assert list(pool.map(fn, range(200))) == list(range(200))
    assert not list(tmp_path.iterdir())
    assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]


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


def test_a_sweep_never_makes_a_free_key_look_held(locker, tmp_path, pool, gate, stuck, monkeypatch):
    lease = acquire(locker, "a")
    (path,) = lock_files(tmp_path)
    lease.release()
    path.touch()
    release = filelock._FileLease.release

    def slow_release(lease):
        if lease._file.path == str(path):  # an earlier test's locker may still be sweeping
            stuck()
        release(lease)

    monkeypatch.setattr(filelock._FileLease, "release", slow_release)
    sweep = pool.submit(locker.sweep)
    stuck.arrived()
    monkeypatch.undo()
    attempt = locker.try_acquire("a")
    assert isinstance(attempt, Future)
    gate.set()
    attempt.result(PATIENCE).release()
    sweep.result(PATIENCE)


@removes_open_files
def test_a_deleted_file_is_a_lost_lease(locker, tmp_path, pool, gate, stuck, monkeypatch):
    monkeypatch.setattr(filelock, "_CHECK_INTERVAL", 0.01)
    future = pool.submit(ewp.no_overlap("a", locker=locker)(stuck))
    token = stuck.arrived().token
    shutil.rmtree(tmp_path)
    successor = acquire(locker, ("no_overlap", "a"))
    assert isinstance(future.exception(PATIENCE), ewp.LeaseLost)
    assert token.cancelled
    gate.set()
    eventually(
        lambda: sum(str(tmp_path) in file.path for file in filelock._descriptors.copy()) == 1
    )
    assert acquire(locker, ("no_overlap", "a")) is None
    successor.release()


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
