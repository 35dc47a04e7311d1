"""Implements `troupe approve` and `troupe reject`: shows a Launch's step and its preview, and adds the decision."""

import sys
import textwrap

from troupe_cli import render
from troupe_cli.errors import CommandError
from troupe_cli.launches import display, steps
from troupe_cli.prompts import confirm
from troupe_cli.terminal import LogPrinter, print_line, print_stderr
from troupe_core.api.launch import Decision, Launch
from troupe_core.api.launch_steps import ApprovalStatus, StepStatus
from troupe_core.api.states import Reason
from troupe_core.client import logs, step_tree
from troupe_core.client.launches import HELD_REASONS, add_decision, why_not_decide
from troupe_core.client.session import Session
from troupe_core.values.phrases import counted, some_of

# The command waits this long for the operator to update the Launch's status.
TIMEOUT_SECONDS = 30
HOSTS_SHOWN = 200


def _find_steps(launch: Launch, name: str | None, *reasons: str) -> list[StepStatus]:
    """The name of a nested workflow stands for the steps in it, and that of a rollout also for its continuation.

    A step that has asked for approval stands only for itself, so that approving it again does not continue its rollout.
    """
    asked = [step for step in launch.steps if step.name == name and step.approval]
    named = asked or (step for step in launch.steps if step_tree.is_part_of(launch, step, name))
    return [step for step in named if step.reason in reasons]


async def _wait_for_approval_request(session: Session, launch: Launch, name: str | None) -> tuple[Launch, StepStatus]:
    """Returns the one step to decide on. If its inputs are being recorded or its preview runs, this waits for that."""

    def is_settled(seen: Launch) -> bool:
        return bool(
            _find_steps(seen, name, Reason.WAITING_FOR_APPROVAL)
            or not _find_steps(seen, name, Reason.RECORDING_INPUTS, Reason.PREVIEWING)
        )

    launch = await session.wait_until(launch, lambda seen: seen.status.phase, TIMEOUT_SECONDS)
    if not is_settled(launch):
        print_stderr("waiting until its inputs are recorded and its preview, if it has one, has ended")
        launch = await session.wait_until(launch, is_settled, None)
    waiting = _find_steps(launch, name, Reason.WAITING_FOR_APPROVAL)
    if not waiting:
        state = steps.get_step(launch, name) if name else launch.status
        what = f"the step '{name}'" if name else f"launch/{launch.name}"
        why = f"it is {state.phase or 'new'}: {state.message or 'not reached'}"
        raise CommandError(f"{what} does not wait for approval: {why}")
    if waiting[1:]:
        names = some_of([one.name for one in waiting])
        raise CommandError(f"several steps wait for approval; choose with --step: {names}")
    return launch, waiting[0]


def _print_targets(launch: Launch, asking: StepStatus) -> None:
    """Prints the hosts of each covered step. A preview names its own, and a paused rollout has its waves."""
    lines = []
    for step in step_tree.covered_steps(launch, asking):
        if step.inputs and step.inputs.host_count is not None and not (step.preview or step.start_time):
            named, count = step.inputs.hosts or [], step.inputs.host_count
            others = f" and {count - len(named):,} more" if count > len(named) else ""
            listed = f": {', '.join(named)}{others}" if named else ""
            lines.append(f"'{step.name}' targets {counted(count, 'host')}{listed}.")
    if lines:
        print_line("\n" + "\n".join(lines))


def _print_outputs(request: ApprovalStatus) -> None:
    display.print_values("Outputs of earlier steps", request.outputs or {})
    if withheld := request.withheld_outputs:
        print_line(f"\nThese outputs hold a secret or are too large to show: {', '.join(withheld)}")


async def _print_for_approver(session: Session, launch: Launch, step: StepStatus) -> None:
    """Prints what the approval would let run. The instructions come last, so that a long preview cannot hide them."""
    display.describe(launch)
    if step.approval:
        _print_outputs(step.approval)
    _print_targets(launch, step)
    for preview in logs.step_logs(launch, step):
        print_line(f"\nThe preview of '{step.name}':")
        printer = LogPrinter(sys.stdout, sliced=preview.sliced)
        async for events in logs.events(session, preview, {}, follow=False, on_outage=print_stderr):
            printer.print(events)
        hosts = [row["host"] for row in await logs.hosts(session, preview)]
        print_line(f"It will run{f' at {step.revision}' if step.revision else ''} on {some_of(hosts, HOSTS_SHOWN)}.")
    if step.approval and step.approval.instructions:
        print_line(f"\nInstructions:\n{textwrap.indent(step.approval.instructions.rstrip(), '  ')}")
    print_line()


def _what_follows(launch: Launch, step: StepStatus) -> str:
    """Returns a clause on what the Launch still waits for after a decision, if that is known."""
    if step.awaits_approval:
        return f"; {step.message}"
    return f"; {steps.local_message(launch.status)}" if launch.status.reason in HELD_REASONS else ""


async def decide(
    session: Session, launch_name: str, step_name: str | None, comment: str | None, *, approve: bool, ask: bool
) -> None:
    """Adds the user's decision, and then waits for the operator, to report whether the decision has counted."""
    launch = await session.get(Launch, launch_name)
    if len(comment or "") > 1000:
        raise CommandError("a comment has at most 1000 characters")
    launch, step = await _wait_for_approval_request(session, launch, step_name)
    decision = Decision(step=step.name, by=await session.get_username(), approve=approve, comment=comment)
    # The admission policy enforces the rights. Checking first saves the user from reading a preview in vain.
    if obstacle := await why_not_decide(session, launch, step, approve=approve):
        raise CommandError(obstacle)
    await _print_for_approver(session, launch, step)
    if ask and sys.stdin.isatty():
        confirm(f"{'Approve' if approve else 'Reject'} '{step.name}'?")
    generation = (launch := await add_decision(session, launch, decision)).metadata.generation
    launch = await session.wait_until(
        launch, lambda seen: seen.status.observed_generation >= generation, TIMEOUT_SECONDS
    )
    step, name = steps.get_step(launch, step.name), render.format_target(launch)
    approvers = (step.approval and step.approval.approved_by) or []
    has_counted = decision.by in approvers if approve else step.reason == Reason.REJECTED
    if has_counted:
        print_line(f"{name}: '{step.name}' {'approved' if approve else 'rejected'}{_what_follows(launch, step)}")
    elif step.awaits_approval:
        print_stderr(f"{name}: your decision is stored, but the operator may not be running; try troupe doctor")
    else:
        raise CommandError(f"your decision came too late for '{step.name}': {step.message}")
