"""Defines the JSON in which the operator serves a Job's output, artifacts and hosts' results, one page at a time.

These are plain dictionaries and not validated models, since a reader may go through millions of events.
"""

from typing import TypedDict

# One request may ask for the content of this many artifacts.
MAX_ARTIFACTS_PER_PAGE = 200


class LoggedEvent(TypedDict):
    """One of Ansible's callbacks, with what it printed. A Job's log is the `stdout` of its events, in order."""

    number: int
    at: str
    slice: int | None
    attempt: int | None
    kind: str
    """This is the callback's name, such as `runner_on_ok`, or `troupe` for a line of Troupe's own."""
    host: str | None
    task: str | None
    failed: bool
    """A failure that was rescued or ignored does not count as failed."""
    changed: bool
    rescued: bool
    ignored: bool
    seconds: float | None
    stdout: str


class EventPage(TypedDict):
    """Consecutive events of a Job, and what a reader needs in order to go on."""

    events: list[LoggedEvent]
    next: int
    """The next request passes this as `after`."""
    last: int
    """This is the number of the Job's latest event."""
    final: bool
    """The Job has ended, so the reader is done once `next` reaches `last`."""
    check: bool
    """The Job runs in check mode, so a result that says `changed` is a prediction."""
    has_artifacts: bool


class Artifact(TypedDict):
    """A file that a playbook has left in the folder `troupe_artifacts`."""

    number: int
    """A request for the content names the artifact by this number."""
    name: str
    """This is the file's path within the folder."""
    path: str
    """This is the name, with a label if that is needed to make it unique within the Job."""
    slice: int
    attempt: int
    size: int
    sha256: str


class HostRow(TypedDict):
    """A host's latest result in a Job, with the counts of Ansible's recap and the task at which the host stopped."""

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
    """The database lost part of this host's results, as in a restore, so the counts may be too low."""
