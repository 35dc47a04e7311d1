"""Writes text that others have produced, letting nothing through to the terminal but colour."""

import os
import re
import sys
from typing import TextIO

from troupe_core.protocol.pages import LoggedEvent

COLOUR = r"\x1b\[[0-9;]*m"
CONTROLS = re.compile(rf"({COLOUR})|\r(?=\n)|([\x00-\x08\x0b-\x1f\x7f-\x9f])")
# These reorder what follows them, so that a diff could show an approver another command than the one that runs.
REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")
CODES = {"red": 31, "green": 32, "yellow": 33, "blue": 36, "dim": 2, "bold": 1}
CONTROL_PICTURES = 0x2400


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def harmless(text: str, *, colour: bool) -> str:
    def replace(found: re.Match[str]) -> str:
        if found[2]:
            return chr(CONTROL_PICTURES + ord(found[2])) if found[2] < " " else "\ufffd"
        return found[1] if found[1] and colour else ""

    return CONTROLS.sub(replace, text)


def paint(text: str, colour: str | None) -> str:
    return f"\x1b[{CODES[colour]}m{text}\x1b[0m" if colour else text


def write(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    if stream.isatty():
        text = REORDERING.sub(lambda found: f"<U+{ord(found[0]):04X}>", text)
    stream.buffer.write(harmless(text, colour=has_colour(stream)).encode(stream.encoding, errors="replace"))
    stream.buffer.flush()


def say(line: str = "") -> None:
    write(line + "\n")


def note(line: str) -> None:
    """For the person, not for a pipe."""
    write(line + "\n", sys.stderr)


class LogPrinter:
    """Prints events. Steps and slices that run side by side interleave, so their lines say whose they are."""

    def __init__(self, stream: TextIO, *, sliced: bool, label: str | None = None) -> None:
        self._stream, self._sliced, self._label = stream, sliced, label
        self._mid_line: set[int | None] = set()

    def text(self, event: LoggedEvent) -> str:
        text, number = event["stdout"], event["slice"] if self._sliced else None
        if not (text and (whose := " ".join(filter(None, (self._label, f"slice {number}" if number else None))))):
            return text
        prefix = paint(f"[{whose}] ", "dim")
        continued = number in self._mid_line
        (self._mid_line.discard if text.endswith("\n") else self._mid_line.add)(number)
        return ("" if continued else prefix) + re.sub(r"\n(?!\Z)", "\n" + prefix, text)

    def print(self, events: list[LoggedEvent]) -> None:
        write("".join(map(self.text, events)), self._stream)
