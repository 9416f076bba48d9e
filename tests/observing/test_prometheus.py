import dataclasses
import math
import weakref

import pytest

import ewp
from observing.web import HOSTILE_NAMES, fetch
from support import noop, occupy, throw

prometheus = pytest.importorskip("prometheus_client")

from prometheus_client.openmetrics import parser as openmetrics  # noqa: E402
from prometheus_client.parser import text_string_to_metric_families  # noqa: E402

from ewp.integrations.prometheus import PoolCollector  # noqa: E402


@pytest.fixture
def registry():
    return prometheus.CollectorRegistry()


def series(families):
    """Each value, by the metric's name, the pool's name and any other label's value."""
    return {
        (name, labels.pop("pool"), *labels.values()): value
        for family in families
        for name, labels, value, *_ in family.samples
    }


def scrape(registry):
    return series(text_string_to_metric_families(prometheus.generate_latest(registry).decode()))


def test_each_field_is_in_its_series(registry):
    names = [field.name for field in dataclasses.fields(ewp.Stats)]
    stats = ewp.Stats(**{name: 1000 - number**2 for number, name in enumerate(names)})

    class Fixed(ewp.Pool):
        def stats(self):
            return stats

    pool = Fixed(name="p")
    registry.register(PoolCollector(pool))
    assert scrape(registry) == {
        ("ewp_workers", "p", "running"): stats.running,
        ("ewp_workers", "p", "idle"): stats.idle_workers,
        ("ewp_workers", "p", "abandoned"): stats.abandoned_workers,
        ("ewp_jobs", "p", "queued"): stats.queued,
        ("ewp_jobs", "p", "waiting"): stats.waiting,
        ("ewp_jobs", "p", "running"): stats.running,
        ("ewp_jobs_processed_total", "p", "completed"): stats.completed,
        ("ewp_jobs_processed_total", "p", "failed"): stats.failed,
        ("ewp_jobs_processed_total", "p", "cancelled"): stats.cancelled,
        ("ewp_jobs_processed_total", "p", "discarded"): stats.discarded,
        ("ewp_jobs_pushed_total", "p"): stats.pushed,
        ("ewp_jobs_rejected_total", "p"): stats.rejected,
        ("ewp_min_workers", "p"): stats.min_workers,
        ("ewp_max_workers", "p"): stats.max_workers,
        ("ewp_capacity", "p"): stats.capacity,
        ("ewp_load_ratio", "p"): stats.load,
    }


def test_each_scrape_over_http_reads_the_pool_afresh(registry, make_pool, gate):
    pool = make_pool(1, name="mail")
    registry.register(PoolCollector(pool))
    server, thread = prometheus.start_http_server(0, "127.0.0.1", registry)

    def scraped(*key):
        url = f"http://127.0.0.1:{server.server_port}/metrics"
        reply = fetch(url, Accept="application/openmetrics-text; version=1.0.0")
        return series(openmetrics.text_string_to_metric_families(reply.body.decode()))[key]

    try:
        occupy(pool, gate, 1)
        failing = pool.submit(throw, ValueError())
        assert scraped("ewp_jobs", "mail", "queued") == 1
        gate.set()
        assert failing.exception()
        assert scraped("ewp_jobs", "mail", "queued") == 0
        assert scraped("ewp_jobs_processed_total", "mail", "failed") == 1
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


def test_hostile_names_stay_label_values(registry, make_pool):
    registry.register(PoolCollector(*[make_pool(name=name) for name in [*HOSTILE_NAMES, "\ud800"]]))
    scraped = scrape(registry)
    assert {key[1] for key in scraped} == {*HOSTILE_NAMES, "\\ud800"}
    assert "ewp_forged" not in {key[0] for key in scraped}


def test_pools_come_and_go(registry):
    collector = PoolCollector()
    registry.register(collector)
    assert scrape(registry) == {}
    executor = ewp.ThreadPoolExecutor()
    collector.add({"drop-in": executor})
    executor.submit(noop).result()
    executor.shutdown()
    assert scrape(registry)["ewp_jobs_pushed_total", "drop-in"] == 1
    assert scrape(registry)["ewp_capacity", "drop-in"] == math.inf
    watched = weakref.ref(executor)
    del executor
    assert watched() is None
    assert scrape(registry) == {}


def test_a_second_collector_is_refused(registry, pool):
    registry.register(PoolCollector())
    with pytest.raises(ValueError, match="Duplicated"):
        registry.register(PoolCollector(pool))
