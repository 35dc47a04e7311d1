"""The checkpoint records that a run saves for a later retry, rerun or slice of the same playbook.

Records are plain dicts, which `pickling` turns into bytes. They are stored in the database, so their keys and the
values of `kind` must not change.
"""

import base64
from typing import Any, Literal, TypedDict

from troupe_engine.checkpoints.state_changes import StateChange
from troupe_engine.playbook.outline import VariableSummary


class HostCheckpoint(TypedDict):
    """What one host set in Ansible's memory during a play that it has finished."""

    kind: Literal["lesson"]
    play: str
    host: str
    steps: list[tuple[str, list[StateChange]]]
    """The fingerprint of each task that the host came to, in order, with the changes that the task made."""
    without: set[str]
    """The failed hosts that influenced these changes. A retry of one of them makes the changes stale."""
    adds_hosts: bool
    """The host ran an `add_host` task."""
    acted_without: dict[str, str]
    """Maps a failed host to the name of a task that had real effects and was influenced by that failure."""


class RunOnceCheckpoint(TypedDict):
    """The result of a task that one host ran for its whole batch, such as a `run_once` task or `meta: end_play`."""

    kind: Literal["once"]
    play: str
    step: str
    """A digest of the fingerprints of the task and of the includes that brought it in."""
    occurrence: tuple[int, str]
    """An include may bring a task in several times. This says which time it was, and with which include variables."""
    skipped: bool
    host: str
    batch: set[str] | None
    """The hosts of the batch, or None if the play had only one batch."""
    for_all: list[StateChange]
    """The changes that Ansible copies to every host of the batch."""
    for_host: list[StateChange]
    """The changes that are made only once."""
    without: set[str]
    """The failed hosts that influenced the task."""
    ends: str | None
    """`end_play` or `end_batch`, if the task was one of those and its condition held."""


class SlicingCheckpoint(TypedDict):
    """What the first run of a sliced Job saw of the playbook when it divided the hosts."""

    kind: Literal["listing"]
    patterns: dict[str, list[str] | None]
    """The evaluated `hosts` of each play."""
    outline: VariableSummary


class FilesCheckpoint(TypedDict):
    """Files that tasks wrote on the machine that runs Ansible."""

    kind: Literal["files"]
    files: dict[str, tuple[int, bytes]]
    """Mode and content, by the path within the run's workspace."""
    lost: str | None
    """The path of a file that could not be saved, usually because of the size limit."""


class ChangeLogRecord(TypedDict):
    """Wraps one entry of the change log (see `change_log`) with a random id of the run that wrote it."""

    kind: Literal["change"]
    run: str
    entry: Any
    # The last release takes a record of an unknown kind for a `FilesCheckpoint`. With these keys it finds no files.
    files: dict[str, tuple[int, bytes]]
    lost: None


Record = HostCheckpoint | RunOnceCheckpoint | SlicingCheckpoint | FilesCheckpoint | ChangeLogRecord


def to_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
