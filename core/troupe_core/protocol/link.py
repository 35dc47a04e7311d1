"""All that an RTE may ask of the ledger, whether over a database connection or a socket.

Every call may be repeated after a lost reply without harm.
"""

from datetime import datetime
from typing import Annotated, Any, Protocol
from uuid import UUID

from pydantic import AfterValidator, BaseModel, Field, TypeAdapter

from troupe_core import MAX_HOSTS, MAX_NAME_CHARS
from troupe_core.api.job_spec import JobSpec
from troupe_core.api.states import FINAL_PHASES, Phase, Result
from troupe_core.protocol.inputs import Inputs
from troupe_core.values.sizes import json_bytes

# The version of these calls, in the database and on a socket. `database/migrate.py` says what it means for an upgrade.
PROTOCOL = 5
MAX_BATCH_EVENTS = 1000
MAX_SOCKET_REPLICAS = 50
# The slice number under which a Job keeps the checkpoints of the Job that its `changesFrom` names.
CHANGES_ONLY_SLICE = -2
RUNS_REMEMBERED = 200
# Outputs are the values that a playbook sets with `set_stats`. These limit them for one run, and for all runs of a Job.
MAX_OUTPUTS_BYTES = 64 * 1024
MAX_JOB_OUTPUTS_BYTES = 8 * 2**20
MAX_CUT_OUTPUTS = 1000
# This marker replaces a run's outputs if all of them were dropped, so that not even their names are known.
OUTPUTS_CUT: dict[str, Any] = {"troupe.run/cut": True}
MAX_MESSAGE_CHARS = 2000
# An assignment must fit into one message. These limit its Job's compressed checkpoints, and its encrypted fact cache.
MAX_CHECKPOINT_BYTES = 8 * 2**20
MAX_FACT_BYTES = 12 * 2**20

NO_NUL = r"^[^\x00]*$"
Name = Annotated[str, Field(max_length=MAX_NAME_CHARS, pattern=NO_NUL)]
Count = Annotated[int, Field(ge=0, lt=2**62)]
Tally = Annotated[int, Field(ge=0, lt=2**31)]
Message = Annotated[str, Field(max_length=MAX_MESSAGE_CHARS, pattern=NO_NUL)]
Base64 = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]*={0,2}$")]


def _final(phase: Phase) -> Phase:
    if phase not in FINAL_PHASES:
        raise ValueError("is not a final phase")
    return phase


Ending = Annotated[Phase, AfterValidator(_final)]


class StartedRun(BaseModel):
    job: UUID
    slice: Tally
    attempt: Tally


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
    disk: Count = 0
    """Free for workspaces."""
    lease_seconds: Annotated[float, Field(gt=0, le=86400)]
    version: Name
    ansible: Name
    sandbox: Name
    protocol: Tally = PROTOCOL
    held: Annotated[list[UUID], Field(max_length=10_000)] = []
    ticket: Count = 0
    """The latest claim whose answer `held` takes into account."""
    ran: Annotated[list[StartedRun], Field(max_length=RUNS_REMEMBERED)] = []
    """The latest runs that it has started. After a restore, nobody else may know of them."""


class HeartbeatReply(BaseModel):
    accepted: bool
    """Whether a runner counts this replica as its own."""
    protocol: int = 1
    """The ledger's. An RTE that is newer waits for the migration."""
    superseded: bool = False
    stop: list[UUID] = []
    lease_seconds: float | None = None
    """What the ledger grants, which may be less than was asked for."""
    has_errands: bool = False
    """Runs of other runners wait for this one to fetch something."""


class Claim(BaseModel):
    incarnation: UUID
    ticket: Count
    """Counts up. A repeated ticket gets its first answer again and claims nothing new."""
    disk: Count = 0


class HostResult(BaseModel):
    host: Name
    result: Result
    """The ledger settles `running` and `pending` when the Job ends."""
    ok: Tally = 0
    changed: Tally = 0
    failed: Tally = 0
    unreachable: Tally = 0
    skipped: Tally = 0
    rescued: Tally = 0
    ignored: Tally = 0
    task: Name | None = None
    """The one that failed, or else the last that began."""
    message: Message | None = None
    file: Name | None = None
    line: Tally | None = None
    play: Name | None = None
    """The play that it has begun and not finished. Such a host starts over in a later run."""
    step: Name | None = None
    """Tells the task that failed from others of its name."""
    system: Name | None = None
    """If facts were gathered."""


class EncryptedCheckpoint(BaseModel):
    slice: int
    """Whose it is. -1 for what a sliced Job has left to its rerun, and -2 for the Job that `changesFrom` names."""
    sealed: Base64 | None
    """None stands for what is no longer kept."""


class Scope(BaseModel):
    """How a slice fits into its Job."""

    first_play: Tally = 0
    """The listing run has played those before it."""
    alone: bool = False
    """There is no other slice, so it also takes the hosts that its plays add."""
    waits: bool = False
    """It starts only when all earlier slices are done."""


class Relayed(BaseModel):
    runner: str
    """The one that fetches."""
    login: str
    """Differs for each git credential, and tells nothing of it. What was fetched with one is not for another."""


class Assignment(BaseModel):
    run: UUID
    job: UUID
    namespace: str
    name: str
    by: str | None = None
    launch: str | None = None
    spec: JobSpec
    inputs: Inputs
    slice: int
    attempt: int
    hosts: list[str] | None
    """The hosts of a partial run: a slice, a retry or a rerun."""
    succeeded: list[str]
    """Hosts that earlier runs are through with."""
    dropped: list[str] = []
    """Hosts that they are not through with, and that a rerun leaves out all the same."""
    standing: list[HostResult] = []
    """How far earlier runs got with `hosts`."""
    learned: list[EncryptedCheckpoint] = []
    facts: list[Base64] = []
    """Those of each host in the Job's cache, sealed."""
    fact_times: list[float] = []
    """When each of those was stored, as Unix time."""
    scope: Scope | None = None
    key: str = ""
    """Seals what a run hands on to later ones of its namespace."""
    relayed: Relayed | None = None
    revision: str | None
    seconds_left: float | None
    fenced: bool
    """The run must be dead before the replica's lease ends, since a lock or a retry waits for that."""

    @property
    def lists_hosts(self) -> bool:
        return self.spec.slices is not None and self.slice == 0


class Position(BaseModel):
    play: Name
    task: Name
    done: Tally
    total: Tally


def _bounded(outputs: dict[str, Any]) -> dict[str, Any]:
    if json_bytes(outputs) > MAX_OUTPUTS_BYTES:
        raise ValueError("too large")
    return outputs


ShownOutputs = Annotated[dict[str, Any], AfterValidator(_bounded)]


class RunOutputs(BaseModel):
    """What a run has set with `set_stats`."""

    outputs: ShownOutputs = {}
    """As status shows them: masked, and in JSON's types."""
    exact_outputs: Annotated[Base64, Field(max_length=8 * MAX_OUTPUTS_BYTES)] | None = None
    """Sealed, if they differ from those."""
    not_aggregated: Annotated[list[str], Field(max_length=MAX_OUTPUTS_BYTES)] = []
    """The outputs that were set with `aggregate: false`."""
    cut_outputs: Annotated[list[Name], Field(max_length=MAX_CUT_OUTPUTS)] = []
    """The names of the outputs that were dropped for their size."""


class Progress(BaseModel):
    position: Position | None = None
    """An older operator drops it, and status then shows no progress."""
    hosts: Annotated[list[HostResult], Field(max_length=MAX_BATCH_EVENTS)] = []
    unmatched: Annotated[list[Name], Field(max_length=MAX_BATCH_EVENTS)] = []
    """Hosts that were expected, and that no play matched after all."""
    listed: bool = False
    """Every host that the run expects has now had a result."""
    learned: Base64 | None = None
    """Sealed. Empty if it was too large to keep."""
    facts: Annotated[dict[Name, Base64 | None], Field(max_length=MAX_BATCH_EVENTS)] | None = None
    """By host, the new facts as an encrypted `HostFacts`. None for facts that were cleared."""
    outputs: RunOutputs | None = None
    """All outputs so far. They count if the run is cut off."""


class Origin(BaseModel):
    module: Name
    file: Name | None = None
    line: Tally | None = None
    predicted: bool = False
    """The task ran in check mode."""


class Event(BaseModel):
    kind: Name
    """The name of Ansible's callback, or `troupe` for a line of Troupe's own."""
    at: datetime
    stdout: Annotated[str, Field(max_length=2**20, pattern=NO_NUL)] = ""
    """Exactly as printed, so that a log is the concatenation of its events."""
    host: Name | None = None
    task: Name | None = None
    failed: bool = False
    """A failure that counted: neither rescued nor ignored."""
    changed: bool = False
    rescued: bool = False
    ignored: bool = False
    seconds: Annotated[float, Field(ge=0, le=1e9)] | None = None
    origin: Origin | None = None
    """Of a task that has changed or failed."""
    progress: Progress | None = None
    """Such an event is no output. It travels with the output to be stored once, and in order."""


EVENTS = TypeAdapter(list[Event])


class Batch(BaseModel):
    run: UUID
    incarnation: UUID
    first: Count
    """The number, within the run and from 1, of the first event."""
    events: Annotated[list[Event], Field(max_length=MAX_BATCH_EVENTS)]
    revision: Name | None = None


class Slice(BaseModel):
    hosts: Annotated[list[Name], Field(min_length=1, max_length=MAX_HOSTS)]
    scope: Scope


class Outcome(RunOutputs):
    ending: Ending
    reason: Name
    message: Message
    hosts_known: bool = False
    """No progress is missing, so a host that waits has not been touched since."""
    slices: Annotated[list[Slice], Field(max_length=MAX_HOSTS)] | None = None
    """What a listing run has found."""
    recorded_inputs: Annotated[Base64, Field(max_length=16 * 2**20)] | None = None
    """The `InputRecord` that the run was asked for, sealed."""
    left_out: Annotated[list[Name], Field(max_length=MAX_HOSTS)] = []
    """Hosts that the plays match now, and that were not targeted when the approval was requested."""
    outputs_if_retried: ShownOutputs = {}
    """The outputs to keep if the run is retried. Only a spool folder that the first release left on disk has these."""


class Finish(BaseModel):
    run: UUID
    incarnation: UUID
    events: Count
    outcome: Outcome


class FactQuery(BaseModel):
    """Asks what has changed in a run's fact cache."""

    run: UUID
    known: Annotated[list[Annotated[Base64, Field(max_length=16)]], Field(max_length=2 * MAX_HOSTS)]
    """The versions of the entries that the run has."""


class FactChanges(BaseModel):
    new: list[tuple[Base64, float]] = []
    """Encrypted entries, each with the Unix time at which it was stored."""
    gone: list[str] = []
    """The known versions that have been replaced or removed."""


class Link(Protocol):
    async def heartbeat(self, beat: Heartbeat) -> HeartbeatReply: ...

    async def claim(self, claim: Claim) -> Assignment | None: ...

    async def append(self, batch: Batch) -> None: ...

    async def finish(self, finish: Finish) -> None: ...

    async def facts(self, query: FactQuery) -> FactChanges: ...
