"""Formats a notification's payload as a message for people to read in chat, mail or a pager.

Text from a playbook or a user always goes through a `quote` function and never starts a line, so that it cannot become
markup, a mention or a mail header.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC
from typing import Literal

from troupe_core.api.notifier import EventType
from troupe_core.api.states import Phase
from troupe_core.database.rows import QueuedNotification
from troupe_core.values.phrases import counted
from troupe_operator.notifiers.payload import TEST, Payload, sort_events

Quote = Callable[[str, int], str]
"""Turns untrusted text into one line of at most the given length, which the service shows literally."""
Severity = Literal["failure", "warning", "success", "info"]
EVENT_WORDING: dict[str, tuple[str, Severity]] = {
    EventType.FAILED: ("failed", "failure"),
    EventType.ABORTED: ("was aborted", "warning"),
    EventType.CHANGED: ("changed hosts", "warning"),
    EventType.RECOVERED: ("succeeded again", "success"),
    EventType.SUCCEEDED: ("succeeded", "success"),
    EventType.STARTED: ("started", "info"),
    EventType.APPROVAL_NEEDED: ("waits for approval", "warning"),
    EventType.SCHEDULE_MISSED: ("missed a scheduled run", "failure"),
    EventType.RUNNER_DOWN: ("is down", "failure"),
    TEST: ("sends this test", "info"),
}
MAX_LISTED = 10
# Discord has the smallest limit, 2,000 characters, and the other lines must fit as well.
MAX_INSTRUCTIONS_CHARS = 1000
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# The chat services have no escape syntax in common, and Slack has none at all. So markup characters are replaced with
# look-alikes, and a zero-width space breaks up mentions and links. An underscore inside a word is kept, because it is
# not markup in any service and host names contain it.
LOOK_ALIKES = str.maketrans("<>`*~|\\", "\u2039\u203a\u02cb\u2217\u223c\u2223\u2216")
LOOSE_UNDERSCORE = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
MENTION_OR_LINK = re.compile(r"[@#$]|&(?=#?\w+;)|\](?=[(\[:])|:(?=//|[a-z][\w+-]*:)|\{(?=\{)", re.IGNORECASE)


def shorten(text: str, max_chars: int) -> str:
    return text if len(text) <= max_chars else text[: max_chars - 1] + "…"


def as_line(text: str, max_chars: int) -> str:
    words = " ".join(COLOUR.sub("", text[: 8 * max_chars]).split())
    line = "".join(char for char in words if unicodedata.category(char) not in ("Cc", "Cf", "Cs"))
    return shorten(line, max_chars)


def as_chat_line(text: str, max_chars: int) -> str:
    line = LOOSE_UNDERSCORE.sub("\u02cd", as_line(text, max_chars)).translate(LOOK_ALIKES)
    return MENTION_OR_LINK.sub("\\g<0>\u200b", line)


@dataclass(frozen=True)
class Message:
    title: str
    severity: Severity
    lines: list[str]
    """Lines are dropped from the end if the service's size limit requires it. `closing` is always kept."""
    closing: list[str]

    def body(self, max_chars: int, line_break: str) -> str:
        if len(whole := line_break.join([*self.lines, *self.closing])) <= max_chars or not self.lines:
            return whole
        room = max(max_chars - len(line_break.join(["", "…", *self.closing])), 0)
        # A first line that is too long by itself is cut, because the message would otherwise say nothing.
        kept = whole[: room + len(line_break)].rpartition(line_break)[0] or whole[:room]
        return line_break.join([kept, "…", *self.closing])


def format_title(payload: Payload) -> str:
    verb_phrase, _ = EVENT_WORDING.get(payload.events[0], (payload.events[0], "info"))
    if payload.phase and payload.phase != Phase.SUCCEEDED:
        verb_phrase = "failed" if payload.phase == Phase.FAILED else f"was {payload.phase.lower()}"
    elif payload.events[0] == EventType.CHANGED and payload.hosts:
        hosts = counted(payload.hosts.changed, "host")
        verb_phrase = f"found drift on {hosts}" if payload.check else f"changed {hosts}"
    return f"{payload.kind} {payload.namespace}/{payload.name} {verb_phrase}"


def _describe_run(payload: Payload, quote: Quote) -> Iterator[str]:
    parts = (
        payload.cron_job and payload.kind != "CronJob" and f"the CronJob {quote(payload.cron_job, 63)}",
        payload.template and f"the Template {payload.template}",
        payload.playbook and ("an inline playbook" if payload.playbook == "inline" else quote(payload.playbook, 100)),
        payload.repository and f"from {quote(re.sub('^(.*://|git@)', '', payload.repository), 120)}",
        payload.revision and f"at {quote(payload.revision[:12], 12)}",
        payload.check and "in check mode",
    )
    if any(parts):
        yield f"What: {', '.join(str(part) for part in parts if part)}"
    if payload.by:
        yield f"By: {quote(payload.by, 100)}"


def _format_value(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _details(payload: Payload, quote: Quote) -> Iterator[str]:
    if approval := payload.approval:
        until = f"{approval.deadline:%Y-%m-%d %H:%M} UTC"
        what = f"The step {payload.step}" if payload.has_steps else "It"
        yield f"{what} needs {counted(approval.count, 'approval')} by {until}."
        if approval.instructions:
            yield f"Instructions: {quote(approval.instructions, MAX_INSTRUCTIONS_CHARS)}"
    elif payload.message:
        yield f"{payload.reason or 'Note'}: {quote(payload.message, 300)}"
    if payload.preview:
        yield f"Its preview would change {payload.preview.changed} of {counted(payload.preview.total, 'host')}."
    yield from _describe_run(payload, quote)
    if payload.parameters:
        yield "With: " + quote(
            ", ".join(f"{name}={_format_value(value)}" for name, value in payload.parameters.items()), 250
        )
    if hosts := payload.hosts:
        counts = (
            f"{count:,} {name}" for name, count in hosts.wire().items() if count and name not in ("total", "changed")
        )
        changed = f"; {hosts.changed:,} of them {'would change' if payload.check else 'changed'}" * bool(hosts.changed)
        yield f"Hosts{', over all steps' if payload.has_steps else ''}: {', '.join(counts)}{changed}"
    if payload.changed_hosts and (payload.preview or EventType.CHANGED in payload.events):
        would = payload.check or payload.preview
        yield f"{'Would change' if would else 'Changed'}: {quote(', '.join(payload.changed_hosts), 250)}"
    for one in (payload.failed_hosts or [])[:MAX_LISTED]:
        where = (f" in the step {one.step}" if one.step else "") + (f' at "{quote(one.task, 80)}"' if one.task else "")
        yield f"• {quote(one.host, 80)} {one.result}{where}" + (f": {quote(one.message, 200)}" if one.message else "")


def _closing_lines(payload: Payload) -> list[str]:
    if EventType.APPROVAL_NEEDED not in payload.events:
        return [f"See: {payload.url or payload.command}"]
    if payload.url:
        return [f"Approve or reject: {payload.url}"]
    return [f"Approve: {payload.command}", f"Reject: {payload.command.replace('approve', 'reject', 1)}"]


def format_message(payload: Payload, quote: Quote) -> Message:
    _, severity = EVENT_WORDING.get(payload.events[0], ("", "info"))
    if payload.phase in (Phase.FAILED, Phase.ABANDONED):
        severity = "failure"
    elif EventType.RECOVERED in payload.events and not (payload.check and EventType.CHANGED in payload.events):
        # A pager resolves its incident on a success, so a check that still finds drift must not count as one.
        severity = "success"
    return Message(format_title(payload), severity, [*_details(payload, quote)], _closing_lines(payload))


def select_for_summary(batch: list[QueuedNotification]) -> list[QueuedNotification]:
    """Chooses what a summary lists: first approvals, which need the reader to act, then the latest of each type."""
    seen: Counter[str] = Counter()
    ranks = {}
    for one in reversed(batch):
        seen[event := sort_events(one.occasions)[0]] += 1
        ranks[one.id] = 0 if event == EventType.APPROVAL_NEEDED else seen[event]
    return sorted(sorted(batch, key=lambda one: ranks[one.id])[:MAX_LISTED], key=lambda one: one.at)


def format_summary(batch: list[QueuedNotification], listed: list[Payload], namespace: str, quote: Quote) -> Message:
    counts = Counter(sort_events(one.occasions)[0] for one in batch)
    tally = ", ".join(f"{counts[event]:,} {event}" for event in sort_events([*counts]))
    severities = {EVENT_WORDING[event][1] for event in counts if event in EVENT_WORDING}
    lines = []
    for one in listed:
        needs_approval = EventType.APPROVAL_NEEDED in one.events
        more = (
            f": {one.url or one.command}" if needs_approval else f": {quote(one.message, 200)}" if one.message else ""
        )
        lines.append(f"• {format_title(one)}{more}")
    first, last = (f"{pick(one.at for one in batch).astimezone(UTC):%Y-%m-%d %H:%M:%S}" for pick in (min, max))
    closing = [f"These are {len(listed)} of {len(batch):,}, from {first} to {last} UTC."] * (len(listed) < len(batch))
    console = next((one.url.partition("#")[0] for one in listed if one.url), None)
    look = console or f"troupe history -n {namespace} --since {first.replace(' ', 'T')}"
    if counts[EventType.APPROVAL_NEEDED] and not console:
        look += f", troupe launches -n {namespace}"
    severity: Severity = "failure" if "failure" in severities else "warning" if "warning" in severities else "info"
    return Message(f"Troupe in {namespace}: {tally}", severity, lines, [*closing, f"See: {look}"])
