"""The flags that `troupe run` and `troupe adhoc` share, and the step from the Job that they describe to the cluster."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from troupe_cli.commands.start import Body, print_manifests
from troupe_cli.commands.timing import timing_flags, timing_spec
from troupe_cli.errors import CommandError
from troupe_cli.options import Command, Duration, Session, complete_names, run_and_exit

PROJECT_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
# Ansible's flags for credentials, each with the flag to use instead. A Job takes credentials only from Secrets.
CREDENTIAL_FLAGS = {
    ("--private-key", "--key-file", "-k", "--ask-pass", "--connection-password-file"): "--ssh-secret",
    ("-K", "--ask-become-pass", "--become-password-file"): "--become-secret",
    ("-J", "--ask-vault-pass", "--vault-password-file", "--vault-id"): "--vault-secret",
}
option, secret = click.option, partial(click.option, metavar="SECRET")
JOB_FLAGS = (
    option("-i", "--inventory", multiple=True, type=click.Path(), help="An Inventory's name, a file, or hosts: a,b."),
    option("-e", "--extra-vars", multiple=True, metavar="VARS", help="KEY=VALUE, JSON or @FILE. Not for secrets."),
    option("-l", "--limit", metavar="PATTERN", help="Only these hosts."),
    option("-C", "--check", is_flag=True, help="Predict changes without making them."),
    option("-D", "--diff", is_flag=True, help="Show the differences in changed files."),
    option("-v", "--verbose", count=True, help="More output; repeat for more."),
    option("--accelerate", is_flag=True, help="Run modules through Mitogen."),
    option("-c", "--connection", help="The connection plugin."),
    option("-b", "--become", is_flag=True, help="Escalate privileges."),
    option("--become-user", help="The user to become."),
    option("--become-method", help="How to become that user."),
    option("--project-ref", metavar="NAME", shell_complete=complete_names("projects"), help="Run in this Project."),
    option("--project", type=PROJECT_FOLDER, help="Send this folder, up to 1 MiB, without hidden files."),
    option("--git", metavar="URL", help="Take the playbook and inventories from this repository."),
    option("--ref", help="The repository's branch, tag or commit."),
    option("--directory", metavar="FOLDER", help="Run in this folder of the repository or project."),
    secret("--git-secret", help="The login for the repository."),
    secret("--ssh-secret", help="The login for the hosts."),
    secret("--become-secret", help="The password for privilege escalation."),
    secret("--vault-secret", multiple=True, help="A vault password."),
    secret("--vars-secret", multiple=True, help="Each key becomes a masked variable."),
    option("--env", metavar="NAME=VALUE", multiple=True, help="An environment variable. Not for secrets."),
    secret("--env-secret", multiple=True, help="Each key becomes a masked environment variable."),
    secret("--files-secret", multiple=True, help="Each key becomes $TROUPE_FILES/SECRET/KEY."),
    option("--fact-cache", metavar="NAME", help="Start with the facts gathered under this name, and add to them."),
    option("--runner", metavar="[NAMESPACE/]NAME", shell_complete=complete_names("runners"), help="Where to run."),
    option("--lock", multiple=True, metavar="NAME", help="Hold this lock, so that no other Job with it runs."),
    option("--priority", type=int, help="Jobs with a higher priority start first."),
    option("--job-timeout", type=click.IntRange(1), metavar="SECONDS", help="End the Job after this long."),
    option("--ttl", type=Duration(), help="Delete the Job this long after it ends, as in 7d. History keeps it."),
    option("--name", help="The Job's name. By default it is derived from what it runs."),
)
forks_option = partial(option, type=click.IntRange(1, 1000), help="The number of hosts to work on in parallel.")


def refused_option(message: str, *names: str) -> Callable[[Command], Command]:
    """Return a hidden option for a flag of Ansible's that Troupe lacks, so that its error can say what to do."""

    def refuse(_: click.Context, __: click.Parameter, given: str | None) -> None:
        if given:
            raise click.UsageError(message)

    hidden = partial(option, is_flag=False, flag_value="given", hidden=True, expose_value=False, is_eager=True)
    return hidden(*names, callback=refuse)


def job_flags(command: Command) -> Command:
    for names, instead in CREDENTIAL_FLAGS.items():
        message = f"credentials come from a Secret labelled troupe.run/use=job: use {instead} NAME"
        command = refused_option(message, *names)(command)
    for add in reversed((*JOB_FLAGS, timing_flags)):
        command = add(command)
    return command


def has_source(flags: dict[str, Any]) -> bool:
    """Return whether the flags name a source. Refuse flags that contradict each other or lack one."""
    if len(given := [name for name in ("git", "project", "project_ref") if flags[name]]) > 1:
        raise click.UsageError(f"give --{given[0]} or --{given[1].replace('_', '-')}, not both")
    if flags["git_secret"] and not flags["git"]:
        raise click.UsageError("--git-secret needs --git")
    if flags["ref"] and not (flags["git"] or flags["project_ref"]):
        raise click.UsageError("--ref needs --git or --project-ref")
    if flags["directory"] and not given:
        raise click.UsageError("--directory needs --git, --project or --project-ref")
    return bool(given)


def submit(bodies: list[Body], flags: dict[str, Any], create: Callable[[Session], Awaitable[int]]) -> None:
    """Print the Job for a dry run, which needs no cluster. Otherwise connect, and exit with the code from `create`."""
    from troupe_cli.inventory_flags import check_inventories_exist

    async def check_and_create(session: Session) -> int:
        await check_inventories_exist(session, flags)
        return await create(session)

    bodies[0]["spec"] |= timing_spec(flags)
    namespace = click.get_current_context().meta.get("troupe.namespace")
    if namespace and (declared := bodies[0]["metadata"].setdefault("namespace", namespace)) != namespace:
        raise CommandError(f"the manifest is for the namespace '{declared}', not '{namespace}'")
    if flags["dry_run"]:
        print_manifests(bodies, flags["output"])
    else:
        run_and_exit(check_and_create)
