"""The Prometheus metrics of one replica of the RTE, the program that runs Ansible. Values are read at each scrape."""

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector

from troupe_rte.prepare.cache import Cache
from troupe_rte.replica.worker import Worker


def create_registry(worker: Worker, cache: Cache) -> CollectorRegistry:
    metrics = CollectorRegistry()
    ProcessCollector(registry=metrics)
    for name, meaning, read in (
        ("running", "Runs that this replica holds.", lambda: len(worker.runs)),
        ("max_jobs", "RTE_MAX_JOBS; 0 is no limit.", lambda: worker.identity.max_jobs),
        ("draining", "1 after SIGTERM.", lambda: worker.draining),
        ("spool_bytes", "Output that the database has not yet acknowledged.", lambda: worker.spool.used),
        ("cache_bytes", "Cached sources and requirements.", lambda: cache.size),
    ):
        Gauge(f"troupe_rte_{name}", meaning, registry=metrics).set_function(read)
    return metrics
