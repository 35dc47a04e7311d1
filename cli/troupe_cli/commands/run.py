"""`troupe run`, `rerun` and `trigger`: the commands that create a Job, or a Launch, and follow it to its end."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from troupe_cli import options
from troupe_cli.commands.start import print_manifests, start, start_flags
from troupe_cli.errors import CommandError
from troupe_cli.options import Command, Duration, Session, complete_names, get_target, run_and_exit, with_session
from troupe_cli.terminal import print_stderr

PROJECT_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
# ansible-playbook's flags for credentials, each with the flag to use instead. A Job takes credentials only from
# Secrets.
CREDENTIAL_FLAGS = {
    ("--private-key", "--key-file", "-k", "--ask-pass"): "--ssh-secret",
    ("-K", "--ask-become-pass", "--become-password-file"): "--become-secret",
    ("-J", "--ask-vault-pass", "--vault-password-file", "--vault-id"): "--vault-secret",
}


def _refuse_credential(instead: str, _: click.Context, __: click.Parameter, given: str | None) -> None:
    if given:
        raise click.UsageError(f"credentials come from a Secret labelled troupe.run/use=job: use {instead} NAME")


def _refuse_credential_flags(command: Command) -> Command:
    """Add ansible-playbook's credential flags as hidden options, so that their error can say what to use instead."""
    option = partial(click.option, is_flag=False, flag_value="given", hidden=True, expose_value=False, is_eager=True)
    for names, instead in CREDENTIAL_FLAGS.items():
        command = option(*names, callback=partial(_refuse_credential, instead))(command)
    return command


@click.command("run")
@click.argument("playbooks", nargs=-1, metavar="[PLAYBOOK]...", type=click.Path())
@click.option("-f", "--filename", type=click.Path(allow_dash=True), help="A Job's manifest, in place of a playbook.")
@click.option("-i", "--inventory", multiple=True, type=click.Path(), help="An inventory, or hosts as in a,b.")
@click.option("-e", "--extra-vars", multiple=True, metavar="VARS", help="KEY=VALUE, JSON or @FILE. Not for secrets.")
@click.option("--template-vars", is_flag=True, help="Evaluate Jinja in the extra vars; by default it is literal.")
@click.option("-l", "--limit", metavar="PATTERN", help="Only these hosts.")
@click.option("-t", "--tags", multiple=True, help="Only tasks with these tags.")
@click.option("--skip-tags", multiple=True, help="Skip tasks with these tags.")
@click.option("--start-at-task", metavar="NAME", help="Start at the task with this name.")
@click.option("-C", "--check", is_flag=True, help="Predict changes without making them.")
@click.option("-D", "--diff", is_flag=True, help="Show the differences in changed files.")
@click.option("-v", "--verbose", count=True, help="More output; repeat for more.")
@click.option("--forks", type=click.IntRange(1, 1000), help="The number of hosts to work on in parallel.")
@click.option("--accelerate", is_flag=True, help="Run modules through Mitogen.")
@click.option("-u", "--user", help="Log in as this user, unless the SSH Secret names one.")
@click.option("-c", "--connection", help="The connection plugin.")
@click.option("-b", "--become", is_flag=True, help="Escalate privileges.")
@click.option("--become-user", help="The user to become.")
@click.option("--become-method", help="How to become that user.")
@click.option("--project", type=PROJECT_FOLDER, help="Send this folder, up to 1 MiB, without hidden files.")
@click.option("--git", metavar="URL", help="Take the playbook and inventories from this repository.")
@click.option("--ref", help="The repository's branch, tag or commit.")
@click.option("--directory", metavar="FOLDER", help="Run in this folder of the repository or project.")
@click.option("--git-secret", metavar="SECRET", help="The login for the repository.")
@click.option("--ssh-secret", metavar="SECRET", help="The login for the hosts.")
@click.option("--become-secret", metavar="SECRET", help="The password for privilege escalation.")
@click.option("--vault-secret", metavar="SECRET", multiple=True, help="A vault password.")
@click.option("--vars-secret", metavar="SECRET", multiple=True, help="Each key becomes a masked variable.")
@click.option("--env", metavar="NAME=VALUE", multiple=True, help="An environment variable. Not for secrets.")
@click.option("--env-secret", metavar="SECRET", multiple=True, help="Each key becomes a masked environment variable.")
@click.option("--files-secret", metavar="SECRET", multiple=True, help="Each key becomes $TROUPE_FILES/SECRET/KEY.")
@click.option("--fact-cache", metavar="NAME", help="Start with the facts gathered under this name, and add to them.")
@click.option("--runner", metavar="[NAMESPACE/]NAME", shell_complete=complete_names("runners"), help="Where to run.")
@click.option("--lock", multiple=True, metavar="NAME", help="Hold this lock, so that no other Job with it runs.")
@click.option("--priority", type=int, help="Jobs with a higher priority start first.")
@click.option("--job-timeout", type=click.IntRange(1), metavar="SECONDS", help="End the Job after this long.")
@click.option("--ttl", type=Duration(), help="Delete the Job this long after it ends, as in 7d. History keeps it.")
@click.option("--name", help="The Job's name. By default it is derived from the playbook's.")
@_refuse_credential_flags
@start_flags
@options.cluster_flags
def command(playbooks: tuple[str, ...], filename: str | None, **flags: Any) -> None:
    """Run playbooks and stream their output.

    Exits with 0 if the Job succeeds, 3 if it fails, 4 if it is aborted and 5 if it is abandoned.
    Ctrl-C and SIGTERM detach, unless --abort-on-exit is given.
    With -o, the output goes to stderr and the finished Job, with status.outputs, to stdout.
    """
    from troupe_cli import local_files, manifests

    # In ansible-playbook, `-f 5` sets the forks, so accept that too.
    if playbooks and filename and filename.isdigit():
        flags["forks"], filename = int(filename), None
    if bool(playbooks) == bool(filename):
        raise click.UsageError("give a playbook, or -f and a manifest")
    if filename and any(flags[name] for name in ("inventory", "git", "project", "directory")):
        raise click.UsageError("with -f, the source and the inventory come from the manifest")
    if flags["git"] and flags["project"]:
        raise click.UsageError("give --git or --project, not both")
    if (flags["ref"] or flags["git_secret"]) and not flags["git"]:
        raise click.UsageError("--ref and --git-secret need --git")
    if flags["directory"] and not (flags["git"] or flags["project"]):
        raise click.UsageError("--directory needs --git or --project")
    if playbooks:
        bodies = manifests.build_job(playbooks, flags)
    else:
        text = sys.stdin.read() if filename == "-" else local_files.read_text(Path(str(filename)))
        bodies = [manifests.apply_flags(manifests.parse_job(text, str(filename)), flags)]
    namespace = click.get_current_context().meta.get("troupe.namespace")
    if namespace and (declared := bodies[0]["metadata"].setdefault("namespace", namespace)) != namespace:
        raise CommandError(f"the manifest is for the namespace '{declared}', not '{namespace}'")
    # A dry run does not connect, so it works without a cluster.
    if flags["dry_run"]:
        print_manifests(bodies, flags["output"])
    else:
        run_and_exit(lambda session: start(session, bodies, flags))


@click.command()
@options.target_argument
@click.option("--failed", is_flag=True, help="Only the hosts that have not succeeded.")
@click.option("--unknown", is_flag=True, help="With --failed, also the hosts whose result was lost.")
@click.option("--resume", is_flag=True, help="Only the steps of a Launch that have not succeeded, on all their hosts.")
@options.from_file_option
@start_flags
@with_session
async def rerun(session: Session, target: str, failed: bool, unknown: bool, resume: bool, **flags: Any) -> int:
    """Run a finished Job again at the same commit, or a Launch with the same parameters."""
    from troupe_cli.launches.templates import build_launch_rerun
    from troupe_core.api.launch import Launch
    from troupe_core.client.rerun import build_rerun, check_repeatable, describe_hosts, unfinished_hosts

    files = flags["files"]
    if unknown and not failed:
        raise click.UsageError("--unknown needs --failed")
    if isinstance(found := await get_target(session, target), Launch):
        if unknown:
            raise click.UsageError("--unknown is for a Job; for a Launch, --resume runs all hosts of a failed step")
        launch = await build_launch_rerun(session, found, files, resume=resume or failed, failed_hosts_only=failed)
        return await start(session, [launch], flags)
    if resume or files:
        raise click.UsageError("--resume and --from-file are for a Launch; a Job takes --failed")
    check_repeatable(found)
    if hosts := await unfinished_hosts(session, found, with_unknown=unknown) if failed else None:
        print_stderr(f"the rerun {describe_hosts(hosts)}")
    copy = await build_rerun(session, found, hosts)
    kept = [one["name"] for one in copy["spec"].get("dependsOn", [])]
    if gone := [one.name for one in found.spec.depends_on or [] if one.name not in kept]:
        print_stderr(f"no longer waits for {', '.join(gone)}, and keeps the outputs that {found.name} got")
    return await start(session, [copy], flags)


@click.command()
@options.name_argument("cronjob")
@start_flags
@with_session
async def trigger(session: Session, cronjob: str, **flags: Any) -> int:
    """Run a CronJob now."""
    from troupe_cli.launches.templates import wait_for_template
    from troupe_core.api.cronjob import CronJob
    from troupe_core.launching.parameters import check_scheduled

    found = await session.get(CronJob, cronjob)
    if found.why_not_trigger and not flags["dry_run"]:
        raise CommandError(found.why_not_trigger)
    if launch := found.spec.launch:
        check_scheduled(await wait_for_template(session, launch.template_ref.name), launch.parameters or {})
    # A Launch must name its user in the spec. A Job gets the user's name later, as it is created.
    by = await session.get_username() if found.spec.launch else None
    return await start(session, [found.new_child({"generateName": f"{cronjob[:50]}-now-"}, by)], flags)
