"""The Launch resource: one execution of a Template, with its parameters, its approvals and the status of each step."""

from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import Field

from troupe_core import CRON_LABEL
from troupe_core.api.common import INT32, Model, Moment, ObjectName, ShortName, Status, freeze, rules
from troupe_core.api.holds import Hold, StartTime
from troupe_core.api.launch_steps import SKIPPED as SKIPPED
from troupe_core.api.launch_steps import ApprovalStatus as ApprovalStatus
from troupe_core.api.launch_steps import StepPhase as StepPhase
from troupe_core.api.launch_steps import StepStatus as StepStatus
from troupe_core.api.launch_steps import Turn
from troupe_core.api.resource import Body, Column, Resource
from troupe_core.api.states import FINAL_PHASES, Phase, Reason
from troupe_core.api.template import TemplateRef, Values

MUTABLE_FIELDS = ("decisions", "abort", "ttlSecondsAfterFinished")
MAX_DECISIONS = 64
UserName = Annotated[str, Field(min_length=1, max_length=512, pattern=r"^[^\x00-\x1f\x7f]*$")]
BY_STEP_AND_NAME: dict[str, Any] = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["step", "by"]}


class Decision(Model):
    """One person's approval or rejection of a step."""

    step: ObjectName
    """The step that waits for approval."""
    by: UserName
    """The Kubernetes user name of whoever decides."""
    approve: bool
    """True approves the step, and false rejects it."""
    comment: Annotated[str, Field(max_length=1000)] | None = None
    """The reason for the decision."""


Decisions = Annotated[list[Decision], Field(max_length=MAX_DECISIONS, json_schema_extra=BY_STEP_AND_NAME)]


class EarlierLaunch(Model):
    model_config = rules(
        (
            "!has(self.latest) || !self.latest || !has(self.failedHostsOnly) || !self.failedHostsOnly",
            "latest cannot be combined with failedHostsOnly: the hosts would go on with the state of another commit",
        ),
    )

    name: ShortName
    """Name of the Launch, in the same namespace."""
    failed_hosts_only: bool | None = None
    """Run a failed step again only on the hosts that it did not finish. `troupe rerun --failed` sets it."""
    latest: bool | None = None
    """Run the steps that are left at the newest commit of their branch. `troupe rerun --resume --latest` sets it."""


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
        ("!has(self.startingDeadlineSeconds) || has(self.startAt)", "startingDeadlineSeconds needs startAt"),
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
    start_at: StartTime | None = None
    """Run no playbook before this time. Previews and approvals happen at once. It must not be in the past."""
    starting_deadline_seconds: Annotated[int, Field(ge=1, le=INT32)] | None = None
    """Fail if no playbook has started this long after `startAt`. Omitted: start however late."""
    override_windows: bool | None = None
    """Ignore maintenance windows. This needs the verb `override` on `maintenancewindows`."""
    abort: bool = False
    """End the Launch and its Jobs. May change, to true only."""
    ttl_seconds_after_finished: Annotated[int, Field(ge=0, le=INT32)] | None = None
    """Delete the Launch and its Jobs this long after it ends. Omitted: kept. May change."""


class LaunchStatus(Status):
    phase: Phase | None = None
    """`Pending`, `Running`, then one of the final `Succeeded`, `Failed`, `Aborted` and `Abandoned`."""
    reason: str | None = None
    """What the Launch waits for or why it ended, as one word."""
    message: str | None = None
    """What the Launch waits for or why it ended, as a sentence."""
    approval_message: str | None = None
    """While a step waits for approval, `message` without the `troupe approve` command at its end."""
    hold: Hold | None = None
    """The `startAt` or the maintenance window that the Launch waits for."""
    parameters: dict[str, Any] | None = None
    """The values that the Launch runs with, defaults included and secrets left out."""
    defaulted: list[str] | None = None
    """The parameters that were left at their default. The output of a step may replace those."""
    description: str | None = None
    """The Template's description when the Launch began."""
    titles: dict[str, str] | None = None
    """The title of each parameter when the Launch began."""
    steps: list[StepStatus] | None = None
    """The steps, with those of nested workflows. Each is listed after its `parent` and the steps that it waits for."""
    turn: Turn | None = None
    """Set if the Template has `maxConcurrent` or `exclusive`, or the Launch has `startAt`."""
    start_time: Moment | None = None
    """When the operator accepted the Launch and planned its steps."""
    completion_time: Moment | None = None
    """When the Launch ended."""
    outputs: dict[str, Any] | None = None
    """The `set_stats` data of all steps, up to 64 KiB. Later steps override earlier ones."""
    truncated: list[str] | None = None
    """The fields of this status that were left out because of their size, or because they are no longer kept."""

    @property
    def waiting_turns(self) -> list[Turn]:
        """The turns for which the Launch and its unfinished steps are in a queue."""
        turns = self.turn, *(step.turn for step in self.steps or [] if not step.has_ended)
        return [turn for turn in turns if turn and turn.is_waiting]

    def as_archived(self, deleted_at: datetime | None = None) -> Self:
        """Returns the status to show for a Launch in the archive.

        A Launch that was deleted while it ran never got a final status. It is shown as aborted, and so are the steps
        that had begun.
        """
        if self.phase in FINAL_PHASES:
            return self
        message = "the Launch was deleted"
        deleted = {"reason": Reason.ABORTED, "message": message, "hold": None, "completion_time": deleted_at}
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
