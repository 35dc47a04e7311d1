"""The operator's Prometheus metrics.

Summing a metric over several operators gives the right total. Each finished Job is counted by only one operator, and
only the leader exports the gauges that are read from the database.
"""

from collections.abc import Iterable
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import Metric

from troupe_core.api.launch import Launch
from troupe_core.api.states import FINAL_PHASES
from troupe_core.database.rows import JobView

LABELS = ("namespace", "runner")
TEMPLATE_LABELS = ("namespace", "template")
# A removed runner's series are kept this long, because the alert on abandoned Jobs looks back this far.
KEEP_SERIES_SECONDS = 900
QUEUE_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 60, 300, 900, 3600)
DURATION_BUCKETS = (0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        self.gauges: list[Metric] = []
        """The gauges that are read from the database. The handler of `/metrics` fills this list."""
        ProcessCollector(registry=registry)
        registry.register(self)
        counter, gauge = partial(Counter, registry=registry), partial(Gauge, registry=registry)
        histogram = partial(Histogram, labelnames=LABELS, registry=registry)
        self.finished = counter("troupe_jobs_finished", "Jobs that have ended.", (*LABELS, "phase"))
        self.launches = counter("troupe_launches_finished", "Launches that have ended.", (*TEMPLATE_LABELS, "phase"))
        self.notifications = counter("troupe_notifications", "Attempts to send.", ("namespace", "notifier", "result"))
        self.deliveries = counter("troupe_webhook_deliveries", "Requests to webhooks.", (*TEMPLATE_LABELS, "result"))
        self.offers = counter("troupe_offers", "Offers to runners.", (*LABELS, "result"))
        self.queue_seconds = histogram("troupe_job_queue_seconds", "From queued to started.", buckets=QUEUE_BUCKETS)
        self.duration_seconds = histogram(
            "troupe_job_duration_seconds", "From started to ended.", buckets=DURATION_BUCKETS
        )
        self.database_up = gauge("troupe_database_up", "1 if this operator reaches the database.")
        self.database_writable = gauge("troupe_database_writable", "1 if the database takes writes.")
        self.database_bytes = gauge("troupe_ledger_bytes", "The size of the database.")
        self.database_limit = gauge("troupe_ledger_limit_bytes", "LEDGER_SIZE; +Inf without one.")
        self.sockets = gauge("troupe_sockets", "RTE sockets that this operator holds.")
        self._templates: set[tuple[str, str]] = set()
        self._last_seen: dict[str, float] = {}

    def collect(self) -> Iterable[Metric]:
        """The registry calls this at each scrape, since this object is registered as a collector."""
        return self.gauges

    def init_runner_series(self, namespace: str, runner: str) -> None:
        """Starts a runner's series at zero. Otherwise Prometheus would not see their first increase."""
        for phase in FINAL_PHASES:
            self.finished.labels(namespace, runner, phase)
        self.offers.labels(namespace, runner, "claimed")
        self.queue_seconds.labels(namespace, runner)
        self.duration_seconds.labels(namespace, runner)

    def remove_stale_runner_series(self, present: set[str], now: float) -> None:
        """Removes the series of each runner that has not been in `present` for KEEP_SERIES_SECONDS."""
        self._last_seen |= dict.fromkeys(present, now)
        for runner in [name for name, seen in self._last_seen.items() if now - seen > KEEP_SERIES_SECONDS]:
            del self._last_seen[runner]
            for metric in (self.finished, self.offers, self.queue_seconds, self.duration_seconds):
                metric.remove_by_labels({"runner": runner})

    def init_template_series(self, namespace: str, name: str) -> None:
        """Starts a Template's series at zero, and allows its name as a label."""
        self._templates.add((namespace, name))
        for phase in FINAL_PHASES:
            self.launches.labels(namespace, name, phase)

    def forget_template(self, namespace: str, name: str) -> None:
        self._templates.discard((namespace, name))
        for metric in (self.launches, self.deliveries):
            metric.remove_by_labels({"namespace": namespace, "template": name})

    def template_label(self, launch: Launch) -> str:
        """Is empty for an unknown Template. A Launch may name any, and users must not be able to add series."""
        name = launch.body["spec"]["templateRef"]["name"]
        return str(name) if (launch.namespace, name) in self._templates else ""

    def count_launch(self, launch: Launch, final_phase: str) -> None:
        self.launches.labels(launch.namespace, self.template_label(launch), final_phase).inc()

    def count_finished_job(self, job: JobView) -> None:
        labels = job.namespace, job.runner or ""
        self.finished.labels(*labels, job.phase).inc()
        if job.queued_at and job.started_at and job.finished_at:
            self.queue_seconds.labels(*labels).observe((job.started_at - job.queued_at).total_seconds())
            self.duration_seconds.labels(*labels).observe((job.finished_at - job.started_at).total_seconds())
