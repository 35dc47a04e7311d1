"""`troupe doctor`, which prints a line for each check of the installation, and exits with 1 if any check fails."""

from typing import TYPE_CHECKING

import click

from troupe_cli.options import with_session
from troupe_cli.terminal import colourize, print_line

if TYPE_CHECKING:
    from troupe_core.client.session import Session

LEVEL_COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


@click.command("doctor")
@with_session
async def command(session: "Session") -> int:
    """Check the CRDs, operator, database, runners and your rights."""
    from troupe_cli.doctor_checks import run_checks

    failed = False
    async for level, subject, text in run_checks(session):
        print_line(f"{colourize(level.ljust(4), LEVEL_COLOURS[level])}  {subject:<8}  {text}")
        failed |= level == "FAIL"
    return int(failed)
