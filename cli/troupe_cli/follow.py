"""Sees a Job through: what it waits for, its output, and how it ends."""

import asyncio
import signal
import sys

from troupe_cli import logs, render
from troupe_cli.actions import change_spec, create_job
from troupe_cli.errors import ENDING_CODES
from troupe_cli.session import Session
from troupe_cli.terminal import LogPrinter, note, paint
from troupe_core import PROJECT_PREFIX
from troupe_core.api.job import Job
from troupe_core.api.resource import Body
from troupe_core.api.states import Reason

UNSEEN_SECONDS = 10
QUIET_REASONS = (None, Reason.RUNNING, Reason.WAITING_FOR_SLOT)  # The output tells of these.


async def create_and_follow(session: Session, bodies: list[Body], output: str | None, *, abort_on_exit: bool) -> int:
    creating, waiting = asyncio.create_task(create_job(session, bodies)), asyncio.current_task()
    stopped_by: list[signal.Signals] = []

    def stop(number: signal.Signals) -> None:
        if waiting and not stopped_by:
            stopped_by.append(number)
            waiting.cancel()

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            asyncio.get_running_loop().add_signal_handler(number, stop, number)
    try:
        job = await asyncio.shield(creating)  # Or a signal could leave a Job that nobody has heard of.
        note(f"created the Job {job.name}")
        return await _follow(session, job, output, sent_project=len(bodies) > 1)
    except BaseException as error:
        job = await creating
        name, namespace = job.name, job.namespace
        if abort_on_exit:
            await change_spec(session, job, {"abort": True})
            note(f"\n{name} is being aborted")
        elif isinstance(error, asyncio.CancelledError):
            note(f"\nDetached; the Job goes on.\n  follow it: troupe logs -f -n {namespace} {name}")
            note(f"  abort it:  troupe abort -n {namespace} {name}")
        if stopped_by:
            return 128 + stopped_by[0]
        raise


async def _follow(session: Session, job: Job, output: str | None, *, sent_project: bool) -> int:
    """With `output`, the log goes to stderr and the finished Job to stdout."""
    name = job.name
    printer = LogPrinter(sys.stderr if output else sys.stdout, sliced=bool(job.spec.slices))

    async def print_log(seen: Job) -> None:
        async for events in logs.events(session, seen, {}, follow=True, on_outage=note):
            printer.print(events)

    unseen = f"{name}: no operator has seen it yet; try troupe doctor"
    warning = asyncio.get_running_loop().call_later(UNSEEN_SECONDS, note, unseen)
    printing = told = None
    async for job in session.changes(job):  # noqa: B020
        status = job.status
        if status.log and not printing:
            warning.cancel()
            printing = asyncio.create_task(print_log(job))
        is_on_its_way = sent_project and PROJECT_PREFIX in (status.message or "")
        if not (status.reason in QUIET_REASONS or job.is_final or is_on_its_way or status.message == told):
            note(paint(f"{name}: {(told := status.message)}", "dim"))
    if printing:
        await printing
    note(render.ending(job))
    if output:
        render.resource(job.body, output)
    return ENDING_CODES[job.status.phase]
