"""Replaces secrets in text with a mask, however Ansible has quoted, escaped, encoded or wrapped them.

Two methods are combined. Each secret is expanded in advance into the spellings in which it may be printed, such as
JSON, shell-quoted or base64. And the text is also searched in normalized copies, for example without whitespace or with
XML entities decoded. Matches in a copy are mapped back to the original text.
"""

import base64
import codecs
import html
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus

from troupe_core import MASK
from troupe_core.values.maskable import COMMON_WORDS, MIN_MASKED_CHARS
from troupe_engine.normalizations import JSON_UNESCAPED, ONLY_ALPHANUMERIC, WITHOUT_FILLER, XML_UNESCAPED, Span

# A secret shorter than this is masked only as a whole word, or it would garble ordinary words that contain it.
WHOLE_WORD_BELOW = 8
# A secret longer than this is searched for in pieces, which limits how much streamed output must be held back.
MAX_PIECE_CHARS = 4096
# A secret larger than this is a data file and gets few spellings. Preparing all of them would take seconds.
DATA_FILE_BYTES = 64 * 1024
# Quoting can nest this deep: a filter quotes a value for a command, become quotes that twice, and the callback prints
# the result as JSON.
MAX_QUOTING_DEPTH = 4
# This limits the memory that each set of spellings may take.
MAX_SEARCH_SET_BYTES = 64 * 2**20
# A value may be escaped more than once, as when one XML document is embedded in another.
MAX_ESCAPING_DEPTH = 3
# Secrets up to this length are also searched for in base64 of UTF-16, which PowerShell uses, and in base64 of base64.
TOKEN_CHARS = 256
# The search for base64 ignores these characters. Any that follow a match may belong to the secret, and are masked too.
BASE64_SYMBOLS = re.compile("(?:[-+/_]|%2[BbFf]){1,4}")
UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class TooManySecretsError(Exception):
    def __init__(self) -> None:
        super().__init__("the Job's Secrets and vaults hold more than can be masked")


def leaves(value: Any) -> Iterator[Any]:
    """Yields the scalar values in nested dicts and lists."""
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from leaves(item)
    else:
        yield value


def is_maskable(text: str) -> bool:
    """Masking a very short value or a common word would garble the output."""
    return len(text) >= MIN_MASKED_CHARS and text.lower() not in COMMON_WORDS


def make_storable(text: str) -> str:
    """Replaces the characters that PostgreSQL cannot store: NUL and unpaired surrogates."""
    return UNSTORABLE.sub(lambda found: "␀" if found[0] == "\0" else "\ufffd", text)


def _spellings(value: bytes, text: str) -> Iterator[str]:
    """Yields the forms in which a secret may be printed. `text` is `value` decoded and stripped."""
    yield from (base64.b64encode(form).decode() for form in (value, text.encode()))
    if len(value) > DATA_FILE_BYTES:
        yield from (text, json.dumps(text, ensure_ascii=False)[1:-1]) if "\ufffd" not in text else ()
        return
    yield from _quotings({text}, MAX_QUOTING_DEPTH if len(text) <= 64 else 2)
    yield from _quotings(_lines(text), 2)
    yield from (quote(text), quote(text, safe=""), quote_plus(text))


def _lines(text: str) -> set[str]:
    """Returns the lines of a multi-line secret. Each is masked by itself, since output may be split at line ends."""
    return {line for line in map(str.strip, text.splitlines()) if len(line) >= WHOLE_WORD_BELOW}


def _base64_parts(value: bytes) -> Iterator[tuple[str, Span]]:
    """Yields how `value` looks inside the base64 of a longer text, for each of the three possible alignments.

    Each result is the characters that depend on `value` alone, and two margins. A margin is 1 if the neighbouring
    character on that side also holds some bits of the value, and 0 otherwise.
    """
    for offset in range(3):
        first_bit, end_bit = 8 * offset, 8 * (offset + len(value))
        encoded = base64.b64encode(bytes(offset) + value).decode()
        yield encoded[math.ceil(first_bit / 6) : end_bit // 6], (int(first_bit % 6 > 0), int(end_bit % 6 > 0))


def _base64_spellings(value: bytes, text: str) -> Iterator[tuple[str, Span]]:
    """Yields the letters and digits to search for in base64, each with its margins as in `_base64_parts`."""
    forms = {value.removeprefix(codecs.BOM_UTF8).strip()}
    if len(value) <= DATA_FILE_BYTES:
        forms |= {form.encode() for form in _quotings({text}, 1) | _lines(text)}
    if len(text) <= TOKEN_CHARS:
        forms |= {text.encode("utf-16-le"), html.escape(text).encode()}
    if WHOLE_WORD_BELOW <= len(text) <= TOKEN_CHARS:
        forms |= {part.encode() for part, _ in _base64_parts(text.encode())}
    for form in forms:
        for part, margins in _base64_parts(form):
            if len(letters := part.replace("+", "").replace("/", "")) >= MIN_MASKED_CHARS:
                yield letters, margins


def _quotings(forms: set[str], layers: int) -> set[str]:
    """Returns the forms, together with each combination of up to `layers` quotings of them."""
    fresh = forms
    for _ in range(layers):
        fresh = {quoted for form in fresh for quoted in _quoted(form)} - forms
        forms = forms | fresh
    return forms


def _quoted(text: str) -> Iterator[str]:
    """Yields `text` as it looks inside a longer JSON, Python, YAML or shell string."""
    yield from (json.dumps(text, ensure_ascii=False)[1:-1], json.dumps(text)[1:-1])
    yield from (repr(text)[1:-1], repr(f'{text}"')[1:-2], repr(text.encode())[2:-1])
    yield from (text.replace("'", "''"), text.replace("'", "'\"'\"'"))


class SearchSet:
    """A set of strings to search for, indexed so that a search stays fast with thousands of them."""

    def __init__(self, *, within_words: bool = False) -> None:
        """With `within_words`, even a short string matches inside a longer word."""
        # Many strings share a prefix, and one failed search for the prefix rules them all out.
        self._by_prefix: dict[str, dict[str, Span]] = {}
        self._bytes_left = MAX_SEARCH_SET_BYTES
        self._within_words = within_words

    def __bool__(self) -> bool:
        return bool(self._by_prefix)

    def add(self, text: str, margins: Span = (0, 0)) -> None:
        """`margins` says how many characters before and after a match are masked with it."""
        self._bytes_left -= len(text) + 100
        if self._bytes_left < 0:
            raise TooManySecretsError
        for start in (min(at, max(len(text) - MAX_PIECE_CHARS, 0)) for at in range(0, len(text), MAX_PIECE_CHARS)):
            piece = text[start : start + MAX_PIECE_CHARS]
            self._by_prefix.setdefault(piece[:MIN_MASKED_CHARS], {})[piece] = margins

    def spans(self, text: str) -> list[Span]:
        prefixes = self._by_prefix.keys()
        # With many prefixes, one pass over the text is cheaper than one search for each prefix.
        if len(prefixes) > 200:
            present = prefixes & {text[at : at + MIN_MASKED_CHARS] for at in range(len(text))}
        else:
            present = {prefix for prefix in prefixes if prefix in text}
        return [
            (max(start - before, 0), min(end + after, len(text)))
            for prefix in present
            for piece, (before, after) in self._by_prefix[prefix].items()
            for start, end in _find(piece, text, within_words=self._within_words)
        ]


class Masker:
    """Knows a run's secrets, and finds or masks them in text. Very short values and common words are ignored."""

    def __init__(self, values: Iterable[bytes] = ()) -> None:
        self._exact, self._without_filler, self._base64 = SearchSet(), SearchSet(), SearchSet(within_words=True)
        self._known: set[bytes] = set()
        self.binary_secrets: list[bytes] = []
        """The secrets that are not text. Output cannot contain them as they are, but a file can."""
        self._read_new_secrets: Callable[[], Iterable[bytes]] = tuple
        self.add(values)

    def set_secret_source(self, read_new_secrets: Callable[[], Iterable[bytes]]) -> None:
        """Sets a function that returns newly discovered secrets, and is called before each search.

        The previous function is called one last time, so that none of its secrets is lost.
        """
        last, self._read_new_secrets = self._read_new_secrets, read_new_secrets
        self.add(last())

    def add(self, values: Iterable[bytes]) -> None:
        for value in set(values) - self._known:
            self._known.add(value)
            text = value.removeprefix(codecs.BOM_UTF8).decode(errors="replace").strip()
            if not is_maskable(text):
                continue
            if "\ufffd" in text and len(value) >= WHOLE_WORD_BELOW:
                self.binary_secrets.append(value)
            for spelling in _spellings(value, text):
                self._exact.add(spelling)
            if len(value) <= DATA_FILE_BYTES and len(WITHOUT_FILLER.apply(text)) >= WHOLE_WORD_BELOW:
                for spelling in _quotings({text}, 1):
                    self._without_filler.add(WITHOUT_FILLER.apply(spelling))
            for spelling, margins in _base64_spellings(value, text):
                self._base64.add(spelling, margins)

    def has_secrets(self) -> bool:
        self.add(self._read_new_secrets())
        return bool(self._exact)

    def spans(self, text: str) -> list[Span]:
        """Returns the start and end of each secret in the text, in order. Overlapping ones are merged."""
        if not self.has_secrets():
            return []
        joined: list[Span] = []
        for start, end in sorted(self._search(text, MAX_ESCAPING_DEPTH)):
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
        for normalization in (XML_UNESCAPED, JSON_UNESCAPED) if escapings else ():
            if (unescaped := normalization.apply(text)) != text:
                yield from normalization.original_spans(text, [*self._search(unescaped, escapings - 1)])

    def text(self, text: str) -> str:
        """Returns the text with its secrets masked, in a form that PostgreSQL can store."""
        return make_storable(mask_spans(text, self.spans(text)))


def mask_spans(text: str, spans: Iterable[Span]) -> str:
    """Replaces each of the spans, which must be in order, with the mask."""
    kept, position = [], 0
    for start, end in spans:
        kept.append(text[position:start])
        position = end
    return MASK.join([*kept, text[position:]])


# A colour code or an escaped line break (\n) ends in a letter, but what follows it still starts a new word.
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
