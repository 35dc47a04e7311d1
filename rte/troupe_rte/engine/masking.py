"""Finds secrets in text, however Ansible has quoted or wrapped them."""

import base64
import bisect
import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote

from troupe_core import MASK
from troupe_core.values.maskable import COMMON_WORDS, SHORTEST

# Shorter values are masked only where they stand alone.
WHOLE_WORD_BELOW = 8
# A longer value is masked in pieces, which bounds how much output must be held back.
LONGEST = 4096
# A value past this size is a data file. Every spelling of each of its lines would take seconds to prepare.
FILE_BYTES = 64 * 1024
# Quotings nest: a filter quotes a value for a command, become quotes that twice, and the callback prints it as JSON.
QUOTINGS = 4
# What one run's spellings may take of the RTE's memory.
MAX_NEEDLE_BYTES = 64 * 2**20
# All that folding, indenting, colouring and quoting can put into a value, or change in it.
FILLER = re.compile(r"""(?:\\[nrt]|\x1b\[[0-9;]{0,12}m|[\s'"\\])+""")
Span = tuple[int, int]
UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class TooManySecretsError(Exception):
    def __init__(self) -> None:
        super().__init__("its Secrets and vaults hold more than can be masked")


def storable(text: str) -> str:
    """PostgreSQL takes neither NUL nor half a surrogate pair."""
    return UNSTORABLE.sub(lambda found: "␀" if found[0] == "\0" else "\ufffd", text)


def _spellings(value: bytes, text: str) -> Iterator[str]:
    yield from (base64.b64encode(form).decode() for form in (value, text.encode()))
    if len(value) > FILE_BYTES:
        yield from (text, json.dumps(text, ensure_ascii=False)[1:-1]) if "\ufffd" not in text else ()
        return
    # Output is cut into events at line ends, so each line of a key must be caught by itself.
    lines = (line.strip() for line in text.splitlines())
    yield from _quotings({text}, QUOTINGS if len(text) <= 64 else 2)
    yield from _quotings({line for line in lines if len(line) >= WHOLE_WORD_BELOW}, 2)
    yield from (quote(text), quote(text, safe=""))


def _quotings(forms: set[str], layers: int) -> set[str]:
    fresh = forms
    for _ in range(layers):
        fresh = {quoted for form in fresh for quoted in _quoted(form)} - forms
        forms = forms | fresh
    return forms


def _quoted(text: str) -> Iterator[str]:
    """As it stands inside a longer string of JSON, Python, YAML or the shell."""
    yield from (json.dumps(text, ensure_ascii=False)[1:-1], json.dumps(text)[1:-1])
    yield from (repr(text)[1:-1], repr(f'{text}"')[1:-2], repr(text.encode())[2:-1])
    yield from (text.replace("'", "''"), text.replace("'", "'\"'\"'"))


class Needles:
    def __init__(self) -> None:
        # Many pieces share few beginnings, and one search for a beginning rules them all out.
        self._by_beginning: dict[str, set[str]] = {}
        self._room = MAX_NEEDLE_BYTES

    def __bool__(self) -> bool:
        return bool(self._by_beginning)

    def add(self, text: str) -> None:
        self._room -= len(text) + 100
        if self._room < 0:
            raise TooManySecretsError
        for start in (min(at, max(len(text) - LONGEST, 0)) for at in range(0, len(text), LONGEST)):
            self._by_beginning.setdefault(text[start : start + SHORTEST], set()).add(text[start : start + LONGEST])

    def spans(self, text: str) -> list[Span]:
        beginnings = self._by_beginning.keys()
        if len(beginnings) > 200:
            present = beginnings & {text[at : at + SHORTEST] for at in range(len(text))}
        else:
            present = {beginning for beginning in beginnings if beginning in text}
        return [span for start in present for piece in self._by_beginning[start] for span in _find(piece, text)]


class Masker:
    def __init__(self, values: Iterable[bytes] = ()) -> None:
        self._exact, self._without_filler = Needles(), Needles()
        self._known: set[bytes] = set()
        self._news: Callable[[], Iterable[bytes]] = tuple
        self.add(values)

    def follow(self, news: Callable[[], Iterable[bytes]]) -> None:
        """`news` gives the values that have become secrets since it was last asked."""
        last, self._news = self._news, news
        self.add(last())

    def add(self, values: Iterable[bytes]) -> None:
        for value in set(values) - self._known:
            self._known.add(value)
            text = value.removeprefix(codecs.BOM_UTF8).decode(errors="replace").strip()
            if len(text) < SHORTEST or text.lower() in COMMON_WORDS:
                continue
            for spelling in _spellings(value, text):
                self._exact.add(spelling)
            if len(value) <= FILE_BYTES and len(FILLER.sub("", text)) >= WHOLE_WORD_BELOW:
                for spelling in _quotings({text}, 1):
                    self._without_filler.add(FILLER.sub("", spelling))

    def has_secrets(self) -> bool:
        self.add(self._news())
        return bool(self._exact)

    def spans(self, text: str) -> list[Span]:
        """Where secrets stand in the text, in order, with overlapping ones joined."""
        if not self.has_secrets():
            return []
        joined: list[Span] = []
        for start, end in sorted([*self._exact.spans(text), *self._spans_across_filler(text)]):
            if joined and start <= joined[-1][1]:
                joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
            else:
                joined.append((start, end))
        return joined

    def _spans_across_filler(self, text: str) -> Iterator[Span]:
        if not (self._without_filler and (found := self._without_filler.spans(FILLER.sub("", text)))):
            return
        places, removed = [0], [0]
        for filler in FILLER.finditer(text):
            places.append(filler.start() - removed[-1])
            removed.append(removed[-1] + len(filler[0]))
        for start, end in found:
            yield start + removed[bisect.bisect(places, start) - 1], end + removed[bisect.bisect(places, end - 1) - 1]

    def text(self, text: str) -> str:
        return storable(masked(text, self.spans(text)))


def masked(text: str, spans: Iterable[Span]) -> str:
    kept, position = [], 0
    for start, end in spans:
        kept.append(text[position:start])
        position = end
    return MASK.join([*kept, text[position:]])


# A colour code or an escaped line break ends in a letter, yet what follows it stands alone.
ENDS_IN_WORD = re.compile(r"(?<!\\)[^\W_]\Z")
ENDS_IN_COLOUR = re.compile(r"\x1b\[[0-9;]*m\Z")


def _find(piece: str, text: str) -> Iterator[Span]:
    start = text.find(piece)
    while start >= 0:
        end = start + len(piece)
        before = text[max(start - 16, 0) : start]
        in_word = text[end : end + 1].isalnum() or (ENDS_IN_WORD.search(before) and not ENDS_IN_COLOUR.search(before))
        if len(piece) >= WHOLE_WORD_BELOW or not in_word:
            yield start, end
        start = text.find(piece, start + 1)
