"""`troupe templates`, `launch` and `launches`.

A Template is a Job or a workflow that someone has prepared, with parameters. A Launch is one execution of it.
"""

from typing import TYPE_CHECKING, Any

import click

from troupe_cli import render
from troupe_cli.commands.start import start, start_flags
from troupe_cli.options import (
    Duration,
    all_namespaces_option,
    complete_names,
    from_file_option,
    output_option,
    selector_option,
    strip_kind,
    with_session,
)
from troupe_cli.terminal import print_stderr

if TYPE_CHECKING:
    from troupe_core.client.session import Session


@click.command("templates")
@click.argument("template", required=False, callback=strip_kind, shell_complete=complete_names("templates"))
@output_option
@with_session
async def list_templates(session: "Session", template: str | None, output: str | None) -> None:
    """List the Templates that you may launch, or show one with its parameters."""
    from troupe_cli.launches import display, templates

    if template:
        one = await templates.get_template(session, template)
        render.print_resource(one.body, output) if output else display.describe_template(one)
    elif (found := await templates.list_launchable(session)) or output:
        render.print_resources([one.body for one in found], output) if output else display.list_templates(found)
    else:
        print_stderr(f"no Templates that you may launch in the namespace '{session.namespace}'")


@click.command("launch")
@click.argument("template", callback=strip_kind, shell_complete=complete_names("templates"))
@click.option(
    "-p", "--parameter", "arguments", multiple=True, metavar="KEY=VALUE", help="Write a list as a,b. Not for secrets."
)
@from_file_option
@click.option("--ttl", type=Duration(), help="Delete the Launch this long after it ends, as in 7d. History keeps it.")
@click.option("--name", help="The Launch's name. By default it is derived from the Template's.")
@start_flags
@with_session
async def command(
    session: "Session",
    template: str,
    arguments: tuple[str, ...],
    files: tuple[str, ...],
    ttl: int | None,
    name: str | None,
    **options: Any,
) -> int:
    """Launch a Template and stream the output of its steps.

    On a terminal, it asks for the parameters that are missing. Exit codes, Ctrl-C and -o work as for troupe run.
    """
    from troupe_cli.launches import templates, values
    from troupe_core.client.launches import new_launch

    found = await templates.wait_for_template(session, template)
    given = values.complete_values(found, values.parse_flags(found, arguments, files))
    return await start(session, [await new_launch(session, found, given, name, ttlSecondsAfterFinished=ttl)], **options)


@click.command()
@all_namespaces_option
@selector_option
@output_option
@with_session
async def launches(session: "Session", all_namespaces: bool, selector: str | None, output: str | None) -> None:
    """List Launches."""
    from troupe_cli.launches import display
    from troupe_core.api.launch import Launch

    found = await session.list(Launch, everywhere=all_namespaces, selector=selector)
    found.sort(key=lambda one: one.metadata.creation_timestamp)
    if output:
        render.print_resources([one.body for one in found], output)
    elif found:
        display.list_launches(found, everywhere=all_namespaces)
    else:
        print_stderr("no Launches" + ("" if all_namespaces else f" in the namespace '{session.namespace}'"))
