"""What comes next in a Launch. It only changes the steps that it is given, and the same facts give the same result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple, cast

from troupe_core.api.job import JobStatus
from troupe_core.api.launch import SKIPPED, Decision, Gate, PreviewJob, RecordedInputs, StepJob, StepPhase, StepStatus
from troupe_core.api.states import FINAL_PHASES, Phase, Reason
from troupe_core.api.template import After, Approval
from troupe_core.kube.policy import MISSING
from troupe_core.launching.plan import COMMIT, Plan, PlannedStep
from troupe_operator.launches.coverage import Coverage, coverage_of

MESSAGE_CHARS = 1000
# Recording has as long as the approval itself, but at least long enough for a pool to scale up from nothing.
LEAST_RECORDING_SECONDS = 600
REFUSALS = (Reason.REJECTED, Reason.APPROVAL_TIMED_OUT, Reason.POLICY_MISSING)
# These reasons stop a step before its first task, or at the start of a later slice or attempt.
HELD_BACK = (*REFUSALS, Reason.PREVIEW_FAILED, Reason.PREVIEW_OUTDATED, Reason.HOST_NOT_MATCHED)
NO_HOSTS_YET = "no play matches a host; if an earlier step creates its hosts, give this step refresh: true"
PLAN_LOST = "the database has lost the plan of this Launch"


class Part(NamedTuple):
    """A step has up to three Jobs: one that records its inputs, its preview, and the real one."""

    step: str
    is_preview: bool = False
    is_recording: bool = False

    def shown_in(self, step: StepStatus) -> StepJob | RecordedInputs | None:
        return step.inputs if self.is_recording else step.preview if self.is_preview else step


class Seen(NamedTuple):
    status: JobStatus
    job: str | None = None
    uid: str | None = None


def part_in_progress(step: StepStatus) -> Part | None:
    if step.has_ended:
        return None
    if step.start_time or (step.preview and not step.approval):
        return Part(step.name, is_preview=not step.start_time)
    return Part(step.name, is_recording=True) if step.is_recording else None


def _was_held_back(step: StepStatus) -> bool:
    """Whether an approval or a check stopped the step before it touched a host, which leaves nothing to roll back."""
    has_touched_hosts = step.hosts and step.hosts.total > (step.hosts.untouched or 0)
    return bool(step.template) and step.reason in HELD_BACK and not has_touched_hosts


def _is_met(edge: After, earlier: StepStatus | None) -> bool:
    if earlier is None:
        return False
    has_changed = earlier.has_succeeded and bool(earlier.changed_before or (earlier.hosts and earlier.hosts.changed))
    return {"Succeeded": earlier.has_succeeded, "Failed": earlier.has_failed, "Changed": has_changed, "Always": True}[
        edge.when
    ]


def _unmet(edges: list[After], met: list[bool], join: str) -> str:
    """Why a step is skipped."""
    verbs = {"Succeeded": "succeeds", "Failed": "fails", "Changed": "changes a host", "Always": "runs"}
    conditions = [f"'{edge.step}' {verbs[edge.when]}" for edge, is_met in zip(edges, met, strict=True) if not is_met]
    return f"it runs only if {(' or ' if join == 'Any' else ' and ').join(conditions)}"


def _missed_hosts(status: JobStatus, asked: int | None) -> str | None:
    """Ansible passes over a name that is not in the inventory, the limit or a play, and succeeds."""
    if not (asked and status.hosts and status.hosts.total < asked):
        return None
    return f"only {status.hosts.total} of the {asked} hosts were in its inventory, its limit and a play"


@dataclass
class Flow:
    plan: Plan | None
    """None if the database has lost it. Jobs are then followed to their end, and nothing starts."""
    steps: list[StepStatus]
    seen: Mapping[Part, Seen]
    decisions: list[Decision]
    are_decisions_checked: bool
    abort_message: str | None
    """None unless it is aborted."""
    now: datetime
    _outcomes: dict[str, StepStatus | None] = field(default_factory=dict)
    """What later steps go by. None for a step that counts as skipped."""

    @cached_property
    def _coverage(self) -> dict[str, Coverage]:
        return coverage_of(self.plan, self.steps) if self.plan else {}

    def advance(self) -> None:
        planned = {one.name: one for one in self.plan.steps} if self.plan else {}
        for step in self.steps:
            self._take_in(step, planned.get(step.name))
        if not self.plan:
            self._stop(Reason.LEDGER_LOST, PLAN_LOST, at_gate="Abandoned")
        elif self.abort_message:
            self._stop(Reason.ABORTED, self.abort_message, at_gate="Aborted")
        else:
            self._go_on(planned)

    def _end(self, step: StepStatus, phase: StepPhase, reason: str, message: str | None) -> None:
        step.phase, step.reason, step.message = phase, reason, message and message[:MESSAGE_CHARS]
        step.completion_time = self.now

    def _take_in(self, step: StepStatus, planned: PlannedStep | None) -> None:
        if step.has_ended:
            return
        if seen := self.seen.get(Part(step.name, is_recording=True)):
            self._follow_recording(step, seen)
        # Also for a step that has not started here: the database was set back, and it had.
        if seen := self.seen.get(Part(step.name, is_preview=False)):
            self._follow_job(step, seen, planned)
        elif (seen := self.seen.get(Part(step.name, is_preview=True))) and not step.approval:
            self._follow_preview(step, seen, planned)
        if step.approval and step.awaits_approval and not self.abort_message:
            self._decide(step, step.approval)

    def _note(self, step: StepStatus, shown: StepJob, seen: Seen) -> None:
        status = seen.status
        shown.job, shown.uid, shown.hosts = seen.job, seen.uid, status.hosts
        shown.log = status.log and status.log.without_key()
        step.message = status.message and status.message[:MESSAGE_CHARS]
        self._note_commit(step, status)

    def _note_commit(self, step: StepStatus, status: JobStatus) -> None:
        # An RTE has named it, which may not be trusted, and other steps will check it out.
        if not step.revision and COMMIT.fullmatch(status.revision or ""):
            step.revision = status.revision

    def _follow_recording(self, step: StepStatus, seen: Seen) -> None:
        phase, covered = seen.status.phase or Phase.PENDING, self._coverage.get(step.name)
        message = None if phase in (Phase.RUNNING, Phase.SUCCEEDED) else seen.status.message
        step.inputs = RecordedInputs(
            job=seen.job,
            uid=seen.uid,
            phase=phase,
            message=message and message[:MESSAGE_CHARS],
            start_time=step.inputs.start_time if step.inputs else self.now,
            partial=(covered and covered.is_partial) or None,
        )
        if seen.status.reason == Reason.NO_HOSTS_MATCHED:
            step.inputs.message = NO_HOSTS_YET
        self._note_commit(step, seen.status)

    def _follow_job(self, step: StepStatus, seen: Seen, planned: PlannedStep | None) -> None:
        status = seen.status
        self._note(step, step, seen)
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
            missed := _missed_hosts(status, previewed or (planned.chosen_hosts if planned else None))
        ):
            self._end(step, "Failed", Reason.INCOMPLETE, f"its Job succeeded, but {missed}")

    def _follow_preview(self, step: StepStatus, seen: Seen, planned: PlannedStep | None) -> None:
        status, step.preview, step.reason = seen.status, PreviewJob(reason=seen.status.reason), Reason.PREVIEWING
        self._note(step, step.preview, seen)
        if status.phase not in FINAL_PHASES:
            return
        if self.abort_message and status.phase == Phase.ABORTED:
            self._end(step, "Aborted", Reason.ABORTED, status.message)
        elif status.phase != Phase.SUCCEEDED:
            self._end(step, "Failed", Reason.PREVIEW_FAILED, f"its preview ended {status.phase}: {step.message}")
        elif step.repository and not step.revision:
            self._end(step, "Failed", Reason.PREVIEW_FAILED, "its preview has named no commit")
        elif not (planned and planned.approval):
            self._end(step, "Abandoned", Reason.LEDGER_LOST, PLAN_LOST)
        elif missed := _missed_hosts(status, planned.chosen_hosts):
            self._end(step, "Failed", Reason.PREVIEW_FAILED, f"in its preview, {missed}")
        elif status.hosts and status.hosts.total:
            self._open(step, planned.approval)
        elif planned.allows_no_hosts and not status.truncated:
            self._end(step, "Succeeded", Reason.SUCCEEDED, "its preview matched no host, so there is nothing to run")
        else:
            self._end(step, "Failed", Reason.PREVIEW_FAILED, "the hosts of its preview are not known")

    def _open(self, step: StepStatus, approval: Approval) -> None:
        deadline = self.now + timedelta(seconds=approval.timeout_seconds + 1)  # `now` is rounded down.
        step.approval, step.reason = (
            Gate(count=approval.count, open_time=self.now, deadline=deadline),
            Reason.WAITING_FOR_APPROVAL,
        )
        self._decide(step, step.approval)

    def _decide(self, step: StepStatus, gate: Gate) -> None:
        """A decision has no time of its own, so one that is first seen after the deadline is too late."""
        own = [one for one in self.decisions if one.step == step.name]
        if own and not self.are_decisions_checked:
            self._end(step, "Failed", Reason.POLICY_MISSING, f"a decision came, and {MISSING}")
        elif against := next((one for one in own if not one.approve), None):
            self._end(
                step, "Failed", Reason.REJECTED, ": ".join(filter(None, (f"rejected by {against.by}", against.comment)))
            )
        elif self.now >= gate.deadline:
            given = f"{len(gate.approved_by or [])} of {gate.count} approvals"
            self._end(step, "Failed", Reason.APPROVAL_TIMED_OUT, f"it had {given} when its time was up")
        else:
            gate.approved_by = [one.by for one in own] or None
            if (lacking := gate.count - len(own)) > 0:
                step.message = f"waiting for {lacking}{' more' * bool(own)} approval{'s' * (lacking > 1)}"
            else:
                step.reason, step.message = Reason.APPROVED, f"approved by {', '.join(one.by for one in own)}"

    def _stop(self, reason: Reason, message: str, at_gate: StepPhase) -> None:
        for step in self.steps:
            if not (step.has_ended or part_in_progress(step)):
                self._end(step, at_gate if step.approval else SKIPPED, reason, message)

    def _go_on(self, planned: Mapping[str, PlannedStep]) -> None:
        refused = [
            step for step in self.steps if step.reason in REFUSALS and not planned[step.name].continue_on_failure
        ]
        rescuers: set[str] = set()
        for step in self.steps:
            edges = step.after or []
            if any(edge.step in rescuers or self._may_answer_failure(edge) for edge in edges):
                rescuers.add(step.name)
            tidies_up = step.name in rescuers or any(edge.when == "Always" for edge in edges)
            is_reached = all(edge.step in self._outcomes for edge in edges)
            met = [_is_met(edge, self._outcomes.get(edge.step)) for edge in edges]
            is_due = is_reached and (all(met) or (planned[step.name].join == "Any" and any(met)))
            if step.resumed_from:  # It counts only once it is reached, so that no later step gets past a gate.
                self._outcomes |= {step.name: step if is_due else None} if is_reached else {}
                continue
            if step.has_ended or (part_in_progress(step) and not step.is_recording):
                pass
            elif refused and not tidies_up:
                self._end(step, SKIPPED, Reason.SKIPPED, f"the step '{refused[0].name}' was not approved")
            elif is_due:
                self._approach(step, planned[step.name])
            elif is_reached:
                self._end(step, SKIPPED, Reason.CONDITION_NOT_MET, _unmet(edges, met, planned[step.name].join))
            if step.has_ended:
                counts = step.phase != SKIPPED and not _was_held_back(step)
                self._outcomes[step.name] = step if counts else None

    def _may_answer_failure(self, edge: After) -> bool:
        return edge.when == "Failed" and (edge.step not in self._outcomes or _is_met(edge, self._outcomes[edge.step]))

    def _approach(self, step: StepStatus, planned: PlannedStep) -> None:
        """In turn, as far as it has them: the records that its approval needs, its preview, its gate and its Job."""
        approval = planned.approval
        if approval and not (step.approval or step.preview or self._record_inputs(step, approval)):
            return
        if step.is_recording:  # It is also behind another approval, which has just asked for the record.
            return
        resolver = self._pin_commit(step)
        if approval and not approval.preview and not step.approval:
            self._open(step, approval)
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

    def _record_inputs(self, gate: StepStatus, approval: Approval) -> bool:
        """Starts recording the inputs of each step that this approval covers. True once all are recorded."""
        covered = [
            step
            for step in self.steps
            if step.name in self._coverage and gate.name in self._coverage[step.name].approvals
            if not (step.has_ended or step.start_time)
        ]
        for step in covered:
            if step.inputs and step.inputs.phase in FINAL_PHASES and step.inputs.phase != Phase.SUCCEEDED:
                whose = "its inputs" if step is gate else f"the inputs of the step '{step.name}'"
                self._end(gate, "Failed", Reason.PREVIEW_FAILED, f"{whose} could not be read: {step.inputs.message}")
                return False
        for step in (step for step in covered if not step.inputs):
            is_partial = self._coverage[step.name].is_partial
            if is_partial or not self._pin_commit(step):
                step.inputs = RecordedInputs(start_time=self.now, partial=is_partial or None)
        if not (unfinished := [step for step in covered if not step.inputs or step.is_recording]):
            return True
        obstacle = next((f": {step.inputs.message}" for step in unfinished if step.inputs and step.inputs.message), "")
        began = min((step.inputs.start_time or self.now for step in unfinished if step.inputs), default=self.now)
        if (self.now - began).total_seconds() > max(approval.timeout_seconds, LEAST_RECORDING_SECONDS):
            self._end(gate, "Failed", Reason.PREVIEW_FAILED, f"the inputs were not recorded in time{obstacle}")
            return False
        gate.reason = Reason.RECORDING_INPUTS
        gate.message = f"recording the inputs that the approval will cover{obstacle}"[:MESSAGE_CHARS]
        return False

    def _pin_commit(self, step: StepStatus) -> str | None:
        """Steps on one repository and ref run one commit, until a step with `refresh` finds the next.

        Returns the step that is still finding it, if any.
        """
        if not step.repository or step.revision:
            return None
        others = [
            one for one in self.steps if (one.repository, one.refreshed_by) == (step.repository, step.refreshed_by)
        ]
        step.revision = next((other.revision for other in others if other.revision), None)
        return None if step.revision else next((other.name for other in others if part_in_progress(other)), None)
