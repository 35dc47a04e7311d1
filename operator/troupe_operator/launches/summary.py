"""Sums up the steps of a Launch in the Launch's own phase, reason and message."""

from typing import NamedTuple

from troupe_core.api.launch import SKIPPED, Launch, StepStatus
from troupe_core.api.states import Phase, Reason
from troupe_core.launching.plan import Plan
from troupe_core.values.phrases import left_out_clause
from troupe_operator.launches.flow import job_in_progress


class Summary(NamedTuple):
    """The fields of a Launch's status that sum up its steps."""

    phase: Phase
    reason: str
    message: str
    approval_message: str | None = None


def summarize(launch: Launch, plan: Plan | None, steps: list[StepStatus]) -> Summary:
    def from_step(step: StepStatus, phase: Phase, reason: str | None = None) -> Summary:
        message = step.message or "starting"
        return Summary(phase, reason or step.reason, f"step '{step.name}': {message}" if len(steps) > 1 else message)

    if all(step.has_ended for step in steps):
        tolerated = {one.name for one in plan.steps if one.continue_on_failure} if plan else set()
        if decisive := _find_decisive_step(steps, tolerated, is_aborted=launch.spec.abort):
            return from_step(*decisive)
        if len(steps) == 1:
            return from_step(steps[0], Phase.SUCCEEDED)
        return Summary(Phase.SUCCEEDED, Reason.SUCCEEDED, _count_results(steps))
    phase = Phase.RUNNING if any(step.start_time and not step.resumed_from for step in steps) else Phase.PENDING
    if launch.spec.abort:
        return Summary(phase, Reason.ABORTING, "waiting for its Jobs to end")
    if waiting := next((step for step in steps if step.awaits_approval), None):
        message = from_step(waiting, phase).message
        command = f"troupe approve -n {launch.namespace} launch/{launch.name}"
        return Summary(phase, waiting.reason, f"{message}: {command}", approval_message=message)
    recording = (step for step in steps if step.reason == Reason.RECORDING_INPUTS)
    running = next(recording, None) or next(filter(job_in_progress, steps))
    return from_step(running, phase, Reason.RUNNING if running.reason == Reason.STARTING else None)


def _find_decisive_step(
    steps: list[StepStatus], tolerated: set[str], *, is_aborted: bool
) -> tuple[StepStatus, Phase] | None:
    """Returns the step that keeps the Launch from succeeding, if any, and the phase that this gives the Launch.

    An abandoned step comes first, because its hosts may be half changed.
    """
    failed = [step for step in steps if step.has_failed and step.name not in tolerated]
    never_run = [step for step in steps if step.phase == SKIPPED and step.reason == Reason.LEDGER_LOST]
    candidates = (
        *((step, Phase.ABANDONED) for step in (*failed, *never_run) if step.phase in (Phase.ABANDONED, SKIPPED)),
        *((step, Phase.ABORTED) for step in steps if is_aborted and step.reason == Reason.ABORTED),
        *((step, Phase.FAILED) for step in failed if step.phase == "Failed"),
        *((step, Phase.ABORTED) for step in failed),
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
    return f"of {len(steps)} steps, {results}{left_out_clause(left_out, len(left_out))}"
