"""`troupe wait`, which lets a script wait for Jobs or Launches and get their result as an exit code."""

from typing import TYPE_CHECKING

import click

from troupe_cli import render
from troupe_cli.errors import TIMED_OUT, exit_code
from troupe_cli.options import Duration, get_targets, output_option, selector_option, targets_argument, with_session
from troupe_cli.terminal import print_line, print_stderr

if TYPE_CHECKING:
    from troupe_core.client.session import Session


@click.command("wait")
@targets_argument
@selector_option
@click.option("--timeout", type=Duration(), help="Give up after this long, as in 90s or 2h.")
@output_option
@with_session
async def command(
    session: "Session", targets: tuple[str, ...], selector: str | None, timeout: float | None, output: str | None
) -> int:
    """Wait until Jobs or Launches have ended, successfully or not.

    Exits with 0 if all succeeded; else with the highest of 3 (Failed), 4 (Aborted), 5 (Abandoned) and
    7 (not approved); or with 6 at the timeout.
    """
    import asyncio

    ended = []
    found = await get_targets(session, targets, selector)
    try:
        async with asyncio.timeout(timeout):
            for initial in found:
                async for state in session.changes(initial):
                    latest = state
                ended.append(latest)
                (print_stderr if output else print_line)(render.format_result(latest))
    except TimeoutError:
        print_stderr(f"{render.format_target(latest)} has not ended: {latest.status.message or render.NO_STATUS_YET}")
        return TIMED_OUT
    if output:
        bodies = [one.body for one in ended]
        render.print_resource(bodies[0], output) if len(targets) == 1 else render.print_resources(bodies, output)
    return max(exit_code(one.status.phase, one.status.reason) for one in ended)
