"""Prints the answers of `troupe history` and `troupe hosts` as text, JSON or CSV."""

import json
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from troupe_cli import render
from troupe_cli.terminal import colourize, print_line, write
from troupe_core.protocol.history import Entry, HostEntry, TaskEntry
from troupe_core.values.phrases import and_more
from troupe_core.values.spreadsheets import format_csv

# The CSV of a host has these columns of an entry before those of a task, and the newer ones after them.
NEWER_COLUMNS = ("names_verified", "approved_by", "namespace")
ENTRY_COLUMNS = [name for name in Entry.__annotations__ if name not in ("tasks", *NEWER_COLUMNS)]
# This maps each field of a task to its CSV column. `result` is already the column of the host's result.
TASK_COLUMNS = {name: name for name in TaskEntry.__annotations__} | {"result": "task_result"}
COLOURS = {"ok": "green", "changed": "yellow", "would change": "blue", "failed": "red", "unreachable": "red"}
# Early releases did not record a Job's mode.
MODE_LABELS = {"apply": None, "check": "check mode", "preview": "preview", None: "perhaps in check mode"}


def print_entries(entries: list[Entry], output: str | None, *, with_tasks: bool) -> None:
    """Prints finished Jobs and Launches. `with_tasks` says that the entries are about one host, and have its tasks."""
    if output == "json":
        print_line(json.dumps(entries, indent=2))
    elif output:
        rows = (row for entry in entries for row in _split_by_task(entry))
        _print_csv([*ENTRY_COLUMNS, *TASK_COLUMNS.values(), *NEWER_COLUMNS], rows)
    elif with_tasks:
        for entry in entries:
            _print_entry_with_tasks(entry)
    else:
        header = "ENDED", "NAME", "PHASE", "BY", "RAN", "HOSTS", "CHANGED", "FAILED"
        if "namespace" in entries[0]:
            render.print_table(("NAMESPACE", *header), ((one["namespace"], *_format_entry(one)) for one in entries))
        else:
            render.print_table(header, map(_format_entry, entries))


def print_hosts(hosts: list[HostEntry], output: str | None) -> None:
    if output == "json":
        print_line(json.dumps(hosts, indent=2))
    elif output:
        _print_csv([*HostEntry.__annotations__], hosts)
    else:
        header = "HOST", "RESULT", "JOB", "LAST RUN", "LAST SUCCESS", "LAST CHANGE", "DRIFTED", "SYSTEM"
        render.print_table(header, map(_format_host, hosts))


def _print_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    write(format_csv([columns, *(map(row.get, columns) for row in rows)]))


def _split_by_task(entry: Entry) -> list[Mapping[str, object]]:
    """Returns one CSV row for each of the entry's tasks. An entry without tasks still gets a row."""
    tasks = [{TASK_COLUMNS[name]: value for name, value in task.items()} for task in entry["tasks"]]
    return [{**entry, **task, "approved_by": ", ".join(entry.get("approved_by", []))} for task in tasks or [{}]]


def _format_end(entry: Entry) -> str | None:
    return render.format_time(datetime.fromisoformat(entry["ended"]))


def _format_age(time: str | None) -> str | None:
    return f"{render.format_elapsed(datetime.fromisoformat(time))} ago" if time else None


def _format_name(entry: Entry) -> str:
    return f"launch/{entry['name']}" if entry["kind"] == "launch" else entry["name"]


def _format_user(entry: Entry) -> str | None:
    return entry["by"] and entry["by"] + (" (unverified)" if entry["names_verified"] is False else "")


def _format_entry(entry: Entry) -> Sequence[object]:
    name, by = _format_name(entry), _format_user(entry)
    phase, ran = render.format_phase(entry["phase"]), entry["template"] or entry["playbook"]
    return _format_end(entry), name, phase, by, ran, entry["hosts"], _format_changes(entry), entry["failed"]


def _format_changes(entry: Entry) -> str:
    if entry["mode"] in ("check", "preview"):
        return f"{entry['would_change']} would ({entry['mode']})"
    return "?" if entry["kind"] == "job" and not entry["mode"] else str(entry["changed"])


def _print_entry_with_tasks(entry: Entry) -> None:
    details = (
        entry["by"] and f"by {_format_user(entry)}",
        f"approved by {' and '.join(entry['approved_by'])}" if entry.get("approved_by") else None,
        entry["template"] or entry["playbook"],
        entry["revision"] and f"at {' and '.join(commit[:12] for commit in entry['revision'].split())}",
        MODE_LABELS[entry["mode"]],
    )
    name, result = colourize(_format_name(entry), "bold"), colourize(entry["result"], COLOURS.get(entry["result"]))
    cells = entry.get("namespace"), _format_end(entry), name, result, ", ".join(filter(None, details))
    print_line("   ".join(filter(None, cells)))
    job = entry["name"]
    for task in entry["tasks"]:
        if task["job"] != job:
            print_line(colourize(f"  in the Job {(job := task['job'])}:", "dim"))
        print_line(f"    {_format_task(task)}")
        if task["diff"]:
            print_line(textwrap.indent(task["diff"].strip("\n"), " " * 8))
    if entry["message"] and entry["result"] != "ok":
        print_line(f"    message: {entry['message']}")


def _format_task(task: TaskEntry) -> str:
    where = ", ".join(filter(None, (task["module"], task["file"] and f"{task['file']}:{task['line']}")))
    name = " ".join((task["task"] or "").split())
    return f"{colourize(task['result'], COLOURS[task['result']])}: {name}" + (f" ({where})" if where else "")


def _format_host(host: HostEntry) -> Sequence[object]:
    result = colourize(host["last_result"], COLOURS.get(host["last_result"]))
    if host["failures"] > 1:
        result += f" ({host['failures']} failures in a row)"
    ages = map(_format_age, (host["last_run"], host["last_success"], host["last_change"]))
    drift = _format_age(host["drifted"])
    if checks := (host["drift_jobs"] or "").split():
        drift = f"{drift}, in {and_more(checks[0], len(checks))}"
    return host["host"], result, host["last_job"], *ages, drift, host["system"]
