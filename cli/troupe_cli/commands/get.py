"""`troupe get`."""

import json
import shutil
import sys
from typing import TYPE_CHECKING, Any

import click

from troupe_cli import render
from troupe_cli.options import completing, everywhere_option, output_option, plain_name, selector_option, with_session
from troupe_cli.terminal import note, paint, say

if TYPE_CHECKING:
    from troupe_cli.session import Session

Body = dict[str, Any]
HOSTS_SHOWN = 50
RESULT_COLOURS = {
    "failed": "red",
    "unreachable": "red",
    "interrupted": "yellow",
    "incomplete": "yellow",
    "running": "blue",
    "untouched": "dim",
    "pending": "dim",
    "ok": "green",
}
COUNTS = ("ok", "changed", "failed", "unreachable", "skipped", "rescued", "ignored")
HOST_COUNTS = ("total", *COUNTS[:4], "interrupted", "incomplete", "untouched")


@click.command("get")
@click.argument("job", required=False, callback=plain_name, shell_complete=completing("jobs"))
@click.option("--all-hosts", is_flag=True, help=f"List more than {HOSTS_SHOWN} hosts.")
@everywhere_option
@selector_option
@output_option
@with_session
async def command(
    session: "Session", job: str | None, all_hosts: bool, all_namespaces: bool, selector: str | None, output: str | None
) -> None:
    """List Jobs, or show one with its hosts."""
    from troupe_cli import logs
    from troupe_core.kube.client import ApiError

    if not job:
        found = await session.list("jobs", everywhere=all_namespaces, selector=selector)
        found.sort(key=lambda one: one["metadata"]["creationTimestamp"])
        render.resources(found, output) if output else _list(found, session.namespace, everywhere=all_namespaces)
        return
    one = await session.get("jobs", job)
    hosts = []
    if "startTime" in one["status"] or "hosts" in one["status"]:
        try:
            hosts = await logs.hosts(session, one)
        except ApiError as error:
            note(f"no host results: {error}")
    if output:
        render.resource(one | ({"hosts": hosts} if hosts else {}), output)
        return
    _describe(one)
    if hosts:
        _hosts(hosts, None if all_hosts else HOSTS_SHOWN)


def _list(jobs: list[Body], namespace: str, *, everywhere: bool) -> None:
    if not jobs:
        note("no Jobs" + ("" if everywhere else f" in the namespace '{namespace}'"))
        return
    room = max(shutil.get_terminal_size().columns - 75, 30) if sys.stdout.isatty() else None
    rows = []
    for job in jobs:
        metadata, status = job["metadata"], job["status"]
        hosts, message = status.get("hosts"), status.get("message", "")
        row = (
            *(metadata["namespace"], metadata["name"], render.phase(status.get("phase")), status.get("runner")),
            hosts and f"{hosts['ok']}/{hosts['total']}",
            render.span(status.get("startTime"), status.get("completionTime")),
            render.span(metadata["creationTimestamp"]),
            f"{message[: room - 3]}..." if room and len(message) > room else message,
        )
        rows.append(row[not everywhere :])
    render.table(
        ("NAMESPACE", "NAME", "PHASE", "RUNNER", "HOSTS", "DURATION", "AGE", "MESSAGE")[not everywhere :], rows
    )


def _describe(job: Body) -> None:
    status, git = job["status"], job["spec"].get("source", {}).get("git")
    slices, hosts, playbook = status.get("slices"), status.get("hosts"), job["spec"]["playbook"]
    facts = {
        "Name": f"{job['metadata']['namespace']}/{job['metadata']['name']}",
        "Phase": render.phase(status.get("phase")),
        "Message": status.get("message", "no operator has seen it yet"),
        "Playbook": playbook.get("path") or ", ".join(playbook.get("paths", ["inline"])),
        "Source": git and f"{git['url']} at {status.get('revision') or git.get('ref', 'HEAD')}",
        "Runner": status.get("runner"),
        "Started": status.get("startTime"),
        "Duration": render.span(status.get("startTime"), status.get("completionTime")),
        "Slices": slices and f"{render.bar(slices['succeeded'], slices['total'])}, {slices['running']} running",
        "Hosts": hosts and ", ".join(f"{hosts[name]} {name}" for name in HOST_COUNTS if name in hosts),
        "Outputs": status.get("outputs") and json.dumps(status["outputs"]),
    }
    render.table((), ((f"{name}:", value) for name, value in facts.items() if value))
    if runs := status.get("runs"):
        say()
        whole = "slices" not in job["spec"]
        rows = (
            (
                run.get("slice") or "hosts",
                run["attempt"],
                render.phase(run["phase"]),
                run["replica"],
                run["startTime"],
                render.span(run["startTime"], run.get("completionTime")),
            )
            for run in runs
        )
        render.table(
            ("SLICE", "ATTEMPT", "PHASE", "REPLICA", "STARTED", "DURATION")[whole:], (row[whole:] for row in rows)
        )


def _hosts(hosts: list[Body], most: int | None) -> None:
    hosts.sort(key=lambda host: list(RESULT_COLOURS).index(host["result"]))
    say()
    rows = (
        (host["host"], paint(host["result"], RESULT_COLOURS[host["result"]]), *(host[name] for name in COUNTS))
        for host in hosts[:most]
    )
    render.table(("HOST", "RESULT", *map(str.upper, COUNTS)), rows)
    if most and len(hosts) > most:
        say(f"and {len(hosts) - most} more; --all-hosts lists them")
    if stopped := [
        host for host in hosts[:most] if host["result"] != "ok" and (host.get("task") or host.get("message"))
    ]:
        say()
    for host in stopped:
        say(f"{host['host']}: {_where(host)}")


def _where(host: Body) -> str:
    verb = {
        "failed": "failed at",
        "unreachable": "unreachable at",
        "incomplete": "stopped after",
        "pending": "waits after",
    }
    place = f" ({host['file']}:{host['line']})" if host["file"] else ""
    task = host["task"] and f"{verb.get(host['result'], host['result'] + ' at')} '{host['task']}'{place}"
    return ": ".join(filter(None, (task, host["message"])))
