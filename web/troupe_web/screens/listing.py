"""Searching, sorting and paging of the rows on the page's list screens."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import Annotated

from pydantic import Field

from troupe_core.api.common import Model
from troupe_core.api.resource import Body
from troupe_core.protocol.history import LabelRequirement, parse_selector
from troupe_web.rows import ListRow

PAGE_ROWS = 50
# A search term ends at a space, except within a set-based label selector such as `env in (prod, test)`.
TERM = re.compile(r"(?:[^\s,]+\s+(?:not)?in\s*\([^)]*\)|\S)+")


class ListQuery(Model):
    """The query parameters that every list screen sends."""

    search: Annotated[str, Field(max_length=600)] = ""
    page: int = 0


class Search:
    """The text of a search box. A row must match every term in it.

    A term matches if the row's text contains it, or if it is a label selector that the row's labels satisfy.
    """

    def __init__(self, text: str) -> None:
        self._terms = [(term.lower(), _parse_selector(term)) for term in TERM.findall(text)]
        self.words = [term for term in TERM.findall(text) if not re.search(r"[=\s]", term)]
        """The terms that cannot be label selectors, and so could be host names."""

    def filter(self, rows: list[ListRow], extra_matches: Mapping[str, Container[str]] | None = None) -> list[ListRow]:
        """Returns the matching rows. `extra_matches` maps a word to the uids of other rows that it also matches."""
        by_word = {word.lower(): uids for word, uids in (extra_matches or {}).items()}
        for text, labels in self._terms:
            rows = [
                row
                for row in rows
                if text in row.words
                or row.shown["uid"] in by_word.get(text, ())
                or (labels and all(_meets_requirement(row.labels, label) for label in labels))
            ]
        return rows


def _parse_selector(term: str) -> list[LabelRequirement]:
    """Returns no requirements if the term is not a valid selector. Pasted error messages often contain `=`."""
    try:
        return parse_selector(term.strip(",")) if re.search(r"[=\s]", term) else []
    except ValueError:
        return []


def _meets_requirement(labels: dict[str, str], requirement: LabelRequirement) -> bool:
    holds = requirement.key in labels and (requirement.among is None or labels[requirement.key] in requirement.among)
    return holds != requirement.is_negated


def paginate(found: Sequence[object], number: int, unfiltered: int) -> Body:
    """Returns the JSON of one page, or of the nearest page that exists. `unfiltered` is the count before any search."""
    number = min(max(number, 0), max(len(found) - 1, 0) // PAGE_ROWS)
    first = number * PAGE_ROWS
    rows = found[first : first + PAGE_ROWS]
    return {"total": len(found), "unfiltered": unfiltered, "page": number, "first": first, "rows": rows}


def sorted_by_name(rows: list[ListRow]) -> list[Body]:
    return sorted((row.shown for row in rows), key=lambda shown: (shown["name"], shown["namespace"]))
