"""Filters, sorts and pages lists by AWX's query parameters, such as `?name=x&id__gt=5&order_by=-id&page=2`."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from aiohttp import web

from troupe_core.values.phrases import some_of
from troupe_web.console.awx_api.errors import RefusalError
from troupe_web.console.awx_api.models import Page

T = TypeVar("T")
Fields = Mapping[str, type]
"""The fields by which a list can be filtered and sorted, each with its type: int, bool or str."""
Values = Mapping[str, Any]
PAGE_SIZE, MAX_PAGE_SIZE = 25, 200
MAX_FILTERS = 20
NOT_FILTERS = ("page", "page_size", "order_by", "format", "no_truncate", "count_disabled")
BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "exact": operator.eq,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "in": lambda value, wanted: value in wanted,
    "contains": lambda value, wanted: str(wanted) in str(value),
    "icontains": lambda value, wanted: str(wanted).lower() in str(value).lower(),
    "iexact": lambda value, wanted: str(wanted).lower() == str(value).lower(),
    "startswith": lambda value, wanted: str(value).startswith(str(wanted)),
}
FILTER_NAME = re.compile(rf"(or__)?(not__)?(.*?)(?:__({'|'.join(COMPARISONS)}))?", re.DOTALL)


def parse_number(name: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise RefusalError(400, f"{name} must be a whole number, and not negative")
    return int(text)


def _parse_value(name: str, kind: type, text: str) -> object:
    if kind is bool and text.lower() not in BOOLEANS:
        raise RefusalError(400, f"{name} must be true or false")
    return parse_number(name, text) if kind is int else BOOLEANS[text.lower()] if kind is bool else text


def _require_field(field: str, fields: Fields) -> type:
    if field not in fields:
        raise RefusalError(400, f"this list has no field {field[:63]!r}; it has {some_of(list(fields))}")
    return fields[field]


class Filter(NamedTuple):
    """One query parameter, such as `not__status__in=failed,error`."""

    field: str
    comparison: str
    wanted: Any
    is_negated: bool
    is_alternative: bool
    """Of the filters that start with `or__`, only one has to hold."""

    def holds(self, values: Values) -> bool:
        value = values.get(self.field)
        return (value is not None and COMPARISONS[self.comparison](value, self.wanted)) != self.is_negated

    @property
    def is_binding(self) -> bool:
        """Whether every result satisfies the comparison as it is written."""
        return not (self.is_negated or self.is_alternative)


def _parse_filter(name: str, text: str, fields: Fields) -> Filter:
    parts = FILTER_NAME.fullmatch(name)
    assert parts
    alternative, negated, field, comparison = parts.groups()
    kind = _require_field(field, fields)
    values = [_parse_value(name, kind, one) for one in (text.split(",") if comparison == "in" else [text])]
    wanted = frozenset(values) if comparison == "in" else values[0]
    return Filter(field, comparison or "exact", wanted, bool(negated), bool(alternative))


class ListQuery:
    """The query of a request for a list. An unknown filter is refused, since ignoring it would give other results."""

    def __init__(self, request: web.Request, fields: Fields, page_size: int = PAGE_SIZE) -> None:
        self._url, query = request.rel_url, request.query
        if len(query) > MAX_FILTERS:
            raise RefusalError(400, f"a list takes at most {MAX_FILTERS} query parameters")
        self.filters = [_parse_filter(name, text, fields) for name, text in query.items() if name not in NOT_FILTERS]
        self.order = [*dict.fromkeys(query.get("order_by", "id").split(","))]
        for name in self.order:
            _require_field(name.removeprefix("-"), fields)
        self.page = parse_number("page", query.get("page", "1"))
        self.page_size = parse_number("page_size", query.get("page_size", str(page_size)))
        if not (self.page >= 1 and 1 <= self.page_size <= MAX_PAGE_SIZE):
            raise RefusalError(400, f"page starts at 1, and page_size is from 1 to {MAX_PAGE_SIZE}")
        self.offset = (self.page - 1) * self.page_size

    def named_ids(self) -> list[int] | None:
        """Returns the ids to which `id=` or `id__in=` limits the list, or None if neither is given."""
        for one in self.filters:
            if one.field == "id" and one.is_binding and one.comparison in ("exact", "in"):
                if len(ids := sorted(one.wanted) if one.comparison == "in" else [one.wanted]) > MAX_PAGE_SIZE:
                    raise RefusalError(400, f"id__in takes at most {MAX_PAGE_SIZE} ids")
                return ids
        return None

    def matches(self, values: Values) -> bool:
        alternatives = [one.holds(values) for one in self.filters if one.is_alternative]
        return any(alternatives or [True]) and all(one.holds(values) for one in self.filters if not one.is_alternative)

    def select(self, rows: Iterable[tuple[Values, T]]) -> list[T]:
        """Returns the items whose values pass the filters, in the requested order. A missing value sorts last."""
        found = [row for row in rows if self.matches(row[0])]
        for name in reversed([*self.order, "id"]):
            field = name.removeprefix("-")
            found.sort(key=lambda row: ((value := row[0].get(field)) is None, value), reverse=name != field)
        return [item for _, item in found]

    def cut(self, items: Sequence[T]) -> Sequence[T]:
        """Returns the items of the requested page."""
        return items[self.offset : self.offset + self.page_size]

    def answer(self, results: Iterable[T], count: int) -> Page[T]:
        """Returns the requested page of a list with `count` items."""
        following = str(self._url.update_query(page=self.page + 1)) if self.offset + self.page_size < count else None
        previous = str(self._url.update_query(page=self.page - 1)) if self.page > 1 else None
        return Page(count=count, next=following, previous=previous, results=list(results))

    def answer_from(self, rows: Iterable[tuple[Values, T]]) -> Page[T]:
        found = self.select(rows)
        return self.answer(self.cut(found), len(found))
