"""Checked by mypy, never run. In strict mode an `ignore` with no error to hide is an error."""

from collections.abc import Callable
from concurrent.futures import as_completed
from datetime import datetime, timedelta
from operator import length_hint
from typing import assert_type

import ewp
from ewp.wrappers import Steps, Task


def twice[**P, T](fn: Callable[P, T]) -> Callable[P, T]:
    def steps(job: Task, call: ewp.Call) -> Steps:
        yield call
        return (yield call)

    return ewp.wrap(fn, steps)


@ewp.unique(lambda url, **_: url, window=timedelta(minutes=1), locker=ewp.MemoryLocker())
@ewp.priority(ewp.Priority.HIGH)
@ewp.on_result(print, print)
@ewp.deadline(datetime.max)
@ewp.retry(3, on=(OSError, ValueError), backoff=ewp.backoff.jitter(0.1))
@ewp.circuit_breaker(on=lambda error: error.errno == 5)
@ewp.limit("host", concurrency=2, rate=10)
@ewp.no_overlap()
@twice
@ewp.timeout(5)
def fetch(url: str, *, limit: int = 0) -> bytes:
    return url.encode()[:limit]


def decode(data: bytes) -> str:
    return data.decode()


class Client:
    @ewp.retry()
    def get(self, number: int) -> str:
        return str(number)


def accepted(pool: ewp.Pool) -> None:
    assert_type(fetch("a", limit=1), bytes)
    assert_type(Client().get(1), str)
    assert_type(pool.submit(fetch, "a"), ewp.Future[bytes])
    assert_type(pool.submit_after(1, Client().get, 1), ewp.Future[str])
    assert_type(ewp.pipeline(fetch, decode)("a"), str)
    assert_type(ewp.chain(fetch, len)("a"), int)
    assert_type(pool.every(1, fetch, "a"), ewp.Schedule)
    assert_type(ewp.retry(on=OSError | ValueError)(decode)(b"a"), str)
    assert_type(ewp.circuit_breaker(on=OSError | ValueError | KeyError)(decode)(b"a"), str)
    assert_type(length_hint(pool.imap(decode, [b"a"])), int)


def migrated(executor: ewp.ThreadPoolExecutor, pool: ewp.Pool) -> None:
    urls = {executor.submit(fetch, url): url for url in "ab"}
    assert_type([urls[future] for future in as_completed(urls)], list[str])
    assert_type(pool.submit(fetch, "a").result(timedelta(seconds=1)), bytes)


def rejected(pool: ewp.Pool) -> None:
    fetch(1)  # type: ignore[arg-type]
    fetch("a", size=1)  # type: ignore[call-arg]
    Client().get("1")  # type: ignore[arg-type]
    pool.submit(fetch, 1)  # type: ignore[arg-type]
    pool.enqueue(fetch)  # type: ignore[call-arg]
    pool.submit_after(1, fetch, "a", limit="1")  # type: ignore[arg-type]
    pool.every(1, fetch, b"a")  # type: ignore[arg-type]
    ewp.pipeline(fetch, decode)(1)  # type: ignore[arg-type]
    ewp.pipeline(fetch, decode, decode)  # type: ignore[misc]
    ewp.chain(fetch, len)(1)  # type: ignore[arg-type]
    ewp.retry(on="OSError")  # type: ignore[arg-type]
    len(pool.imap(decode, iter([b"a"])))  # type: ignore[arg-type]
    ewp.timeout("5")  # type: ignore[arg-type]
    ewp.no_overlap(locker=object())  # type: ignore[arg-type]
