"""`troupe run`, `rerun` and `trigger`: the commands that create a Job, or a Launch, and follow it to its end."""

import sys
from pathlib import Path
from typing import Any

import click

from troupe_cli import options
from troupe_cli.commands.job_flags import forks_option, has_source, job_flags, submit
from troupe_cli.commands.start import Body, start, start_flags
from troupe_cli.commands.timing import timing_flags, timing_spec
from troupe_cli.errors import CommandError
from troupe_cli.options import Session, get_target, with_session
from troupe_cli.terminal import print_stderr


@click.command("run")
@click.argument("playbooks", nargs=-1, metavar="[PLAYBOOK]...", type=click.Path())
@click.option("-f", "--filename", type=click.Path(allow_dash=True), help="A Job's manifest, in place of a playbook.")
@click.option("--template-vars", is_flag=True, help="Evaluate Jinja in the extra vars; by default it is literal.")
@click.option("-t", "--tags", multiple=True, help="Only tasks with these tags.")
@click.option("--skip-tags", multiple=True, help="Skip tasks with these tags.")
@click.option("--start-at-task", metavar="NAME", help="Start at the task with this name.")
@forks_option("--forks")
@click.option("-u", "--user", help="Log in as this user, unless the SSH Secret names one.")
@job_flags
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
    if (has_source(flags) or flags["inventory"]) and filename:
        raise click.UsageError("with -f, the source and the inventory come from the manifest")
    if playbooks:
        bodies = manifests.build_job(playbooks, flags)
    else:
        text = sys.stdin.read() if filename == "-" else local_files.read_text(Path(str(filename)))
        bodies = [manifests.apply_flags(manifests.parse_job(text, str(filename)), flags)]
    submit(bodies, flags, lambda session: start(session, bodies, flags))


@click.command()
@options.target_argument
@click.option("--failed", is_flag=True, help="Only the hosts that have not succeeded.")
@click.option("--unknown", is_flag=True, help="With --failed, also the hosts whose result was lost.")
@click.option("--resume", is_flag=True, help="Only the steps of a Launch that have not succeeded, on all their hosts.")
@click.option("--latest", is_flag=True, help="With --resume, run the steps that are left at the newest commit.")
@click.option("--name", help="The name of the new Job or Launch. By default it is generated.")
@options.from_file_option
@timing_flags
@start_flags
@with_session
async def rerun(session: Session, target: str, failed: bool, unknown: bool, resume: bool, **flags: Any) -> int:
    """Run a finished Job again at the same commit, or a Launch with the same parameters."""
    from troupe_cli.launches.templates import build_launch_rerun
    from troupe_core.api.launch import Launch
    from troupe_core.client.rerun import build_rerun, check_repeatable, describe_hosts, unfinished_hosts

    files, latest, timing = flags["files"], flags["latest"], timing_spec(flags)
    if latest and not resume:
        raise click.UsageError("--latest needs --resume; without either, a Launch starts over at the newest commit")
    if unknown and not failed:
        raise click.UsageError("--unknown needs --failed")
    if isinstance(found := await get_target(session, target), Launch):
        if unknown:
            raise click.UsageError("--unknown is for a Job; for a Launch, --resume runs all hosts of a failed step")
        launch = await build_launch_rerun(
            session, found, files, resume=resume or failed, failed_hosts_only=failed, latest=latest, name=flags["name"]
        )
        return await start(session, [_with_timing(launch, found.body, timing)], flags)
    if resume or files:
        raise click.UsageError("--resume and --from-file are for a Launch; a Job takes --failed")
    check_repeatable(found)
    if hosts := await unfinished_hosts(session, found, with_unknown=unknown) if failed else None:
        print_stderr(f"the rerun {describe_hosts(hosts)}")
    copy = await build_rerun(session, found, hosts, flags["name"])
    kept = [one["name"] for one in copy["spec"].get("dependsOn", [])]
    if gone := [one.name for one in found.spec.depends_on or [] if one.name not in kept]:
        print_stderr(f"no longer waits for {', '.join(gone)}, and keeps the outputs that {found.name} got")
    return await start(session, [_with_timing(copy, found.body, timing)], flags)


def _with_timing(copy: Body, earlier: Body, timing: Body) -> Body:
    """Adds the timing flags to a rerun's manifest, and says what became of the earlier start time and override."""
    from troupe_core.client.rerun import describe_timing

    spec = copy["spec"] | timing
    for note in describe_timing(earlier["spec"], spec):
        print_stderr(note)
    return copy | {"spec": spec}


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
