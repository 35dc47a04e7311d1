"""What the RTE and a supervisor say to each other, as lines of JSON. Times are on the boot clock, which both share."""

import time
from typing import Any, Literal, NotRequired, TypedDict

from troupe_core.api.states import Reason, Result

# The RTE masks a text before it cuts it, so this must be far longer than what is shown.
MAX_MESSAGE_CHARS = 100_000
# What the warm server says first. Anything else is why it cannot start.
READY = b"ready"


class Confinement(TypedDict):
    hidden: list[str]
    read_only: list[str]
    own: list[str]
    """Open again, although beneath something hidden."""
    shared: list[str]
    """Open again, for reading."""


class Place(TypedDict):
    play: str
    step: str | None
    """The task that failed."""


class HandedOn(TypedDict):
    path: str
    with_outputs: bool
    """Its set_stats data is this run's to report. Otherwise another run of the Job has done so."""
    only_changes: bool
    """It is from the Job that `changesFrom` names, so only its record of unfinished changes counts."""


class Part(TypedDict):
    """A slice, a retry or a rerun."""

    hosts: list[str]
    succeeded: list[str]
    dropped: list[str]
    owed: dict[str, Place]
    """Where hosts stopped in the middle of a play."""
    first_play: int
    one_of_several: bool
    with_localhost: bool
    """For a slice that an RTE of protocol 1 has cut: it left the implicit localhost to every slice."""


class Slicing(TypedDict):
    size: int
    parallel: int


class Targets(TypedDict):
    """The hosts that a playbook's plays match, as in `InputRecord`."""

    hosts: dict[str, tuple[str, str]]
    plays: list[str | None]


class TargetChecks(TypedDict):
    """What a Launch's step needs to know of its hosts before the first task."""

    records: bool
    """Report the targets, and run nothing."""
    approved: str | None
    """The file that holds the recorded targets, as JSON."""
    inherited: list[str]
    """The names of the extra variables that are outputs of earlier Jobs."""
    is_first_run: bool
    needs_every_host: bool


class PlaybookOptions(TypedDict):
    fallback_inventory: str | None
    """For when the configuration names none."""
    requirements: str | None
    strict_inventory: bool
    workspace: str
    host_limit: list[str] | None
    part: Part | None
    handed_on: list[HandedOn]
    forgotten: bool
    """Some of what earlier runs had learned is no longer kept."""
    slicing: Slicing | None
    lists_hosts: bool
    """It is the first run of a sliced Job."""
    plays_nothing: bool
    """It only reports the inventory."""
    facts: str | None
    """With a fact cache, the file that has a line of JSON for each host in it."""
    is_preview: bool
    """It must store nothing that a later run reads."""
    accelerate: bool
    target_checks: NotRequired[TargetChecks]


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


class Problem(TypedDict):
    reason: Reason
    message: str


class SliceScope(TypedDict):
    first_play: int
    alone: bool
    waits: bool


class PlannedSlice(TypedDict):
    hosts: list[str]
    scope: SliceScope


class Report(TypedDict, total=False):
    """What a playbook's process says as it ends."""

    problem: Problem
    matched: bool
    slices: list[PlannedSlice]
    targets: Targets
    left_out: list[str]
    inventory: dict[str, list[str]]
    """The groups of each host that a play matches."""


class HostNote(TypedDict):
    host: str
    result: Result
    busy: bool
    """A task is in flight."""
    counts: dict[str, int]
    task: str | None
    message: str | None
    path: str | None
    """The failed task's file and line."""
    place: Place | None


class FactNote(TypedDict):
    host: str
    system: str | None
    facts: NotRequired[str | None]
    """With a fact cache: those that a task has set, as JSON. None if the host's facts were cleared."""
    timeout: NotRequired[float]
    """As in `HostFacts`."""


class CachedFacts(TypedDict):
    """A line of the file with the Job's fact cache. A line may instead list, under `gone`, versions to forget."""

    host: str
    facts: dict[str, Any]
    time: float
    """When they were stored, as Unix time."""
    version: str


class OutputsNote(TypedDict):
    """All that the run has set with `set_stats` so far."""

    text: str | None
    """As YAML. None if an unknown part of them is missing."""
    cut: list[str]
    """The names of those that are left out for their size."""
    not_aggregated: list[str]
    no_log: list[str]


class Position(TypedDict):
    play: str
    task: str
    done: int
    total: int


class Note(TypedDict, total=False):
    hosts: list[HostNote]
    position: Position | None
    unmatched: str
    listed: bool
    added: str
    """A host's name that a task has made up, perhaps from a secret."""
    learned: str
    """In base64. Empty for what cannot be handed on."""
    facts: FactNote
    refresh_facts: bool
    """The playbook waits for the changes to its fact cache."""
    outputs: OutputsNote
    settle: bool
    report: Report


def now() -> float:
    # Unlike the monotonic clock, this one counts the time that a machine was suspended.
    return time.clock_gettime(time.CLOCK_BOOTTIME)
