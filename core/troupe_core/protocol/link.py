"""`Link`, the calls that an RTE replica (a process that runs Ansible) can make to the database, and their arguments.

A replica sends heartbeats, claims a run, appends the run's events and finishes it. A run is one attempt at a Job, or at
one slice of its hosts. The calls are the same over a database connection and over a socket to the operator, and each
may be repeated after a lost reply. Fields have limits because an RTE behind a socket is not trusted.

The JSON keys are read by the SQL functions and by RTEs of the last release, and are stored in an RTE's spool on disk.
A field can therefore be renamed only if an alias keeps its key.
"""

from datetime import datetime
from typing import Annotated, Any, Protocol
from uuid import UUID

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter

from troupe_core import MAX_HOSTS, MAX_NAME_CHARS
from troupe_core.api.job_spec import JobSpec
from troupe_core.api.sources import MAX_INVENTORIES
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

USE_ALIASES = ConfigDict(validate_by_name=True, serialize_by_alias=True)
# PostgreSQL cannot store a NUL in text.
NO_NUL = r"^[^\x00]*$"
Name = Annotated[str, Field(max_length=MAX_NAME_CHARS, pattern=NO_NUL)]
Count = Annotated[int, Field(ge=0, lt=2**62)]
Tally = Annotated[int, Field(ge=0, lt=2**31)]
Message = Annotated[str, Field(max_length=MAX_MESSAGE_CHARS, pattern=NO_NUL)]
Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{7,40}$")]
Base64 = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]*={0,2}$")]


def _check_final(phase: Phase) -> Phase:
    if phase not in FINAL_PHASES:
        raise ValueError("is not a final phase")
    return phase


FinalPhase = Annotated[Phase, AfterValidator(_check_final)]


class StartedRun(BaseModel):
    """Identifies a run by its Job's uid, its slice and its attempt, which stay the same if the database is restored."""

    job: UUID
    slice: Tally
    attempt: Tally


class Heartbeat(BaseModel):
    """A replica's periodic report. It renews the lease, without which the replica's runs are abandoned."""

    incarnation: UUID
    """A random id for this process, which tells it apart from earlier processes with the same `id`."""
    id: Name
    first: bool = False
    """Whether the process has just started, so that earlier processes with its `id` count as dead."""
    leaving: bool = False
    draining: bool = False
    max_jobs: Tally
    memory: Count
    disk: Count = 0
    """The bytes that are free for workspaces."""
    lease_seconds: Annotated[float, Field(gt=0, le=86400)]
    version: Name
    ansible: Name
    """The engine's version of ansible-core. It is empty while that is unknown, and so is `python`."""
    python: Name = ""
    engine_error: Message | None = None
    """Why the engine cannot run Ansible now. The replica then gets no runs."""
    sandbox: Name
    protocol: Tally = PROTOCOL
    held: Annotated[list[UUID], Field(max_length=10_000)] = []
    """The runs that the replica holds."""
    ticket: Count = 0
    """The ticket of the latest claim whose reply is reflected in `held`."""
    ran: Annotated[list[StartedRun], Field(max_length=RUNS_REMEMBERED)] = []
    """The latest runs that the replica has started, from which `database/recovery.py` detects lost claims."""


class HeartbeatReply(BaseModel):
    """What the database tells a replica in answer to a heartbeat."""

    model_config = USE_ALIASES

    accepted: bool
    """Whether the replica belongs to a runner, and so may claim runs."""
    protocol: int = 1
    """The protocol of the database's functions. An RTE that is newer waits for the migration."""
    superseded: bool = False
    """Whether a newer process has taken this replica's `id`, so that this one must exit."""
    stop: list[UUID] = []
    """The held runs that have been aborted or abandoned, and must be stopped."""
    lease_seconds: float | None = None
    """The lease that is granted, which may be shorter than the one requested."""
    has_fetch_requests: bool = Field(default=False, alias="has_errands")
    """Whether runs of other runners are waiting for this runner to fetch a source."""


class Claim(BaseModel):
    """A replica's request for one more run."""

    incarnation: UUID
    ticket: Count
    """Numbers the replica's claims. A repeated ticket gets the same run again, and claims nothing new."""
    disk: Count = 0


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


class EncryptedCheckpoint(BaseModel):
    """The state of some hosts (facts, registered variables, groups) that a run has saved for a later run."""

    slice: int
    """The slice that saved it. It is -1 if copied to a rerun from or for a sliced Job, and -2 for `changesFrom`."""
    sealed: Base64 | None
    """The encrypted state. None means that some of this slice's checkpoints are missing."""


class SlicePlacement(BaseModel):
    """How one slice fits into its Job."""

    first_play: Tally = 0
    """The index of the slice's first play. The run that planned the slices has run the plays before it."""
    alone: bool = False
    """Whether this is the only slice, in which case it also runs the hosts that its plays add."""
    waits: bool = False
    """Whether the slice starts only when all earlier slices have finished."""


class Relayed(BaseModel):
    """Tells a run that another runner fetches its source (`sourcesFrom`)."""

    runner: str
    """The `namespace/name` of the runner that fetches."""
    login: str
    """Identifies the git credential without revealing it, so that a cached source is reused only with the same one."""
    inventory_logins: list[str] = []
    """The same for each of the Job's Inventories."""


class Assignment(BaseModel):
    """A claimed run, with everything that the replica needs to carry it out."""

    model_config = USE_ALIASES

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
    """The hosts of a partial run, which is a slice, a retry or a rerun. None means all hosts."""
    succeeded: list[str]
    """The hosts that succeeded in earlier runs."""
    dropped: list[str] = []
    """The hosts that did not succeed in earlier runs, and that this rerun leaves out all the same."""
    earlier_results: list[HostResult] = Field(default=[], alias="standing")
    """How far earlier runs got with each of `hosts`."""
    checkpoints: list[EncryptedCheckpoint] = Field(default=[], alias="learned")
    """The checkpoints that earlier runs have saved."""
    facts: list[Base64] = []
    """The encrypted facts of each host in the Job's fact cache."""
    fact_times: list[float] = []
    """The Unix time at which each entry of `facts` was stored."""
    scope: SlicePlacement | None = None
    key: str = ""
    """The namespace's key, which encrypts the checkpoints, facts and outputs that a run saves for later runs."""
    relayed: Relayed | None = None
    revision: str | None
    """The git commit that an earlier run of the Job used, and that this run must use too."""
    inventory_revisions: dict[str, str] = {}
    """Likewise the commit of each Inventory that is in git, by name."""
    seconds_left: float | None
    fenced: bool
    """Whether the run must be killed before the replica's lease expires, because a lock or a retry relies on that."""

    @property
    def lists_hosts(self) -> bool:
        """Whether this is the first run of a sliced Job, which lists the hosts and plans the slices."""
        return self.spec.slices is not None and self.slice == 0

    def for_inventory(self, position: int) -> "Assignment":
        """Returns the run of a Job whose source is that of one of the Inventories, and that has only its settings."""
        inventory, relayed = self.spec.inventories[position], self.relayed
        fields = inventory.model_dump(include={"source", "env", "env_from", "files_from"})
        changes = {
            "spec": JobSpec.model_validate(fields | {"playbook": {"inline": "[]"}}),
            "inputs": self.inputs.for_inventory(inventory.name),
            "revision": self.inventory_revisions.get(inventory.name),
            "relayed": relayed and Relayed(runner=relayed.runner, login=relayed.inventory_logins[position]),
        }
        return self.model_copy(update=changes)


class Position(BaseModel):
    """A run's current play and task, and how many of its hosts have finished that task."""

    play: Name
    task: Name
    done: Tally
    total: Tally


def _check_outputs_size(outputs: dict[str, Any]) -> dict[str, Any]:
    if json_bytes(outputs) > MAX_OUTPUTS_BYTES:
        raise ValueError("too large")
    return outputs


ShownOutputs = Annotated[dict[str, Any], AfterValidator(_check_outputs_size)]


class RunOutputs(BaseModel):
    """The values that a run has set with `set_stats`."""

    outputs: ShownOutputs = {}
    """The values as status shows them, with secrets masked and converted to JSON's types."""
    exact_outputs: Annotated[Base64, Field(max_length=8 * MAX_OUTPUTS_BYTES)] | None = None
    """The original values, encrypted. They are sent only if they differ from `outputs`."""
    not_aggregated: Annotated[list[str], Field(max_length=MAX_OUTPUTS_BYTES)] = []
    """The outputs that were set with `aggregate: false`."""
    cut_outputs: Annotated[list[Name], Field(max_length=MAX_CUT_OUTPUTS)] = []
    """The names of the outputs that were dropped for their size."""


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


class Slice(BaseModel):
    """A share of a Job's hosts, which gets a run of its own."""

    hosts: Annotated[list[Name], Field(min_length=1, max_length=MAX_HOSTS)]
    scope: SlicePlacement


class Outcome(RunOutputs):
    """How a run ended."""

    ending: FinalPhase
    """The run's final phase."""
    reason: Name
    message: Message
    hosts_known: bool = False
    """Whether all progress has been sent, so that a host that is still pending is known to be untouched."""
    slices: Annotated[list[Slice], Field(max_length=MAX_HOSTS)] | None = None
    """The slices that the first run of a sliced Job has planned."""
    recorded_inputs: Annotated[Base64, Field(max_length=16 * 2**20)] | None = None
    """The encrypted `InputRecord`, if the run was asked to record a step's inputs for an approval."""
    left_out: Annotated[list[Name], Field(max_length=MAX_HOSTS)] = []
    """The hosts that the plays match now, but that were not targeted when the approval was requested."""
    outputs_if_retried: ShownOutputs = {}
    """The outputs to keep if the run is retried. Only a spool folder that the first release left on disk has these."""


class Finish(BaseModel):
    """A run's last call. `events` is how many events it has sent, which lets the database detect missing ones."""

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
    """The reply to a `FactQuery`."""

    new: list[tuple[Base64, float]] = []
    """The encrypted entries that the run lacks, each with the Unix time at which it was stored."""
    gone: list[str] = []
    """The known versions that have been replaced or removed."""


class Link(Protocol):
    """The calls of a replica. `DatabaseLink` and `SocketLink` implement them."""

    async def heartbeat(self, beat: Heartbeat) -> HeartbeatReply: ...

    async def claim(self, claim: Claim) -> Assignment | None: ...

    async def append(self, batch: Batch) -> None: ...

    async def finish(self, finish: Finish) -> None: ...

    async def facts(self, query: FactQuery) -> FactChanges: ...
