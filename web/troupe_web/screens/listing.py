"""Searches and pages a list."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from troupe_core.api.common import Model
from troupe_core.api.resource import Body
from troupe_core.protocol.history import Requirement, requirements
from troupe_core.runtime.errors import DeclinedError
from troupe_web.rows import Row

PAGE_ROWS = 50
TERM = re.compile(r"(?:[^\s,]+\s+(?:not)?in\s*\([^)]*\)|\S)+")


class ListQuery(Model):
    search: Annotated[str, Field(max_length=600)] = ""
    page: int = 0


class Search:
    """All its terms must hold. One with `=` or `in (…)` is a label selector. Any other is looked for in the text."""

    def __init__(self, text: str) -> None:
        terms = TERM.findall(text)
        self.words = [term for term in terms if not re.search(r"[=\s]", term)]
        try:
            self._labels = requirements(",".join(term.strip(",") for term in terms if term not in self.words))
        except ValueError as error:
            raise DeclinedError(str(error)) from None

    def among(self, rows: list[Row], also: Mapping[str, Container[str]] | None = None) -> list[Row]:
        """`also` has, for a word, the uids that it matches in another way."""
        for word in self.words:
            lower, uids = word.lower(), (also or {}).get(word, ())
            rows = [row for row in rows if lower in row.words or row.shown["uid"] in uids]
        for label in self._labels:
            rows = [row for row in rows if _meets(row.labels, label)]
        return rows


def _meets(labels: dict[str, str], wanted: Requirement) -> bool:
    holds = wanted.key in labels and (wanted.among is None or labels[wanted.key] in wanted.among)
    return holds != wanted.is_negated


def page_of(found: Sequence[Mapping[str, Any]], number: int, unfiltered: int) -> Body:
    number = min(max(number, 0), max(len(found) - 1, 0) // PAGE_ROWS)
    first = number * PAGE_ROWS
    rows = found[first : first + PAGE_ROWS]
    return {"total": len(found), "unfiltered": unfiltered, "page": number, "first": first, "rows": rows}


def by_name(rows: list[Row]) -> list[Body]:
    return sorted((row.shown for row in rows), key=lambda shown: (shown["name"], shown["namespace"]))
