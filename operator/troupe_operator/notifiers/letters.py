"""Words news for people. Whatever a playbook or a user has written goes through `quote`, and never starts a line."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC
from typing import Literal

from troupe_core.api.notifier import Occasion
from troupe_core.api.states import Phase
from troupe_core.database.rows import Notice
from troupe_core.values.wording import counted
from troupe_operator.notifiers.news import TEST, News, in_order

Quote = Callable[[str, int], str]
"""Makes one line, of at most so many characters, that a service shows as it is."""
Mood = Literal["failure", "warning", "success", "info"]
TOLD: dict[str, tuple[str, Mood]] = {
    Occasion.FAILED: ("failed", "failure"),
    Occasion.ABORTED: ("was aborted", "warning"),
    Occasion.CHANGED: ("changed hosts", "warning"),
    Occasion.RECOVERED: ("succeeded again", "success"),
    Occasion.SUCCEEDED: ("succeeded", "success"),
    Occasion.STARTED: ("started", "info"),
    Occasion.APPROVAL_NEEDED: ("waits for approval", "warning"),
    Occasion.SCHEDULE_MISSED: ("missed a tick", "failure"),
    Occasion.RUNNER_DOWN: ("is down", "failure"),
    TEST: ("sends this test", "info"),
}
MAX_LISTED = 10
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# The chat services have no escape in common, and Slack has none at all. So marks become look-alikes, or get a space of
# no width that parts them from their name. An underscore within a word is no mark anywhere, and host names have those.
LOOK_ALIKES = str.maketrans("<>`*~|\\", "\u2039\u203a\u02cb\u2217\u223c\u2223\u2216")
LOOSE_UNDERSCORE = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
NAMING_MARK = re.compile(r"[@#$]|&(?=#?\w+;)|\](?=[(\[:])|:(?=//|[a-z][\w+-]*:)|\{(?=\{)", re.IGNORECASE)


def as_line(text: str, most: int) -> str:
    words = " ".join(COLOUR.sub("", text[: 8 * most]).split())
    line = "".join(char for char in words if unicodedata.category(char) not in ("Cc", "Cf", "Cs"))
    return line if len(line) <= most else line[: most - 1] + "…"


def as_chat_line(text: str, most: int) -> str:
    line = LOOSE_UNDERSCORE.sub("\u02cd", as_line(text, most)).translate(LOOK_ALIKES)
    return NAMING_MARK.sub("\\g<0>\u200b", line)


@dataclass(frozen=True)
class Letter:
    title: str
    mood: Mood
    lines: list[str]
    """The last ones go first if there is not room for all."""
    closing: list[str]

    def body(self, room: int, line_break: str) -> str:
        kept = self.lines
        while kept and len(line_break.join([*kept, "…", *self.closing])) > room:
            kept = kept[:-1]
        return line_break.join([*kept, *(["…"] if kept != self.lines else []), *self.closing])


def _title(news: News) -> str:
    deed, _ = TOLD.get(news.events[0], (news.events[0], "info"))
    if news.phase and news.phase != Phase.SUCCEEDED:
        deed = "failed" if news.phase == Phase.FAILED else f"was {news.phase.lower()}"
    elif news.events[0] == Occasion.CHANGED and news.hosts:
        hosts = counted(news.hosts.changed, "host")
        deed = f"found drift on {hosts}" if news.check else f"changed {hosts}"
    return f"{news.kind} {news.namespace}/{news.name} {deed}"


def _what_ran(news: News, quote: Quote) -> Iterator[str]:
    parts = (
        news.cron_job and news.kind != "CronJob" and f"the CronJob {quote(news.cron_job, 63)}",
        news.template and f"the Template {news.template}",
        news.playbook and ("an inline playbook" if news.playbook == "inline" else quote(news.playbook, 100)),
        news.repository and f"from {quote(re.sub('^(.*://|git@)', '', news.repository), 120)}",
        news.revision and f"at {quote(news.revision[:12], 12)}",
        news.check and "in check mode",
    )
    if any(parts):
        yield f"What: {', '.join(str(part) for part in parts if part)}"
    if news.by:
        yield f"By: {quote(news.by, 100)}"


def _shown(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _details(news: News, quote: Quote) -> Iterator[str]:
    if gate := news.approval:
        until = f"{gate.deadline:%Y-%m-%d %H:%M} UTC"
        what = f"The step {news.step}" if news.has_steps else "It"
        yield f"{what} needs {counted(gate.count, 'approval')} by {until}."
    elif news.message:
        yield f"{news.reason or 'Note'}: {quote(news.message, 300)}"
    if news.preview:
        yield f"Its preview would change {news.preview.changed} of {counted(news.preview.total, 'host')}."
    yield from _what_ran(news, quote)
    if news.parameters:
        yield "With: " + quote(", ".join(f"{name}={_shown(value)}" for name, value in news.parameters.items()), 250)
    if hosts := news.hosts:
        counts = (
            f"{count:,} {name}" for name, count in hosts.wire().items() if count and name not in ("total", "changed")
        )
        changed = f"; {hosts.changed:,} of them {'would change' if news.check else 'changed'}" * bool(hosts.changed)
        yield f"Hosts{', over all steps' if news.has_steps else ''}: {', '.join(counts)}{changed}"
    if news.changed_hosts and (news.preview or Occasion.CHANGED in news.events):
        would = news.check or news.preview
        yield f"{'Would change' if would else 'Changed'}: {quote(', '.join(news.changed_hosts), 250)}"
    for one in (news.failed_hosts or [])[:MAX_LISTED]:
        where = (f" in the step {one.step}" if one.step else "") + (f' at "{quote(one.task, 80)}"' if one.task else "")
        yield f"• {quote(one.host, 80)} {one.result}{where}" + (f": {quote(one.message, 200)}" if one.message else "")


def _where_to_look(news: News) -> list[str]:
    if Occasion.APPROVAL_NEEDED not in news.events:
        return [f"See: {news.url or news.command}"]
    if news.url:
        return [f"Approve or reject: {news.url}"]
    return [f"Approve: {news.command}", f"Reject: {news.command.replace('approve', 'reject', 1)}"]


def about_one(news: News, quote: Quote) -> Letter:
    _, mood = TOLD.get(news.events[0], ("", "info"))
    if news.phase in (Phase.FAILED, Phase.ABANDONED):
        mood = "failure"
    elif Occasion.RECOVERED in news.events and not (news.check and Occasion.CHANGED in news.events):
        mood = "success"  # For a pager, which then resolves its incident. Drift is no such thing.
    return Letter(_title(news), mood, [*_details(news, quote)], _where_to_look(news))


def most_urgent(batch: list[Notice]) -> list[Notice]:
    """Those that a summary lists, in their order: approvals, which wait for the reader, and the latest of each sort."""
    seen: Counter[str] = Counter()
    ranks = {}
    for one in reversed(batch):
        seen[sort := in_order(one.occasions)[0]] += 1
        ranks[one.id] = 0 if sort == Occasion.APPROVAL_NEEDED else seen[sort]
    return sorted(sorted(batch, key=lambda one: ranks[one.id])[:MAX_LISTED], key=lambda one: one.at)


def about_many(batch: list[Notice], listed: list[News], namespace: str, quote: Quote) -> Letter:
    counts = Counter(in_order(one.occasions)[0] for one in batch)
    tally = ", ".join(f"{counts[occasion]:,} {occasion}" for occasion in in_order([*counts]))
    moods = {TOLD[occasion][1] for occasion in counts if occasion in TOLD}
    lines = []
    for one in listed:
        is_gate = Occasion.APPROVAL_NEEDED in one.events
        more = f": {one.url or one.command}" if is_gate else f": {quote(one.message, 200)}" if one.message else ""
        lines.append(f"• {_title(one)}{more}")
    first, last = (f"{pick(one.at for one in batch).astimezone(UTC):%Y-%m-%d %H:%M:%S}" for pick in (min, max))
    closing = [f"These are {len(listed)} of {len(batch):,}, from {first} to {last} UTC."] * (len(listed) < len(batch))
    console = next((one.url.partition("#")[0] for one in listed if one.url), None)
    look = console or f"troupe history -n {namespace} --since {first.replace(' ', 'T')}"
    if counts[Occasion.APPROVAL_NEEDED] and not console:
        look += f", troupe launches -n {namespace}"
    mood: Mood = "failure" if "failure" in moods else "warning" if "warning" in moods else "info"
    return Letter(f"Troupe in {namespace}: {tally}", mood, lines, [*closing, f"See: {look}"])
