"""Sees a Job or a Launch through: what it waits for, its output, and how it ends."""

import asyncio
import signal
import sys
from typing import TextIO

from troupe_cli import render
from troupe_cli.errors import exit_code
from troupe_cli.launches import steps
from troupe_cli.terminal import LogPrinter, note, paint
from troupe_core import PROJECT_PREFIX, WRONG_LOG_KEY
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body
from troupe_core.api.states import Reason
from troupe_core.client import actions, logs
from troupe_core.client.session import Execution, Session, without_preamble
from troupe_core.kube.client import ApiError

UNSEEN_SECONDS = 10
QUIET_REASONS = (None, Reason.RUNNING, Reason.WAITING_FOR_SLOT)  # The output tells of these.


async def create(session: Session, bodies: list[Body]) -> Execution:
    if bodies[0]["kind"] == Launch.kind:
        return Launch(await session.create(bodies[0]))
    return await actions.create_job(session, bodies)


async def create_and_follow(session: Session, bodies: list[Body], output: str | None, *, abort_on_exit: bool) -> int:
    creating, waiting = asyncio.create_task(create(session, bodies)), asyncio.current_task()
    stopped_by: list[signal.Signals] = []

    def stop(number: signal.Signals) -> None:
        if waiting and not stopped_by:
            stopped_by.append(number)
            waiting.cancel()

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
    try:
        made = await asyncio.shield(creating)  # Or a signal could leave a Job that nobody has heard of.
        note(f"created the {made.kind} {made.name}")
        stream = sys.stderr if output else sys.stdout
        if isinstance(made, Launch):
            made = await _follow_launch(session, made, stream)
        else:
            made = await _follow_job(session, made, stream, sent_project=len(bodies) > 1)
        note(render.ending(made))
        if output:
            render.resource(made.body, output)
        return exit_code(made.status.phase, made.status.reason)
    except BaseException as error:
        made = await creating
        name, namespace = render.reference(made), made.namespace
        if abort_on_exit:
            await actions.abort(session, made)
            note(f"\n{name} is being aborted")
        elif isinstance(error, asyncio.CancelledError):
            note(f"\nDetached; the {made.kind} goes on.\n  follow it: troupe logs -f -n {namespace} {name}")
            note(f"  abort it:  troupe abort -n {namespace} {name}")
        if stopped_by:
            return 128 + stopped_by[0]
        raise


def warn_if_unseen(made: Execution) -> asyncio.TimerHandle:
    unseen = f"{render.reference(made)}: no operator has seen it yet; try troupe doctor"
    return asyncio.get_running_loop().call_later(UNSEEN_SECONDS, note, unseen)


async def _print_log(session: Session, source: logs.Source, printer: LogPrinter) -> None:
    async for events in logs.events(session, source, {}, follow=True, on_outage=note):
        printer.print(events)


async def _follow_job(session: Session, job: Job, stream: TextIO, *, sent_project: bool) -> Job:
    printer, warning = LogPrinter(stream, sliced=bool(job.spec.slices)), warn_if_unseen(job)
    printing = told = None
    async for job in session.changes(job):  # noqa: B020
        status = job.status
        if status.log and not printing:
            warning.cancel()
            printing = asyncio.create_task(_print_log(session, job, printer))
        is_on_its_way = sent_project and PROJECT_PREFIX in (status.message or "")
        if not (status.reason in QUIET_REASONS or job.is_final or is_on_its_way or status.message == told):
            note(paint(f"{job.name}: {(told := status.message)}", "dim"))
    if printing:
        await printing
    return job


async def _follow_launch(session: Session, launch: Launch, stream: TextIO) -> Launch:
    async def read(source: logs.StepLog) -> None:
        try:
            await _print_log(session, source, LogPrinter(stream, sliced=source.sliced, label=source.label))
        except ApiError as error:
            if error.status != 403 or WRONG_LOG_KEY in str(error):
                raise
            # The exit code must still tell how the Launch ends.
            note(f"{source.step}: {without_preamble(error)}")

    warning = warn_if_unseen(launch)
    launch = await session.once(launch, lambda seen: seen.status.phase, None)
    warning.cancel()
    return await steps.follow(session, launch, read, lambda step: not step.resumed_from)
