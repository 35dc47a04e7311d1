"""Sees a Job through: what it waits for, its output, and how it ends."""

import asyncio
import sys

from troupe_cli import logs, render
from troupe_cli.errors import ENDING_CODES
from troupe_cli.session import Session
from troupe_cli.terminal import LogPrinter, note, paint
from troupe_core.kube import Body, is_final

UNSEEN_SECONDS = 10
QUIET_REASONS = (None, "Running", "WaitingForSlot")  # The output tells of these.


async def follow(session: Session, job: Body, output: str | None) -> int:
    """With `output`, the log goes to stderr and the finished Job to stdout."""
    name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
    printer = LogPrinter(sys.stderr if output else sys.stdout, sliced="slices" in job["spec"])

    async def print_log(seen: Body) -> None:
        async for events in logs.events(session, seen, {}, follow=True, on_outage=note):
            printer.print(events)

    unseen = f"{name}: no operator has seen it yet; try troupe doctor"
    warning = asyncio.get_running_loop().call_later(UNSEEN_SECONDS, note, unseen)
    printing = told = None
    try:
        async for job in session.changes(job):  # noqa: B020
            status = job["status"]
            if "log" in status and not printing:
                warning.cancel()
                printing = asyncio.create_task(print_log(job))
            if status.get("reason") not in QUIET_REASONS and not is_final(job) and status["message"] != told:
                note(paint(f"{name}: {(told := status['message'])}", "dim"))
        if printing:
            await printing
    except asyncio.CancelledError:
        note(f"\nDetached; the Job goes on.\n  follow it: troupe logs -f -n {namespace} {name}")
        note(f"  abort it:  troupe abort -n {namespace} {name}")
        raise
    note(render.ending(job))
    if output:
        render.resource(job, output)
    return ENDING_CODES[job["status"]["phase"]]
