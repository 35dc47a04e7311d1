"""`troupe inventory`, which shows the hosts that a Template or a manifest would run on."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from troupe_cli.options import complete_names, output_option, strip_kind, with_session

if TYPE_CHECKING:
    from troupe_core.client.session import Session


@click.command("inventory")
@click.argument("template", required=False, callback=strip_kind, shell_complete=complete_names("templates"))
@click.option("-f", "--filename", type=click.Path(allow_dash=True), help="The manifest of a Job, CronJob or Template.")
@output_option
@with_session
async def command(session: "Session", template: str | None, filename: str | None, output: str | None) -> int:
    """List the hosts that a Template or a manifest would run on, with their groups. No task is run."""
    from troupe_cli import inventory, local_files
    from troupe_cli.launches.templates import get_template

    if bool(template) == bool(filename):
        raise click.UsageError("give a Template, or -f and a manifest")
    if template:
        return await inventory.list_template_hosts(session, await get_template(session, template), output)
    text = local_files.read_text(Path("/dev/stdin" if filename == "-" else str(filename)))
    return await inventory.list_manifest_hosts(session, text, str(filename), output)
