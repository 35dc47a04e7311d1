"""What the RTE and a supervisor say to each other, as lines of JSON. Times are on the boot clock, which both share."""

import time
from typing import Any, Literal, NotRequired, TypedDict


class Confinement(TypedDict):
    hidden: list[str]
    read_only: list[str]
    own: list[str]
    """Open again, although beneath something hidden."""
    shared: list[str]
    """Open again, for reading."""


class PlaybookOptions(TypedDict):
    fallback_inventory: str | None
    """For when the configuration names none."""
    requirements: str | None
    strict_inventory: bool
    hosts: list[str] | None
    succeeded: list[str]
    with_localhost: bool
    list_hosts: bool


class Request(TypedDict):
    argv: list[str]
    env: dict[str, str]
    cwd: str
    confinement: Confinement
    playbook: NotRequired[PlaybookOptions]
    """With this, `argv` is for ansible-playbook and runs in the warm interpreter if it can."""
    max_file_bytes: NotRequired[int]
    deadline: NotRequired[float | None]
    lease: NotRequired[float | None]


class Exit(TypedDict):
    """Sent only when every process of the tree is dead."""

    cause: Literal["exited", "stopped", "deadline", "lease", "lost"]
    code: int


class Failure(TypedDict):
    host: str
    task: str
    message: str


class Problem(TypedDict):
    reason: str
    message: str


class Report(TypedDict, total=False):
    """What a playbook's process writes as it ends."""

    problem: Problem
    failure: Failure
    matched: bool
    listed: list[str]
    absent: list[str]
    added: list[str]
    not_aggregated: list[str]
    results: list[dict[str, Any]]
    outputs: dict[str, Any]
    outputs_if_retried: dict[str, Any]


def now() -> float:
    # Unlike the monotonic clock, this one counts the time that a machine was suspended.
    return time.clock_gettime(time.CLOCK_BOOTTIME)
