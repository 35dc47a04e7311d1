"""Takes a step through its approval: records the inputs that it covers, asks for it, and counts the decisions."""

from datetime import timedelta

from troupe_core.api.launch_steps import SKIPPED, ApprovalStatus, RecordedInputs, StepStatus
from troupe_core.api.states import FINAL_PHASES, Phase, Reason
from troupe_core.api.template import Approval, JobApproval
from troupe_core.kube.policy import MISSING_FOR_LAUNCHES
from troupe_core.launching.plan import Draft
from troupe_core.launching.step_graph import ancestors_of, parents_of
from troupe_operator.launches.flow_state import MESSAGE_CHARS, FlowState

# Recording may take as long as the approval's timeout, but always long enough for a pool to scale up from zero.
MIN_RECORDING_SECONDS = 600
NOT_APPROVED_REASONS = (Reason.REJECTED, Reason.APPROVAL_TIMED_OUT, Reason.POLICY_MISSING)


def request_approval(state: FlowState, step: StepStatus, approval: Approval) -> None:
    deadline = state.now + timedelta(seconds=approval.timeout_seconds + 1)  # `now` is rounded down.
    if state.plan and state.plan.start_at:
        deadline = max(deadline, state.plan.start_at)
    step.approval = ApprovalStatus(
        count=approval.count, open_time=state.now, deadline=deadline, instructions=approval.instructions
    )
    step.reason = Reason.WAITING_FOR_APPROVAL
    apply_decisions(state, step, step.approval)


def apply_decisions(state: FlowState, step: StepStatus, request: ApprovalStatus) -> None:
    """Counts the step's decisions. They carry no time, so an approval first seen after the deadline is too late."""
    own = [one for one in state.decisions if one.step == step.name]
    if own and not state.are_decisions_checked:
        state.end(step, "Failed", Reason.POLICY_MISSING, f"a decision came, and {MISSING_FOR_LAUNCHES}")
    elif rejection := next((one for one in own if not one.approve), None):
        message = ": ".join(filter(None, (f"rejected by {rejection.by}", rejection.comment)))
        state.end(step, "Failed", Reason.REJECTED, message)
    elif state.now >= request.deadline:
        given = f"{len(request.approved_by or [])} of {request.count} approvals"
        state.end(step, "Failed", Reason.APPROVAL_TIMED_OUT, f"it had {given} when its time was up")
    else:
        request.approved_by = [one.by for one in own] or None
        if (missing := request.count - len(own)) > 0:
            step.message = f"waiting for {missing}{' more' * bool(own)} approval{'s' * (missing > 1)}"
        else:
            step.reason, step.message = Reason.APPROVED, f"approved by {', '.join(one.by for one in own)}"


def prepare_and_ask(state: FlowState, step: StepStatus, approval: JobApproval) -> bool:
    """Records the inputs, and then asks for an approval that needs no preview. Returns whether they are recorded."""
    if step.approval or step.preview:
        return True
    # Another approval may cover this step too, and may have just started its recording.
    if not _record_inputs(state, step, approval) or step.is_recording:
        return False
    if not approval.preview:
        state.pin_commit(step)
        request_approval(state, step, approval)
    return True


def _record_inputs(state: FlowState, asking: StepStatus, approval: Approval) -> bool:
    """Starts recording the inputs of each step that the approval of `asking` covers. Returns True once all are done."""
    covered = [
        step
        for step in state.steps
        if step.name in state.coverage and asking.name in state.coverage[step.name].approvals
        if not (step.has_ended or step.start_time)
    ]
    for step in covered:
        if step.inputs and step.inputs.phase in FINAL_PHASES and step.inputs.phase != Phase.SUCCEEDED:
            whose = "its inputs" if step is asking else f"the inputs of the step '{step.name}'"
            state.end(asking, "Failed", Reason.PREVIEW_FAILED, f"{whose} could not be read: {step.inputs.message}")
            return False
    for step in (step for step in covered if not step.inputs):
        is_partial = state.coverage[step.name].is_partial
        if is_partial or not state.pin_commit(step):
            step.inputs = RecordedInputs(start_time=state.now, partial=is_partial or None)
    if not (unfinished := [step for step in covered if not step.inputs or step.is_recording]):
        return True
    obstacle = next((f": {step.inputs.message}" for step in unfinished if step.inputs and step.inputs.message), "")
    began = min((step.inputs.start_time or state.now for step in unfinished if step.inputs), default=state.now)
    if (state.now - began).total_seconds() > max(approval.timeout_seconds, MIN_RECORDING_SECONDS):
        state.end(asking, "Failed", Reason.PREVIEW_FAILED, f"the inputs were not recorded in time{obstacle}")
        return False
    asking.reason = Reason.RECORDING_INPUTS
    asking.message = f"recording the inputs that the approval will cover{obstacle}"[:MESSAGE_CHARS]
    return False


def advance_pause(state: FlowState, pause: StepStatus, rollout: StepStatus) -> None:
    """Advances the approval step that continues another step's rollout after its canary waves."""
    if pause.reason == Reason.APPROVED:
        state.end(pause, "Succeeded", Reason.APPROVED, pause.message)
    elif rollout.has_ended:
        state.end(pause, SKIPPED, Reason.SKIPPED, f"the step '{rollout.name}' has no rollout to continue")
    elif rollout.is_paused and not pause.approval and (approval := state.planned[pause.name].approval):
        request_approval(state, pause, approval)
        advance_pause(state, pause, rollout)  # After a restore of the database, the decisions may be there already.


def find_refused_pause(step: StepStatus, steps: list[StepStatus]) -> StepStatus | None:
    """Returns the approval step of this step's rollout if it has failed, so that the rollout must not go on."""
    return next((one for one in steps if one.pause_of == step.name and one.phase == "Failed"), None)


def ask_ahead(draft: Draft) -> None:
    """Marks the later steps of a Launch with `startAt` that can ask for approval before the earlier steps have run.

    Only a Template's own approval can. An approval step is there to judge the steps before it, and a preview shows the
    hosts as those steps have left them.
    """
    by_name = {step.name: step for step in draft.steps}
    # An output may set the hosts, tags or check mode of these steps, so they cannot be recorded yet.
    unsettled = [
        by_name[planned.name]
        for planned in draft.planned
        if any(one.declared.use != "var" for one in planned.replaceable)
    ]
    unsettled_or_before = {one.name for step in unsettled for one in (step, *ancestors_of(step, draft.steps))}
    for step, planned in zip(draft.steps, draft.planned, strict=True):
        is_of_template = step.template or (
            step.parent and step.name == f"{step.parent}.{by_name[step.parent].workflow}"
        )
        if not (planned.approval and is_of_template) or planned.approval.preview or planned.runs_chosen_code:
            continue
        leading = step, *parents_of(step, draft.steps), *(ancestors := ancestors_of(step, draft.steps))
        planned.asks_ahead = (
            any(one.template and not one.resumed_from for one in ancestors)
            and step.name not in unsettled_or_before
            and not any(one.refreshed_by for one in leading)
            and not any(edge.when == "Failed" for one in leading for edge in one.after or [])
        )
