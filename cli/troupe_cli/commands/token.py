"""`troupe token create`, `list` and `revoke`, which manage the tokens of AWX's launch API."""

import re
from collections.abc import Callable

import click

from troupe_cli import render
from troupe_cli.options import Command, Session, all_namespaces_option, cluster_flags, complete_names, with_session
from troupe_cli.terminal import print_line, print_stderr


def _check_name(_: click.Context, __: click.Parameter, name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
        raise click.BadParameter("use up to 63 lower-case letters, digits and dashes")
    return name


def _templates_option(flag: str, verb: str) -> Callable[[Command], Command]:
    text, complete = f"A Template that the token may {verb}; repeatable.", complete_names("templates")
    return click.option(flag, f"to_{verb}", metavar="TEMPLATE", multiple=True, shell_complete=complete, help=text)


name_argument = click.argument("name", callback=_check_name)


@click.group("token")
@cluster_flags
def command() -> None:
    """Manage the tokens with which pipelines call AWX's launch API."""


@command.command()
@name_argument
@_templates_option("--template", "launch")
@_templates_option("--approve", "approve")
@with_session
async def create(session: Session, name: str, to_launch: tuple[str, ...], to_approve: tuple[str, ...]) -> None:
    """Create the ServiceAccount NAME and its Role, and print a token that lasts until it is revoked."""
    from troupe_cli import api_tokens

    if not (to_launch or to_approve):
        raise click.UsageError("give --template or --approve")
    print_line(await api_tokens.create(session, name, {"launch": to_launch, "approve": to_approve}))
    print_stderr(f"The token is not shown again. To revoke it: troupe -n {session.namespace} token revoke {name}")


@command.command("list")
@all_namespaces_option
@with_session
async def list_tokens(session: Session, all_namespaces: bool) -> None:
    """List the tokens, and the Templates that each may launch and approve."""
    from troupe_cli import api_tokens

    if not (found := await api_tokens.find_all(session, None if all_namespaces else session.namespace)):
        print_stderr("no tokens" + ("" if all_namespaces else f" in the namespace '{session.namespace}'; try -A"))
        return
    header = "NAMESPACE", "TOKEN", "LAUNCHES", "APPROVES", "CREATED"
    render.print_table(header[not all_namespaces :], [row[not all_namespaces :] for row in found])


@command.command()
@name_argument
@with_session
async def revoke(session: Session, name: str) -> None:
    """Delete a token's ServiceAccount and Role. The token stops working within a minute."""
    from troupe_cli import api_tokens

    await api_tokens.revoke(session, name)
    print_line(f"token/{name} revoked")
