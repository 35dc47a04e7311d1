"""Reads a Job's output as AWX's events, which hold whole lines and are numbered without gaps.

The operator keeps one sequence of events for a Job, over all its slices and attempts, and only ever appends to it. The
numbers here are counted from the start of that sequence, so every replica arrives at the same ones. A replica remembers
positions that it has passed, so that a client that polls does not make it count from the start each time.
"""

from collections.abc import AsyncIterator
from typing import NamedTuple

from troupe_core.client import logs
from troupe_core.client.session import Session
from troupe_core.protocol.log_pages import LoggedEvent


class Position(NamedTuple):
    """A place in the output at which no line is unfinished."""

    after: int = 0
    """The operator's number of the last event before this place."""
    events: int = 0
    lines: int = 0


class OutputEvent(NamedTuple):
    counter: int
    start_line: int
    end_line: int
    text: str
    """The lines that this event has completed, each with its newline."""
    source: LoggedEvent


class _Numbering:
    """Turns the operator's events into numbered ones, from a position on. A huge line comes in several events."""

    def __init__(self, start: Position) -> None:
        self.position, self._events, self._lines = start, start.events, start.lines
        self._unfinished: list[str] = []

    def _number(self, text: str, source: LoggedEvent) -> OutputEvent:
        start_line = self._lines
        self._events, self._lines = self._events + 1, start_line + text.count("\n")
        return OutputEvent(self._events, start_line, self._lines, text, source)

    def add(self, source: LoggedEvent) -> OutputEvent:
        text = ""
        self._unfinished += filter(None, [source["stdout"]])
        if "\n" in source["stdout"]:
            lines, _, rest = "".join(self._unfinished).rpartition("\n")
            # A lone empty line waits for the next one, because clients print nothing for an event with empty text.
            if lines:
                text, self._unfinished = f"{lines}\n", [*filter(None, [rest])]
        event = self._number(text, source)
        if not self._unfinished:
            self.position = Position(source["number"], self._events, self._lines)
        return event

    def finish(self, last: LoggedEvent) -> list[OutputEvent]:
        """Returns an event for the text that is left when the Job has ended."""
        if not (text := "".join(self._unfinished)):
            return []
        source = last | {"kind": "verbose", "host": None, "task": None, "failed": False, "changed": False}
        return [self._number(text.removesuffix("\n") + "\n", source)]


class Output:
    """The output of one Job, or none if `log` is None. All readers of the Job share `positions`, which only grows."""

    def __init__(self, session: Session, log: logs.AuthorizedLog | None, positions: list[Position]) -> None:
        self._session, self._log, self._positions = session, log, positions

    async def read(self, *, from_counter: int = 1, from_line: int = 0) -> AsyncIterator[list[OutputEvent]]:
        """Yields the events that there are now in batches, from the first that satisfies both bounds."""
        passed = (one for one in reversed(self._positions) if one.events < from_counter or one.lines < from_line)
        async for batch in self._read_after(next(passed, Position())):
            if wanted := [one for one in batch if one.counter >= from_counter and one.start_line >= from_line]:
                yield wanted

    async def count(self) -> int:
        """Returns the number of events that there are now."""
        start = self._positions[-1] if self._positions else Position()
        return max([start.events, *[batch[-1].counter async for batch in self._read_after(start) if batch]])

    async def _read_after(self, start: Position) -> AsyncIterator[list[OutputEvent]]:
        numbering, after = _Numbering(start), start.after
        end, last = None, None
        while self._log and (end is None or after < end):
            page = await logs.event_page(self._session, self._log, {"after": after})
            # The end stays where it first was, or a Job that prints quickly would keep one request going for ever.
            after, end = page["next"], page["last"] if end is None else end
            batch = [*map(numbering.add, page["events"])]
            last = page["events"][-1] if page["events"] else last
            if numbering.position > (self._positions[-1] if self._positions else Position()):
                self._positions.append(numbering.position)
            yield batch + (numbering.finish(last) if last and page["final"] and after >= page["last"] else [])
