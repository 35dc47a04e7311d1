"""The status of one step of a Launch: its Jobs, its request for approval and its place in a nested workflow."""

from typing import Annotated, Any, Final, Literal

from pydantic import AfterValidator

from troupe_core.api.common import Model, Moment
from troupe_core.api.holds import Hold
from troupe_core.api.job import HostCounts, InventoryRevision, LogAccess
from troupe_core.api.job_spec import EarlierJob
from troupe_core.api.slices import Rollout
from troupe_core.api.states import FINAL_PHASES, Phase, Reason
from troupe_core.api.template import After

SKIPPED: Final = "Skipped"
StepPhase = Literal["Pending", "Queued", "Running", "Succeeded", "Failed", "Aborted", "Abandoned", "Skipped"]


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
    host_count: int | None = None
    """How many hosts the step will target. It is not known if the record is partial."""
    hosts: list[str] | None = None
    """The first 100 of those hosts."""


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
    instructions: str | None = None
    """What the approvers should check, from the Template."""
    outputs: dict[str, Any] | None = None
    """The outputs of the steps that lead to this one, up to 16 KiB."""
    withheld_outputs: list[str] | None = None
    """The first 100 names of the outputs that are left out, because they hold a secret or are too large."""


class Turn(Model):
    """The place of a Launch or a step in the queue of a Template that has `maxConcurrent` or `exclusive`."""

    template: str
    """The Template."""
    max_concurrent: int | None = None
    """Its limit when the Launch began."""
    queue_time: Moment | None = None
    """When the Launch or step joined the queue."""
    behind: str | None = None
    """While it waits, a Launch that is ahead of it."""
    hold: Hold | None = None
    """The `startAt` or the maintenance window that it waits for. It delays no other Launch meanwhile."""
    grant_time: Moment | None = None
    """When its turn came. It counts against the limit from then until it ends."""

    @property
    def is_waiting(self) -> bool:
        return bool(self.queue_time and not self.grant_time)


class StepInventory(InventoryRevision):
    repository: str | None = None
    """The Inventory's git repository and ref, as `URL at REF`."""
    refreshed_by: str | None = None
    """The step with `refresh` that looks up this Inventory's commit."""


class StepStatus(StepJob):
    name: str
    """Name of the step. In a nested workflow it begins with the name of `parent` and a dot."""
    template: str | None = None
    """The Template whose Job the step runs. An approval step has none, and neither has a nested workflow."""
    workflow: str | None = None
    """The workflow Template that the step runs. Its steps follow in this list, and name this step as `parent`."""
    parent: str | None = None
    """The step that runs the nested workflow to which this step belongs."""
    within: list[str] | None = None
    """The Templates between the Launch's and this step, outermost first. An approver needs `approve` on each."""
    pause_of: str | None = None
    """The step with `pauseAfterFirst` whose rollout continues once this approval step is approved."""
    after: list[After] | None = None
    """The steps that this step waits for. They have the same `parent`."""
    join: Literal["Any"] | None = None
    """Set if one met condition in `after` is enough."""
    output_matches: list[bool] | None = None
    """For each entry in `after`, false if its `output` condition was tested and not met. Set once it is known."""
    follows_failure: bool | None = None
    """Whether the step runs because an earlier one failed, as a rollback does. No maintenance window holds it then."""
    turn: Turn | None = None
    """Set if the step's Template has `maxConcurrent` or `exclusive`."""
    phase: StepPhase = "Pending"
    """The phase of the step's Job. It is `Pending` before there is a Job, and `Skipped` if there never will be."""
    reason: str = Reason.WAITING_FOR_STEP
    """What the step waits for or why it ended, as one word."""
    message: str | None = None
    """What the step waits for or why it ended, as a sentence."""
    hold: Hold | None = None
    """The Launch's `startAt` or the maintenance window that the step waits for."""
    description: str | None = None
    """The description of the step's Template when the Launch began. Set for workflows, and if approval is needed."""
    playbook: str | None = None
    """The playbook that the step runs."""
    parameters: dict[str, Any] | None = None
    """Values from the step or from earlier outputs that override the Launch's. Set only if the step needs approval."""
    check: bool | None = None
    """Whether the step's Job runs in check mode."""
    sliced: bool | None = None
    """Whether the step's Job has `slices`."""
    rollout: Rollout | None = None
    """The waves of the step's Job, if it has canary waves or a failure budget."""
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
    def is_approval(self) -> bool:
        """Whether the step only waits for approval, and runs neither a Job nor a workflow."""
        return not (self.template or self.workflow)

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
    def is_paused(self) -> bool:
        """Whether the step's rollout has finished its canary waves, and waits to be continued."""
        return bool(self.rollout and self.rollout.paused and not self.has_ended)

    @property
    def awaits_approval(self) -> bool:
        return self.reason == Reason.WAITING_FOR_APPROVAL
