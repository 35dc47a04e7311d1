"""`troupe get`, which lists Jobs, or describes one Job, Launch, Project, Inventory, CronJob or MaintenanceWindow.

A Job's status has only counts of hosts, so the result of each host is fetched from the operator's log port.
"""

import json
from typing import TYPE_CHECKING, Final

import click

from troupe_cli import render, waves
from troupe_cli.options import (
    all_namespaces_option,
    complete_target,
    get_target_or_archived,
    output_option,
    selector_option,
    split_name,
    with_session,
)
from troupe_cli.terminal import colourize, print_line, print_stderr
from troupe_core.api.states import Reason, Result
from troupe_core.protocol.log_pages import HostRow
from troupe_core.values.local_time import format_local_time

if TYPE_CHECKING:
    from troupe_core.api.job import Job
    from troupe_core.client.session import Session

HOSTS_SHOWN = 50
RESULT_COLOURS: dict[str, str] = {
    **dict.fromkeys((Result.FAILED, Result.UNREACHABLE), "red"),
    **dict.fromkeys((Result.INTERRUPTED, Result.INCOMPLETE), "yellow"),
    **dict.fromkeys((Result.UNTOUCHED, Result.PENDING), "dim"),
    Result.RUNNING: "blue",
    Result.OK: "green",
}
# These hosts stopped after their last task. For any other result, the text is as in "failed at".
LAST_TASK_PHRASES: dict[str, str] = {Result.INCOMPLETE: "stopped after", Result.PENDING: "waits after"}
COUNTS: Final = ("ok", "changed", "failed", "unreachable", "skipped", "rescued", "ignored")


@click.command("get")
@click.argument("target", required=False, metavar="[JOB|KIND/NAME]", shell_complete=complete_target)
@click.option("--all-hosts", is_flag=True, help=f"List all hosts, not only the first {HOSTS_SHOWN}.")
@click.option("--profile", is_flag=True, help="List the Job's slowest tasks and hosts.")
@all_namespaces_option
@selector_option
@output_option
@with_session
async def command(
    session: "Session",
    target: str | None,
    all_hosts: bool,
    profile: bool,
    all_namespaces: bool,
    selector: str | None,
    output: str | None,
) -> None:
    """List Jobs, or show a Job with its hosts or a Launch with its steps.

    KIND is launch, project, inventory, cronjob or maintenancewindow.
    If a Job or Launch waits or has not succeeded, the last lines say why, and what to do.
    """
    from troupe_cli import advice, describe, job_profile
    from troupe_cli.launches import display
    from troupe_core.api.job import Job
    from troupe_core.client import logs
    from troupe_core.kube.client import ApiError

    if profile and not target:
        raise click.UsageError("--profile needs a Job")
    if not target:
        found = await session.list(Job, everywhere=all_namespaces, selector=selector)
        found.sort(key=lambda one: one.metadata.creation_timestamp)
        if output:
            render.print_resources([one.body for one in found], output)
        else:
            _print_jobs(found, session.namespace, everywhere=all_namespaces)
        return
    kind, name = split_name(target)
    if kind and kind in describe.KINDS:
        if profile:
            raise click.UsageError("--profile is for a Job")
        other = await session.get(kind, name)
        render.print_resource(other.body, output) if output else describe.describe(other)
        return
    if not isinstance(one := await get_target_or_archived(session, target), Job):
        if profile:
            raise click.UsageError(f"--profile is for a Job; troupe get {target} lists the Jobs of its steps")
        if output:
            render.print_resource(one.body, output)
        else:
            display.describe(one)
            advice.print_advice(one)
        return
    if profile:
        await job_profile.print_profile(session, one, output)
        return
    hosts = []
    if one.status.start_time or one.status.hosts:
        try:
            hosts = await logs.hosts(session, one)
        except ApiError as error:
            print_stderr(f"no host results: {error}")
    if output:
        render.print_resource(one.body | ({"hosts": hosts} if hosts else {}), output)
        return
    _describe_job(one)
    if hosts:
        _print_hosts(hosts, None if all_hosts else HOSTS_SHOWN)
    advice.print_advice(one)


def _print_jobs(jobs: "list[Job]", namespace: str, *, everywhere: bool) -> None:
    if not jobs:
        print_stderr("no Jobs" + ("" if everywhere else f" in the namespace '{namespace}'"))
        return
    rows = []
    for job in jobs:
        status = job.status
        row = (
            *(job.namespace, job.name, render.format_phase(status.phase), status.runner),
            status.hosts and f"{status.hosts.ok}/{status.hosts.total}",
            render.format_elapsed(status.start_time, status.completion_time),
            render.format_elapsed(job.metadata.creation_timestamp),
            render.fit_to_terminal(_summarize(job), beside=75),
        )
        # The NAMESPACE column is only shown with --all-namespaces.
        rows.append(row[not everywhere :])
    header = "NAMESPACE", "NAME", "PHASE", "RUNNER", "HOSTS", "DURATION", "AGE", "MESSAGE"
    render.print_table(header[not everywhere :], rows)


def _summarize(job: "Job") -> str | None:
    """Return the text for the MESSAGE column. A narrow terminal cuts it off, so what matters most comes first."""
    progress, hold = job.status.progress, job.status.hold
    if progress and job.status.reason == Reason.RUNNING:
        return f"{progress.done}/{progress.total} hosts have finished '{progress.task}'"
    if hold and hold.until:
        cause = f"the MaintenanceWindow '{hold.window}'" if hold.window else "its startAt"
        return f"held until {format_local_time(hold.until)} by {cause}"
    return job.status.message


def _describe_job(job: "Job") -> None:
    from troupe_core.api.job import playbook_name
    from troupe_core.client.origins import inventories_of
    from troupe_core.launching.definitions import resolved_job

    status, playbook, source = job.status, job.body["spec"]["playbook"], resolved_job(job).spec.source
    git, inventories = source and source.git, inventories_of(job).items()
    slices, hosts = status.slices, status.hosts
    facts = {
        "Name": job.key,
        "Phase": render.format_phase(status.phase),
        "Message": render.NO_STATUS_YET if status.message is None else status.message,
        "Held until": status.hold and status.hold.until and format_local_time(status.hold.until),
        "Launch": job.launch and job.launch.name,
        **render.user_fields(job),
        "Parameters": job.spec.parameters and json.dumps(job.spec.parameters),
        "Playbook": playbook_name(playbook),
        "Project": job.spec.project_ref and job.spec.project_ref.name,
        "Source": git and f"{git.url} at {status.revision or git.ref or 'HEAD'}",
        "Inventories": ", ".join(f"{name} at {commit}" if commit else name for name, commit in inventories),
        "Runner": status.runner,
        "Ansible": status.ansible,
        "Start at": job.spec.start_at and format_local_time(job.spec.start_at),
        "Windows": job.spec.override_windows and colourize("overridden, so none holds this Job", "yellow"),
        "Started": render.format_time(status.start_time),
        "Duration": render.format_elapsed(status.start_time, status.completion_time),
        "Play": (progress := status.progress) and progress.play,
        "Task": progress and progress.task,
        "Hosts done": progress and render.format_progress_bar(progress.done, max(progress.total, 1)),
        "Slices": slices and f"{render.format_progress_bar(slices.succeeded, slices.total)}, {slices.running} running",
        **(waves.rollout_fields(status.rollout) if status.rollout else {}),
        "Hosts": hosts and ", ".join(f"{count} {name}" for name, count in hosts.wire().items()),
        "Outputs": status.outputs and json.dumps(status.outputs),
    }
    render.print_fields(facts)
    if status.rollout:
        print_line()
        waves.print_waves(status.rollout)
    if status.runs:
        print_line()
        # The SLICE column is only shown for a Job whose hosts are split into slices.
        is_unsliced = job.spec.slices is None
        rows = (
            (
                *(run.slice or "hosts", run.attempt, render.format_phase(run.phase), run.replica),
                *(render.format_time(run.start_time), render.format_elapsed(run.start_time, run.completion_time)),
            )
            for run in status.runs
        )
        header = "SLICE", "ATTEMPT", "PHASE", "REPLICA", "STARTED", "DURATION"
        render.print_table(header[is_unsliced:], (row[is_unsliced:] for row in rows))


def _print_hosts(hosts: list[HostRow], limit: int | None) -> None:
    """Print a table of host results, worst first, and then where each unsuccessful host stopped."""
    hosts.sort(key=lambda host: list(Result).index(Result(host["result"])))
    print_line()
    rows = (
        (host["host"], colourize(host["result"], RESULT_COLOURS[host["result"]]), *(host[name] for name in COUNTS))
        for host in hosts[:limit]
    )
    render.print_table(("HOST", "RESULT", *map(str.upper, COUNTS)), rows)
    if limit and len(hosts) > limit:
        print_line(f"and {len(hosts) - limit} more; --all-hosts lists them")
    not_ok = (host for host in hosts[:limit] if host["result"] != Result.OK)
    if stopped := [host for host in not_ok if host.get("task") or host.get("message")]:
        print_line()
    for host in stopped:
        print_line(f"{host['host']}: {_format_last_task(host)}")


def _format_last_task(host: HostRow) -> str:
    place = f" ({host['file']}:{host['line']})" if host["file"] else ""
    phrase = LAST_TASK_PHRASES.get(host["result"], f"{host['result']} at")
    return ": ".join(filter(None, (host["task"] and f"{phrase} '{host['task']}'{place}", host["message"])))
