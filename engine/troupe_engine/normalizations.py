"""The decoded copies of a text in which the masker also searches for secrets, such as one without whitespace."""

import bisect
import html
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

Span = tuple[int, int]


@dataclass(frozen=True)
class Normalization:
    """Lets the masker search a decoded copy of a text, and maps what it finds back to the original.

    Each match of `pattern` is replaced with what `decode` returns for it, or removed if there is no `decode`.
    """

    pattern: re.Pattern[str]
    decode: Callable[[re.Match[str]], str] | None = None
    rewrite_quickly: Callable[[str], str] | None = None
    """Gives the same result as replacing the matches, which is slow for a pattern that matches between all words."""

    def apply(self, text: str) -> str:
        return self.rewrite_quickly(text) if self.rewrite_quickly else self.pattern.sub(self.decode or "", text)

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
_BASE64_LAYOUT = rf"{_LAYOUT}|%2[BbFf]|%0[AaDd]"
_NOT_ALPHANUMERIC = bytes(code for code in range(128) if not chr(code).isalnum())


def _remove_filler(text: str) -> str:
    return "".join(re.sub(_LAYOUT, "", text).split()).replace("'", "").replace('"', "").replace("\\", "")


def _keep_alphanumeric(text: str) -> str:
    return re.sub(_BASE64_LAYOUT, "", text).encode("ascii", "ignore").translate(None, _NOT_ALPHANUMERIC).decode()


# This removes everything that line folding, indenting, colouring and quoting can insert into a value.
WITHOUT_FILLER = Normalization(re.compile(rf"""(?:{_LAYOUT}|[\s'"\\])+"""), rewrite_quickly=_remove_filler)
# This is for base64, whose standard, URL-safe and line-wrapped forms all have the same letters and digits.
ONLY_ALPHANUMERIC = Normalization(
    re.compile(rf"(?:{_BASE64_LAYOUT}|[^A-Za-z0-9])+"), rewrite_quickly=_keep_alphanumeric
)
XML_UNESCAPED = Normalization(
    re.compile(r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});"),
    lambda match: html.unescape(match[0]),
)
# Jinja's `tojson` and Go write HTML's special characters as \u003c and so on. Further quoting adds backslashes.
JSON_UNESCAPED = Normalization(re.compile(r"\\{1,16}u(00[23][0-9a-fA-F])"), lambda match: chr(int(match[1], 16)))
