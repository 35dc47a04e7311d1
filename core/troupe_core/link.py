"""All that an RTE may ask of the ledger, whether over a database connection or a socket.

Every call may be repeated after a lost reply without harm.
"""

import json
from datetime import datetime
from typing import Annotated, Any, Literal, Protocol
from uuid import UUID

from pydantic import BaseModel, Field, TypeAdapter, field_validator

from troupe_core.api.job import JobSpec
from troupe_core.plan import Inputs

# The newest kind of run that this release can carry out. A run states the least that it needs.
PROTOCOL = 1
MAX_BATCH_EVENTS = 1000
MAX_HOSTS = 100_000
MAX_OUTPUTS_BYTES = 64 * 1024
# Stands for outputs that were past their limit.
OUTPUTS_CUT: dict[str, Any] = {"troupe.run/cut": True}
MAX_MESSAGE_CHARS = 2000

NO_NUL = r"^[^\x00]*$"
Name = Annotated[str, Field(max_length=512, pattern=NO_NUL)]
Count = Annotated[int, Field(ge=0, lt=2**62)]
Tally = Annotated[int, Field(ge=0, lt=2**31)]
Ending = Literal["Succeeded", "Failed", "Aborted", "Abandoned"]


class UnavailableError(Exception):
    """The ledger cannot be reached now. A call that raised this may or may not have taken effect."""


class Heartbeat(BaseModel):
    incarnation: UUID
    """New for each process, so that two with one id can be told apart."""
    id: Name
    first: bool = False
    """Earlier processes with this id are to be taken for dead."""
    leaving: bool = False
    draining: bool = False
    max_jobs: Tally
    memory: Count
    lease_seconds: Annotated[float, Field(gt=0, le=86400)]
    version: Name
    ansible: Name
    sandbox: Name
    protocol: Tally = PROTOCOL
    held: Annotated[list[UUID], Field(max_length=10_000)] = []
    ticket: Count = 0
    """The latest claim whose answer `held` takes into account."""


class Orders(BaseModel):
    accepted: bool
    """Whether a runner counts this replica as its own."""
    superseded: bool = False
    stop: list[UUID] = []


class Claim(BaseModel):
    incarnation: UUID
    ticket: Count
    """Counts up. A repeated ticket gets its first answer again and claims nothing new."""


class Assignment(BaseModel):
    run: UUID
    job: UUID
    namespace: str
    name: str
    spec: JobSpec
    inputs: Inputs
    slice: int
    attempt: int
    hosts: list[str] | None
    """Takes the place of the spec's limit."""
    succeeded: list[str]
    """Hosts that earlier attempts are through with."""
    revision: str | None
    seconds_left: float | None
    fenced: bool
    """The run must be dead before the replica's lease ends, since a lock or a retry waits for that."""

    @property
    def lists_hosts(self) -> bool:
        return self.spec.slices is not None and self.slice == 0


class Event(BaseModel):
    kind: Name
    """The name of ansible-runner's event, or `troupe` for a line of Troupe's own."""
    at: datetime
    stdout: Annotated[str, Field(max_length=2**20, pattern=NO_NUL)] = ""
    """Exactly as printed, so that a log is the concatenation of its events."""
    host: Name | None = None
    task: Name | None = None
    failed: bool = False
    seconds: Annotated[float, Field(ge=0, le=1e9)] | None = None


EVENTS = TypeAdapter(list[Event])


class Batch(BaseModel):
    run: UUID
    incarnation: UUID
    first: Count
    """The number, within the run and from 1, of the first event."""
    events: Annotated[list[Event], Field(max_length=MAX_BATCH_EVENTS)]
    revision: Name | None = None


class HostResult(BaseModel):
    host: Name
    result: Literal["ok", "failed", "unreachable", "incomplete"]
    """`incomplete`: nothing failed here, but the playbook stopped before it was through with this host."""
    ok: Tally = 0
    changed: Tally = 0
    failed: Tally = 0
    unreachable: Tally = 0
    skipped: Tally = 0
    rescued: Tally = 0
    ignored: Tally = 0


class Outcome(BaseModel):
    ending: Ending
    reason: Name
    message: Annotated[str, Field(max_length=MAX_MESSAGE_CHARS, pattern=NO_NUL)]
    results: Annotated[list[HostResult], Field(max_length=MAX_HOSTS)] = []
    remaining: Annotated[list[Name], Field(max_length=MAX_HOSTS)] | None = None
    """The hosts that still need the playbook. None when that is not known."""
    outputs: dict[str, Any] = {}
    outputs_if_retried: dict[str, Any] = {}
    """The part that hosts which succeeded have set; the others will set theirs again."""
    not_aggregated: Annotated[list[str], Field(max_length=MAX_OUTPUTS_BYTES)] = []
    """The outputs that were set with `aggregate: false`."""

    @field_validator("outputs", "outputs_if_retried")
    @classmethod
    def _bounded(cls, outputs: dict[str, Any]) -> dict[str, Any]:
        if len(json.dumps(outputs, allow_nan=False)) > MAX_OUTPUTS_BYTES:
            raise ValueError("too large")
        return outputs


class Finish(BaseModel):
    run: UUID
    incarnation: UUID
    events: Count
    outcome: Outcome


class Link(Protocol):
    async def heartbeat(self, beat: Heartbeat) -> Orders: ...

    async def claim(self, claim: Claim) -> Assignment | None: ...

    async def append(self, batch: Batch) -> None: ...

    async def finish(self, finish: Finish) -> None: ...
