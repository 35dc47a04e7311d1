"""The flags that every command shares with kubectl, and the bridge from click to asyncio."""

import functools
import os
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import click

from troupe_cli.errors import INTERRUPTED

CLUSTER_FLAGS = {
    "namespace": (("-n", "--namespace"), "The namespace; by default the context's."),
    "context": (("--context",), "The kubeconfig context."),
    "kubeconfig": (("--kubeconfig",), "The kubeconfig file."),
}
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

    from troupe_cli.session import session

    async def run() -> Any:
        async with session(**{name: context.meta.get(f"troupe.{name}") for name in CLUSTER_FLAGS}) as opened:
            return await work(opened)

    return asyncio.run(run())


def with_session(command: Callable[..., Awaitable[int | None]]) -> Command:
    """The command gets a Session as its first argument, and may return an exit code."""

    @cluster_flags
    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            code = _in_session(click.get_current_context(), lambda opened: command(opened, **arguments))
        except KeyboardInterrupt:
            code = INTERRUPTED
        except BrokenPipeError:  # As in `troupe logs job | head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            code = 0
        sys.exit(code)

    return run


def completing(plural: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    def complete(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
        try:
            found = _in_session(context, lambda opened: opened.list(plural))
        except click.ClickException:
            return []
        return [item["metadata"]["name"] for item in found if item["metadata"]["name"].startswith(typed)]

    return complete


def plain_name(_: click.Context, __: click.Parameter, value: Any) -> Any:
    """Also takes KIND/NAME, as `kubectl get -o name` prints it."""
    if isinstance(value, tuple):
        return tuple(name.rpartition("/")[2] for name in value)
    return value and value.rpartition("/")[2]


job_argument = click.argument("job", callback=plain_name, shell_complete=completing("jobs"))
