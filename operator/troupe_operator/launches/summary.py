"""Sums up steps in the phase, reason and message of their Launch, or of the step that runs their nested workflow."""

from typing import NamedTuple

from troupe_core.api.holds import Hold
from troupe_core.api.launch import Launch
from troupe_core.api.launch_steps import SKIPPED, StepStatus, Turn
from troupe_core.api.states import Phase, Reason
from troupe_core.launching.plan import Plan
from troupe_core.values.phrases import left_out_clause
from troupe_operator.launches.flow_state import job_in_progress

# A step with one of these reasons is due, and has no Job yet.
WAITING_REASONS = (Reason.WAITING_FOR_START_TIME, Reason.WAITING_FOR_LOCK, Reason.OUTSIDE_WINDOW)


class Summary(NamedTuple):
    """The fields of a Launch's status that sum up its steps."""

    phase: Phase
    reason: str
    message: str
    approval_message: str | None = None
    hold: Hold | None = None


def has_started(steps: list[StepStatus]) -> bool:
    """Whether one of the steps has been given its real Job in this Launch."""
    return any(step.start_time and not step.resumed_from for step in steps)


def list_tolerated(plan: Plan | None, steps: list[StepStatus]) -> set[str]:
    """Returns the steps whose failure `continueOnFailure` allows: their own, or that of a parent among these steps."""
    tolerated = {one.name for one in plan.steps if one.continue_on_failure} if plan else set()
    tolerated &= {step.name for step in steps}
    for step in steps:
        if step.parent in tolerated:
            tolerated.add(step.name)
    return tolerated


def explain_wait(turn: Turn) -> tuple[Reason, str]:
    """Returns the reason and the message of a Launch or a step whose turn has not come."""
    if turn.hold:
        return Reason.OUTSIDE_WINDOW if turn.hold.window else Reason.WAITING_FOR_START_TIME, turn.hold.describe()
    count = "one Launch" if turn.max_concurrent == 1 else f"{turn.max_concurrent} Launches"
    limit = f"the Template '{turn.template}' runs only {count} at a time"
    return Reason.WAITING_FOR_LOCK, limit + (f", so it waits for '{turn.behind}'" if turn.behind else "")


def find_current_step(steps: list[StepStatus]) -> StepStatus | None:
    """Returns the step that says best what these steps are doing, or what they wait for."""
    unfinished = [step for step in steps if not (step.has_ended or step.workflow)]
    candidates = (
        *(step for step in unfinished if step.awaits_approval),
        *(step for step in unfinished if step.reason == Reason.RECORDING_INPUTS),
        *(step for step in unfinished if job_in_progress(step) and step.reason != Reason.OUTSIDE_WINDOW),
        *(step for step in unfinished if step.reason in WAITING_REASONS),
        *unfinished,
    )
    return candidates[0] if candidates else None


def summarize(launch: Launch, plan: Plan | None, steps: list[StepStatus]) -> Summary:
    if not (current := find_current_step(steps)):
        return sum_up_finished(plan, steps, is_aborted=launch.spec.abort)
    # A Job that a window holds before its first run is still `Pending`, and so is a Launch that has only such Jobs.
    begun = [step for step in steps if step.template and not (step.hold and step.phase == "Pending")]
    phase = Phase.RUNNING if has_started(begun) else Phase.PENDING
    if launch.spec.abort:
        return Summary(phase, Reason.ABORTING, "waiting for its Jobs to end")
    message = _quote(current, steps)
    if current.awaits_approval:
        command = f"troupe approve -n {launch.namespace} launch/{launch.name}"
        return Summary(phase, current.reason, f"{message}: {command}", approval_message=message)
    reason = Reason.RUNNING if current.reason == Reason.STARTING else current.reason
    if reason == Reason.WAITING_FOR_START_TIME:  # The whole Launch waits, and not only this step.
        message = current.message or message
    return Summary(phase, reason, message, hold=current.hold)


def sum_up_finished(plan: Plan | None, steps: list[StepStatus], *, is_aborted: bool) -> Summary:
    """Returns the result of steps that have all ended."""
    if decisive := _find_decisive_step(steps, list_tolerated(plan, steps), is_aborted=is_aborted):
        step, phase = decisive
        return Summary(phase, step.reason, _quote(step, steps))
    counted = [step for step in steps if not (step.workflow or step.pause_of)]
    if len(counted) == 1 and counted[0].has_succeeded:
        return Summary(Phase.SUCCEEDED, counted[0].reason, _quote(counted[0], steps))
    return Summary(Phase.SUCCEEDED, Reason.SUCCEEDED, _count_results(counted))


def _quote(step: StepStatus, steps: list[StepStatus]) -> str:
    """Returns the step's message, with its name unless it is the only step."""
    message = step.message or "starting"
    is_alone = all(other is step or other.pause_of for other in steps)
    return message if is_alone else f"step '{step.name}': {message}"


def _find_decisive_step(
    steps: list[StepStatus], tolerated: set[str], *, is_aborted: bool
) -> tuple[StepStatus, Phase] | None:
    """Returns the step that keeps the steps from succeeding, if any, and the phase that this gives them.

    An abandoned step comes first, because its hosts may be half changed. A nested workflow mostly repeats the result of
    one of its steps, and so does the approval step of a rollout, so those come last.
    """
    steps = sorted(steps, key=lambda step: bool(step.workflow or step.pause_of))
    failed = [step for step in steps if step.has_failed and step.name not in tolerated]
    never_run = [step for step in steps if step.phase == SKIPPED and step.reason == Reason.LEDGER_LOST]
    candidates = (
        *((step, Phase.ABANDONED) for step in (*failed, *never_run) if step.phase in (Phase.ABANDONED, SKIPPED)),
        *((step, Phase.ABORTED) for step in steps if is_aborted and step.reason == Reason.ABORTED),
        *((step, Phase.FAILED) for step in failed if step.phase == "Failed"),
        *((step, Phase.ABORTED) for step in failed),
        *((step, Phase.FAILED) for step in steps if step.reason == Reason.START_TIME_MISSED),
    )
    return candidates[0] if candidates else None


def _count_results(steps: list[StepStatus]) -> str:
    left_out = sorted({host for step in steps for host in step.left_out_hosts or []})
    counts = {
        "succeeded": sum(step.has_succeeded for step in steps),
        "skipped": sum(step.phase == SKIPPED for step in steps),
        "failed, as continueOnFailure allows": sum(step.has_failed for step in steps),
    }
    results = ", ".join(f"{count} {how}" for how, count in counts.items() if count)
    return f"of {len(steps)} step{'s' * (len(steps) > 1)}, {results}{left_out_clause(left_out, len(left_out))}"
