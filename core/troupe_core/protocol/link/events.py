"""The events of a run: what it prints, and how far its hosts have got."""

from datetime import datetime
from typing import Annotated
from uuid import UUID

from pydantic import BaseModel, Field, TypeAdapter

from troupe_core.api.sources import MAX_INVENTORIES
from troupe_core.api.states import Result
from troupe_core.protocol.link.artifacts import ArtifactPart
from troupe_core.protocol.link.fields import (
    MAX_BATCH_EVENTS,
    NO_NUL,
    USE_ALIASES,
    Base64,
    Commit,
    Count,
    Message,
    Name,
    Tally,
)
from troupe_core.protocol.link.outcomes import RunOutputs


class HostResult(BaseModel):
    """How far one host has got, with the counts of Ansible's recap."""

    host: Name
    result: Result
    """The database replaces `running` and `pending` with a final result when the Job ends."""
    ok: Tally = 0
    changed: Tally = 0
    failed: Tally = 0
    unreachable: Tally = 0
    skipped: Tally = 0
    rescued: Tally = 0
    ignored: Tally = 0
    task: Name | None = None
    """The task that failed, or else the last one that started."""
    message: Message | None = None
    file: Name | None = None
    line: Tally | None = None
    play: Name | None = None
    """The play that the host has started and not finished. Such a host starts over in a later run."""
    step: Name | None = None
    """Distinguishes the failed task from other tasks with the same name."""
    system: Name | None = None
    """The host's operating system, if facts were gathered."""


class Position(BaseModel):
    """A run's current play and task, and how many of its hosts have finished that task."""

    play: Name
    task: Name
    done: Tally
    total: Tally


class Progress(BaseModel):
    """An update on a run's state, as opposed to its printed output."""

    model_config = USE_ALIASES

    position: Position | None = None
    hosts: Annotated[list[HostResult], Field(max_length=MAX_BATCH_EVENTS)] = []
    unmatched: Annotated[list[Name], Field(max_length=MAX_BATCH_EVENTS)] = []
    """The hosts that were expected, but that no play matched after all."""
    listed: bool = False
    """Whether every host that the run expects has now been reported at least once."""
    checkpoint: Base64 | None = Field(default=None, alias="learned")
    """A new encrypted checkpoint. An empty string means that it was too large to keep."""
    facts: Annotated[dict[Name, Base64 | None], Field(max_length=MAX_BATCH_EVENTS)] | None = None
    """Maps hosts to their new facts, each an encrypted `HostFacts`, or to None if their facts were cleared."""
    outputs: RunOutputs | None = None
    """All outputs so far. They are used if the run is cut off before it sends its result."""
    artifact: ArtifactPart | None = None


class Origin(BaseModel):
    """A task's module, and where the task is defined."""

    module: Name
    file: Name | None = None
    line: Tally | None = None
    predicted: bool = False
    """Whether the task ran in check mode."""


class Event(BaseModel):
    """One piece of a run's output, usually what Ansible printed for one callback."""

    kind: Name
    """The name of Ansible's callback, or `troupe` for a line from Troupe itself."""
    at: datetime
    stdout: Annotated[str, Field(max_length=2**20, pattern=NO_NUL)] = ""
    """The text exactly as printed, so that a log is the concatenation of its events."""
    host: Name | None = None
    task: Name | None = None
    failed: bool = False
    """Whether a task failed, and was neither rescued nor ignored."""
    changed: bool = False
    rescued: bool = False
    ignored: bool = False
    seconds: Annotated[float, Field(ge=0, le=1e9)] | None = None
    origin: Origin | None = None
    """Set only for a task that has changed a host or failed."""
    progress: Progress | None = None
    """An event with progress is not output. It is sent among the output so that it too is stored once and in order."""


EVENTS = TypeAdapter(list[Event])


class Batch(BaseModel):
    """Consecutive events of one run."""

    run: UUID
    incarnation: UUID
    first: Count
    """The number of the first event, counted from 1 within the run."""
    events: Annotated[list[Event], Field(max_length=MAX_BATCH_EVENTS)]
    revision: Name | None = None
    inventory_revisions: Annotated[dict[Name, Commit], Field(max_length=MAX_INVENTORIES)] = {}
