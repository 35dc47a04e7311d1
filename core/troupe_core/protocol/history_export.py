"""Defines the rows of the export for auditors, which the operator serves in pages and clients write as CSV."""

from typing import Any, TypedDict

# This separates the items of a list within one cell.
SEPARATOR = ", "
# This stands where somebody has acted, but no name was recorded.
UNKNOWN = "(unknown)"


class ExportRow(TypedDict, total=False):
    """A finished Job or Launch. The fields are the CSV's columns, in order; docs/reference/history.md explains them."""

    namespace: str
    kind: str
    name: str
    launch: str | None
    step: str | None
    template: str | None
    playbook: str | None
    mode: str | None
    phase: str | None
    reason: str | None
    created: str | None
    started: str | None
    ended: str | None
    by: str | None
    approved_by: str | None
    rejected_by: str | None
    overridden_by: str | None
    aborted_by: str | None
    resumed_by: str | None
    continued_by: str | None
    names_verified: bool
    decisions: str | None
    resumes: str | None
    repository: str | None
    revision: str | None
    inventories: str | None
    parameters: str | None
    hosts: int
    changed: int
    would_change: int
    failed: int
    host_names: str | None
    untouched_host_names: str | None
    deleted: bool
    uid: str
    part: int


class ExportPage(TypedDict):
    rows: list[ExportRow]
    next: dict[str, Any] | None
    """The query for the next page, or None after the last one. A page before the last may be empty."""
