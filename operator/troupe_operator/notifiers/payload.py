"""Collects the facts about one queued notification from the database.

A plain webhook receives this payload as JSON, and the messages for chat, mail and pagers are formatted from it.
"""

import contextlib
import re
from datetime import UTC, datetime
from typing import Annotated, Any
from uuid import uuid4

from pydantic import Field

from troupe_core.api.common import Model
from troupe_core.api.job import HostCounts, playbook_name
from troupe_core.api.launch import ApprovalStatus, LaunchStatus, StepStatus
from troupe_core.api.notifier import EventType, Notifier
from troupe_core.api.states import Phase
from troupe_core.database import notifications
from troupe_core.database.connection import Database
from troupe_core.database.rows import NotificationSubject, QueuedNotification
from troupe_core.values.phrases import page_url, success_message

TEST = "Test"
ORDER = [*EventType, TEST]
EVENTS_BEFORE_END = {EventType.STARTED, EventType.APPROVAL_NEEDED}


class FailedHost(Model):
    host: str
    result: str
    step: str | None = None
    task: str | None = None
    message: str | None = None


class Payload(Model):
    """The facts about one notification. The field names are a public format, which the manual shows."""

    id: str
    at: datetime
    events: list[str]
    kind: str
    namespace: str
    name: str
    uid: str
    by: str | None = None
    cron_job: str | None = None
    template: str | None = None
    labels: dict[str, str] | None = None
    parameters: dict[str, Any] | None = None
    playbook: str | None = None
    repository: str | None = None
    revision: str | None = None
    check: bool | None = None
    phase: Phase | None = None
    reason: str | None = None
    message: str | None = None
    hosts: HostCounts | None = None
    failed_hosts: list[FailedHost] | None = None
    changed_hosts: list[str] | None = None
    step: str | None = None
    approval: ApprovalStatus | None = None
    preview: HostCounts | None = None
    command: str = ""
    url: str | None = None
    title: str | None = None
    """This field and `body` are set only for a plain webhook, and only if the Notifier has templates."""
    body: str | None = None
    has_steps: Annotated[bool, Field(exclude=True)] = False
    scope: Annotated[str | None, Field(exclude=True)] = None
    resolves: Annotated[list[str], Field(exclude=True)] = []  # noqa: RUF012
    """The `origin` of each failure that this success resolves. A manual Launch or a rerun can resolve a CronJob's."""

    @property
    def type(self) -> str:
        event = re.sub("(?<=.)(?=[A-Z])", "_", self.events[0].removeprefix(self.kind))
        return f"{self.kind}.{event}".lower()

    @property
    def origin(self) -> str:
        """The key of a pager's incident. All failures of one CronJob, or of one Template and scope, share a key."""
        recurring = f"cronjob/{self.cron_job}" if self.cron_job else self.template and f"template/{self.template}"
        return f"{self.namespace}/{recurring or f'{self.kind.lower()}/{self.name}'}" + (
            f"/{self.scope}" if self.scope else ""
        )


def sort_events(events: list[str]) -> list[str]:
    return sorted(events, key=lambda one: ORDER.index(one) if one in ORDER else len(ORDER))


def test_payload(notifier: Notifier) -> Payload:
    return Payload(
        id=str(uuid4()),
        at=datetime.now(UTC),
        events=[TEST],
        kind=notifier.kind,
        namespace=notifier.namespace,
        name=notifier.name,
        uid=notifier.uid,
        message=f"this Notifier reports: {', '.join(notifier.spec.when)}",
        command=f"kubectl -n {notifier.namespace} describe notifier {notifier.name}",
    )


async def load_payload(db: Database, queued: QueuedNotification, console_url: str | None) -> Payload:
    payload = Payload(
        **queued.model_dump(exclude={"occasions", "detail", "epoch"}), events=sort_events(queued.occasions)
    )
    if queued.kind in ("CronJob", "Runner"):
        payload.message, payload.cron_job = queued.detail, queued.name if queued.kind == "CronJob" else None
    else:
        if subject := await notifications.load_subject(db, queued):
            await _add_subject(db, payload, subject, queued.detail)
        if EventType.RECOVERED in payload.events:
            payload.resolves = [
                payload.model_copy(update={"cron_job": cron_job, "scope": scope}).origin
                for cron_job, scope in await notifications.list_recovered_failures(db, queued)
            ]
    add_links(payload, console_url)
    return payload


def add_links(payload: Payload, console_url: str | None) -> None:
    """Sets the command, and the address in the console, with which a reader learns more."""
    kind, namespace, name = payload.kind, payload.namespace, payload.name
    if is_archived := kind in ("Job", "Launch"):
        verb = "approve" if EventType.APPROVAL_NEEDED in payload.events else "logs"
        if verb == "logs" and payload.phase and not (payload.hosts or payload.events[0] in EVENTS_BEFORE_END):
            verb = "get"  # A Job without hosts may have no output.
        payload.command = f"troupe {verb} -n {namespace} {'launch/' if kind == 'Launch' else ''}{name}"
    else:
        payload.command = f"kubectl -n {namespace} describe t{kind.lower()} {name}"
    if console_url:
        plural = "launches" if kind == "Launch" else f"{kind.lower()}s"
        payload.url = page_url(console_url, plural, namespace, name, payload.uid if is_archived else None)


async def _add_subject(db: Database, payload: Payload, subject: NotificationSubject, approval_step: str | None) -> None:
    """Adds the Job's or Launch's details. A delayed message about a start must not include the final results."""
    has_ended = not EVENTS_BEFORE_END & {*payload.events}
    payload.by, payload.cron_job, payload.template = subject.created_by, subject.cron_job, subject.template
    payload.labels = (subject.about or {}).get("metadata", {}).get("labels") or None
    if payload.kind == "Launch":
        payload.scope, payload.check = subject.scope, subject.mode == "check"
        progress = subject.progress or LaunchStatus()
        progress = progress.as_archived() if has_ended and subject.phase else progress
        jobs = _add_launch(payload, progress, approval_step, has_ended=has_ended)
    else:
        jobs = _add_job(payload, subject, has_ended=has_ended)
    if (hosts := payload.hosts or payload.preview) and (hosts.changed or hosts.ok < hosts.total):
        await _add_hosts(db, payload, jobs)


def _add_job(payload: Payload, job: NotificationSubject, *, has_ended: bool) -> dict[str, str | None]:
    with contextlib.suppress(KeyError):  # The source need not be git, and early releases stored no spec.
        spec = (job.about or {})["spec"]
        payload.playbook, payload.parameters = playbook_name(spec["playbook"]), spec.get("parameters")
        payload.repository = spec["source"]["git"]["url"]
    payload.revision, payload.check = job.revision, job.mode == "check"
    if has_ended and job.hosts:
        payload.phase, payload.reason, payload.message = job.phase, job.reason, job.message
        payload.hosts = job.hosts if job.hosts.total else None
        if job.phase == Phase.SUCCEEDED:
            payload.reason = job.phase
            payload.message = success_message(job.hosts.ok, job.hosts.changed, is_check=payload.check)
    return {payload.uid: None}


def _add_launch(
    payload: Payload, launch: LaunchStatus, approval_step: str | None, *, has_ended: bool
) -> dict[str, str | None]:
    """Returns the uid of each of the Launch's Jobs, with the step's name if the Launch has several steps."""
    by_name = {step.name: step for step in launch.steps or []}
    # A rollout's pause is a step in the status, but it runs nothing and belongs to the step that it continues.
    steps, waiting_step = [step for step in by_name.values() if not step.pause_of], by_name.get(approval_step or "")
    paused = by_name[waiting_step.pause_of] if waiting_step and waiting_step.pause_of else None
    payload.parameters, payload.has_steps = launch.parameters, len(steps) > 1 or bool(paused)
    if shown := paused or waiting_step or (steps[0] if len(steps) == 1 else None):
        payload.playbook, payload.repository, payload.revision = shown.playbook, shown.repository, shown.revision
    if waiting_step:
        payload.step, payload.approval = waiting_step.name, _without_outputs(waiting_step.approval)
        payload.preview = waiting_step.preview.hosts if waiting_step.preview else None
        return {waiting_step.preview.uid: None} if waiting_step.preview and waiting_step.preview.uid else {}
    ran = [step for step in steps if step.uid and step.hosts and not step.resumed_from]
    if has_ended:
        payload.phase, payload.reason, payload.message = launch.phase, launch.reason, launch.message
        payload.hosts = _total(ran)
    return {step.uid or "": step.name if len(steps) > 1 else None for step in ran}


def _without_outputs(approval: ApprovalStatus | None) -> ApprovalStatus | None:
    """No other notification carries a playbook's outputs to an outside service, so this one does not either."""
    return approval and approval.model_copy(update={"outputs": None, "withheld_outputs": None})


def _total(steps: list[StepStatus]) -> HostCounts | None:
    """Adds up the steps' host counts, so a host counts once for each step that ran on it."""
    counts = [step.hosts.wire() for step in steps if step.hosts]
    names = {name for one in counts for name in one}
    return HostCounts(**{name: sum(one.get(name, 0) for one in counts) for name in names}) if counts else None


async def _add_hosts(db: Database, payload: Payload, jobs: dict[str, str | None]) -> None:
    rows = await notifications.list_failed_and_changed_hosts(db, [*jobs])
    rows.sort(key=lambda row: [*jobs].index(row.job))
    failed = [
        FailedHost(host=row.host, result=row.result, step=jobs[row.job], task=row.task, message=row.message)
        for row in rows
        if row.result
    ]
    changed = [row for row in rows if not row.result]
    payload.failed_hosts = failed[: notifications.MAX_LISTED_HOSTS] or None
    payload.changed_hosts = [*dict.fromkeys(row.host for row in changed)][: notifications.MAX_LISTED_HOSTS] or None
    payload.check = all(row.is_check for row in changed) if changed and not payload.preview else payload.check
