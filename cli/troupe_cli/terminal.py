"""Writes to stdout and stderr safely.

Most of what the command prints comes from playbooks, hosts and other users. Escape sequences in that text could take
over the terminal, so only colour codes are let through.
"""

import itertools
import os
import re
import sys
from typing import TextIO

from troupe_core.protocol.log_pages import LoggedEvent

COLOUR = r"\x1b\[[0-9;]*m"
# Group 1 is a colour code, and group 2 any other control character. The CR of a CRLF matches without a group.
CONTROLS = re.compile(rf"({COLOUR})|\r(?=\n)|([\x00-\x08\x0b-\x1f\x7f-\x9f])")
# Unicode's bidirectional controls reorder the text after them, so a diff could show an approver a different command
# from the one that runs.
BIDI_CONTROLS = re.compile("[\u202a-\u202e\u2066-\u2069]")
ANSIBLE_WARNING = re.compile(rf"(?:{COLOUR}|\s)*\[(?:DEPRECATION WARNING|WARNING|ERROR)]")
COLOUR_CODES = {"red": 31, "green": 32, "yellow": 33, "blue": 36, "dim": 2, "bold": 1}
# Unicode has a visible symbol for each ASCII control character, starting at this code point.
CONTROL_PICTURES = 0x2400


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def escape_controls(text: str, *, colour: bool) -> str:
    """Replace control characters with visible symbols. Colour codes are kept if `colour` is set, and else removed."""

    def replace(found: re.Match[str]) -> str:
        if found[2]:
            return chr(CONTROL_PICTURES + ord(found[2])) if found[2] < " " else "\ufffd"
        return found[1] if found[1] and colour else ""

    return CONTROLS.sub(replace, text)


def colourize(text: str, colour: str | None) -> str:
    """Wrap the text in a colour code. `write` removes the code again if the stream shows no colour."""
    return f"\x1b[{COLOUR_CODES[colour]}m{text}\x1b[0m" if colour else text


def write(text: str, stream: TextIO | None = None) -> None:
    """Write and flush text with its control characters escaped. The default stream is stdout."""
    stream = stream or sys.stdout
    if stream.isatty():
        text = BIDI_CONTROLS.sub(lambda found: f"<U+{ord(found[0]):04X}>", text)
    stream.buffer.write(escape_controls(text, colour=has_colour(stream)).encode(stream.encoding, errors="replace"))
    stream.buffer.flush()


def print_line(line: str = "") -> None:
    """Print a line on stdout."""
    write(line + "\n")


def print_stderr(line: str) -> None:
    """Print a line on stderr. Progress and hints go there, so that they stay out of piped output."""
    write(line + "\n", sys.stderr)


class LogPrinter:
    """Prints Ansible's output from a Job's events.

    Steps of a Launch, and slices of a Job (its hosts in separate runs), can run at the same time. Their lines
    interleave, so each line gets a prefix that says where it comes from. A Job's output is one stream, so
    `splits_warnings` recognises by their text the warnings and errors that belong on stderr.
    """

    def __init__(
        self, stream: TextIO, *, sliced: bool, label: str | None = None, splits_warnings: bool = False
    ) -> None:
        self._stream, self._sliced, self._label, self._splits_warnings = stream, sliced, label, splits_warnings
        self._unfinished_lines: set[int | None] = set()
        """The slices whose last event did not end its line, so that their next event needs no prefix."""

    def _format(self, event: LoggedEvent) -> str:
        text, number = event["stdout"], event["slice"] if self._sliced else None
        if not (text and (origin := " ".join(filter(None, (self._label, f"slice {number}" if number else None))))):
            return text
        prefix = colourize(f"[{origin}] ", "dim")
        continued = number in self._unfinished_lines
        (self._unfinished_lines.discard if text.endswith("\n") else self._unfinished_lines.add)(number)
        return ("" if continued else prefix) + re.sub(r"\n(?!\Z)", "\n" + prefix, text)

    def _choose_stream(self, event: LoggedEvent) -> TextIO:
        is_warning = self._splits_warnings and event["kind"] == "verbose" and ANSIBLE_WARNING.match(event["stdout"])
        return sys.stderr if is_warning else self._stream

    def print(self, events: list[LoggedEvent]) -> None:
        for stream, some in itertools.groupby(events, self._choose_stream):
            write("".join(map(self._format, some)), stream)
