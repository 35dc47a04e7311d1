"""Lets the masker search a decoded copy of a text, and maps what it finds back to the original."""

import bisect
import html
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

Span = tuple[int, int]


@dataclass(frozen=True)
class Rewriting:
    """Replaces each match of `pattern` with what `decode` returns for it, or removes it if there is no `decode`."""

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
