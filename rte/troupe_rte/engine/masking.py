"""Finds secrets in text, however Ansible has quoted, escaped, encoded or wrapped them."""

import base64
import bisect
import codecs
import html
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from urllib.parse import quote, quote_plus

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
# A value may be escaped more than once, as when one XML document is embedded in another.
ESCAPINGS = 3
# Passwords and tokens are also searched for in UTF-16, which PowerShell encodes, and in base64 of base64.
TOKEN_CHARS = 256
# The search for base64 ignores these characters, so it does not find those that a value ends with.
BASE64_SYMBOLS = re.compile("(?:[-+/_]|%2[BbFf]){1,4}")
UNSTORABLE = re.compile("[\0\ud800-\udfff]")
Span = tuple[int, int]


@dataclass(frozen=True)
class Rewriting:
    """Lets the masker search a decoded copy of a text, and maps what it finds back to the original.

    Each match of `pattern` is replaced with what `decode` returns for it, or removed if there is no `decode`.
    """

    pattern: re.Pattern[str]
    decode: Callable[[re.Match[str]], str] | None = None

    def apply(self, text: str) -> str:
        return self.pattern.sub(self.decode or "", text)

    def original_spans(self, text: str, spans: list[Span]) -> Iterator[Span]:
        """Maps spans of the rewritten text to the spans of `text` that they came from."""
        new_starts, new_ends, old_spans = [0], [0], [(0, 0)]
        for match in self.pattern.finditer(text) if spans else ():
            new_starts.append(new_ends[-1] + match.start() - old_spans[-1][1])
            new_ends.append(new_starts[-1] + (len(self.decode(match)) if self.decode else 0))
            old_spans.append(match.span())

        def origin(position: int) -> Span:
            last = bisect.bisect(new_starts, position) - 1
            past_match = position - new_ends[last]
            start = old_spans[last][1] + past_match
            return old_spans[last] if past_match < 0 else (start, start + 1)

        return ((origin(start)[0], origin(end - 1)[1]) for start, end in spans)


_LAYOUT = r"\\[nrt]|\x1b\[[0-9;]{0,12}m"
# Removes all that folding, indenting, colouring and quoting can put into a value, or change in it.
WITHOUT_FILLER = Rewriting(re.compile(rf"""(?:{_LAYOUT}|[\s'"\\])+"""))
# The standard and URL-safe alphabets of base64 differ only in punctuation, and wrapping adds nothing else.
ONLY_ALPHANUMERIC = Rewriting(re.compile(rf"(?:{_LAYOUT}|%2[BbFf]|%0[AaDd]|[^A-Za-z0-9])+"))
XML_UNESCAPED = Rewriting(
    re.compile(r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});"),
    lambda match: html.unescape(match[0]),
)
# Jinja's `tojson` and Go write the characters that are special in HTML like this. Each later quoting adds backslashes.
JSON_UNESCAPED = Rewriting(re.compile(r"\\{1,16}u(00[23][0-9a-fA-F])"), lambda match: chr(int(match[1], 16)))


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
    yield from _quotings({text}, QUOTINGS if len(text) <= 64 else 2)
    yield from _quotings(_lines(text), 2)
    yield from (quote(text), quote(text, safe=""), quote_plus(text))


def _lines(text: str) -> set[str]:
    """Output is cut into events at line ends, so each line of a key must be caught by itself."""
    return {line for line in map(str.strip, text.splitlines()) if len(line) >= WHOLE_WORD_BELOW}


def _base64_parts(value: bytes) -> Iterator[tuple[str, Span]]:
    """Yields the characters that `value` alone determines in the base64 of a longer text, for each alignment.

    With each come its margins: 1 where the next character outwards also holds some bits of the value, or else 0.
    """
    for offset in range(3):
        first_bit, end_bit = 8 * offset, 8 * (offset + len(value))
        encoded = base64.b64encode(bytes(offset) + value).decode()
        yield encoded[math.ceil(first_bit / 6) : end_bit // 6], (int(first_bit % 6 > 0), int(end_bit % 6 > 0))


def _base64_spellings(value: bytes, text: str) -> Iterator[tuple[str, Span]]:
    forms = {value.removeprefix(codecs.BOM_UTF8).strip()}
    if len(value) <= FILE_BYTES:
        forms |= {form.encode() for form in _quotings({text}, 1) | _lines(text)}
    if len(text) <= TOKEN_CHARS:
        forms |= {text.encode("utf-16-le"), html.escape(text).encode()}
    if WHOLE_WORD_BELOW <= len(text) <= TOKEN_CHARS:
        forms |= {part.encode() for part, _ in _base64_parts(text.encode())}
    for form in forms:
        for part, margins in _base64_parts(form):
            if len(letters := part.replace("+", "").replace("/", "")) >= SHORTEST:
                yield letters, margins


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
    def __init__(self, *, within_words: bool = False) -> None:
        """With `within_words`, even a short needle counts where it is part of a longer word."""
        # Many pieces share few beginnings, and one search for a beginning rules them all out.
        self._by_beginning: dict[str, dict[str, Span]] = {}
        self._room = MAX_NEEDLE_BYTES
        self._within_words = within_words

    def __bool__(self) -> bool:
        return bool(self._by_beginning)

    def add(self, text: str, margins: Span = (0, 0)) -> None:
        """`margins` says how many characters before and after a match are masked with it."""
        self._room -= len(text) + 100
        if self._room < 0:
            raise TooManySecretsError
        for start in (min(at, max(len(text) - LONGEST, 0)) for at in range(0, len(text), LONGEST)):
            self._by_beginning.setdefault(text[start : start + SHORTEST], {})[text[start : start + LONGEST]] = margins

    def spans(self, text: str) -> list[Span]:
        beginnings = self._by_beginning.keys()
        if len(beginnings) > 200:
            present = beginnings & {text[at : at + SHORTEST] for at in range(len(text))}
        else:
            present = {beginning for beginning in beginnings if beginning in text}
        return [
            (max(start - before, 0), min(end + after, len(text)))
            for beginning in present
            for piece, (before, after) in self._by_beginning[beginning].items()
            for start, end in _find(piece, text, within_words=self._within_words)
        ]


class Masker:
    def __init__(self, values: Iterable[bytes] = ()) -> None:
        self._exact, self._without_filler, self._base64 = Needles(), Needles(), Needles(within_words=True)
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
            if len(value) <= FILE_BYTES and len(WITHOUT_FILLER.apply(text)) >= WHOLE_WORD_BELOW:
                for spelling in _quotings({text}, 1):
                    self._without_filler.add(WITHOUT_FILLER.apply(spelling))
            for spelling, margins in _base64_spellings(value, text):
                self._base64.add(spelling, margins)

    def has_secrets(self) -> bool:
        self.add(self._news())
        return bool(self._exact)

    def spans(self, text: str) -> list[Span]:
        """Where secrets stand in the text, in order, with overlapping ones joined."""
        if not self.has_secrets():
            return []
        joined: list[Span] = []
        for start, end in sorted(self._search(text, ESCAPINGS)):
            if joined and start <= joined[-1][1]:
                joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
            else:
                joined.append((start, end))
        return joined

    def _search(self, text: str, escapings: int) -> Iterator[Span]:
        yield from self._exact.spans(text)
        if self._without_filler:
            yield from WITHOUT_FILLER.original_spans(text, self._without_filler.spans(WITHOUT_FILLER.apply(text)))
        for start, end in ONLY_ALPHANUMERIC.original_spans(text, self._base64.spans(ONLY_ALPHANUMERIC.apply(text))):
            yield start, symbols.end() if (symbols := BASE64_SYMBOLS.match(text, end)) else end
        for rewriting in (XML_UNESCAPED, JSON_UNESCAPED) if escapings else ():
            if (unescaped := rewriting.apply(text)) != text:
                yield from rewriting.original_spans(text, [*self._search(unescaped, escapings - 1)])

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


def _find(piece: str, text: str, *, within_words: bool) -> Iterator[Span]:
    start = text.find(piece)
    while start >= 0:
        end = start + len(piece)
        before = text[max(start - 16, 0) : start]
        in_word = text[end : end + 1].isalnum() or (ENDS_IN_WORD.search(before) and not ENDS_IN_COLOUR.search(before))
        if within_words or len(piece) >= WHOLE_WORD_BELOW or not in_word:
            yield start, end
        start = text.find(piece, start + 1)
