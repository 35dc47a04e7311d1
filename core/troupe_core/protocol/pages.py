"""What the operator's log port answers. Plain dictionaries, since a reader may go through millions."""

from typing import TypedDict


class LoggedEvent(TypedDict):
    number: int
    at: str
    slice: int | None
    attempt: int | None
    kind: str
    host: str | None
    task: str | None
    failed: bool
    changed: bool
    rescued: bool
    ignored: bool
    seconds: float | None
    stdout: str


class EventPage(TypedDict):
    events: list[LoggedEvent]
    next: int
    """The event to ask for more after."""
    last: int
    final: bool
    check: bool
    """The Job runs in check mode, so a result that says `changed` is a prediction."""


class HostRow(TypedDict):
    host: str
    slice: int
    attempt: int
    result: str
    ok: int
    changed: int
    failed: int
    unreachable: int
    skipped: int
    rescued: int
    ignored: int
    task: str | None
    message: str | None
    file: str | None
    line: int | None
    lost: bool
