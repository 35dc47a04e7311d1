"""Reduces a preview's output to which tasks would change which hosts, for those who may not approve it.

Diffs, results, messages and verbose output can all show what is on a host. So the text is written anew from each
event's fields, and only lines of a known form are taken from what Ansible printed.
"""

import re

from troupe_core.protocol.history import Entry
from troupe_core.protocol.pages import HostRow, LoggedEvent

NOTICE = "[This is a summary. Only those who may approve can read a preview's diffs, results and messages.]\n"
RESULTS = {
    "runner_on_ok": "ok",
    "runner_on_failed": "failed",
    "runner_on_skipped": "skipping",
    "runner_on_unreachable": "unreachable",
}
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
PLAY = re.compile(r"PLAY \[.*\]")
RECAP = re.compile(r"^\S+ +:(?: +(?:ok|changed|unreachable|failed|skipped|rescued|ignored)=\d+){7}", re.MULTILINE)
# Troupe's own lines that tell why output is missing or late.
OWN_LINE = re.compile(
    r"(\n?\[(output cut|the output was removed|the rest of the output|\d+ events are missing).*\]"
    r"|Waiting for a (free slot|replica) .*)\n"
)
RETRY = re.compile(r"(Attempt \d+ ended \w+): .*(\. Attempt \d+ follows in \d+ s\.\n)", re.DOTALL)


def events(page: list[LoggedEvent]) -> list[LoggedEvent]:
    summaries = ((event, NOTICE * (event["number"] == 1) + _text(event)) for event in page)
    return [event | {"stdout": text} for event, text in summaries if text]


def hosts(rows: list[HostRow]) -> list[HostRow]:
    return [row | {"message": None} for row in rows]


def entry(found: Entry) -> Entry:
    """Leaves the entries of other Jobs as they are. The archive has one key for all readers, so nobody gets more."""
    if found["mode"] != "preview" or "tasks" not in found:
        return found
    return found | {"message": None, "tasks": [task | {"diff": None} for task in found["tasks"]]}


def _text(event: LoggedEvent) -> str:
    kind = event["kind"]
    if kind in RESULTS:
        result = "changed" if kind == "runner_on_ok" and event["changed"] else RESULTS[kind]
        return f"{result}: [{event['host']}]\n" + "...ignoring\n" * event["ignored"]
    if kind == "playbook_on_task_start":
        return f"\nTASK [{event['task']}]\n"
    if kind == "playbook_on_play_start":
        play = PLAY.match(COLOUR.sub("", event["stdout"]).lstrip())
        return f"\n{play[0] if play else 'PLAY'}\n"
    if kind == "playbook_on_stats":
        lines = RECAP.findall(COLOUR.sub("", event["stdout"]))
        return "\n".join(["\nPLAY RECAP", *lines, ""]) if lines else ""
    if kind == "troupe" and (retry := RETRY.fullmatch(event["stdout"])):
        return retry[1] + retry[2]
    return event["stdout"] if kind == "troupe" and OWN_LINE.fullmatch(event["stdout"]) else ""
