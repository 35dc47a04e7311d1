"""`troupe notify`."""

from typing import TYPE_CHECKING

import click

from troupe_cli.errors import CommandError
from troupe_cli.options import completing, plain_name, with_session
from troupe_cli.terminal import harmless, paint, say

if TYPE_CHECKING:
    from troupe_core.client.session import Session

# A destination has 30 to answer.
PATIENCE_SECONDS = 45
LOOK_AGAIN_SECONDS = 0.2


@click.group("notify")
def command() -> None:
    """Try a Notifier."""


@command.command()
@click.argument("notifier", callback=plain_name, shell_complete=completing("notifiers"))
@with_session
async def test(session: "Session", notifier: str) -> int:
    """Have the operator send a sample to each of a Notifier's destinations, and say how that went."""
    import asyncio
    import secrets
    import time

    from troupe_core.api.notifier import TEST_ANNOTATION, Notifier
    from troupe_core.kube.client import path_of

    found, word = await session.get(Notifier, notifier), secrets.token_hex(8)
    await session.kube.call("PATCH", path_of(found.body), {"metadata": {"annotations": {TEST_ANNOTATION: word}}})
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not ((answer := found.status.test) and answer.id == word):
        if time.monotonic() > deadline:
            raise CommandError("no operator has answered, or someone else's test took its place; try troupe doctor")
        await asyncio.sleep(LOOK_AGAIN_SECONDS)
        found = await session.get(Notifier, notifier)
    if not answer.results:
        raise CommandError(f"the Notifier '{notifier}' cannot send: {found.state[1]}")
    for one in answer.results:
        mark = paint("FAIL", "red") if one.problem else paint("ok  ", "green")
        say(f"{mark}  " + harmless(f"{one.destination}: {one.problem or 'delivered'}", colour=False))
    return int(any(one.problem for one in answer.results))
