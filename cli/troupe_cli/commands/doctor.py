"""`troupe doctor`."""

from typing import TYPE_CHECKING

import click

from troupe_cli.options import with_session
from troupe_cli.terminal import paint, say

if TYPE_CHECKING:
    from troupe_core.client.session import Session

MARKS = {"ok": "green", "note": "yellow", "FAIL": "red"}


@click.command("doctor")
@with_session
async def command(session: "Session") -> int:
    """Check the CRDs, operator, database, runners and your rights."""
    from troupe_cli.checks import findings

    failed = False
    async for mark, subject, text in findings(session):
        say(f"{paint(mark.ljust(4), MARKS[mark])}  {subject:<8}  {text}")
        failed |= mark == "FAIL"
    return int(failed)
