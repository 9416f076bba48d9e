"""What RedisLocker and FileLocker have in common: the contract, and life across processes."""

import textwrap
from types import SimpleNamespace

import pytest
from wrappers.test_lockers import TestContract, acquire

import ewp
from support import PATIENCE, ctrl_c_at_each_call, eventually, identity, needs_fork, run_script

__all__ = ["TestContract"]

TTL = 300


@pytest.fixture(params=["redis", "filelock"])
def recipe(request, tmp_path):
    """Source that defines `make_locker()`, for this process and for others."""
    pytest.importorskip(request.param)
    if request.param == "filelock":
        return f"""
from ewp.integrations.filelock import FileLocker
def make_locker():
    return FileLocker({str(tmp_path / "locks")!r})
"""
    return f"""
import redis
from ewp.integrations.redis import RedisLocker
client = redis.Redis("127.0.0.1", {request.getfixturevalue("redis_server").port})
def make_locker():
    return RedisLocker(client, ttl={TTL}, timeout={PATIENCE})
"""


@pytest.fixture
def backend(recipe):
    """What the recipe defines, in this process."""
    backend = SimpleNamespace(client=None)
    exec(recipe, vars(backend))
    yield backend
    if backend.client:
        backend.client.close()


@pytest.fixture
def make_locker(backend):
    lockers = []

    def make_locker():
        lockers.append(backend.make_locker())
        return lockers[-1]

    yield make_locker
    if backend.client:
        assert all(locker.flush() for locker in lockers)


def skip_a_ttl(client):
    """Remove the keys that Redis would have expired by then. Files have no ttl, and no client."""
    for name in client.keys() if client else ():
        if 0 <= client.ttl(name) <= TTL:
            client.delete(name)


@pytest.fixture
def source(recipe):
    return lambda body: "import ewp, os, sys\n" + recipe + textwrap.dedent(body)


def test_processes_never_overlap(source, start_script, tmp_path):
    (counter := tmp_path / "counter").write_text("0")
    script = source(f"""
        import pathlib, time
        counter = pathlib.Path({str(counter)!r})

        @ewp.no_overlap(locker=make_locker())
        def add():
            value = int(counter.read_text())
            time.sleep(0.001)
            counter.write_text(str(value + 1))

        print(flush=True), input()
        with ewp.Pool() as pool:
            for _ in range(40):
                pool.enqueue(add)
    """)
    processes = [start_script(script) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    assert [process.wait(PATIENCE) for process in processes] == [0, 0, 0]
    assert counter.read_text() == "120"


@needs_fork
def test_a_killed_holder_frees_its_key_though_its_child_lives(
    source, start_script, backend, make_locker
):
    holder = start_script(
        source("""
        @ewp.no_overlap("a", locker=make_locker())
        def hold():
            if not os.fork():
                print("timers to renew it:", ewp._core.system_clock.pending, flush=True)
            sys.stdin.read()
            os._exit(0)
        hold()
    """)
    )
    assert holder.stdout.readline() == "timers to renew it: 0\n"
    locker = make_locker()
    assert acquire(locker, ("no_overlap", "a")) is None
    holder.kill()
    holder.wait(PATIENCE)
    skip_a_ttl(backend.client)
    eventually(lambda: acquire(locker, ("no_overlap", "a"))).release()


@needs_fork
def test_a_forked_child_cannot_free_its_parents_key(source):
    done = run_script(
        source("""
        from concurrent.futures import Future
        def acquire(key):
            answer = locker.try_acquire(key)
            return answer.result() if isinstance(answer, Future) else answer

        locker = make_locker()
        lease = acquire("a")
        if not os.fork():
            lease.release()
            print(acquire("a") is None, acquire("b") is not None)
            sys.exit()
        os.wait()
        print(acquire("a") is None)
        lease.release()
        print(acquire("a") is not None)
    """)
    )
    assert done.stdout.split() == ["True"] * 4, done.stderr


@pytest.mark.parametrize(
    "runner",
    ["run()", pytest.param("get_context('fork').Process(target=run).start()", marks=needs_fork)],
)
def test_exit_frees_keys_and_a_window_outlives_the_process(source, backend, make_locker, runner):
    done = run_script(
        source(f"""
        from multiprocessing import get_context
        locker, pool = make_locker(), ewp.Pool()
        def run():
            pool.enqueue(ewp.unique("window", window=1000, locker=locker)(int))
            pool.submit_after(0.05, ewp.unique("none", locker=make_locker())(int))
        {runner}
    """)
    )
    assert (done.returncode, done.stderr) == (0, "")
    locker = make_locker()
    assert ewp.unique("none", locker=locker)(identity)(1) == 1
    skip_a_ttl(backend.client)
    with pytest.raises(ewp.Duplicate):
        ewp.unique("window", locker=locker)(identity)(1)


def test_any_text_is_a_key_of_its_own(make_locker, tmp_path):
    keys = ["../up", "/", "a\0b", "a\r\nb c", "*", "A", "a", "\ud800", "x" * 9999, "x" * 9998 + "y"]
    ours, theirs = make_locker(), make_locker()
    leases = [acquire(ours, key) for key in keys]
    assert [acquire(theirs, key) for key in keys] == [None] * len(keys)
    assert {path.name for path in tmp_path.iterdir()} <= {"locks", "redis.log"}
    for lease in leases:
        lease.release()


def test_a_key_without_a_name_fails_the_job(make_locker, call, scripted):
    script = scripted("never")
    with pytest.raises(TypeError, match="pass a `key`"):
        call(ewp.no_overlap(object(), locker=make_locker())(script))
    assert not script.calls


def test_an_endless_window(make_locker):
    locker = make_locker()
    acquire(locker, "a").release(1e300)
    assert acquire(locker, "a") is None


def test_a_bad_delay_changes_nothing(make_locker):
    locker = make_locker()
    lease = acquire(locker, "a")
    with pytest.raises(ValueError, match="after"):
        lease.release(-1)
    assert acquire(locker, "a") is None
    lease.release()
    acquire(locker, "a").release()


def test_ctrl_c_at_any_call_leaves_no_key_held(backend, make_locker, monkeypatch):
    if not backend.client:
        monkeypatch.setattr("ewp.integrations.filelock._each_second.pause", 0.001)
    locker, rival = make_locker(), make_locker()
    fn = ewp.no_overlap(identity, locker=locker)(identity)
    interrupts = 0
    for _ in ctrl_c_at_each_call(lambda: fn("a")):
        eventually(lambda: acquire(rival, ("no_overlap", "a"))).release()
        interrupts += 1
    assert interrupts > 50
