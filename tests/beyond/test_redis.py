import threading
from contextlib import contextmanager, nullcontext
from functools import partial

import psutil
import pytest
from wrappers.test_lockers import acquire

import ewp
from support import PATIENCE, eventually, identity, run_script

redis = pytest.importorskip("redis")
from redis.backoff import NoBackoff  # noqa: E402
from redis.retry import Retry  # noqa: E402

from ewp.integrations.redis import RedisLocker  # noqa: E402


@pytest.fixture
def client(redis_server):
    return redis_server.client(retry=Retry(NoBackoff(), 0))


@pytest.fixture
def timed_locker(client, clock, monkeypatch):
    """Its leases last 300 s on `clock`. The server keeps real time, so it expires none."""
    # Long ago, so that whatever lease is left has run out once real time is back.
    monkeypatch.setattr("ewp.integrations.redis.monotonic", lambda: clock.now() - 10**7)
    monkeypatch.setattr("ewp.integrations.redis.system_clock", clock)
    return RedisLocker(client, ttl=300, timeout=1000)


@contextmanager
def frozen(server):
    process = psutil.Process(server.process.pid)
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def test_a_lease_is_renewed_while_its_job_runs(timed_locker, client, clock, pool, gate, stuck):
    future = pool.submit(ewp.no_overlap("a", locker=timed_locker)(stuck))
    token = stuck.arrived().token
    for _ in range(4):
        assert client.expire("ewp:('no_overlap','a')", 200)
        clock.advance(100)
        assert timed_locker.flush()
        assert 200 < client.ttl("ewp:('no_overlap','a')") <= 300
    assert not token.cancelled
    gate.set()
    assert future.result(PATIENCE) == "late"
    eventually(lambda: not client.keys())


def test_a_key_that_has_passed_to_another_is_lost_and_left_alone(
    timed_locker, client, clock, pool, stuck
):
    future = pool.submit(ewp.no_overlap("a", locker=timed_locker)(stuck))
    token = stuck.arrived().token
    client.set("ewp:('no_overlap','a')", "another's")
    clock.advance(100)
    assert isinstance(future.exception(PATIENCE), ewp.LeaseLost)
    assert token.cancelled
    assert timed_locker.flush()
    assert client.pttl("ewp:('no_overlap','a')") == -1


@pytest.mark.parametrize("outage", ["stopped", "frozen"])
def test_a_lease_that_cannot_be_renewed_is_lost_before_it_expires(
    timed_locker, redis_server, clock, pool, stuck, outage
):
    future = pool.submit(ewp.unique("a", locker=timed_locker)(stuck))
    token = stuck.arrived().token
    if outage == "stopped":
        redis_server.stop()
    with frozen(redis_server) if outage == "frozen" else nullcontext():
        clock.advance(269)
        assert not token.cancelled
        clock.advance(1)
        assert isinstance(future.exception(PATIENCE), ewp.LeaseLost)
    assert token.cancelled


@pytest.mark.parametrize("wrapper", [ewp.no_overlap, ewp.unique])
def test_no_job_runs_while_redis_is_down(redis_server, client, call, scripted, wrapper):
    locker = RedisLocker(client)
    fn = wrapper("a", locker=locker)(script := scripted("ran"))
    redis_server.stop()
    with pytest.raises(ConnectionError, match="Redis could not be asked") as caught:
        call(fn)
    assert isinstance(caught.value.__cause__, redis.ConnectionError)
    assert not script.calls
    redis_server.start()
    assert call(fn) == "ran"
    assert locker.flush()


def test_a_slow_redis_stalls_neither_timers_nor_jobs(redis_server, client, make_pool, scripted):
    pool, script, locker = make_pool(1), scripted("never"), RedisLocker(client, timeout=0.3)
    with frozen(redis_server):
        futures = [pool.submit(ewp.unique(key, locker=locker)(script)) for key in range(50)]
        assert pool.submit_after(0.01, identity, 1).result(PATIENCE) == 1
        errors = {str(future.exception(PATIENCE)) for future in futures}
        assert not locker.flush()
    assert errors == {"Redis did not answer within 0.3 s"}
    eventually(locker.flush)
    assert not client.keys()
    assert not script.calls


def test_a_grant_that_comes_after_its_ttl_is_no_lease(timed_locker, redis_server, clock):
    with frozen(redis_server):
        attempt = timed_locker.try_acquire("a")
        eventually(attempt.running)
        clock.advance(300)
    assert "so late" in str(attempt.exception(PATIENCE))


def test_a_failed_release_is_repeated(client):
    locker = RedisLocker(client)
    lease = acquire(locker, "a")
    client.execute_command("ACL", "SETUSER", "default", "-eval")
    lease.release(1000)
    assert not locker.flush()
    client.execute_command("ACL", "SETUSER", "default", "+eval")
    eventually(lambda: client.ttl("ewp:'a'") > 900)


def test_a_command_that_is_sent_twice_does_no_harm(client, monkeypatch):
    execute = redis.client.Pipeline.execute

    def twice(pipeline, **options):
        commands = list(pipeline.command_stack)
        execute(pipeline, **options)
        pipeline.command_stack = commands
        return execute(pipeline, **options)

    monkeypatch.setattr(redis.client.Pipeline, "execute", twice)
    locker = RedisLocker(client)
    acquire(locker, "a").release()
    assert locker.flush()
    assert not client.keys()


def test_many_keys_need_few_threads_and_leave_nothing(redis_server, make_pool):
    client = redis_server.client(decode_responses=True)
    pool, locker = make_pool(2), RedisLocker(client, timeout=PATIENCE)
    threads = threading.active_count()
    fn = ewp.unique(identity, locker=locker)(identity)
    assert list(pool.map(fn, range(1000))) == list(range(1000))
    assert threading.active_count() < threads + 20
    assert locker.flush()
    assert not client.keys()


def test_a_full_queue_is_renewed_in_few_commands(timed_locker, redis_server, client, clock):
    with frozen(redis_server):
        attempts = [timed_locker.try_acquire(key) for key in range(10_000)]
    leases = [attempt.result(PATIENCE) for attempt in attempts]
    lost = []
    for key, lease in enumerate(leases):
        lease.on_lost(partial(lost.append, key))
    assert client.delete("ewp:1234") and client.expire("ewp:9999", 100)
    client.config_resetstat()
    with frozen(redis_server):
        clock.advance(100)
    assert timed_locker.flush()
    assert client.info("commandstats")["cmdstat_eval"]["calls"] < 30
    assert client.ttl("ewp:9999") > 200
    assert lost == [1234]
    for lease in leases:
        lease.release()
    assert timed_locker.flush()
    assert not client.keys()


def test_an_error_on_one_key_spares_those_sent_with_it(timed_locker, redis_server, client):
    client.rpush("ewp:2", "not a lease")
    with frozen(redis_server):
        eventually(timed_locker.try_acquire(0).running)
        before, wrong, after = [timed_locker.try_acquire(key) for key in (1, 2, 3)]
    assert "WRONGTYPE" in str(wrong.exception(PATIENCE))
    assert before.result(PATIENCE) and after.result(PATIENCE)


def test_a_full_redis_grants_nothing(timed_locker, client):
    client.config_set("maxmemory", 1)
    assert "maxmemory" in str(timed_locker.try_acquire("a").exception(PATIENCE))


def test_prefixes_keep_keys_apart(client):
    leases = [acquire(RedisLocker(client, prefix=prefix), 1) for prefix in ("a:", "b:")]
    assert sorted(client.keys()) == [b"a:1", b"b:1"]
    for lease in leases:
        lease.release()
    eventually(lambda: not client.keys())


def test_exit_sends_the_window_and_waits_only_so_long(redis_server, client):
    done = run_script(f"""
        import ewp, redis
        from ewp.integrations.redis import RedisLocker
        client = redis.Redis("127.0.0.1", {redis_server.port})
        ewp.unique("a", window=1000, locker=RedisLocker(client))(int)()
    """)
    assert done.stderr == ""
    assert client.ttl("ewp:('unique','a')") > 900
    with frozen(redis_server):
        done = run_script(f"""
            import redis
            from ewp.integrations.redis import RedisLocker
            client = redis.Redis("127.0.0.1", {redis_server.port}, socket_timeout=None)
            RedisLocker(client, timeout=0.1).try_acquire("b")
        """)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    "options",
    [{"client": "a url"}, {"prefix": b"a"}, {"ttl": 0}, {"ttl": float("inf")}, {"timeout": 0}],
)
def test_bad_options(client, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        RedisLocker(**{"client": client, **options})
