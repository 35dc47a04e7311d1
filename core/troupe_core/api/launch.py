"""The Launch resource."""

from datetime import datetime
from typing import Annotated, Any, Final, Literal, Self

from pydantic import AfterValidator, Field

from troupe_core import CRON_LABEL
from troupe_core.api.common import INT32, Model, Moment, ShortName, Status, freeze, rules
from troupe_core.api.job import HostCounts, LogAccess
from troupe_core.api.job_spec import EarlierJob
from troupe_core.api.resource import Body, Column, Resource
from troupe_core.api.states import FINAL_PHASES, Phase, Reason
from troupe_core.api.template import After, TemplateRef, Values

MUTABLE_FIELDS = ("decisions", "abort", "ttlSecondsAfterFinished")
MAX_DECISIONS = 64
SKIPPED: Final = "Skipped"
StepPhase = Literal["Pending", "Queued", "Running", "Succeeded", "Failed", "Aborted", "Abandoned", "Skipped"]
UserName = Annotated[str, Field(min_length=1, max_length=512, pattern=r"^[^\x00-\x1f\x7f]*$")]
BY_STEP_AND_NAME: dict[str, Any] = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["step", "by"]}


class Decision(Model):
    step: ShortName
    """The step that waits for approval."""
    by: UserName
    """The Kubernetes user name of whoever decides."""
    approve: bool
    """False rejects."""
    comment: Annotated[str, Field(max_length=1000)] | None = None
    """Why."""


class EarlierLaunch(Model):
    name: ShortName
    """Name of the Launch, in the same namespace."""
    failed_hosts_only: bool | None = None
    """A step that failed runs again only on the hosts that it did not finish. `troupe rerun --failed` sets it."""


class LaunchSpec(Model):
    model_config = rules(
        (
            "!has(self.decisions) || self.decisions.all(d, !d.approve || d.by != self.by)",
            "nobody approves their own Launch",
        ),
        (
            "!has(oldSelf.decisions) || has(self.decisions) && oldSelf.decisions.all(d, d in self.decisions)",
            "a decision cannot be changed or removed",
        ),
    )

    template_ref: TemplateRef
    """What to run."""
    by: UserName
    """The Kubernetes user name of whoever launches it."""
    parameters: Values | None = None
    """Values for the Template's parameters. A secret one is a JWE."""
    decisions: Annotated[list[Decision], Field(max_length=MAX_DECISIONS, json_schema_extra=BY_STEP_AND_NAME)] | None = (
        None
    )
    """Approvals and rejections. One may be added at a time."""
    resumes: EarlierLaunch | None = None
    """Take over the succeeded steps, outputs and commits of this Launch, which has the same Template and parameters."""
    abort: bool = False
    """End the Launch and its Jobs. May change, to true only."""
    ttl_seconds_after_finished: Annotated[int, Field(ge=0, le=INT32)] | None = None
    """Delete the Launch and its Jobs this long after it ends. Omitted: kept. May change."""


class StepJob(Model):
    job: str | None = None
    """The name of the Job."""
    uid: str | None = None
    """Its uid."""
    log: Annotated[LogAccess, AfterValidator(LogAccess.without_key)] | None = None
    """Where `troupe logs` finds its output. Reading it takes `get` or `approve` on the Launch's Template."""
    hosts: HostCounts | None = None
    """Its hosts by result."""


class PreviewJob(StepJob):
    reason: str | None = None
    """What the preview's Job waits for or why it ended, as one word."""


class RecordedInputs(Model):
    job: str | None = None
    """The name of the Job that reads them. It runs no task."""
    uid: str | None = None
    """Its uid."""
    phase: Phase = Phase.PENDING
    """Its phase."""
    message: str | None = None
    """What it waits for, or why it failed."""
    start_time: Moment | None = None
    """When the record was asked for."""
    partial: bool | None = None
    """Only ConfigMaps and Secrets are recorded. The step reads its requirements and hosts when it starts."""


class Gate(Model):
    count: int
    """How many approvals it needs."""
    open_time: Moment
    """Since when it has asked."""
    deadline: Moment
    """When it stops asking."""
    approved_by: list[str] | None = None
    """The approvals that have counted."""


class StepStatus(StepJob):
    name: str
    """Name of the step."""
    template: str | None = None
    """The Template that it runs. A gate has none."""
    after: list[After] | None = None
    """The steps that it waits for."""
    phase: StepPhase = "Pending"
    """Its Job's phase; or `Pending` before it has one, and `Skipped` if it never will."""
    reason: str = Reason.WAITING_FOR_STEP
    """What it waits for or why it ended, as one word."""
    message: str | None = None
    """The same, as a sentence."""
    description: str | None = None
    """Its Template's description when the Launch began. Only for a workflow's step behind an approval."""
    playbook: str | None = None
    """What it runs."""
    parameters: dict[str, Any] | None = None
    """The values that the step sets or that outputs have set, in place of the Launch's. Only behind an approval."""
    check: bool | None = None
    """Its Job runs in check mode."""
    sliced: bool | None = None
    """Its Job has `slices`."""
    repository: str | None = None
    """Its git repository and ref."""
    repository_url: str | None = None
    """The address of that repository, without the ref."""
    revision: str | None = None
    """The commit."""
    refreshed_by: str | None = None
    """The step with `refresh` that finds its commit: itself, or an earlier one on its repository."""
    inputs: RecordedInputs | None = None
    """The record of its inputs, which is made before an approval is asked for."""
    preview: PreviewJob | None = None
    """The Job that ran with `check` and `diff`."""
    approval: Gate | None = None
    """Its gate, once that has opened."""
    has_outputs: bool | None = None
    """Its Job has set outputs."""
    resumed_from: str | None = None
    """The Launch in which it ran, if that is an earlier one."""
    continues: EarlierJob | None = None
    """The Job in which it failed, in a Launch that this one resumes."""
    changed_before: bool | None = None
    """It changed a host before it failed there, which counts for a `Changed` condition."""
    rerun_hosts: int | None = None
    """With `failedHostsOnly`, the number of hosts on which it runs again."""
    left_out_hosts: list[str] | None = None
    """The first 100 hosts that did not run, because they were not among the targets when approval was asked for."""
    start_time: Moment | None = None
    """When it got its Job."""
    completion_time: Moment | None = None
    """When it ended."""

    @property
    def has_ended(self) -> bool:
        return self.phase in (*FINAL_PHASES, SKIPPED)

    @property
    def has_succeeded(self) -> bool:
        return self.phase == "Succeeded"

    @property
    def has_failed(self) -> bool:
        return self.phase in FINAL_PHASES and not self.has_succeeded

    @property
    def is_recording(self) -> bool:
        return bool(self.inputs and self.inputs.phase not in FINAL_PHASES)

    @property
    def awaits_approval(self) -> bool:
        return self.reason == Reason.WAITING_FOR_APPROVAL


class LaunchStatus(Status):
    phase: Phase | None = None
    """`Pending`, `Running`, then one of the final `Succeeded`, `Failed`, `Aborted` and `Abandoned`."""
    reason: str | None = None
    """What the Launch waits for or why it ended, as one word."""
    message: str | None = None
    """The same, as a sentence."""
    approval_message: str | None = None
    """While a step waits for approval, `message` without the `troupe approve` command at its end."""
    parameters: dict[str, Any] | None = None
    """The values that it runs with, defaults included and secrets left out."""
    defaulted: list[str] | None = None
    """The parameters that have their default, which the output of a step may replace."""
    description: str | None = None
    """The Template's description when the Launch began."""
    titles: dict[str, str] | None = None
    """The titles that the parameters had then."""
    steps: list[StepStatus] | None = None
    """Each step, after those that it waits for."""
    start_time: Moment | None = None
    """When it was admitted."""
    completion_time: Moment | None = None
    """When it ended."""
    outputs: dict[str, Any] | None = None
    """Those of its steps, later ones winning, up to 64 KiB."""
    truncated: list[str] | None = None
    """The fields of this status that were left out."""

    def once_ended(self, deleted_at: datetime | None = None) -> Self:
        """For the last status of a Launch that has ended. If it shows no ending, its deletion came first."""
        if self.phase in FINAL_PHASES:
            return self
        deleted = {"reason": Reason.ABORTED, "message": "the Launch was deleted", "completion_time": deleted_at}
        steps = [
            step
            if step.has_ended
            else step.model_copy(update=deleted | {"phase": "Aborted" if step.start_time or step.approval else SKIPPED})
            for step in self.steps or []
        ]
        return self.model_copy(
            update=deleted | {"phase": Phase.ABORTED, "steps": steps or None, "approval_message": None}
        )


class Launch(Resource[LaunchSpec, LaunchStatus]):
    """One execution of a Template."""

    spec_model, status_model = LaunchSpec, LaunchStatus
    spec_description = f"What to run, and for whom. Only {', '.join(MUTABLE_FIELDS)} may change."
    plural = "launches"
    name_limit = 63  # The name is a label's value on each Job.
    operator_verbs = ("create", "patch", "delete", "attest")
    columns = (
        Column("Template", ".spec.templateRef.name"),
        Column("By", ".spec.by"),
        Column("Phase", ".status.phase"),
        Column("Reason", ".status.reason"),
        Column("Message", ".status.message", wide=True),
    )

    @classmethod
    def refine_schema(cls, spec: Body) -> None:
        freeze(spec, cls.kind, mutable=MUTABLE_FIELDS)

    @property
    def is_final(self) -> bool:
        return self.status.phase in FINAL_PHASES

    @property
    def intent(self) -> object:
        return self.uid, self.metadata.generation, self.is_copy

    @property
    def steps(self) -> list[StepStatus]:
        return self.status.steps or []

    @property
    def secret_names(self) -> list[str]:
        """The parameters that were given and that status leaves out, once the operator has checked them."""
        is_checked = self.steps or self.status.parameters or self.status.reason == Reason.WAITING_FOR_LOCK
        given = self.body["spec"].get("parameters", {})
        return sorted(given.keys() - (self.status.parameters or {}).keys()) if is_checked else []

    @property
    def shows_log_keys(self) -> bool:
        """An older operator wrote them. They open the output to everyone who may read the Launch."""
        steps = self.body.get("status", {}).get("steps", [])
        return any(job.get("log", {}).get("key") for step in steps for job in (step, step.get("preview", {})))

    @property
    def cron_job(self) -> str | None:
        """By the label, which the policy guards. Any launcher could write an owner."""
        return self.metadata.labels.get(CRON_LABEL)
