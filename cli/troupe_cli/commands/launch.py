"""`troupe templates`, `launch`, `launches` and `inventory`.

A Template is a Job or a workflow that someone has prepared, with parameters. A Launch is one execution of it.
"""

from pathlib import Path
from typing import Any

import click

from troupe_cli import options, render
from troupe_cli.commands.start import start, start_flags
from troupe_cli.commands.timing import timing_flags, timing_spec
from troupe_cli.options import Duration, Session, with_session
from troupe_cli.terminal import print_stderr


@click.command("templates")
@options.name_argument("template", required=False)
@click.option("--folder", help="List only the Templates whose label troupe.run/folder has this value.")
@click.option("--all", "with_hidden", is_flag=True, help="Also list the Templates labelled troupe.run/hidden=true.")
@options.output_option
@with_session
async def list_templates(
    session: Session, template: str | None, folder: str | None, with_hidden: bool, output: str | None
) -> None:
    """List the Templates that you may launch, or show one with its parameters."""
    from troupe_cli.launches import display, templates

    if template:
        one = await templates.get_template(session, template)
        render.print_resource(one.body, output) if output else display.describe_template(one)
        return
    found = templates.select_listed(await templates.list_launchable(session), folder, with_hidden=with_hidden)
    if found or output:
        render.print_resources([one.body for one in found], output) if output else display.list_templates(found)
    else:
        where = f"the folder '{folder}' of " if folder else ""
        print_stderr(f"no Templates that you may launch in {where}the namespace '{session.namespace}'")


@click.command("launch")
@options.name_argument("template")
@click.option(
    "-p",
    "--parameter",
    "arguments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Write a list as a,b. Not for secrets or files.",
)
@options.from_file_option
@click.option("--ttl", type=Duration(), help="Delete the Launch this long after it ends, as in 7d. History keeps it.")
@click.option("--name", help="The Launch's name. By default it is derived from the Template's.")
@timing_flags
@start_flags
@with_session
async def command(session: Session, template: str, arguments: tuple[str, ...], **flags: Any) -> int:
    """Launch a Template and stream the output of its steps.

    On a terminal, it asks for the parameters that are missing. Exit codes, Ctrl-C and -o work as for troupe run.
    """
    from troupe_cli.launches import templates, values
    from troupe_core.client.launches import new_launch

    timing = timing_spec(flags)
    found = await templates.wait_for_template(session, template)
    given = values.complete_values(found, values.parse_flags(found, arguments, flags["files"]))
    launch = await new_launch(session, found, given, flags["name"], ttlSecondsAfterFinished=flags["ttl"], **timing)
    templates.warn_of_holds(found, given, timing)
    return await start(session, [launch], flags)


@click.command()
@options.all_namespaces_option
@options.selector_option
@options.output_option
@with_session
async def launches(session: Session, all_namespaces: bool, selector: str | None, output: str | None) -> None:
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


def _complete_listable(context: click.Context, argument: click.Parameter, typed: str) -> list[str]:
    found = (options.complete_names(plural)(context, argument, typed) for plural in ("inventories", "templates"))
    return [name for names in found for name in names]


@click.command("inventory")
@click.argument("name", required=False, metavar="[INVENTORY|TEMPLATE]", shell_complete=_complete_listable)
@click.option("--refresh", is_flag=True, help="List the hosts anew, also for the console and for forms.")
@click.option(
    "-i", "--inventory", "chosen", multiple=True, metavar="NAME", help="One that the Template lets you choose."
)
@click.option("-f", "--filename", type=click.Path(allow_dash=True), help="The manifest of a Job, CronJob or Template.")
@options.output_option
@with_session
async def list_inventory(
    session: Session, name: str | None, refresh: bool, chosen: tuple[str, ...], filename: str | None, output: str | None
) -> int:
    """List the hosts of an Inventory, or those that a Template or a manifest would run on. No task is run.

    If a Template and an Inventory have the same name, write inventory/NAME for the Inventory.
    """
    from troupe_cli import inventory, local_files

    if bool(name) == bool(filename):
        raise click.UsageError("give an Inventory or a Template, or -f and a manifest")
    if name:
        owner = await inventory.find_owner(session, name)
        return await inventory.list_hosts(session, owner, chosen, output, refresh=refresh)
    if refresh or chosen:
        raise click.UsageError("--refresh and --inventory cannot be used with -f")
    text = local_files.read_text(Path("/dev/stdin" if filename == "-" else str(filename)))
    return await inventory.list_manifest_hosts(session, text, str(filename), output)
