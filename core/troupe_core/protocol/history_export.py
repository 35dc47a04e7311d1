"""Defines the rows of the export for auditors, which the operator serves in pages and clients write as CSV."""

from typing import Any, TypedDict

# This separates the items of a list within one cell.
SEPARATOR = ", "
# This stands where somebody has acted, but no name was recorded.
UNKNOWN = "(unknown)"


class ExportRow(TypedDict, total=False):
    """A finished Job or Launch. The fields are the CSV's columns, in order; docs/reference/history.md explains them."""

    kind: str
    name: str
    uid: str
    ended: str | None
    phase: str | None
    by: str | None
    template: str | None
    launch: str | None
    mode: str | None
    playbook: str | None
    revision: str | None
    hosts: int
    changed: int
    would_change: int
    failed: int
    deleted: bool
    # Scripts may read the columns above by position, so a new column goes at the end.
    namespace: str
    step: str | None
    reason: str | None
    created: str | None
    started: str | None
    approved_by: str | None
    rejected_by: str | None
    overridden_by: str | None
    aborted_by: str | None
    resumed_by: str | None
    continued_by: str | None
    names_verified: bool | None
    decisions: str | None
    resumes: str | None
    repository: str | None
    inventories: str | None
    parameters: str | None
    host_names: str | None
    untouched_host_names: str | None
    part: int


class ExportPage(TypedDict):
    rows: list[ExportRow]
    next: dict[str, Any] | None
    """The query for the next page, or None after the last one. A page before the last may be empty."""
