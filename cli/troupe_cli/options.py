"""The flags that every command shares with kubectl, and the bridge from click to asyncio."""

import functools
import os
import re
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NoReturn

import click

from troupe_cli.errors import BROKEN_PIPE, INTERRUPTED, CommandError
from troupe_cli.terminal import note, paint

if TYPE_CHECKING:
    from troupe_core.api.resource import AnyResource
    from troupe_core.client.session import Execution, Session

CLUSTER_FLAGS = {
    "namespace": (("-n", "--namespace"), "The namespace; by default the context's."),
    "context": (("--context",), "The kubeconfig context."),
    "kubeconfig": (("--kubeconfig",), "The kubeconfig file."),
    "as_user": (("--as", "as_user"), "The user to impersonate."),
}
UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "": 1}
Command = Callable[..., Any]

output_option = click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Print resources, not text.")
everywhere_option = click.option("-A", "--all-namespaces", is_flag=True, help="Look in all namespaces.")
selector_option = click.option("-l", "--selector", help="Only those with these labels.")


def cluster_flags(command: Command) -> Command:
    """They may stand before or after the command's name."""

    def remember(context: click.Context, flag: click.Parameter, value: str | None) -> None:
        if value is not None:
            context.meta[f"troupe.{flag.name}"] = value

    for names, meaning in reversed(CLUSTER_FLAGS.values()):
        command = click.option(*names, help=meaning, callback=remember, expose_value=False, is_eager=True)(command)
    return command


def _in_session(context: click.Context, work: Callable[[Any], Awaitable[Any]]) -> Any:
    import asyncio

    from troupe_cli.connection import session

    async def run() -> Any:
        async with session(**{name: context.meta.get(f"troupe.{name}") for name in CLUSTER_FLAGS}) as opened:
            return await work(opened)

    return asyncio.run(run())


def in_session(work: Callable[[Any], Awaitable[int | None]]) -> NoReturn:
    """Do the work with a Session, and exit with the code that it returns."""
    try:
        code = _in_session(click.get_current_context(), work)
    except KeyboardInterrupt:
        code = INTERRUPTED
    except BrokenPipeError:  # As in `troupe logs job | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = BROKEN_PIPE
    sys.exit(code)


def with_session(command: Callable[..., Awaitable[int | None]]) -> Command:
    @cluster_flags
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        in_session(lambda opened: command(opened, **arguments))

    return run


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not re.fullmatch(r"(\d{1,6}[dhms])*\d{0,9}", str(value)):
            self.fail(f"'{value}' is not like 90s, 5m or 1h30m", param, ctx)
        return sum(int(number) * UNIT_SECONDS[unit] for number, unit in re.findall(r"(\d+)([dhms]?)", str(value)))


async def named(session: "Session", given: str) -> "Execution":
    """A Job's name, or launch/NAME."""
    from troupe_core.api.job import Job
    from troupe_core.api.launch import Launch

    kind, name = split_name(given)
    if kind is Launch:
        return await session.get(Launch, name)
    if kind not in (None, Job):
        raise CommandError(f"this command takes a job or a launch, and '{given}' is neither")
    return await (session.get if kind else session.get_unless_launch)(Job, name)


async def named_or_archived(session: "Session", given: str) -> "Execution":
    from troupe_core.api.job import Job
    from troupe_core.api.launch import Launch
    from troupe_core.client import archive
    from troupe_core.runtime.errors import MissingError

    try:
        return await named(session, given)
    except MissingError:
        kind, name = split_name(given)
        found = await (archive.recall(session, Launch, name) if kind is Launch else archive.recall(session, Job, name))
        if found is None:
            raise
        note(paint(f"the {found.kind} '{found.name}' has been deleted; this is from the archive", "dim"))
        return found


async def chosen(session: "Session", names: tuple[str, ...], selector: str | None) -> "list[Execution]":
    from troupe_core.api.job import Job

    if bool(names) == bool(selector):
        raise click.UsageError("give names or -l")
    if names:
        return [await named(session, name) for name in names]
    if found := await session.list(Job, selector=selector):
        return [*found]
    raise CommandError(f"no Job in the namespace '{session.namespace}' matches '{selector}'")


def completing(plural: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    def complete(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
        from troupe_core.api.kinds import BY_PLURAL

        try:
            found = _in_session(context, lambda opened: opened.list(BY_PLURAL[plural]))
        except click.ClickException:
            return []
        return [item.name for item in found if item.name.startswith(typed)]

    return complete


def split_name(given: str) -> "tuple[type[AnyResource] | None, str]":
    """The kind, if there is one, and the name, as `kubectl get -o name` prints them."""
    prefix, _, name = given.rpartition("/")
    if not prefix:
        return None, name
    from troupe_core.api.kinds import KINDS

    spelled = prefix.lower().removesuffix(".troupe.run")
    for kind in KINDS:
        if spelled in (kind.kind.lower(), kind.plural, *kind.short_names()):
            return kind, name
    *others, last = (kind.kind.lower() for kind in KINDS)
    raise CommandError(f"'{prefix}' is not {', '.join(others)} or {last}")


def plain_name(_: click.Context, argument: click.Parameter, given: str | None) -> str | None:
    """The argument is named after the kind that it takes."""
    if given is None:
        return None
    kind, name = split_name(given)
    if kind and kind.kind.lower() != argument.name:
        raise CommandError(f"this command takes a {argument.name}, and '{given}' is none")
    return name


def complete_target(context: click.Context, argument: click.Parameter, typed: str) -> list[str]:
    prefix, slash, name = typed.rpartition("/")
    names = completing("launches" if prefix == "launch" else "jobs")(context, argument, name)
    return [prefix + slash + one for one in names]


TARGET = "JOB|launch/NAME"
target_argument = click.argument("target", metavar=TARGET, shell_complete=complete_target)
targets_argument = click.argument("targets", nargs=-1, metavar=f"[{TARGET}]...", shell_complete=complete_target)
from_file_option = click.option(
    "--from-file", "files", multiple=True, metavar="KEY=PATH", help="A parameter from a file, or with - from stdin."
)
