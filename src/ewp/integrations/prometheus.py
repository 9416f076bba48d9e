"""Pool statistics as Prometheus metrics."""

from collections.abc import Iterator

from ewp._watchlist import Watchable, Watchlist

try:
    from prometheus_client.core import CounterMetricFamily as Counter
    from prometheus_client.core import GaugeMetricFamily as Gauge
    from prometheus_client.core import Metric
    from prometheus_client.registry import Collector
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "ewp.integrations.prometheus needs prometheus-client: "
        "install elastic-worker-pool with the `prometheus` extra",
        name=error.name,
    ) from error

__all__ = ["PoolCollector"]

# Kind, name and help; then the label that splits the metric, and the field behind each value.
_SPLIT: list[tuple[type[Counter | Gauge], str, str, str, dict[str, str]]] = [
    (
        Gauge,
        "ewp_workers",
        "Worker threads. An abandoned one is still in a call that has timed out.",
        "state",
        {"running": "running", "idle": "idle_workers", "abandoned": "abandoned_workers"},
    ),
    (
        Gauge,
        "ewp_jobs",
        "Accepted jobs that have not ended.",
        "state",
        {state: state for state in ("queued", "waiting", "running")},
    ),
    (
        Counter,
        "ewp_jobs_processed",
        "Jobs that have ended.",
        "outcome",
        {outcome: outcome for outcome in ("completed", "failed", "cancelled", "discarded")},
    ),
]

# Kind, name, help and field.
_PLAIN: list[tuple[type[Counter | Gauge], str, str, str]] = [
    (Counter, "ewp_jobs_pushed", "Jobs accepted.", "pushed"),
    (Counter, "ewp_jobs_rejected", "Jobs refused by a full or closed pool.", "rejected"),
    (Gauge, "ewp_min_workers", "Workers that stay when idle.", "min_workers"),
    (Gauge, "ewp_max_workers", "The most jobs that run at once.", "max_workers"),
    (Gauge, "ewp_capacity", "The most jobs that may be queued or waiting.", "capacity"),
    (Gauge, "ewp_load_ratio", "Queued and running jobs, as a share of the capacity.", "load"),
]


class PoolCollector(Collector):
    """Reads each pool's `stats()` when scraped. A registry takes one, so give it every pool.

    pools: each a `Pool`, or a mapping of names to pools and drop-in executors. They are held
        weakly, and the series of a pool end when it is dropped.
    """

    def __init__(self, *pools: Watchable) -> None:
        self._watchlist = Watchlist()
        self.add(*pools)

    def add(self, *pools: Watchable) -> None:
        """Report these pools too."""
        self._watchlist.add(*pools)

    def collect(self) -> Iterator[Metric]:
        """Every metric, from one snapshot of each pool."""
        pools = self._watchlist.stats()
        for kind, name, help_text, label, fields in _SPLIT:
            family = kind(name, help_text, labels=["pool", label])
            for pool, stats in pools.items():
                for value, field in fields.items():
                    family.add_metric([pool, value], getattr(stats, field))
            yield family
        for kind, name, help_text, field in _PLAIN:
            family = kind(name, help_text, labels=["pool"])
            for pool, stats in pools.items():
                figure = getattr(stats, field)
                family.add_metric([pool], float("inf") if figure is None else figure)
            yield family

    def describe(self) -> Iterator[Metric]:
        """Lets every registry refuse a second collector, whose metrics would clash."""
        return self.collect()
