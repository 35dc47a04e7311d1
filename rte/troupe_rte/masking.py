"""Keeps the values of Secrets out of everything that leaves a run."""

import base64
import codecs
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from troupe_core.link import MASK
from troupe_core.plan import Data

PUBLIC_KEYS = ("username", "known_hosts", "ca.crt")
# Shorter values turn up everywhere by chance. Those below WHOLE_WORD_BELOW are masked only where they stand alone.
SHORTEST = 4
WHOLE_WORD_BELOW = 8
COMMON_WORDS = ("true", "false", "null", "none")
# A longer value is masked in pieces, which bounds how much output must be held back.
LONGEST = 4096
# A value past this size is a data file. Every spelling of each of its lines would take seconds to prepare.
FILE_BYTES = 64 * 1024
# Quotings nest: a filter quotes a value for a command, become quotes that twice, and the callback prints it as JSON.
QUOTINGS = 4
UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def storable(text: str) -> str:
    """PostgreSQL takes neither NUL nor half a surrogate pair."""
    return UNSTORABLE.sub(lambda found: "␀" if found[0] == "\0" else "\ufffd", text)


def _spellings(value: bytes) -> Iterator[str]:
    text = value.removeprefix(codecs.BOM_UTF8).decode(errors="replace").strip()
    if len(text) < SHORTEST or text.lower() in COMMON_WORDS:
        return
    yield from (base64.b64encode(form).decode() for form in (value, text.encode()))
    if len(value) > FILE_BYTES:
        yield from (text, json.dumps(text, ensure_ascii=False)[1:-1]) if "\ufffd" not in text else ()
        return
    # Output is cut into events at line ends, so each line of a key must be caught by itself.
    lines = (line.strip() for line in text.splitlines())
    forms = fresh = {text, *(line for line in lines if len(line) >= WHOLE_WORD_BELOW)}
    for _ in range(QUOTINGS if len(text) <= LONGEST else 2):
        fresh = {quoted for form in fresh for quoted in _quoted(form)} - forms
        forms = forms | fresh
    yield from (*forms, quote(text), quote(text, safe=""))


def _quoted(text: str) -> Iterator[str]:
    """As it stands inside a longer string of JSON, Python, YAML or the shell."""
    yield from (json.dumps(text, ensure_ascii=False)[1:-1], json.dumps(text)[1:-1])
    yield from (repr(text)[1:-1], repr(f'{text}"')[1:-2])
    yield from (text.replace("'", "''"), text.replace("'", "'\"'\"'"))


class Masker:
    def __init__(self, secrets: dict[str, Data], more: Iterable[str] = ()) -> None:
        values = [value for data in secrets.values() for key, value in data.items() if key not in PUBLIC_KEYS]
        # Many pieces share few beginnings, and one search for a beginning rules them all out.
        self._by_beginning: dict[str, set[str]] = {}
        self._learn(values)
        self.add(more)

    def add(self, texts: Iterable[str]) -> None:
        self._learn(text.encode(errors="replace") for text in texts)

    def _learn(self, values: Iterable[bytes]) -> None:
        spellings = {spelling for value in values for spelling in _spellings(value)}
        starts = (
            (text, min(at, max(len(text) - LONGEST, 0))) for text in spellings for at in range(0, len(text), LONGEST)
        )
        for piece in (text[start : start + LONGEST] for text, start in starts):
            self._by_beginning.setdefault(piece[:SHORTEST], set()).add(piece)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where secrets stand in the text, in order, with overlapping ones joined."""
        if not self._by_beginning:
            return []
        beginnings = self._by_beginning.keys()
        if len(beginnings) > 200:
            present = beginnings & {text[at : at + SHORTEST] for at in range(len(text))}
        else:
            present = {beginning for beginning in beginnings if beginning in text}
        found = sorted(span for start in present for piece in self._by_beginning[start] for span in _find(piece, text))
        joined: list[tuple[int, int]] = []
        for start, end in found:
            if joined and start <= joined[-1][1]:
                joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
            else:
                joined.append((start, end))
        return joined

    def text(self, text: str) -> str:
        kept, position = [], 0
        for start, end in self.spans(text):
            kept.append(text[position:start])
            position = end
        return storable(MASK.join([*kept, text[position:]]))


# A colour code or an escaped line break ends in a letter, yet what follows it stands alone.
ENDS_IN_WORD = re.compile(r"(?<!\\)[^\W_]\Z")
ENDS_IN_COLOUR = re.compile(r"\x1b\[[0-9;]*m\Z")


def _find(piece: str, text: str) -> Iterator[tuple[int, int]]:
    start = text.find(piece)
    while start >= 0:
        end = start + len(piece)
        before = text[max(start - 16, 0) : start]
        in_word = text[end : end + 1].isalnum() or (ENDS_IN_WORD.search(before) and not ENDS_IN_COLOUR.search(before))
        if len(piece) >= WHOLE_WORD_BELOW or not in_word:
            yield start, end
        start = text.find(piece, start + 1)
