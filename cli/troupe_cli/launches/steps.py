"""Follows a running Launch in the terminal: prints each step's output, and a line when a step waits or ends."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from troupe_cli import render
from troupe_cli.errors import CommandError
from troupe_cli.terminal import colourize, print_stderr
from troupe_core import WRONG_LOG_KEY
from troupe_core.api.launch import Launch, LaunchStatus
from troupe_core.api.launch_steps import SKIPPED, StepStatus
from troupe_core.api.states import Reason
from troupe_core.client import step_tree
from troupe_core.client.logs import StepLog, step_logs
from troupe_core.client.session import Session
from troupe_core.kube.client import ApiError
from troupe_core.launching.step_graph import parents_of
from troupe_core.values.local_time import format_local_time
from troupe_core.values.phrases import some_of

Reader = Callable[[StepLog], Awaitable[None]]
# Steps with these reasons get no line of their own: either the output shows them, or they last only a moment.
QUIET_REASONS = (Reason.RUNNING, Reason.WAITING_FOR_SLOT, Reason.WAITING_FOR_STEP, Reason.STARTING, Reason.PREVIEWING)


def get_step(launch: Launch, name: str) -> StepStatus:
    if found := next((step for step in launch.steps if step.name == name), None):
        return found
    known = f"it has {some_of([step.name for step in launch.steps])}" if launch.steps else launch.status.message
    raise CommandError(f"the Launch '{launch.name}' has no step '{name}'; {known or render.NO_STATUS_YET}")


async def read_if_kept(read: Reader, source: StepLog) -> None:
    """Reads one Job's output, or notes that it is gone. The output of the Launch's other Jobs is still useful."""
    try:
        await read(source)
    except ApiError as error:
        if WRONG_LOG_KEY not in str(error):
            raise
        print_stderr(f"the output of the Job '{source.name}' is no longer kept")


def local_message(state: LaunchStatus | StepStatus) -> str | None:
    """Returns the status message, with a start time in the user's own zone, which the operator does not know."""
    if state.hold and state.hold.until and not state.hold.window:
        return f"waiting for its start time, {format_local_time(state.hold.until)}"
    return state.message


def _describe_progress(launch: Launch, step: StepStatus) -> str | None:
    """Returns the line to print about the step's present state, if that state deserves one."""
    if step.pause_of and (step.phase == SKIPPED or step.resumed_from):
        return None
    if step.resumed_from:
        return f"keeps its result from {step.resumed_from}"
    if step.has_ended:
        result = ": ".join(filter(None, (render.format_phase(step.phase), step.message)))
        return result if step.pause_of or step_tree.has_several_steps(launch) else None
    if step.awaits_approval:
        which = f" --step {step.name}" if step_tree.has_several_steps(launch) else ""
        return f"{step.message}: troupe approve -n {launch.namespace} launch/{launch.name}{which}"
    reason = step.preview.reason if step.preview and step.reason == Reason.PREVIEWING else step.reason
    return local_message(step) if reason and reason not in QUIET_REASONS else None


def _printed_before(launch: Launch, step: StepStatus) -> list[str]:
    """Returns the steps whose lines come before the next of this step, including the step itself."""
    waited_for = (edge.step for one in (step, *parents_of(step, launch.steps)) for edge in one.after or [])
    return [step.name, *waited_for, *(one.name for one in step_tree.steps_in(launch, step.name))]


async def follow(session: Session, launch: Launch, read: Reader, is_wanted: Callable[[StepStatus], bool]) -> Launch:
    """Calls `read` for each Job of the wanted steps until the Launch ends, and returns the finished Launch.

    Steps that run in parallel are read in parallel. Nothing of a step is printed before the output of the steps that it
    waits for.
    """
    latest: dict[str, asyncio.Future[object]] = {}
    handled: set[object] = set()

    def enqueue(step: StepStatus, work: Callable[[], Awaitable[None]]) -> None:
        before = [latest[name] for name in _printed_before(launch, step) if name in latest]

        async def run_in_order() -> None:
            await asyncio.gather(*before)
            await work()

        latest[step.name] = tasks.create_task(run_in_order())

    async def print_note(line: str) -> None:
        print_stderr(colourize(line, "dim"))

    try:
        async with asyncio.TaskGroup() as tasks:
            async for launch in session.changes(launch):  # noqa: B020
                if not (launch.steps or launch.is_final or launch.status.message in (None, *handled)):
                    handled.add(launch.status.message)
                    await print_note(f"launch/{launch.name}: {launch.status.message}")
                for step in step_tree.innermost_first(launch):
                    line = _describe_progress(launch, step)
                    # What a step is waiting for is printed at once. In the queue it would come only after the
                    # step's output.
                    if line and not step.has_ended and not step.awaits_approval and (step.name, line) not in handled:
                        handled.add((step.name, line))
                        await print_note(f"{step.name}: {line}")
                    for source in step_logs(launch, step) if is_wanted(step) else ():
                        if source.uid not in handled:
                            handled.add(source.uid)
                            enqueue(step, partial(read_if_kept, read, source))
                    if line and (step.name, line) not in handled:
                        handled.add((step.name, line))
                        enqueue(step, partial(print_note, f"{step.name}: {line}"))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return launch
