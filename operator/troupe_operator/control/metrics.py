"""The operator's metrics.

Sums over operators are right: each ending is counted by one operator, and only the leader exports the gauges that
come from the ledger.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, Metric

from troupe_core import FINAL_PHASES
from troupe_core.api.job import Phase
from troupe_core.kube.client import Body
from troupe_core.ledger.database import Record

LABELS = ("namespace", "runner")
# Of a runner that has gone. The alert on abandoned Jobs looks back this far.
KEEP_SERIES_SECONDS = 900
QUEUE_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 60, 300, 900, 3600)
DURATION_BUCKETS = (0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        self.gauges: list[Metric] = []
        ProcessCollector(registry=registry)
        registry.register(self)
        self.finished = Counter("troupe_jobs_finished", "Jobs that have ended.", (*LABELS, "phase"), registry=registry)
        self.offers = Counter("troupe_offers", "Offers to runners.", (*LABELS, "result"), registry=registry)
        self.queue_seconds = Histogram(
            "troupe_job_queue_seconds", "From queued to started.", LABELS, buckets=QUEUE_BUCKETS, registry=registry
        )
        self.duration_seconds = Histogram(
            "troupe_job_duration_seconds", "From started to ended.", LABELS, buckets=DURATION_BUCKETS, registry=registry
        )
        self.database_up = Gauge("troupe_database_up", "1 if this operator reaches the ledger.", registry=registry)
        self.database_writable = Gauge("troupe_database_writable", "1 if it also takes writes.", registry=registry)
        self.sockets = Gauge("troupe_sockets", "RTE sockets that this operator holds.", registry=registry)
        self._expected: set[tuple[str, str]] = set()
        self._last_seen: dict[str, float] = {}

    def collect(self) -> Iterable[Metric]:
        return self.gauges

    def expect(self, namespace: str, runner: str) -> None:
        """Start the series at zero, or Prometheus would not see their first increase."""
        if (namespace, runner) not in self._expected:
            self._expected.add((namespace, runner))
            for phase in FINAL_PHASES:
                self.finished.labels(namespace, runner, phase)
            self.offers.labels(namespace, runner, "claimed")
            self.queue_seconds.labels(namespace, runner)
            self.duration_seconds.labels(namespace, runner)

    def forget_runners_but(self, present: set[str], now: float) -> None:
        self._last_seen |= dict.fromkeys(present, now)
        for runner in [name for name, seen in self._last_seen.items() if now - seen > KEEP_SERIES_SECONDS]:
            del self._last_seen[runner]
            self._expected = {pair for pair in self._expected if pair[1] != runner}
            for metric in (self.finished, self.offers, self.queue_seconds, self.duration_seconds):
                metric.remove_by_labels({"runner": runner})

    def count_ending(self, job: Record) -> None:
        labels = job.namespace, job.runner or ""
        self.finished.labels(*labels, job.phase).inc()
        if job.started_at and job.queued_at:
            self.queue_seconds.labels(*labels).observe((job.started_at - job.queued_at).total_seconds())
            self.duration_seconds.labels(*labels).observe((job.finished_at - job.started_at).total_seconds())


def ledger_gauges(
    counts: Sequence[Record], runners: Sequence[Record], autoscaled: set[tuple[str, ...]], cron_jobs: Iterable[Body]
) -> list[Metric]:
    def family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        families.append(gauge := GaugeMetricFamily(f"troupe_{name}", meaning, labels=labels))
        return gauge

    families: list[Metric] = []
    jobs = family("jobs", "Jobs that exist.", *LABELS, "phase")
    longest = family("job_longest_wait_seconds", "How long the oldest Job has lacked only a slot.", *LABELS)
    found = {(row.namespace, row.runner, row.phase): row for row in counts}
    for pair in {key[:2] for key in found} | {(runner.namespace, runner.name) for runner in runners}:
        for phase in get_args(Phase):
            jobs.add_metric((*pair, phase), found[*pair, phase].jobs if (*pair, phase) in found else 0)
        longest.add_metric(pair, ((queued := found.get((*pair, "Queued"))) and queued.longest_wait) or 0)

    slots = family("runner_slots", "Slots in use, and free ones on replicas that take runs.", *LABELS, "state")
    replicas = family("runner_replicas", "Replicas that take runs.", *LABELS)
    up = family("runner_up", "0 if the runner should have a replica and has none.", *LABELS)
    queued_runs = family("runner_queued", "Runs that lack only a slot.", *LABELS)
    for runner in runners:
        pair = runner.namespace, runner.name
        slots.add_metric((*pair, "busy"), runner.running)
        slots.add_metric((*pair, "free"), float("inf") if runner.unlimited else runner.free_slots)
        taking = 0 if runner.mode != "Database" and runner.trouble else runner.ready_replicas
        replicas.add_metric(pair, taking)
        at_rest = not runner.approved or (pair in autoscaled and not runner.queued)
        up.add_metric(pair, bool(taking or at_rest))
        queued_runs.add_metric(pair, runner.queued)

    moments = {
        field: family(f"cronjob_last_{name}_timestamp_seconds", f"status.{field}; 0 if never.", "namespace", "cronjob")
        for name, field in (("success", "lastSuccessfulTime"), ("schedule", "lastScheduleTime"))
    }
    for cron_job in cron_jobs:
        for field, gauge in moments.items():
            moment = cron_job["status"].get(field)
            pair = cron_job["metadata"]["namespace"], cron_job["metadata"]["name"]
            gauge.add_metric(pair, datetime.fromisoformat(moment).timestamp() if moment else 0)
    return families
