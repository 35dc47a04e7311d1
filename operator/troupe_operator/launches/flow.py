"""The state machine of a Launch: decides which steps start, wait for approval, end or are skipped.

It does no I/O. It reads the plan, the status of the steps' Jobs, the decisions and the time, and changes only the step
statuses that it is given. The same inputs always give the same result, so any operator replica can repeat it.

A step goes through these stages, as far as it has them: its inputs are recorded, its preview runs in check mode, it
waits for approval, and its real Job runs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple, cast

from troupe_core.api.job import JobStatus
from troupe_core.api.launch import Decision
from troupe_core.api.launch_steps import (
    SKIPPED,
    ApprovalStatus,
    PreviewJob,
    RecordedInputs,
    StepJob,
    StepPhase,
    StepStatus,
)
from troupe_core.api.states import FINAL_PHASES, Phase, Reason
from troupe_core.api.template import After, Approval
from troupe_core.kube.policy import MISSING_FOR_LAUNCHES
from troupe_core.launching.plan import COMMIT, Plan, PlannedStep
from troupe_operator.launches.coverage import Coverage, compute_coverage

MESSAGE_CHARS = 1000
# Recording may take as long as the approval's timeout, but always long enough for a pool to scale up from zero.
MIN_RECORDING_SECONDS = 600
NOT_APPROVED_REASONS = (Reason.REJECTED, Reason.APPROVAL_TIMED_OUT, Reason.POLICY_MISSING)
# These reasons stop a step before its first task, or at the start of a later slice or attempt.
HELD_BACK_REASONS = (*NOT_APPROVED_REASONS, Reason.PREVIEW_FAILED, Reason.PREVIEW_OUTDATED, Reason.HOST_NOT_MATCHED)
NO_HOSTS_YET = "no play matches a host; if an earlier step creates its hosts, give this step refresh: true"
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
    if step.has_ended:
        return None
    if step.start_time or (step.preview and not step.approval):
        return JobKey(step.name, is_preview=not step.start_time)
    return JobKey(step.name, is_recording=True) if step.is_recording else None


def _was_held_back(step: StepStatus) -> bool:
    """Whether an approval or a check stopped the step before it touched a host, which leaves nothing to roll back."""
    has_touched_hosts = step.hosts and step.hosts.total > (step.hosts.untouched or 0)
    return bool(step.template) and step.reason in HELD_BACK_REASONS and not has_touched_hosts


def _meets_condition(edge: After, earlier: StepStatus | None) -> bool:
    """Whether the earlier step ended as `edge.when` requires.

    A step that counts as skipped (None) meets no condition.
    """
    if earlier is None:
        return False
    has_changed = earlier.has_succeeded and bool(earlier.changed_before or (earlier.hosts and earlier.hosts.changed))
    is_met = {"Succeeded": earlier.has_succeeded, "Failed": earlier.has_failed, "Changed": has_changed, "Always": True}
    return is_met[edge.when]


def _explain_skip(edges: list[After], met: list[bool], join: str) -> str:
    """Returns the message for a step that is skipped because of its conditions."""
    verbs = {"Succeeded": "succeeds", "Failed": "fails", "Changed": "changes a host", "Always": "runs"}
    conditions = [f"'{edge.step}' {verbs[edge.when]}" for edge, is_met in zip(edges, met, strict=True) if not is_met]
    return f"it runs only if {(' or ' if join == 'Any' else ' and ').join(conditions)}"


def _explain_missed_hosts(status: JobStatus, asked: int | None) -> str | None:
    """Returns a message if the Job ran on fewer hosts than were asked for. Ansible skips unknown names and succeeds."""
    if not (asked and status.hosts and status.hosts.total < asked):
        return None
    return f"only {status.hosts.total} of the {asked} hosts were in its inventory, its limit and a play"


@dataclass
class Flow:
    """One reconcile of a Launch. Create it, and call `advance` once to update `steps` in place."""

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
    _outcomes: dict[str, StepStatus | None] = field(default_factory=dict)
    """The finished steps, as the conditions of later steps see them. None stands for a step that counts as skipped."""

    @cached_property
    def _coverage(self) -> dict[str, Coverage]:
        return compute_coverage(self.plan, self.steps) if self.plan else {}

    def advance(self) -> None:
        planned = {one.name: one for one in self.plan.steps} if self.plan else {}
        for step in self.steps:
            self._update_from_jobs(step, planned.get(step.name))
        if not self.plan:
            self._end_idle_steps(Reason.LEDGER_LOST, PLAN_LOST, phase_if_asked="Abandoned")
        elif self.abort_message:
            self._end_idle_steps(Reason.ABORTED, self.abort_message, phase_if_asked="Aborted")
        else:
            self._advance_steps(planned)

    def _end(self, step: StepStatus, phase: StepPhase, reason: str, message: str | None) -> None:
        step.phase, step.reason, step.message = phase, reason, message and message[:MESSAGE_CHARS]
        step.completion_time = self.now

    def _update_from_jobs(self, step: StepStatus, planned: PlannedStep | None) -> None:
        if step.has_ended:
            return
        if observed := self.observed.get(JobKey(step.name, is_recording=True)):
            self._update_from_recording(step, observed)
        # The Job counts even if the step has not started according to `steps`, as after a restore of the database.
        if observed := self.observed.get(JobKey(step.name, is_preview=False)):
            self._update_from_job(step, observed, planned)
        elif (observed := self.observed.get(JobKey(step.name, is_preview=True))) and not step.approval:
            self._update_from_preview(step, observed, planned)
        if step.approval and step.awaits_approval and not self.abort_message:
            self._apply_decisions(step, step.approval)

    def _copy_job_status(self, step: StepStatus, target: StepJob, observed: ObservedJob) -> None:
        status = observed.status
        target.job, target.uid, target.hosts = observed.job, observed.uid, status.hosts
        target.log = status.log and status.log.without_key()
        step.message = status.message and status.message[:MESSAGE_CHARS]
        self._copy_commit(step, status)

    def _copy_commit(self, step: StepStatus, status: JobStatus) -> None:
        # The revision must be a commit, because it comes from an untrusted RTE and other steps will check it out.
        by_inventory = {one.name: one.revision for one in status.inventories or []}
        commits = status.revision, *(by_inventory.get(one.name) for one in step.inventories or [])
        for checkout, commit in zip(step.checkouts, commits, strict=True):
            if not checkout.revision and COMMIT.fullmatch(commit or ""):
                checkout.revision = commit

    def _update_from_recording(self, step: StepStatus, observed: ObservedJob) -> None:
        phase, covered = observed.status.phase or Phase.PENDING, self._coverage.get(step.name)
        message = None if phase in (Phase.RUNNING, Phase.SUCCEEDED) else observed.status.message
        step.inputs = RecordedInputs(
            job=observed.job,
            uid=observed.uid,
            phase=phase,
            message=message and message[:MESSAGE_CHARS],
            start_time=step.inputs.start_time if step.inputs else self.now,
            partial=(covered and covered.is_partial) or None,
        )
        if observed.status.reason == Reason.NO_HOSTS_MATCHED:
            step.inputs.message = NO_HOSTS_YET
        self._copy_commit(step, observed.status)

    def _update_from_job(self, step: StepStatus, observed: ObservedJob, planned: PlannedStep | None) -> None:
        status = observed.status
        self._copy_job_status(step, step, observed)
        step.start_time = step.start_time or self.now
        step.phase, step.reason = cast(StepPhase, str(status.phase or Phase.PENDING)), status.reason or Reason.STARTING
        if step.has_ended:
            step.completion_time = status.completion_time or self.now
            step.left_out_hosts = status.left_out_hosts
            step.has_outputs = bool(status.outputs or "outputs" in (status.truncated or [])) or None
        if status.reason == Reason.NO_HOSTS_MATCHED and planned and planned.chosen_hosts:
            step.message = "none of the chosen hosts is in its inventory, its limit and a play"
        previewed = step.preview and step.preview.hosts and step.preview.hosts.total
        if step.has_succeeded and (
            missed := _explain_missed_hosts(status, previewed or (planned.chosen_hosts if planned else None))
        ):
            self._end(step, "Failed", Reason.INCOMPLETE, f"its Job succeeded, but {missed}")

    def _update_from_preview(self, step: StepStatus, observed: ObservedJob, planned: PlannedStep | None) -> None:
        status = observed.status
        step.preview, step.reason = PreviewJob(reason=status.reason), Reason.PREVIEWING
        self._copy_job_status(step, step.preview, observed)
        if status.phase not in FINAL_PHASES:
            return
        if self.abort_message and status.phase == Phase.ABORTED:
            self._end(step, "Aborted", Reason.ABORTED, status.message)
        elif status.phase != Phase.SUCCEEDED:
            self._end(step, "Failed", Reason.PREVIEW_FAILED, f"its preview ended {status.phase}: {step.message}")
        elif any(one.repository and not one.revision for one in step.checkouts):
            self._end(step, "Failed", Reason.PREVIEW_FAILED, "its preview has named no commit")
        elif not (planned and planned.approval):
            self._end(step, "Abandoned", Reason.LEDGER_LOST, PLAN_LOST)
        elif missed := _explain_missed_hosts(status, planned.chosen_hosts):
            self._end(step, "Failed", Reason.PREVIEW_FAILED, f"in its preview, {missed}")
        elif status.hosts and status.hosts.total:
            self._request_approval(step, planned.approval)
        elif planned.allows_no_hosts and not status.truncated:
            self._end(step, "Succeeded", Reason.SUCCEEDED, "its preview matched no host, so there is nothing to run")
        else:
            self._end(step, "Failed", Reason.PREVIEW_FAILED, "the hosts of its preview are not known")

    def _request_approval(self, step: StepStatus, approval: Approval) -> None:
        deadline = self.now + timedelta(seconds=approval.timeout_seconds + 1)  # `now` is rounded down.
        step.approval = ApprovalStatus(count=approval.count, open_time=self.now, deadline=deadline)
        step.reason = Reason.WAITING_FOR_APPROVAL
        self._apply_decisions(step, step.approval)

    def _apply_decisions(self, step: StepStatus, request: ApprovalStatus) -> None:
        """Counts the step's decisions. They carry no time, so an approval first seen after the deadline is too late."""
        own = [one for one in self.decisions if one.step == step.name]
        if own and not self.are_decisions_checked:
            self._end(step, "Failed", Reason.POLICY_MISSING, f"a decision came, and {MISSING_FOR_LAUNCHES}")
        elif rejection := next((one for one in own if not one.approve), None):
            self._end(
                step,
                "Failed",
                Reason.REJECTED,
                ": ".join(filter(None, (f"rejected by {rejection.by}", rejection.comment))),
            )
        elif self.now >= request.deadline:
            given = f"{len(request.approved_by or [])} of {request.count} approvals"
            self._end(step, "Failed", Reason.APPROVAL_TIMED_OUT, f"it had {given} when its time was up")
        else:
            request.approved_by = [one.by for one in own] or None
            if (missing := request.count - len(own)) > 0:
                step.message = f"waiting for {missing}{' more' * bool(own)} approval{'s' * (missing > 1)}"
            else:
                step.reason, step.message = Reason.APPROVED, f"approved by {', '.join(one.by for one in own)}"

    def _end_idle_steps(self, reason: Reason, message: str, phase_if_asked: StepPhase) -> None:
        """Ends each step without a Job in progress: as skipped, or as `phase_if_asked` if it asked for approval."""
        for step in self.steps:
            if not (step.has_ended or job_in_progress(step)):
                self._end(step, phase_if_asked if step.approval else SKIPPED, reason, message)

    def _advance_steps(self, planned: Mapping[str, PlannedStep]) -> None:
        """Starts or skips each step whose earlier steps have ended.

        Once an approval is refused, only cleanup steps still start: those that handle a failure, or run `Always`.
        """
        refused = [
            step
            for step in self.steps
            if step.reason in NOT_APPROVED_REASONS and not planned[step.name].continue_on_failure
        ]
        failure_handlers: set[str] = set()
        for step in self.steps:
            edges = step.after or []
            if any(edge.step in failure_handlers or self._may_handle_failure(edge) for edge in edges):
                failure_handlers.add(step.name)
            is_cleanup = step.name in failure_handlers or any(edge.when == "Always" for edge in edges)
            is_reached = all(edge.step in self._outcomes for edge in edges)
            met = [_meets_condition(edge, self._outcomes.get(edge.step)) for edge in edges]
            is_due = is_reached and (all(met) or (planned[step.name].join == "Any" and any(met)))
            # A result that is kept from a resumed Launch counts only once the steps before it have ended. Otherwise
            # later steps could bypass an approval step that has to be repeated.
            if step.resumed_from:
                self._outcomes |= {step.name: step if is_due else None} if is_reached else {}
                continue
            if step.has_ended or (job_in_progress(step) and not step.is_recording):
                pass
            elif refused and not is_cleanup:
                self._end(step, SKIPPED, Reason.SKIPPED, f"the step '{refused[0].name}' was not approved")
            elif is_due:
                self._advance_due_step(step, planned[step.name])
            elif is_reached:
                self._end(step, SKIPPED, Reason.CONDITION_NOT_MET, _explain_skip(edges, met, planned[step.name].join))
            if step.has_ended:
                counts = step.phase != SKIPPED and not _was_held_back(step)
                self._outcomes[step.name] = step if counts else None

    def _may_handle_failure(self, edge: After) -> bool:
        """Whether this is a `Failed` condition on a step that has failed, or that still may."""
        return edge.when == "Failed" and (
            edge.step not in self._outcomes or _meets_condition(edge, self._outcomes[edge.step])
        )

    def _advance_due_step(self, step: StepStatus, planned: PlannedStep) -> None:
        """Moves a step whose conditions are met to its next stage: recording, preview, approval or its real Job."""
        approval = planned.approval
        if approval and not (step.approval or step.preview or self._record_inputs(step, approval)):
            return
        if step.is_recording:  # Another approval also covers this step, and has just started the recording.
            return
        resolver = self._pin_commit(step)
        if approval and not approval.preview and not step.approval:
            self._request_approval(step, approval)
        if step.awaits_approval or step.has_ended:
            return
        if not step.template:
            self._end(step, "Succeeded", Reason.APPROVED, step.message)
        elif resolver:
            step.reason, step.message = Reason.WAITING_FOR_STEP, f"waiting for the commit that '{resolver}' finds"
        elif approval and not step.approval:
            step.preview, step.reason, step.message = PreviewJob(), Reason.PREVIEWING, None
        else:
            step.start_time, step.reason, step.message = self.now, Reason.STARTING, None

    def _record_inputs(self, asking: StepStatus, approval: Approval) -> bool:
        """Starts recording the inputs of each step that the approval of `asking` covers.

        Returns True once all are done.
        """
        covered = [
            step
            for step in self.steps
            if step.name in self._coverage and asking.name in self._coverage[step.name].approvals
            if not (step.has_ended or step.start_time)
        ]
        for step in covered:
            if step.inputs and step.inputs.phase in FINAL_PHASES and step.inputs.phase != Phase.SUCCEEDED:
                whose = "its inputs" if step is asking else f"the inputs of the step '{step.name}'"
                self._end(asking, "Failed", Reason.PREVIEW_FAILED, f"{whose} could not be read: {step.inputs.message}")
                return False
        for step in (step for step in covered if not step.inputs):
            is_partial = self._coverage[step.name].is_partial
            if is_partial or not self._pin_commit(step):
                step.inputs = RecordedInputs(start_time=self.now, partial=is_partial or None)
        if not (unfinished := [step for step in covered if not step.inputs or step.is_recording]):
            return True
        obstacle = next((f": {step.inputs.message}" for step in unfinished if step.inputs and step.inputs.message), "")
        began = min((step.inputs.start_time or self.now for step in unfinished if step.inputs), default=self.now)
        if (self.now - began).total_seconds() > max(approval.timeout_seconds, MIN_RECORDING_SECONDS):
            self._end(asking, "Failed", Reason.PREVIEW_FAILED, f"the inputs were not recorded in time{obstacle}")
            return False
        asking.reason = Reason.RECORDING_INPUTS
        asking.message = f"recording the inputs that the approval will cover{obstacle}"[:MESSAGE_CHARS]
        return False

    def _pin_commit(self, step: StepStatus) -> str | None:
        """Copies each commit from another step on the same repository and ref, so that all read the same files.

        A step with `refresh` starts a new group. If a commit is not known yet, this returns the name of the step whose
        Job is looking it up.
        """
        resolver = None
        for own in (one for one in step.checkouts if one.repository and not one.revision):
            others = [
                (other, checkout.revision)
                for other in self.steps
                for checkout in other.checkouts
                if (checkout.repository, checkout.refreshed_by) == (own.repository, own.refreshed_by)
            ]
            own.revision = next((revision for _, revision in others if revision), None)
            if not own.revision:
                resolver = resolver or next((other.name for other, _ in others if job_in_progress(other)), None)
        return resolver
