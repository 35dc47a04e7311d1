"""The entry point of the `troupe` command, which is also installed as the kubectl plugin `kubectl troupe`."""

import os
import sys

import click
from click.shell_completion import get_completion_class

from troupe_cli.commands import (
    adhoc,
    approve,
    artifacts,
    checks,
    control,
    get,
    history,
    import_awx,
    launch,
    logs,
    run,
    runners,
    token,
    ui,
)
from troupe_cli.options import cluster_flags
from troupe_core import VERSION


class OrderedGroup(click.Group):
    """Lists the commands in `--help` in the order in which they were added, so that related ones stay together."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}, cls=OrderedGroup)
@cluster_flags
@click.version_option(VERSION, message="troupe %(version)s")
def troupe() -> None:
    """Run Ansible on Kubernetes, with your own kubeconfig and rights.

    \b
    Exit codes: 0 success, 1 error, 2 wrong usage, 6 the wait timed out, 130 interrupted.
    If the Job or Launch did not succeed: 3 Failed, 4 Aborted, 5 Abandoned, 7 not approved.
    """


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a script for shell completion, as in: source <(troupe completion bash)"""
    script = get_completion_class(shell)
    assert script
    click.echo(script(troupe, {}, "troupe", "_TROUPE_COMPLETE").source())


COMMANDS = (
    *(
        run.command,
        adhoc.command,
        logs.command,
        artifacts.command,
        control.wait,
        get.command,
        history.history,
        history.hosts,
    ),
    *(control.abort, control.suspend, control.resume, run.rerun, run.trigger),
    *(launch.list_templates, launch.command, launch.launches, approve.approve, approve.reject, launch.list_inventory),
    *(runners.command, runners.join_token, token.command, checks.notify, checks.doctor),
    *(ui.command, import_awx.command, completion),
)
for command in COMMANDS:
    troupe.add_command(command)


def main() -> None:
    is_plugin = os.path.basename(sys.argv[0]) == "kubectl-troupe"
    troupe(prog_name="kubectl troupe" if is_plugin else "troupe")
