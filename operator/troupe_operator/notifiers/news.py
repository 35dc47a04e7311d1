"""All that a message tells of one notice. A plain webhook gets this as it is."""

import contextlib
import re
from datetime import UTC, datetime
from typing import Annotated, Any
from uuid import uuid4

from pydantic import Field

from troupe_core.api.common import Model
from troupe_core.api.job import HostCounts, playbook_name
from troupe_core.api.launch import Gate, LaunchStatus, StepStatus
from troupe_core.api.notifier import Notifier, Occasion
from troupe_core.api.states import Phase
from troupe_core.database import notices
from troupe_core.database.connection import Database
from troupe_core.database.rows import Notice, Subject
from troupe_core.values.wording import page_url, success

TEST = "Test"
ORDER = [*Occasion, TEST]
BEFORE_THE_END = {Occasion.STARTED, Occasion.APPROVAL_NEEDED}


class FailedHost(Model):
    host: str
    result: str
    step: str | None = None
    task: str | None = None
    message: str | None = None


class News(Model):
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
    approval: Gate | None = None
    preview: HostCounts | None = None
    command: str = ""
    url: str | None = None
    has_steps: Annotated[bool, Field(exclude=True)] = False
    scope: Annotated[str | None, Field(exclude=True)] = None
    resolves: Annotated[list[str], Field(exclude=True)] = []  # noqa: RUF012
    """The origins of the failures from which it recovers. A manual Launch may recover for a CronJob."""

    @property
    def type(self) -> str:
        deed = re.sub("(?<=.)(?=[A-Z])", "_", self.events[0].removeprefix(self.kind))
        return f"{self.kind}.{deed}".lower()

    @property
    def origin(self) -> str:
        """Names a pager's incident, so it is the same for each failure of one CronJob, or one Template and scope."""
        recurring = f"cronjob/{self.cron_job}" if self.cron_job else self.template and f"template/{self.template}"
        return f"{self.namespace}/{recurring or f'{self.kind.lower()}/{self.name}'}" + (
            f"/{self.scope}" if self.scope else ""
        )


def in_order(occasions: list[str]) -> list[str]:
    return sorted(occasions, key=lambda one: ORDER.index(one) if one in ORDER else len(ORDER))


def sample(notifier: Notifier) -> News:
    return News(
        id=str(uuid4()),
        at=datetime.now(UTC),
        events=[TEST],
        kind=notifier.kind,
        namespace=notifier.namespace,
        name=notifier.name,
        uid=notifier.uid,
        message=f"it tells of: {', '.join(notifier.spec.when)}",
        command=f"kubectl -n {notifier.namespace} describe notifier {notifier.name}",
    )


async def gather(db: Database, notice: Notice, console_url: str | None) -> News:
    news = News(**notice.model_dump(exclude={"occasions", "detail", "epoch"}), events=in_order(notice.occasions))
    namespace, name = notice.namespace, notice.name
    if notice.kind in ("CronJob", "Runner"):
        news.message, news.cron_job = notice.detail, name if notice.kind == "CronJob" else None
        news.command = f"kubectl -n {namespace} describe t{notice.kind.lower()} {name}"
    else:
        verb = "approve" if Occasion.APPROVAL_NEEDED in news.events else "logs"
        news.command = f"troupe {verb} -n {namespace} {'launch/' if notice.kind == 'Launch' else ''}{name}"
        if subject := await notices.subject(db, notice):
            await _add_subject(db, news, subject, notice.detail)
        if notice.kind == "Launch" and Occasion.RECOVERED in news.events:
            news.resolves = [
                news.model_copy(update={"cron_job": cron_job, "scope": scope}).origin
                for cron_job, scope in await notices.recovered_from(db, notice)
            ]
        if verb == "logs" and news.phase and not (news.hosts or news.events[0] in BEFORE_THE_END):
            news.command = news.command.replace("logs", "get", 1)  # It may have no output.
    if console_url:
        plural = "launches" if notice.kind == "Launch" else f"{notice.kind.lower()}s"
        is_archived = notice.kind in ("Job", "Launch")
        news.url = page_url(console_url, plural, namespace, name, news.uid if is_archived else None)
    return news


async def _add_subject(db: Database, news: News, subject: Subject, gate: str | None) -> None:
    """A message may be late, and then must not tell of a start with the results of the end."""
    has_ended = not BEFORE_THE_END & {*news.events}
    news.by, news.cron_job, news.template = subject.created_by, subject.cron_job, subject.template
    news.labels = (subject.about or {}).get("metadata", {}).get("labels") or None
    if news.kind == "Launch":
        news.scope, news.check, progress = subject.scope, subject.mode == "check", subject.progress or LaunchStatus()
        progress = progress.once_ended() if has_ended and subject.phase else progress
        jobs = _add_launch(news, progress, gate, has_ended=has_ended)
    else:
        jobs = _add_job(news, subject, has_ended=has_ended)
    if (hosts := news.hosts or news.preview) and (hosts.changed or hosts.ok < hosts.total):
        await _add_hosts(db, news, jobs)


def _add_job(news: News, job: Subject, *, has_ended: bool) -> dict[str, str | None]:
    with contextlib.suppress(KeyError):  # An older release has recorded it.
        spec = (job.about or {})["spec"]
        news.playbook, news.parameters = playbook_name(spec["playbook"]), spec.get("parameters")
        news.repository = spec["source"]["git"]["url"]
    news.revision, news.check = job.revision, job.mode == "check"
    if has_ended and job.hosts:
        news.phase, news.reason, news.message = job.phase, job.reason, job.message
        news.hosts = job.hosts if job.hosts.total else None
        if job.phase == Phase.SUCCEEDED:
            news.reason, news.message = job.phase, success(job.hosts.ok, job.hosts.changed, is_check=news.check)
    return {news.uid: None}


def _add_launch(news: News, launch: LaunchStatus, gate: str | None, *, has_ended: bool) -> dict[str, str | None]:
    """Returns the uids of its Jobs, each with its step if there are several."""
    steps = launch.steps or []
    asking = next((step for step in steps if step.name == gate), None)
    news.parameters, news.has_steps = launch.parameters, len(steps) > 1
    if shown := asking or (steps[0] if len(steps) == 1 else None):
        news.playbook, news.repository, news.revision = shown.playbook, shown.repository, shown.revision
    if asking:
        news.step, news.approval = asking.name, asking.approval
        news.preview = asking.preview.hosts if asking.preview else None
        return {asking.preview.uid: None} if asking.preview and asking.preview.uid else {}
    ran = [step for step in steps if step.uid and step.hosts and not step.resumed_from]
    if has_ended:
        news.phase, news.reason, news.message, news.hosts = launch.phase, launch.reason, launch.message, _total(ran)
    return {step.uid or "": step.name if len(steps) > 1 else None for step in ran}


def _total(steps: list[StepStatus]) -> HostCounts | None:
    """A host counts once for each step."""
    counts = [step.hosts.wire() for step in steps if step.hosts]
    names = {name for one in counts for name in one}
    return HostCounts(**{name: sum(one.get(name, 0) for one in counts) for name in names}) if counts else None


async def _add_hosts(db: Database, news: News, jobs: dict[str, str | None]) -> None:
    rows = sorted(await notices.hosts(db, [*jobs]), key=lambda row: [*jobs].index(row.job))
    failed = [
        FailedHost(host=row.host, result=row.result, step=jobs[row.job], task=row.task, message=row.message)
        for row in rows
        if row.result
    ]
    changed = [row for row in rows if not row.result]
    news.failed_hosts = failed[: notices.MAX_HOSTS_TOLD] or None
    news.changed_hosts = [*dict.fromkeys(row.host for row in changed)][: notices.MAX_HOSTS_TOLD] or None
    news.check = all(row.is_check for row in changed) if changed and not news.preview else news.check
