"""Turns the bytes that a playbook prints into masked events of bounded size."""

import codecs
from collections.abc import Container
from datetime import UTC, datetime
from io import StringIO
from typing import Any

from ansible_runner.utils import OutputEventFilter

from troupe_core import LISTED_HOST
from troupe_core.protocol.link import Event, Origin
from troupe_core.values.sizes import memory_text
from troupe_rte.engine.masking import LONGEST, Masker

PIECE_CHARS = 128 * 1024
# Enough for the longest piece of a secret, and for an event's mark that has not yet arrived whole.
HELD_BACK_CHARS = 16 * LONGEST
NAME_CHARS = 512
RESULTS = ("runner_on_ok", "runner_on_failed", "runner_on_skipped", "runner_on_unreachable")


def own_line(text: str) -> Event:
    return Event(kind="troupe", at=datetime.now(UTC), stdout=text + "\n")


def listed_host(host: str, groups: list[str], masker: Masker) -> Event:
    line = f"{host}\t{masker.text(','.join(groups))}\n"
    return Event(kind=LISTED_HOST, at=datetime.now(UTC), host=host, stdout=line)


class EventStream(OutputEventFilter):  # type: ignore[misc]
    """ansible-runner's filter finds the events. This keeps their text exact, and cuts a huge one into pieces."""

    _buffer: StringIO
    _current_event_data: dict[str, Any] | None

    def __init__(self, masker: Masker, limit: int, hosts: Container[str] = (), project: str = "") -> None:
        """The names in `hosts` are no secret, even where a secret happens to equal one."""
        super().__init__(None, lambda _: None, suppress_ansible_output=True)
        self._masker, self._hosts, self._project = masker, hosts, f"{project}/"
        self._limit = self._room = limit
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._found: list[Event] = []
        self._tail = ""

    def feed(self, chunk: bytes) -> list[Event]:
        text = self._decoder.decode(chunk)
        # The filter looks back one chunk for the start of a mark, which is too little when chunks are tiny.
        self._last_chunk, self._tail = self._tail, (self._tail + text)[-2:]
        self.write(text)
        if self._buffer.tell() > PIECE_CHARS + HELD_BACK_CHARS:
            text = self._buffer.getvalue()
            cut = text.rfind("\n", PIECE_CHARS // 2, -HELD_BACK_CHARS) + 1 or len(text) - HELD_BACK_CHARS
            cut = next((start or end for start, end in self._masker.spans(text) if start < cut < end), cut)
            self._add(text[:cut])
            self._buffer = StringIO()
            self._buffer.write(text[cut:])
        return self._take()

    def finish(self) -> list[Event]:
        self.write(self._decoder.decode(b"", final=True))
        self.close()
        return self._take()

    def _take(self) -> list[Event]:
        found, self._found = self._found, []
        return found

    def _emit_event(self, buffered_stdout: str, next_event_data: Any = None) -> dict[str, Any]:
        self._add(buffered_stdout)
        self._current_event_data = next_event_data if next_event_data and isinstance(next_event_data, dict) else None
        return {}

    def _name(self, value: object) -> str | None:
        return self._masker.text(str(value))[:NAME_CHARS] if value else None

    def _origin(self, marked: object) -> Origin | None:
        match marked:
            case [str(module), str(path), bool(predicted)]:
                file, _, line = path.removeprefix(self._project).rpartition(":")
                number = int(line) if line.isdecimal() and len(line) < 10 else None
                return Origin(module=self._name(module) or "", file=self._name(file), line=number, predicted=predicted)
        return None

    def _add(self, text: str) -> None:
        mark = self._current_event_data or {}
        kind = self._name(mark.get("event")) or "verbose"
        if not text and kind not in RESULTS:
            return
        had_room = self._room >= 0
        self._room -= len(text)
        if self._room < 0 and (kind != "playbook_on_stats" or self._room < -self._limit):
            self._room = -1 if kind != "playbook_on_stats" else self._room
            if had_room:
                self._found.append(own_line(f"\n[output cut: it passed {memory_text(self._limit)} (RTE_OUTPUT_SIZE)]"))
            if "origin" not in mark:
                return
            text = ""  # History still gets what has changed or failed.
        seconds = mark.get("seconds")
        self._found.append(
            Event(
                kind=kind,
                at=datetime.now(UTC),
                stdout=self._masker.text(text),
                host=host if (host := str(mark.get("host"))) in self._hosts else self._name(mark.get("host")),
                task=self._name(mark.get("task")),
                failed=bool(mark.get("failed")),
                changed=bool(mark.get("changed")),
                rescued=bool(mark.get("rescued")),
                ignored=bool(mark.get("ignored")),
                origin=self._origin(mark.get("origin")),
                seconds=seconds if isinstance(seconds, float) and 0 <= seconds < 1e9 else None,
            )
        )
