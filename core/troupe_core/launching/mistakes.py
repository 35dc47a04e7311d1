"""Explains why a parameter's text was refused, by looking for one small correction that would make it valid.

Each explanation is a phrase such as "must be in lower case", to follow "It" or a parameter's name. None quotes the
text, which may be a password that was typed into the wrong field.
"""

import string
import unicodedata
from collections.abc import Callable, Iterator

# Each correction costs one more match of the pattern, so only short texts and a few symbols are tried.
MAX_CORRECTED_CHARS = 256
MAX_SYMBOLS_TRIED = 8
IsValid = Callable[[str], bool]


def is_blank(text: str) -> bool:
    """Whether the text has nothing visible. Format characters, such as a zero-width space, count as invisible."""
    return all(one.isspace() or unicodedata.category(one) == "Cf" for one in set(text))


def _name_white_space(space: str) -> str:
    return "a line break" if space in "\r\n" else "a tab" if space == "\t" else "a space"


def explain_stray_space(text: str, is_valid: IsValid) -> str | None:
    """Returns the explanation if white space at the start or end is all that is wrong with the text."""
    if not (stripped := text.strip()) or stripped == text or not is_valid(stripped):
        return None
    if not text[0].isspace():
        return f"must not end with {_name_white_space(text[-1])}"
    return f"must not {'begin or end' if text[-1].isspace() else 'begin'} with {_name_white_space(text[0])}"


def _corrections(text: str) -> Iterator[tuple[str, str]]:
    """Yields each corrected text to try, with the explanation to give if that text is valid."""
    yield text.lower(), "must be in lower case"
    yield text.upper(), "must be in capital letters"
    yield text.replace(" ", ""), "must not contain spaces"
    yield text.lstrip(string.digits), "must not begin with a digit"
    symbols = dict.fromkeys(one for one in text if not (one.isascii() and one.isalnum()))
    for symbol in list(symbols)[:MAX_SYMBOLS_TRIED]:
        yield text.replace(symbol, ""), f"has a character that is not allowed, at position {text.index(symbol) + 1}"


def explain_pattern_mismatch(text: str, matches: IsValid) -> str | None:
    """Returns the explanation for the first correction that makes the text match its pattern, if there is one."""
    corrections = _corrections(text) if len(text) <= MAX_CORRECTED_CHARS else ()
    for corrected, explanation in corrections:
        if corrected not in ("", text) and matches(corrected):
            return explanation
    return None


def as_sentence(problem: str) -> str:
    """Turns an explanation into a sentence. One that ends in a `patternMessage` may have its full stop already."""
    return f"It {problem}" + ("" if problem.endswith((".", "!", "?")) else ".")
