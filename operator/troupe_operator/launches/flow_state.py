"""What the parts of a Launch's state machine share: its inputs, and the way in which a step's Jobs are identified."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from troupe_core.api.job import JobStatus
from troupe_core.api.launch import Decision
from troupe_core.api.launch_steps import RecordedInputs, StepJob, StepPhase, StepStatus
from troupe_core.launching.plan import Plan, PlannedStep
from troupe_operator.launches.coverage import Coverage, compute_coverage

MESSAGE_CHARS = 1000
PLAN_LOST = "the database has lost the plan of this Launch"


class JobKey(NamedTuple):
    """Identifies one of a step's up to three Jobs: the one that records its inputs, its preview, or the real one."""

    step: str
    is_preview: bool = False
    is_recording: bool = False

    def status_in(self, step: StepStatus) -> StepJob | RecordedInputs | None:
        """Returns the part of the step's status that describes this Job."""
        return step.inputs if self.is_recording else step.preview if self.is_preview else step


class ObservedJob(NamedTuple):
    """A Job's status, name and uid. A Job that could not be created has only a status, which says why."""

    status: JobStatus
    job: str | None = None
    uid: str | None = None


ObservedJobs = dict[JobKey, ObservedJob]


def job_in_progress(step: StepStatus) -> JobKey | None:
    """Returns the Job that the step is waiting for, if any. That Job may not have been created yet."""
    if step.has_ended or step.workflow:
        return None
    if step.start_time or (step.preview and not step.approval):
        return JobKey(step.name, is_preview=not step.start_time)
    return JobKey(step.name, is_recording=True) if step.is_recording else None


@dataclass
class FlowState:
    """The inputs of one reconcile of a Launch. The state machine updates `steps` in place."""

    plan: Plan | None
    """None if the database has lost the plan. Running Jobs are then followed to their end, and nothing new starts."""
    steps: list[StepStatus]
    observed: ObservedJobs
    decisions: list[Decision]
    are_decisions_checked: bool
    """Whether the admission policy, which checks the approvers' rights, is in force. If not, no decision is trusted."""
    abort_message: str | None
    """None unless the Launch is aborted."""
    now: datetime

    @cached_property
    def planned(self) -> dict[str, PlannedStep]:
        return {one.name: one for one in self.plan.steps} if self.plan else {}

    @cached_property
    def by_name(self) -> dict[str, StepStatus]:
        return {step.name: step for step in self.steps}

    @cached_property
    def coverage(self) -> dict[str, Coverage]:
        return compute_coverage(self.plan, self.steps) if self.plan else {}

    def end(self, step: StepStatus, phase: StepPhase, reason: str, message: str | None) -> None:
        step.phase, step.reason, step.message = phase, reason, message and message[:MESSAGE_CHARS]
        step.completion_time, step.hold = self.now, None

    def pin_commit(self, step: StepStatus) -> str | None:
        """Copies each commit from another step on the same repository and ref, so that all read the same files.

        A step with `refresh` starts a new group. If a commit is not known yet, this returns the name of the step whose
        Job is looking it up.
        """
        resolver, takes_latest = None, bool(self.plan and self.plan.takes_latest)
        for own in (one for one in step.checkouts if one.repository and not one.revision):
            others = [
                (other, checkout.revision)
                for other in self.steps
                if not (takes_latest and other.resumed_from)
                for checkout in other.checkouts
                if (checkout.repository, checkout.refreshed_by) == (own.repository, own.refreshed_by)
            ]
            own.revision = next((revision for _, revision in others if revision), None)
            if not own.revision:
                resolver = resolver or next((other.name for other, _ in others if job_in_progress(other)), None)
        return resolver
