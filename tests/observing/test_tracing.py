"""OpenTelemetry keeps its current span in a context variable, so it needs no bridge."""

import asyncio

import pytest

import ewp

sdk = pytest.importorskip("opentelemetry.sdk.trace")


@pytest.fixture
def tracer():
    return sdk.TracerProvider(shutdown_on_exit=False).get_tracer(__name__)


@pytest.fixture
def parents():
    return []


@pytest.fixture
def job(tracer, parents):
    def job(*arguments):
        with tracer.start_as_current_span("job") as span:
            parents.append(span.parent)

    return job


def in_a_group(pool, job):
    with pool.group() as group:
        group.submit(job)


WAYS = {
    "enqueue": lambda pool, job: pool.enqueue(job),
    "submit": lambda pool, job: pool.submit(job),
    "submit_after": lambda pool, job: pool.submit_after(0.001, job),
    "map": lambda pool, job: list(pool.map(job, [1])),
    "imap": lambda pool, job: list(pool.imap(job, [1])),
    "run": lambda pool, job: asyncio.run(pool.run(job)),
    "group": in_a_group,
    "from a job": lambda pool, job: pool.enqueue(pool.enqueue, job),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_parent_of_a_jobs_span_is_its_submitters(make_pool, tracer, job, parents, way):
    pool = make_pool(1)
    expected = []
    for _ in range(2):
        with tracer.start_as_current_span("request") as request:
            WAYS[way](pool, job)
        expected.append(request.get_span_context())
        pool.join()
    WAYS[way](pool, job)  # under no span, on the same worker
    pool.join()
    assert parents == [*expected, None]


def test_every_attempt_has_the_submitters_span_as_parent(pool, tracer, job, parents):
    @ewp.retry(3, backoff=0.001)
    def flaky():
        job()
        if len(parents) < 3:
            raise OSError

    with tracer.start_as_current_span("request") as request:
        future = pool.submit(flaky)
    future.result()
    assert parents == [request.get_span_context()] * 3
