"""An archive's entries and hosts as text, JSON or CSV."""

import csv
import io
import json
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from troupe_cli import render
from troupe_cli.terminal import paint, say, write
from troupe_core.protocol.history import Entry, HostEntry, TaskEntry
from troupe_core.values.wording import and_more

OF_HOST = ("result", "message", "tasks")
TASK_COLUMNS = {
    "task": "task",
    "result": "task_result",
    "module": "module",
    "file": "file",
    "line": "line",
    "diff": "diff",
}
COLOURS = {"ok": "green", "changed": "yellow", "would change": "blue", "failed": "red", "unreachable": "red"}


def _cell(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and (
        value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    )
    return f"'{value}" if is_formula else value


def _csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    # Quoted, so that a spreadsheet which splits at semicolons finds no new cell within one.
    writer = csv.writer(text := io.StringIO(), lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([columns, *([_cell(row.get(name)) for name in columns] for row in rows)])
    write(text.getvalue())


def _moment(text: str | None) -> str | None:
    return render.moment(datetime.fromisoformat(text)) if text else None


def _ago(text: str | None) -> str | None:
    return f"{render.span(datetime.fromisoformat(text))} ago" if text else None


def _name(entry: Entry) -> str:
    return f"launch/{entry['name']}" if entry["kind"] == "launch" else entry["name"]


def entries(found: list[Entry], output: str | None, *, with_tasks: bool) -> None:
    columns = [name for name in Entry.__annotations__ if name not in OF_HOST]
    if output == "json":
        say(json.dumps(found, indent=2))
    elif output and with_tasks:
        rows = (row for entry in found for row in _task_rows(entry))
        _csv([*columns, "result", "message", *TASK_COLUMNS.values()], rows)
    elif output:
        _csv(columns, found)
    elif with_tasks:
        for entry in found:
            _of_host(entry)
    else:
        table = (
            (
                *(
                    _moment(one["ended"]),
                    _name(one),
                    render.phase(one["phase"]),
                    one["by"],
                    one["template"] or one["playbook"],
                ),
                *(one["hosts"], _changes(one), one["failed"]),
            )
            for one in found
        )
        render.table(("ENDED", "NAME", "PHASE", "BY", "RAN", "HOSTS", "CHANGED", "FAILED"), table)


def _task_rows(entry: Entry) -> list[Mapping[str, object]]:
    return [{**entry, **{TASK_COLUMNS[name]: value for name, value in task.items()}} for task in entry["tasks"]] or [
        entry
    ]


def _changes(entry: Entry) -> str:
    if entry["mode"] in ("check", "preview"):
        return f"{entry['would_change']} would ({entry['mode']})"
    return "?" if entry["kind"] == "job" and not entry["mode"] else str(entry["changed"])


def _of_host(entry: Entry) -> None:
    details = (
        entry["by"] and f"by {entry['by']}",
        entry["template"] or entry["playbook"],
        entry["revision"] and f"at {entry['revision'][:12]}",
        {"apply": None, "check": "check mode", "preview": "preview", None: "perhaps in check mode"}[entry["mode"]],
    )
    result = paint(entry["result"], COLOURS.get(entry["result"]))
    say(
        "   ".join(
            filter(
                None, (_moment(entry["ended"]), paint(entry["name"], "bold"), result, ", ".join(filter(None, details)))
            )
        )
    )
    for task in entry["tasks"]:
        say(f"    {_task(task)}")
        if task["diff"]:
            say(textwrap.indent(task["diff"].strip("\n"), " " * 8))
    if entry["message"] and entry["result"] != "ok":
        say(f"    message: {entry['message']}")


def _task(task: TaskEntry) -> str:
    where = ", ".join(filter(None, (task["module"], task["file"] and f"{task['file']}:{task['line']}")))
    return f"{paint(task['result'], COLOURS[task['result']])}: {' '.join((task['task'] or '').split())}" + (
        f" ({where})" if where else ""
    )


def _drift(host: HostEntry) -> str | None:
    jobs = (host.get("drift_jobs") or "").split()
    return f"{_ago(host['drifted'])}, in {and_more(jobs[0], len(jobs))}" if jobs else _ago(host["drifted"])


def hosts(found: list[HostEntry], output: str | None) -> None:
    if output:
        say(json.dumps(found, indent=2)) if output == "json" else _csv([*HostEntry.__annotations__], found)
        return
    rows = (
        (
            one["host"],
            paint(one["last_result"], COLOURS.get(one["last_result"]))
            + f" ({one['failures']} failures in a row)" * (one["failures"] > 1),
            *(one["last_job"], _ago(one["last_run"]), _ago(one["last_success"]), _ago(one["last_change"])),
            *(_drift(one), one["system"]),
        )
        for one in found
    )
    render.table(("HOST", "RESULT", "JOB", "LAST RUN", "LAST SUCCESS", "LAST CHANGE", "DRIFTED", "SYSTEM"), rows)
