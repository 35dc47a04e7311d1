"""Searches and pages a list."""

import re
from collections.abc import Container, Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from troupe_core.api.common import Model
from troupe_core.api.resource import Body
from troupe_core.protocol.history import Requirement, requirements
from troupe_web.rows import Row

PAGE_ROWS = 50
TERM = re.compile(r"(?:[^\s,]+\s+(?:not)?in\s*\([^)]*\)|\S)+")


class ListQuery(Model):
    search: Annotated[str, Field(max_length=600)] = ""
    page: int = 0


class Search:
    """All its terms must hold. Each is looked for in a row's text, and a label selector also in its labels."""

    def __init__(self, text: str) -> None:
        self._terms = [(term.lower(), _selector(term)) for term in TERM.findall(text)]
        self.words = [term for term in TERM.findall(text) if not re.search(r"[=\s]", term)]
        """The terms that could be a host's name."""

    def among(self, rows: list[Row], also: Mapping[str, Container[str]] | None = None) -> list[Row]:
        """`also` has, for a word, the uids that it matches in another way."""
        by_word = {word.lower(): uids for word, uids in (also or {}).items()}
        for text, labels in self._terms:
            rows = [
                row
                for row in rows
                if text in row.words
                or row.shown["uid"] in by_word.get(text, ())
                or (labels and all(_meets(row.labels, label) for label in labels))
            ]
        return rows


def _selector(term: str) -> list[Requirement]:
    """Empty for a term that is only text, as much of a task's message is."""
    try:
        return requirements(term.strip(",")) if re.search(r"[=\s]", term) else []
    except ValueError:
        return []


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
