"""Approves or rejects a step."""

import sys

from troupe_cli import render
from troupe_cli.errors import CommandError
from troupe_cli.launches import showing, steps
from troupe_cli.prompts import confirm
from troupe_cli.terminal import LogPrinter, note, say
from troupe_core.api.launch import Decision, Launch, StepStatus
from troupe_core.api.states import Reason
from troupe_core.client import logs
from troupe_core.client.launching import add_decision, why_not_decide
from troupe_core.client.session import Session
from troupe_core.values.wording import some_of

OPERATOR_SECONDS = 30
HOSTS_SHOWN = 200


def _gates(launch: Launch, name: str | None, *reasons: str) -> list[StepStatus]:
    return [step for step in launch.steps if name in (None, step.name) and step.reason in reasons]


async def _open_gate(session: Session, launch: Launch, name: str | None) -> tuple[Launch, StepStatus]:
    def is_settled(seen: Launch) -> bool:
        return bool(
            _gates(seen, name, Reason.WAITING_FOR_APPROVAL)
            or not _gates(seen, name, Reason.RECORDING_INPUTS, Reason.PREVIEWING)
        )

    launch = await session.once(launch, lambda seen: seen.status.phase, OPERATOR_SECONDS)
    if not is_settled(launch):
        note("waiting until its inputs are recorded and its preview, if it has one, has ended")
        launch = await session.once(launch, is_settled, None)
    gates = _gates(launch, name, Reason.WAITING_FOR_APPROVAL)
    if not gates:
        state = steps.step_named(launch, name) if name else launch.status
        what = f"the step '{name}'" if name else f"launch/{launch.name}"
        raise CommandError(
            f"{what} does not wait for approval: it is {state.phase or 'new'}: {state.message or 'not reached'}"
        )
    if gates[1:]:
        raise CommandError(
            f"several steps wait for approval; choose with --step: {some_of([one.name for one in gates])}"
        )
    return launch, gates[0]


async def _show(session: Session, launch: Launch, gate: StepStatus) -> None:
    showing.describe(launch)
    for preview in logs.logs_of(launch, gate):
        say(f"\nThe preview of '{gate.name}':")
        printer = LogPrinter(sys.stdout, sliced=preview.sliced)
        async for events in logs.events(session, preview, {}, follow=False, on_outage=note):
            printer.print(events)
        hosts = [row["host"] for row in await logs.hosts(session, preview)]
        say(f"It will run{f' at {gate.revision}' if gate.revision else ''} on {some_of(hosts, HOSTS_SHOWN)}.")
    say()


async def decide(
    session: Session, launch: Launch, step: str | None, comment: str | None, *, approve: bool, ask: bool
) -> None:
    if len(comment or "") > 1000:
        raise CommandError("a comment has at most 1000 characters")
    launch, gate = await _open_gate(session, launch, step)
    decision = Decision(step=gate.name, by=await session.me(), approve=approve, comment=comment)
    # The API server decides. This spares reading a preview in vain.
    if obstacle := await why_not_decide(session, launch, gate, approve=approve):
        raise CommandError(obstacle)
    await _show(session, launch, gate)
    if ask and sys.stdin.isatty():
        confirm(f"{'Approve' if approve else 'Reject'} '{gate.name}'?")
    generation = (launch := await add_decision(session, launch, decision)).metadata.generation
    launch = await session.once(launch, lambda seen: seen.status.observed_generation >= generation, OPERATOR_SECONDS)
    gate, name = steps.step_named(launch, gate.name), render.reference(launch)
    has_counted = (
        gate.approval and decision.by in (gate.approval.approved_by or [])
        if approve
        else gate.reason == Reason.REJECTED
    )
    if has_counted:
        say(
            f"{name}: '{gate.name}' {'approved' if approve else 'rejected'}"
            + (f"; {gate.message}" if gate.awaits_approval else "")
        )
    elif gate.awaits_approval:
        note(f"{name}: your decision is stored, and no operator has seen it yet; try troupe doctor")
    else:
        raise CommandError(f"your decision came too late for '{gate.name}': {gate.message}")
