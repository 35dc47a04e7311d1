"""Splits the bytes that ansible-playbook prints into events, masks the secrets in them, and limits their size.

An event is the output of one Ansible callback, such as a task's result on one host.
`troupe_engine.patches.event_markers` prints an invisible marker before and after each event. The opening marker carries
the event's kind, host and task.
"""

import codecs
from collections.abc import Container
from datetime import UTC, datetime
from io import StringIO
from typing import Any

from ansible_runner.utils import OutputEventFilter

from troupe_core import LISTED_HOST
from troupe_core.protocol.link import Event, Origin
from troupe_core.values.sizes import format_quantity
from troupe_engine.masking import MAX_PIECE_CHARS, Masker
from troupe_engine.patches.event_markers import RESULT_EVENTS

# A huge event is emitted in pieces of about this size, so that it is never held in memory whole.
PIECE_CHARS = 128 * 1024
# This much of an unfinished event is kept back, because it may end in a secret or a marker that has only partly
# arrived.
HELD_BACK_CHARS = 16 * MAX_PIECE_CHARS
NAME_CHARS = 512


def troupe_line_event(text: str) -> Event:
    """Returns an event for a line that Troupe itself adds to the output."""
    return Event(kind="troupe", at=datetime.now(UTC), stdout=text + "\n")


def listed_host_event(host: str, groups: list[str], masker: Masker) -> Event:
    """Returns the event that shows one host and its groups, for a Job that only lists its inventory."""
    line = f"{host}\t{masker.text(','.join(groups))}\n"
    return Event(kind=LISTED_HOST, at=datetime.now(UTC), host=host, stdout=line)


class EventStream(OutputEventFilter):  # type: ignore[misc]
    """Takes a playbook's output in chunks of any size, and returns the events that are complete.

    The base class, from ansible-runner, finds the markers. This class keeps the text between them byte for byte, which
    the base class would not.
    """

    _buffer: StringIO
    _current_event_data: dict[str, Any] | None

    def __init__(self, masker: Masker, limit: int, hosts: Container[str] = (), project: str = "") -> None:
        """`limit` is the most output to keep, and `project` is the folder that task paths are shown relative to.

        An event's host is not masked if it is in `hosts`, even if a secret happens to equal that name.
        """
        super().__init__(None, lambda _: None, suppress_ansible_output=True)
        self._masker, self._hosts, self._project = masker, hosts, f"{project}/"
        self._limit = self._chars_left = limit
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._events: list[Event] = []
        self._tail = ""

    def feed(self, chunk: bytes) -> list[Event]:
        text = self._decoder.decode(chunk)
        # The base class looks for the start of a marker only in this chunk and the previous one, which misses it when
        # chunks are tiny. Give it the last characters of the whole stream instead.
        self._last_chunk, self._tail = self._tail, (self._tail + text)[-2:]
        self.write(text)
        if self._buffer.tell() > PIECE_CHARS + HELD_BACK_CHARS:
            text = self._buffer.getvalue()
            # Cut at a line end if there is one, and never inside a secret, since neither half would be masked.
            cut = text.rfind("\n", PIECE_CHARS // 2, -HELD_BACK_CHARS) + 1 or len(text) - HELD_BACK_CHARS
            cut = next((start or end for start, end in self._masker.spans(text) if start < cut < end), cut)
            self._add_event(text[:cut])
            self._buffer = StringIO()
            self._buffer.write(text[cut:])
        return self._take_events()

    def finish(self) -> list[Event]:
        self.write(self._decoder.decode(b"", final=True))
        self.close()
        return self._take_events()

    def _take_events(self) -> list[Event]:
        found, self._events = self._events, []
        return found

    def _emit_event(self, buffered_stdout: str, next_event_data: Any = None) -> dict[str, Any]:
        """The base class calls this at each marker, with the text before the marker and the marker's data."""
        self._add_event(buffered_stdout)
        self._current_event_data = next_event_data if next_event_data and isinstance(next_event_data, dict) else None
        return {}

    def _mask_name(self, value: object) -> str | None:
        return self._masker.text(str(value))[:NAME_CHARS] if value else None

    def _parse_origin(self, value: object) -> Origin | None:
        """Reads the task's module, file and line from a marker. A playbook can print a fake one, so check it."""
        match value:
            case [str(module), str(path), bool(predicted)]:
                file, _, line = path.removeprefix(self._project).rpartition(":")
                number = int(line) if line.isdecimal() and len(line) < 10 else None
                name, shown_file = self._mask_name(module) or "", self._mask_name(file)
                return Origin(module=name, file=shown_file, line=number, predicted=predicted)
        return None

    def _add_event(self, text: str) -> None:
        marker = self._current_event_data or {}
        kind = self._mask_name(marker.get("event")) or "verbose"
        if not text and kind not in RESULT_EVENTS:
            return
        had_room = self._chars_left >= 0
        self._chars_left -= len(text)
        # Beyond the limit, text is dropped. The final recap is the exception, and has a limit of the same size to
        # itself.
        if self._chars_left < 0 and (kind != "playbook_on_stats" or self._chars_left < -self._limit):
            self._chars_left = -1 if kind != "playbook_on_stats" else self._chars_left
            if had_room:
                self._events.append(
                    troupe_line_event(f"\n[output cut: it passed {format_quantity(self._limit)} (RTE_OUTPUT_SIZE)]")
                )
            if "origin" not in marker:
                return
            text = ""  # The event is kept without text, so that the history shows what changed or failed.
        seconds = marker.get("seconds")
        self._events.append(
            Event(
                kind=kind,
                at=datetime.now(UTC),
                stdout=self._masker.text(text),
                host=host if (host := str(marker.get("host"))) in self._hosts else self._mask_name(marker.get("host")),
                task=self._mask_name(marker.get("task")),
                failed=bool(marker.get("failed")),
                changed=bool(marker.get("changed")),
                rescued=bool(marker.get("rescued")),
                ignored=bool(marker.get("ignored")),
                origin=self._parse_origin(marker.get("origin")),
                seconds=seconds if isinstance(seconds, float) and 0 <= seconds < 1e9 else None,
            )
        )
