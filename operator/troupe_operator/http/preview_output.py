"""Reduces a preview's output to which tasks would change which hosts, for readers who may not approve it.

A preview is the check-mode Job that runs before an approval step. Its diffs, results, messages and verbose output can
all reveal what is on a host. So the summary is written anew from each event's fields, and takes only lines of a known
form from what Ansible printed.
"""

import re

from troupe_core.protocol.history import Entry
from troupe_core.protocol.log_pages import HostRow, LoggedEvent
from troupe_core.protocol.task_results import format_result, is_result, strip_colours

SUMMARY_HEADER = "[This is a summary. Only those who may approve can read a preview's diffs, results and messages.]\n"
PLAY_HEADING = re.compile(r"PLAY \[.*\]")
RECAP_LINE = re.compile(r"^\S+ +:(?: +(?:ok|changed|unreachable|failed|skipped|rescued|ignored)=\d+){7}", re.MULTILINE)
# These lines of Troupe's own explain why output is missing or late, and say nothing about a host.
SAFE_TROUPE_LINE = re.compile(
    r"(\n?\[(output cut|the output was removed|the rest of the output|\d+ events are missing).*\]"
    r"|\[artifacts are not stored for a preview]|Waiting for a (free slot|replica) .*)\n"
)
# The failure's message stands between the two groups, and is left out.
RETRY_LINE = re.compile(r"(Attempt \d+ ended \w+): .*(\. Attempt \d+ follows in \d+ s\.\n)", re.DOTALL)


def redact_events(page: list[LoggedEvent]) -> list[LoggedEvent]:
    """Replaces each event's text with its summary, and drops the events that have none."""
    summaries = ((event, (SUMMARY_HEADER if event["number"] == 1 else "") + _summarize(event)) for event in page)
    return [event | {"stdout": text} for event, text in summaries if text]


def redact_hosts(rows: list[HostRow]) -> list[HostRow]:
    return [row | {"message": None} for row in rows]


def redact_history_entry(entry: Entry) -> Entry:
    """Removes a preview's message and diffs. All readers of a history share one key, so approvers get no more."""
    if entry["mode"] != "preview" or "tasks" not in entry:
        return entry
    return entry | {"message": None, "tasks": [task | {"diff": None} for task in entry["tasks"]]}


def _summarize(event: LoggedEvent) -> str:
    kind = event["kind"]
    if is_result(event):
        return format_result(event) + ("\n...ignoring\n" if event["ignored"] else "\n")
    if kind == "playbook_on_task_start":
        return f"\nTASK [{event['task']}]\n"
    if kind == "playbook_on_play_start":
        play = PLAY_HEADING.match(strip_colours(event["stdout"]).lstrip())
        return f"\n{play[0] if play else 'PLAY'}\n"
    if kind == "playbook_on_stats":
        lines = RECAP_LINE.findall(strip_colours(event["stdout"]))
        return "\n".join(["\nPLAY RECAP", *lines, ""]) if lines else ""
    if kind == "troupe" and (retry := RETRY_LINE.fullmatch(event["stdout"])):
        return retry[1] + retry[2]
    return event["stdout"] if kind == "troupe" and SAFE_TROUPE_LINE.fullmatch(event["stdout"]) else ""
