"""The output of a Launch's steps."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from troupe_cli import render
from troupe_cli.errors import CommandError
from troupe_cli.terminal import note, paint
from troupe_core import WRONG_LOG_KEY
from troupe_core.api.launch import Launch, StepStatus
from troupe_core.api.states import Reason
from troupe_core.client.logs import StepLog, logs_of
from troupe_core.client.session import Session
from troupe_core.kube.client import ApiError
from troupe_core.values.wording import some_of

Reader = Callable[[StepLog], Awaitable[None]]
# The output tells of these, or they pass in a moment.
QUIET_REASONS = (Reason.RUNNING, Reason.WAITING_FOR_SLOT, Reason.WAITING_FOR_STEP, Reason.STARTING, Reason.PREVIEWING)


def step_named(launch: Launch, name: str) -> StepStatus:
    if found := next((step for step in launch.steps if step.name == name), None):
        return found
    known = f"it has {some_of([step.name for step in launch.steps])}" if launch.steps else launch.status.message
    raise CommandError(f"the Launch '{launch.name}' has no step '{name}'; {known or 'no operator has seen it yet'}")


async def if_kept(read: Reader, source: StepLog) -> None:
    """One Job may have been deleted, and the others' output is still of use."""
    try:
        await read(source)
    except ApiError as error:
        if WRONG_LOG_KEY not in str(error):
            raise
        note(f"the output of the Job '{source.name}' is no longer kept")


def _news(launch: Launch, step: StepStatus) -> str | None:
    if step.resumed_from:
        return f"keeps its result from {step.resumed_from}"
    if step.has_ended:
        said = ": ".join(filter(None, (render.phase(step.phase), step.message)))
        return said if len(launch.steps) > 1 else None
    if step.awaits_approval:
        which = f" --step {step.name}" if len(launch.steps) > 1 else ""
        return f"{step.message}: troupe approve -n {launch.namespace} launch/{launch.name}{which}"
    reason = step.preview.reason if step.preview and step.reason == Reason.PREVIEWING else step.reason
    return step.message if reason and reason not in QUIET_REASONS else None


async def follow(session: Session, launch: Launch, read: Reader, is_wanted: Callable[[StepStatus], bool]) -> Launch:
    """Steps that run side by side are read side by side. Nothing of a step comes before what led to it."""
    latest: dict[str, asyncio.Future[object]] = {}
    begun: set[object] = set()

    def line_up(step: StepStatus, work: Callable[[], Awaitable[None]]) -> None:
        before = [latest[name] for name in (step.name, *(edge.step for edge in step.after or [])) if name in latest]

        async def in_turn() -> None:
            await asyncio.gather(*before)
            await work()

        latest[step.name] = tasks.create_task(in_turn())

    async def tell(line: str) -> None:
        note(paint(line, "dim"))

    try:
        async with asyncio.TaskGroup() as tasks:
            async for launch in session.changes(launch):  # noqa: B020
                if not (launch.steps or launch.is_final or launch.status.message in (None, *begun)):
                    begun.add(launch.status.message)
                    await tell(f"launch/{launch.name}: {launch.status.message}")
                for step in launch.steps:
                    news = _news(launch, step)
                    # What a step waits for must not itself wait for the end of its output.
                    if news and not step.has_ended and not step.awaits_approval and (step.name, news) not in begun:
                        begun.add((step.name, news))
                        await tell(f"{step.name}: {news}")
                    for source in logs_of(launch, step) if is_wanted(step) else ():
                        if source.uid not in begun:
                            begun.add(source.uid)
                            line_up(step, partial(if_kept, read, source))
                    if news and (step.name, news) not in begun:
                        begun.add((step.name, news))
                        line_up(step, partial(tell, f"{step.name}: {news}"))
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return launch
