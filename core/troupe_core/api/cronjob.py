"""The CronJob resource, which creates a Job or launches a Template on a schedule."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from troupe_core import API_VERSION, CREATED_BY, CRON_LABEL, NAMING, TRIGGER_ANNOTATION
from troupe_core.api.common import INT32, Labels, Model, Moment, Status, exactly_one, rules
from troupe_core.api.holds import inherit_labels
from troupe_core.api.job import Job
from troupe_core.api.job_spec import JobSpec, refine_embedded_job
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body, Column, Resource
from troupe_core.api.run_request import RunAnswer, RunRequest, find_request
from troupe_core.api.states import Reason
from troupe_core.api.template import TemplateRef, Values

MAX_RRULE_CHARS = 4096
RecurrenceRule = Annotated[str, Field(min_length=1, max_length=MAX_RRULE_CHARS)]


class TemplateMetadata(Model):
    labels: Labels | None = None
    """Labels for each Job."""
    annotations: Labels | None = None
    """Annotations for each Job."""


class JobTemplate(Model):
    metadata: TemplateMetadata = TemplateMetadata()
    """Labels and annotations for each Job."""
    spec: JobSpec
    """The spec of each Job."""


class ScheduledLaunch(Model):
    template_ref: TemplateRef
    """The Template to launch."""
    parameters: Values | None = None
    """Values for the Template's parameters. A CronJob cannot give a secret parameter."""


class CronJobSpec(Model):
    model_config = rules(exactly_one("jobTemplate", "launch"), exactly_one("schedule", "rrule"))

    schedule: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    """Five cron fields, or `@hourly`, `@daily`, `@weekly`, `@monthly` or `@yearly`."""
    rrule: RecurrenceRule | None = None
    """A recurrence rule (RFC 5545) in place of `schedule`, such as `FREQ=MONTHLY;BYDAY=2TU;BYHOUR=22`."""
    time_zone: Annotated[str, Field(min_length=1, max_length=64)] = "UTC"
    """A name from the time zone database, such as `Europe/Berlin`. An `rrule` may name its own instead."""
    suspend: bool = False
    """Create no further Jobs."""
    concurrency_policy: Literal["Allow", "Forbid", "Replace"] = "Forbid"
    """While an earlier Job is unfinished, `Forbid` delays the next one, and `Replace` aborts the earlier one first."""
    starting_deadline_seconds: Annotated[int, Field(ge=1, le=INT32)] | None = None
    """Skip a scheduled time that was missed by more than this. Omitted: the latest missed one runs, however late."""
    successful_jobs_history_limit: Annotated[int, Field(ge=0, le=INT32)] = 30
    """How many succeeded Jobs to keep."""
    failed_jobs_history_limit: Annotated[int, Field(ge=0, le=INT32)] = 30
    """How many failed, aborted and abandoned Jobs to keep."""
    job_template: JobTemplate | None = None
    """The Job to create at each scheduled time."""
    launch: ScheduledLaunch | None = None
    """A Template to launch instead of a Job. The other fields then apply to its Launches."""


class CronJobStatus(Status):
    active: list[str] | None = None
    """The names of the CronJob's unfinished Jobs, up to 100."""
    last_schedule_time: Moment | None = None
    """The latest scheduled time for which a Job was created, or found waiting for a maintenance window."""
    last_successful_time: Moment | None = None
    """When one of the CronJob's Jobs last succeeded."""
    next_schedule_time: Moment | None = None
    """The next scheduled time."""
    time_zone: str | None = None
    """The time zone of the schedule, which an `rrule` can set in place of `spec.timeZone`."""
    run_request: RunAnswer | None = None
    """The answer to the latest "Run now" from the console."""


class CronJob(Resource[CronJobSpec, CronJobStatus]):
    """Creates a Job, or a Launch, on a schedule."""

    spec_model, status_model = CronJobSpec, CronJobStatus
    spec_description = "When to create which Job."
    name_limit = 63  # The name is the value of a label on each Job.
    columns = (
        Column("Schedule", ".spec['schedule','rrule']"),
        Column("Timezone", ".status.timeZone"),
        Column("Suspend", ".spec.suspend", "boolean"),
        Column("State", '.status.conditions[?(@.type=="Ready")].reason'),
        Column("Last", ".status.lastScheduleTime", "date"),
        Column("Next", ".status.nextScheduleTime"),
    )

    @classmethod
    def refine_schema(cls, spec: Body) -> None:
        refine_embedded_job(spec["properties"]["jobTemplate"]["properties"]["spec"])

    @property
    def actor(self) -> str:
        """The name that is recorded in place of a user's on what this CronJob starts."""
        return f"cronjob:{self.name}"

    @property
    def schedule_text(self) -> str:
        """The cron expression or the recurrence rule, on one line."""
        return " ".join((self.spec.schedule or self.spec.rrule or "").split())

    @property
    def time_zone(self) -> str:
        return self.status.time_zone or self.spec.time_zone

    @property
    def run_request(self) -> RunRequest | None:
        return find_request(self, TRIGGER_ANNOTATION)

    def name_for(self, request: RunRequest) -> str:
        """Returns the name of the Job or Launch for a "Run now". The uid keeps long, similar names apart."""
        return f"{self.name[:42].rstrip('.-')}-now-{request.at}-{self.uid[:4]}"

    def is_after_last_run(self, scheduled_time: datetime) -> bool:
        """Whether this scheduled time is later than the last one that got a Job, or else the CronJob's creation."""
        return scheduled_time > (self.status.last_schedule_time or self.metadata.creation_timestamp)

    @property
    def allows_overlap(self) -> bool:
        return self.spec.concurrency_policy == "Allow"

    def why_not_run(self, active: list[str]) -> str | None:
        """Returns why the CronJob cannot run now, given its unfinished Jobs or Launches, or None if it can."""
        if active and not self.allows_overlap:
            return f"'{active[0]}' has not ended, and the CronJob's concurrencyPolicy allows no second one"
        return None

    @property
    def why_not_trigger(self) -> str | None:
        reason, message = self.state
        if reason in (Reason.INVALID_SCHEDULE, Reason.INVALID_TIME_ZONE):
            return f"the CronJob '{self.name}' is not valid: {message}"
        return self.why_not_run(self.status.active or [])

    def new_child(self, naming: dict[str, str], by: str | None) -> Body:
        """Builds the manifest of the next Job or Launch. `naming` holds its `name` or `generateName`."""
        own: Body = {"namespace": self.namespace, "ownerReferences": [self.as_owner() | {"controller": True}]}
        if launch := self.body["spec"].get("launch"):
            metadata = naming | own | {"labels": {CRON_LABEL: self.name}}
            return {"apiVersion": API_VERSION, "kind": Launch.kind, "metadata": metadata, "spec": launch | {"by": by}}
        template = self.body["spec"]["jobTemplate"]
        given = template.get("metadata", {})
        # The admission policy lets the operator write any user's name, so the template must not supply one.
        annotations = {key: value for key, value in given.get("annotations", {}).items() if key not in NAMING}
        labels = given.get("labels", {}) | {CRON_LABEL: self.name}
        annotations |= inherit_labels([self.metadata.labels], labels) | ({CREATED_BY: by} if by else {})
        own |= {"labels": labels, "annotations": annotations}
        return {"apiVersion": API_VERSION, "kind": Job.kind, "metadata": naming | own, "spec": template["spec"]}
