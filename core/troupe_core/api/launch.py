"""The Launch resource: one execution of a Template, with its parameters, its approvals and the status of each step."""

from datetime import datetime
from typing import Annotated, Any, Final, Literal, Self

from pydantic import AfterValidator, Field

from troupe_core import CRON_LABEL
from troupe_core.api.common import INT32, Model, Moment, ShortName, Status, freeze, rules
from troupe_core.api.job import HostCounts, InventoryRevision, LogAccess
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
    """One person's approval or rejection of a step."""

    step: ShortName
    """The step that waits for approval."""
    by: UserName
    """The Kubernetes user name of whoever decides."""
    approve: bool
    """True approves the step, and false rejects it."""
    comment: Annotated[str, Field(max_length=1000)] | None = None
    """The reason for the decision."""


Decisions = Annotated[list[Decision], Field(max_length=MAX_DECISIONS, json_schema_extra=BY_STEP_AND_NAME)]


class EarlierLaunch(Model):
    name: ShortName
    """Name of the Launch, in the same namespace."""
    failed_hosts_only: bool | None = None
    """Run a failed step again only on the hosts that it did not finish. `troupe rerun --failed` sets it."""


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
    """The Template to run."""
    by: UserName
    """The Kubernetes user name of whoever launches it."""
    parameters: Values | None = None
    """Values for the Template's parameters. A secret value must be encrypted, as a JWE; `troupe launch` does that."""
    decisions: Decisions | None = None
    """Approvals and rejections. One may be added at a time."""
    resumes: EarlierLaunch | None = None
    """An earlier Launch, of the same Template and parameters, whose succeeded steps, outputs and commits are kept."""
    abort: bool = False
    """End the Launch and its Jobs. May change, to true only."""
    ttl_seconds_after_finished: Annotated[int, Field(ge=0, le=INT32)] | None = None
    """Delete the Launch and its Jobs this long after it ends. Omitted: kept. May change."""


class StepJob(Model):
    """What a Launch's status shows of one of its Jobs."""

    job: str | None = None
    """The name of the Job."""
    uid: str | None = None
    """The uid of the Job."""
    log: Annotated[LogAccess, AfterValidator(LogAccess.without_key)] | None = None
    """Where `troupe logs` finds the Job's output. Reading it needs `get` or `approve` on the Launch's Template."""
    hosts: HostCounts | None = None
    """The number of the Job's hosts with each result."""


class PreviewJob(StepJob):
    reason: str | None = None
    """What the preview's Job waits for or why it ended, as one word."""


class RecordedInputs(Model):
    """The progress of the Job that records a step's inputs, so that a change after the approval is detected."""

    job: str | None = None
    """The name of the Job that records the inputs. It runs no task."""
    uid: str | None = None
    """The uid of that Job."""
    phase: Phase = Phase.PENDING
    """The phase of that Job."""
    message: str | None = None
    """What that Job waits for, or why it failed."""
    start_time: Moment | None = None
    """When the recording began."""
    partial: bool | None = None
    """Only ConfigMaps and Secrets are recorded. The step reads its requirements and hosts when it starts."""


class ApprovalStatus(Model):
    """The state of a step's request for approval."""

    count: int
    """How many approvals the step needs."""
    open_time: Moment
    """When approval was requested."""
    deadline: Moment
    """When the request times out."""
    approved_by: list[str] | None = None
    """The users whose approvals have been counted."""


class StepInventory(InventoryRevision):
    repository: str | None = None
    """The Inventory's git repository and ref, as `URL at REF`."""
    refreshed_by: str | None = None
    """The step with `refresh` that looks up this Inventory's commit."""


class StepStatus(StepJob):
    name: str
    """Name of the step."""
    template: str | None = None
    """The Template that the step runs. An approval step has none."""
    after: list[After] | None = None
    """The steps that this step waits for."""
    phase: StepPhase = "Pending"
    """The phase of the step's Job. It is `Pending` before there is a Job, and `Skipped` if there never will be."""
    reason: str = Reason.WAITING_FOR_STEP
    """What the step waits for or why it ended, as one word."""
    message: str | None = None
    """What the step waits for or why it ended, as a sentence."""
    description: str | None = None
    """The description of the step's Template when the Launch began. Set only for workflow steps that need approval."""
    playbook: str | None = None
    """The playbook that the step runs."""
    parameters: dict[str, Any] | None = None
    """Values from the step or from earlier outputs that override the Launch's. Set only if the step needs approval."""
    check: bool | None = None
    """Whether the step's Job runs in check mode."""
    sliced: bool | None = None
    """Whether the step's Job has `slices`."""
    repository: str | None = None
    """The step's git repository and ref, as `URL at REF`."""
    repository_url: str | None = None
    """The address of that repository, without the ref."""
    revision: str | None = None
    """The commit that the step runs."""
    refreshed_by: str | None = None
    """The step with `refresh` that looks up this step's commit: itself, or an earlier step on the same repository."""
    inventories: list[StepInventory] | None = None
    """The Inventories that the step reads."""
    inputs: RecordedInputs | None = None
    """The recording of the step's inputs, which happens before approval is requested."""
    preview: PreviewJob | None = None
    """The Job that previews the step with `check` and `diff`."""
    approval: ApprovalStatus | None = None
    """The step's request for approval, once it has been made."""
    has_outputs: bool | None = None
    """Whether the step's Job has set outputs."""
    resumed_from: str | None = None
    """The earlier Launch in which the step ran, if this Launch keeps that result."""
    continues: EarlierJob | None = None
    """The Job in which the step failed, in a Launch that this one resumes."""
    changed_before: bool | None = None
    """Whether the step changed a host before it failed in that Launch. This counts for a `Changed` condition."""
    rerun_hosts: int | None = None
    """With `failedHostsOnly`, the number of hosts on which the step runs again."""
    left_out_hosts: list[str] | None = None
    """The first 100 hosts that did not run, because they were not among the targets when approval was asked for."""
    start_time: Moment | None = None
    """When the step was started."""
    completion_time: Moment | None = None
    """When the step ended."""

    @property
    def checkouts(self) -> list["StepStatus | StepInventory"]:
        """The step itself and its Inventories, each of which may have a repository and a commit."""
        return [self, *(self.inventories or [])]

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
    """What the Launch waits for or why it ended, as a sentence."""
    approval_message: str | None = None
    """While a step waits for approval, `message` without the `troupe approve` command at its end."""
    parameters: dict[str, Any] | None = None
    """The values that the Launch runs with, defaults included and secrets left out."""
    defaulted: list[str] | None = None
    """The parameters that were left at their default. The output of a step may replace those."""
    description: str | None = None
    """The Template's description when the Launch began."""
    titles: dict[str, str] | None = None
    """The title of each parameter when the Launch began."""
    steps: list[StepStatus] | None = None
    """The steps. Each is listed after the steps that it waits for."""
    start_time: Moment | None = None
    """When the operator accepted the Launch and planned its steps."""
    completion_time: Moment | None = None
    """When the Launch ended."""
    outputs: dict[str, Any] | None = None
    """The `set_stats` data of all steps, up to 64 KiB. Later steps override earlier ones."""
    truncated: list[str] | None = None
    """The fields of this status that were left out because of their size, or because they are no longer kept."""

    def as_archived(self, deleted_at: datetime | None = None) -> Self:
        """Returns the status to show for a Launch in the archive.

        A Launch that was deleted while it ran never got a final status. It is shown as aborted, and so are the steps
        that had begun.
        """
        if self.phase in FINAL_PHASES:
            return self
        deleted = {"reason": Reason.ABORTED, "message": "the Launch was deleted", "completion_time": deleted_at}
        steps = [
            step
            if step.has_ended
            else step.model_copy(update=deleted | {"phase": "Aborted" if step.start_time or step.approval else SKIPPED})
            for step in self.steps or []
        ]
        aborted = deleted | {"phase": Phase.ABORTED, "steps": steps or None, "approval_message": None}
        return self.model_copy(update=aborted)


class Launch(Resource[LaunchSpec, LaunchStatus]):
    """One execution of a Template."""

    spec_model, status_model = LaunchSpec, LaunchStatus
    spec_description = f"What to run, and for whom. Only {', '.join(MUTABLE_FIELDS)} may change."
    plural = "launches"
    name_limit = 63  # The name is the value of a label on each Job.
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
        """The names of the secret parameters: those in the spec that the operator has left out of status."""
        is_checked = self.steps or self.status.parameters or self.status.reason == Reason.WAITING_FOR_LOCK
        given = self.body["spec"].get("parameters", {})
        return sorted(given.keys() - (self.status.parameters or {}).keys()) if is_checked else []

    @property
    def shows_log_keys(self) -> bool:
        """Whether status still has the log keys that an early release wrote, which let any reader see the output."""
        steps = self.body.get("status", {}).get("steps", [])
        return any(job.get("log", {}).get("key") for step in steps for job in (step, step.get("preview", {})))

    @property
    def cron_job(self) -> str | None:
        """The CronJob that created this Launch.

        The policy guards the label, while any launcher could forge an owner.
        """
        return self.metadata.labels.get(CRON_LABEL)
