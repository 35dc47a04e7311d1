"""Names the one mistake in a refused text, by finding a small correction that makes it pass.

No phrase quotes the text. Each can follow "It", or a parameter's name.
"""

import string
import unicodedata
from collections.abc import Callable, Iterator

# Each correction costs one more match of the pattern, so only short texts and a few symbols are tried.
MAX_CORRECTED_CHARS = 256
MAX_SYMBOLS_TRIED = 8
Passes = Callable[[str], bool]


def is_blank(text: str) -> bool:
    """Format characters, such as a zero-width space, cannot be seen either."""
    return all(one.isspace() or unicodedata.category(one) == "Cf" for one in set(text))


def _name_of(space: str) -> str:
    return "a line break" if space in "\r\n" else "a tab" if space == "\t" else "a space"


def stray_space(text: str, passes: Passes) -> str | None:
    if not (bare := text.strip()) or bare == text or not passes(bare):
        return None
    if text[0].isspace() and text[-1].isspace():
        return f"must not begin or end with {_name_of(text[0])}"
    return (
        f"must not begin with {_name_of(text[0])}" if text[0].isspace() else f"must not end with {_name_of(text[-1])}"
    )


def _corrections(text: str) -> Iterator[tuple[str, str]]:
    yield text.lower(), "must be in lower case"
    yield text.upper(), "must be in capital letters"
    yield text.replace(" ", ""), "must not contain spaces"
    yield text.lstrip(string.digits), "must not begin with a digit"
    symbols = dict.fromkeys(one for one in text if not (one.isascii() and one.isalnum()))
    for symbol in list(symbols)[:MAX_SYMBOLS_TRIED]:
        yield text.replace(symbol, ""), f"has a character that is not allowed, at position {text.index(symbol) + 1}"


def against_pattern(text: str, matches: Passes) -> str | None:
    corrections = _corrections(text) if len(text) <= MAX_CORRECTED_CHARS else ()
    return next((words for better, words in corrections if better not in ("", text) and matches(better)), None)


def as_sentence(fault: str) -> str:
    """A `patternMessage` at the end may bring its own full stop."""
    return f"It {fault}" + ("" if fault.endswith((".", "!", "?")) else ".")
