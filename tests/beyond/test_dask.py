"""`offload` on a real cluster of two worker processes."""

import os
import uuid

import psutil
import pytest

import ewp
from beyond import elsewhere
from ewp import offload
from support import PATIENCE, eventually

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster():
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **loopback,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        elsewhere.relay.target = client.get_executor()
        yield elsewhere.relay.target


def test_identical_calls_are_not_merged(cluster, pool):
    futures = [pool.submit(offload(cluster)(uuid.uuid4)) for _ in range(20)]
    assert len({future.result(PATIENCE) for future in futures}) == 20


def test_dask_takes_no_argument_for_its_own(cluster, call):
    args, kwargs = ((len, "a task to dask"),), {"key": 1, "retries": 2, "priority": 3, "pure": 4}
    assert call(offload(cluster)(elsewhere.echo), *args, **kwargs) == (args, kwargs)


def test_decorated_functions_go_by_name(cluster, call):
    outer, (inner, _value) = call(elsewhere.stacked)
    assert outer == os.getpid() != inner


def test_local_functions_go_by_value(cluster, call):
    @ewp.retry()
    @offload(cluster)
    def local():
        return os.getpid()

    assert call(local) != os.getpid()


def test_an_error_comes_back(cluster, call):
    with pytest.raises(ZeroDivisionError):
        call(offload(cluster)(elsewhere.divide), 1, 0)


def test_every_job_ends_once_when_a_worker_is_killed(cluster, make_pool, tmp_path):
    pool, endings = make_pool(1), []
    job = ewp.on_result(endings.append, endings.append)(offload(cluster)(elsewhere.wait_for_go))
    for number in range(20):
        pool.enqueue(job, tmp_path, number)
    eventually(lambda: len(elsewhere.announced(tmp_path)) == 2)
    psutil.Process(elsewhere.announced(tmp_path)[0]).kill()
    (tmp_path / "go").touch()
    assert pool.join(PATIENCE)
    assert sorted(endings) == list(range(20))
    assert pool.stats().completed == 20
