"""Builds the Prometheus gauges that are computed anew at each scrape, from database rows and from resources.

A gauge is reported as 0 rather than left out wherever its labels are known, so that graphs and alerts have no gaps.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from prometheus_client.core import GaugeMetricFamily

from troupe_core.api.cronjob import CronJob
from troupe_core.api.launch import Launch
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.api.notifier import Notifier
from troupe_core.api.runner import Runner
from troupe_core.api.states import Phase, Reason
from troupe_core.api.template import Template
from troupe_core.database.rows import PhaseCount, Pool
from troupe_core.database.windows import HeldCount
from troupe_operator.control.metrics import LABELS, Metrics


def _gauge(name: str, help_text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"troupe_{name}", help_text, labels=labels)


def build_job_gauges(counts: list[PhaseCount], pools: list[Pool]) -> Iterator[GaugeMetricFamily]:
    jobs = _gauge("jobs", "Jobs that exist.", *LABELS, "phase")
    longest = _gauge("job_longest_wait_seconds", "The longest that a Job has waited for a free slot.", *LABELS)
    paused = _gauge("rollouts_paused", "Rollouts that wait for a person after their canary waves.", *LABELS)
    found = {(row.namespace, row.runner, row.phase): row for row in counts}
    for pair in {key[:2] for key in found} | {(pool.namespace, pool.name) for pool in pools}:
        for phase in Phase:
            jobs.add_metric((*pair, phase), found[*pair, phase].jobs if (*pair, phase) in found else 0)
        queued = found.get((*pair, Phase.QUEUED))
        longest.add_metric(pair, (queued.longest_wait if queued else None) or 0)
        paused.add_metric(pair, running.paused_rollouts if (running := found.get((*pair, Phase.RUNNING))) else 0)
    yield from (jobs, longest, paused)


def build_window_gauges(windows: Iterable[MaintenanceWindow], held: list[HeldCount]) -> Iterator[GaugeMetricFamily]:
    labels = "namespace", "window"
    is_open = _gauge("window_open", "1 while the window is open.", *labels, "type")
    is_valid = _gauge("window_valid", "0 if the window has a mistake, and so holds its Jobs.", *labels)
    opens, closes = (
        _gauge(f"window_next_{name}_timestamp_seconds", f"status.next{name.title()}Time; 0 if none.", *labels)
        for name in ("open", "close")
    )
    jobs = _gauge("jobs_held", "Jobs that a window or their start time holds.", *labels, "reason")
    until = _gauge("jobs_held_until_timestamp_seconds", "When the first of them may start; 0 if unknown.", *labels)
    counts = {(row.namespace, row.window): row for row in held}
    for one in windows:
        pair, status = (one.namespace, one.name), one.status
        is_open.add_metric((*pair, one.spec.type), bool(status.open))
        # A window that the operator has not reconciled yet counts as valid.
        is_valid.add_metric(pair, not one.is_seen or status.open is not None)
        for gauge, moment in ((opens, status.next_open_time), (closes, status.next_close_time)):
            gauge.add_metric(pair, moment.timestamp() if moment else 0)
        if pair not in counts:
            jobs.add_metric((*pair, Reason.OUTSIDE_WINDOW), 0)
    for pair, row in counts.items():
        jobs.add_metric((*pair, row.reason), row.jobs)
        until.add_metric(pair, row.earliest.timestamp() if row.earliest else 0)
    yield from (is_open, is_valid, opens, closes, jobs, until)


def build_runner_gauges(pools: list[Pool], runners: Mapping[str, Runner]) -> Iterator[GaugeMetricFamily]:
    slots = _gauge("runner_slots", "Slots in use, and free ones on replicas that take runs.", *LABELS, "state")
    replicas = _gauge("runner_replicas", "Replicas that take runs.", *LABELS)
    up = _gauge("runner_up", "0 if the runner should have a replica and has none.", *LABELS)
    queued = _gauge("runner_queued", "Runs that wait only for a free slot.", *LABELS)
    for pool in pools:
        pair = pool.namespace, pool.name
        slots.add_metric((*pair, "busy"), pool.running)
        slots.add_metric((*pair, "free"), float("inf") if pool.unlimited else pool.free_slots)
        replicas.add_metric(pair, pool.taking_replicas)
        up.add_metric(pair, not pool.is_down(runners.get(pool.key)))
        queued.add_metric(pair, pool.queued)
    yield from (slots, replicas, up, queued)


def build_cron_job_gauges(cron_jobs: Iterable[CronJob]) -> Iterator[GaugeMetricFamily]:
    success, schedule = (
        _gauge(f"cronjob_last_{name}_timestamp_seconds", f"status.{field}; 0 if never.", "namespace", "cronjob")
        for name, field in (("success", "lastSuccessfulTime"), ("schedule", "lastScheduleTime"))
    )
    held = _gauge("cronjob_held", "1 while a window keeps its scheduled run from starting.", "namespace", "cronjob")
    for one in cron_jobs:
        held.add_metric((one.namespace, one.name), one.state[0] == Reason.OUTSIDE_WINDOW)
        for gauge, moment in ((success, one.status.last_successful_time), (schedule, one.status.last_schedule_time)):
            gauge.add_metric((one.namespace, one.name), moment.timestamp() if moment else 0)
    yield from (success, schedule, held)


def build_launch_gauges(
    launches: Iterable[Launch], templates: Iterable[Template], metrics: Metrics, now: datetime
) -> Iterator[GaugeMetricFamily]:
    labels = "namespace", "template"
    unfinished = _gauge("launches", "Launches that have not ended.", *labels, "phase")
    waiting = _gauge("approvals_waiting", "Steps that wait for approval.", *labels)
    longest = _gauge("approval_longest_wait_seconds", "The longest that a step has waited for approval.", *labels)
    grouped: dict[tuple[str, str], list[Launch]] = {(one.namespace, one.name): [] for one in templates}
    for launch in launches:
        grouped.setdefault((launch.namespace, metrics.template_label(launch)), []).append(launch)
    for pair, group in grouped.items():
        for phase in (Phase.PENDING, Phase.RUNNING):
            unfinished.add_metric((*pair, phase), sum((one.status.phase or Phase.PENDING) == phase for one in group))
        approvals = [step.approval for one in group for step in one.steps if step.approval and step.awaits_approval]
        waiting.add_metric(pair, len(approvals))
        longest.add_metric(pair, max(((now - one.open_time).total_seconds() for one in approvals), default=0))
    yield from (unfinished, waiting, longest)


def build_drift_gauge(drifted: Mapping[tuple[str, str], int]) -> GaugeMetricFamily:
    hosts = _gauge(
        "cronjob_drifted_hosts", "Hosts that its latest run in check mode would change.", "namespace", "cronjob"
    )
    for pair, count in drifted.items():
        hosts.add_metric(pair, count)
    return hosts


def build_notifier_gauges(notifiers: Iterable[Notifier], pending: Mapping[str, int]) -> Iterator[GaugeMetricFamily]:
    up = _gauge("notifier_up", "0 if a destination is unusable, down or refusing.", "namespace", "notifier")
    waiting = _gauge("notifications_pending", "Messages that are still to be sent.", "namespace", "notifier")
    for one in notifiers:
        # A Notifier that the operator has not reconciled yet counts as up.
        up.add_metric((one.namespace, one.name), not one.is_seen or one.state[0] == Reason.READY)
        waiting.add_metric((one.namespace, one.name), pending.get(one.uid, 0))
    yield from (up, waiting)
