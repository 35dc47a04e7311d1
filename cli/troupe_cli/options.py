"""What the commands share: common flags, the lookup of names on the command line, and the step from click to asyncio.

Every command imports this module, so slow imports are inside the functions. That keeps `--help` quick.
"""

import functools
import os
import re
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NoReturn

import click

from troupe_cli.errors import BROKEN_PIPE, INTERRUPTED, CommandError
from troupe_cli.terminal import colourize, print_stderr

if TYPE_CHECKING:
    from troupe_core.api.resource import AnyResource
    from troupe_core.client.session import Execution
    from troupe_core.client.session import Session as Session
else:
    # The commands take this name from here for their annotations, because the real class is slow to import.
    Session = Any

CLUSTER_FLAGS = {
    "namespace": (("-n", "--namespace"), "The namespace. The default is that of the kubeconfig context."),
    "context": (("--context",), "The kubeconfig context."),
    "kubeconfig": (("--kubeconfig",), "The kubeconfig file."),
    "as_user": (("--as", "as_user"), "The user to impersonate."),
}
UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "": 1}
Command = Callable[..., Any]

output_option = click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Print as JSON or YAML.")
all_namespaces_option = click.option("-A", "--all-namespaces", is_flag=True, help="Look in all namespaces.")
selector_option = click.option("-l", "--selector", help="Select by labels, as in team=web.")


def cluster_flags(command: Command) -> Command:
    """Add kubectl's flags for choosing the cluster and namespace.

    The flags may stand before or after the command's name, so their values are kept in `context.meta`, which the group
    and its commands share.
    """

    def remember(context: click.Context, flag: click.Parameter, value: str | None) -> None:
        if value is not None:
            context.meta[f"troupe.{flag.name}"] = value

    for names, help_text in reversed(CLUSTER_FLAGS.values()):
        command = click.option(*names, help=help_text, callback=remember, expose_value=False, is_eager=True)(command)
    return command


def _run_with_session(context: click.Context, work: Callable[[Any], Awaitable[Any]]) -> Any:
    """Connect to the cluster that the flags name, and return the result of `work(session)`."""
    import asyncio

    from troupe_cli.connection import session

    async def run() -> Any:
        async with session(**{name: context.meta.get(f"troupe.{name}") for name in CLUSTER_FLAGS}) as connected:
            return await work(connected)

    return asyncio.run(run())


def run_and_exit(work: Callable[[Any], Awaitable[int | None]]) -> NoReturn:
    """Call `work` with a Session (a connection to the cluster), and exit with the code that it returns."""
    try:
        code = _run_with_session(click.get_current_context(), work)
    except KeyboardInterrupt:
        code = INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, as in `troupe logs job | head`. Without this, Python's last flush would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = BROKEN_PIPE
    sys.exit(code)


def with_session(command: Callable[..., Awaitable[int | None]]) -> Command:
    """Turn an async function that takes a Session first into a click command's callback, with the cluster flags."""

    @cluster_flags
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        run_and_exit(lambda connected: command(connected, **arguments))

    return run


class Duration(click.ParamType[float]):
    """An option such as `90s` or `1h30m`, converted to seconds."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not re.fullmatch(r"(\d{1,6}[dhms])*\d{0,9}", str(value)):
            self.fail(f"'{value}' is not a duration such as 90s, 5m or 1h30m", param, ctx)
        return sum(int(number) * UNIT_SECONDS[unit] for number, unit in re.findall(r"(\d+)([dhms]?)", str(value)))


async def get_target(session: Session, given: str) -> "Execution":
    """Get the Job or Launch that an argument names: `NAME` or `job/NAME` for a Job, and `launch/NAME` for a Launch."""
    from troupe_core.api.job import Job
    from troupe_core.api.launch import Launch

    kind, name = split_name(given)
    if kind is Launch:
        return await session.get(Launch, name)
    if kind not in (None, Job):
        raise CommandError(f"this command takes a job or a launch, and '{given}' is neither")
    return await (session.get if kind else session.get_unless_launch)(Job, name)


async def get_target_or_archived(session: Session, given: str) -> "Execution":
    """Get the Job or Launch that an argument names. If it has been deleted, get it from the operator's archive."""
    from troupe_core.api.job import Job
    from troupe_core.api.launch import Launch
    from troupe_core.client import archive
    from troupe_core.runtime.errors import MissingError

    try:
        return await get_target(session, given)
    except MissingError:
        kind, name = split_name(given)
        archived_kind: type[Execution] = Launch if kind is Launch else Job
        if (found := await archive.find_archived(session, archived_kind, name)) is None:
            raise
        print_stderr(colourize(f"the {found.kind} '{found.name}' has been deleted; this is from the archive", "dim"))
        return found


async def get_targets(session: Session, names: tuple[str, ...], selector: str | None) -> "list[Execution]":
    """Get the Jobs and Launches with these names, or else the Jobs that match the label selector."""
    from troupe_core.api.job import Job

    if bool(names) == bool(selector):
        raise click.UsageError("give either names or a label selector (-l)")
    if names:
        return [await get_target(session, name) for name in names]
    if found := await session.list(Job, selector=selector):
        return [*found]
    raise CommandError(f"no Job in the namespace '{session.namespace}' matches '{selector}'")


def complete_names(plural: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    """Return a shell completion callback that offers the names of the resources of one kind."""

    def complete(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
        from troupe_core.api.kinds import BY_PLURAL

        try:
            found = _run_with_session(context, lambda connected: connected.list(BY_PLURAL[plural]))
        except click.ClickException:
            return []
        return [item.name for item in found if item.name.startswith(typed)]

    return complete


def split_name(given: str) -> "tuple[type[AnyResource] | None, str]":
    """Split `KIND/NAME`, as `kubectl get -o name` prints it. The kind is None for a bare name."""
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


def strip_kind(_: click.Context, argument: click.Parameter, given: str | None) -> str | None:
    """Accept `NAME` or `KIND/NAME` for an argument, and return the name.

    This is a click callback. The argument's own name, such as `template`, says which kind is expected.
    """
    if given is None:
        return None
    kind, name = split_name(given)
    if kind and kind.kind.lower() != argument.name:
        raise CommandError(f"this command takes a {argument.name}, and '{given}' is not one")
    return name


def name_argument(kind: str, *, required: bool = True) -> Callable[[Command], Command]:
    """Return the click argument for the name of one resource of this kind, such as `template`."""
    return click.argument(kind, required=required, callback=strip_kind, shell_complete=complete_names(f"{kind}s"))


def complete_target(context: click.Context, argument: click.Parameter, typed: str) -> list[str]:
    """Complete a Job's name, or a Launch's after `launch/`."""
    prefix, slash, name = typed.rpartition("/")
    names = complete_names("launches" if prefix == "launch" else "jobs")(context, argument, name)
    return [prefix + slash + one for one in names]


TARGET = "JOB|launch/NAME"
target_argument = click.argument("target", metavar=TARGET, shell_complete=complete_target)
targets_argument = click.argument("targets", nargs=-1, metavar=f"[{TARGET}]...", shell_complete=complete_target)
from_file_option = click.option(
    "--from-file", "files", multiple=True, metavar="KEY=PATH", help="Read a parameter from a file; - is stdin."
)
