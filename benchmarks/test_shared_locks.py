"""Keys that processes share, against the stdlib's pool with filelock's and redis-py's own locks."""

from contextlib import nullcontext
from functools import partial

import pytest

import ewp
from beyond.conftest import redis_server
from peers import fresh, identity, peers, submit_and_read

__all__ = ["redis_server"]

stores = pytest.mark.parametrize("store", ["FileLocker", "RedisLocker"])
KEYS = {"a key each": identity, "one key": lambda _number: 0}


@pytest.fixture
def guarded(request, peer, store, tmp_path):
    """`guarded(key)` is a job that returns its argument, while it holds `key(argument)`."""
    if store == "FileLocker":
        from filelock import FileLock

        from ewp.integrations.filelock import FileLocker

        locker, lock = FileLocker(tmp_path), lambda key: FileLock(f"{tmp_path}/{key}")
    else:
        from ewp.integrations.redis import RedisLocker

        client = request.getfixturevalue("redis_server").client()
        locker, lock = RedisLocker(client), lambda key: client.lock(str(key), timeout=30)
        request.addfinalizer(locker.flush)

    def guarded(key):
        def job(number):
            with lock(key(number)):
                return number

        return ewp.no_overlap(key, locker=locker)(identity) if peer == "ewp" else job

    return guarded


@pytest.mark.row("submit under a {store}, {keys}", stdlib=1)
@peers("stdlib")
@pytest.mark.parametrize("keys", KEYS)
@stores
def test_pooled(race, peer, guarded, keys):
    job, items = guarded(KEYS[keys]), list(range(2_000))

    def work(pool):
        return submit_and_read(pool, job, items)

    race(partial(fresh, peer), work, len(items), 3, expect=items)


@pytest.mark.row("a direct call under a {store}", **{"plain lock": 1})
@peers("plain lock")
@stores
def test_direct(race, guarded):
    job, items = guarded(identity), list(range(2_000))
    race(nullcontext, lambda _: list(map(job, items)), len(items), 3, expect=items)
