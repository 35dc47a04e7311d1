"""`troupe wait`."""

from typing import TYPE_CHECKING

import click

from troupe_cli import render
from troupe_cli.errors import ENDING_CODES, TIMED_OUT
from troupe_cli.options import Duration, chosen_jobs, jobs_argument, output_option, selector_option, with_session
from troupe_cli.terminal import note, say

if TYPE_CHECKING:
    from troupe_cli.session import Session


@click.command("wait")
@jobs_argument
@selector_option
@click.option("--timeout", type=Duration(), help="Give up after this long, as in 90s or 2h.")
@output_option
@with_session
async def command(
    session: "Session", jobs: tuple[str, ...], selector: str | None, timeout: float | None, output: str | None
) -> int:
    """Wait until Jobs have ended, in any way.

    Exits with 0 if all succeeded; else with the highest of 3 (Failed), 4 (Aborted), 5 (Abandoned) and 6 (timeout).
    """
    import asyncio

    ended = []
    found = await chosen_jobs(session, jobs, selector)
    try:
        async with asyncio.timeout(timeout):
            for first in found:
                async for state in session.changes(first):
                    job = state
                ended.append(job)
                (note if output else say)(render.ending(job))
    except TimeoutError:
        note(f"{job.name} has not ended: {job.status.message or 'no operator has seen it'}")
        return TIMED_OUT
    if output:
        bodies = [job.body for job in ended]
        render.resource(bodies[0], output) if len(jobs) == 1 else render.resources(bodies, output)
    return max(ENDING_CODES[job.status.phase] for job in ended)
