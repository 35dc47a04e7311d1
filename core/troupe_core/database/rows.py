"""What the ledger's queries return."""

from datetime import datetime
from typing import Any
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field, Json

from troupe_core.api.job import HostCounts
from troupe_core.api.launch import LaunchStatus
from troupe_core.api.runner import Member, Mode, Runner, StoppedMember
from troupe_core.api.states import Phase
from troupe_core.launching.plan import Plan
from troupe_core.protocol.link import Position


class Row(BaseModel):
    """It ignores further columns, which a newer release may have added."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, populate_by_name=True)


class JobRecord(Row):
    """What admission needs to know of a job."""

    id: int
    generation: int
    key_id: str | None
    reason: str | None
    abort_message: str | None
    runs_started: int
    queued_at: datetime | None
    finished_at: datetime | None
    launch: str | None
    """The uid of the Launch whose step it is."""


class RunRow(Row):
    slice: int
    attempt: int
    state: str
    reason: str | None
    replica: str
    started_at: datetime
    finished_at: datetime | None


class LockObstacle(Row):
    lock: str
    job: str
    held: bool
    """Otherwise that job only stands before this one in the lock's queue."""


class JobView(JobRecord):
    """All that status shows of a job, at the moment `now`."""

    now: datetime
    epoch: str
    uid: UUID
    namespace: str
    log_key: str
    phase: Phase
    ending: Phase | None
    """Decided, though runs may still be stopping."""
    message: str | None
    blocker: str | None
    obstacle: LockObstacle | None
    revision: str | None
    mode: str | None
    started_at: datetime | None
    memory: int
    disk: int
    max_retries: int
    version: int
    reported: int
    """The version that status shows."""

    is_full: bool
    runner: str | None
    connection_error: str | None
    largest_replica: int | None
    most_disk: int | None
    awaited_fetcher: str | None
    lacks_key: bool | None
    lacks_protocol: bool | None

    runs: list[RunRow]
    """The latest first."""
    attempts: int | None
    running: int
    positions: list[Position] | None
    """Of the runs in progress, by slice."""
    running_everywhere: int | None
    slice_size: int | None
    slices_total: int | None
    slices_succeeded: int
    outputs: list[str] | None
    """For each run, a JSON list: its slice, whether it was retried, and its outputs. None if they are too large."""

    hosts_seen: int
    hosts_ok: int
    hosts_changed: int
    hosts_failed: int
    hosts_unreachable: int
    hosts_interrupted: int
    hosts_incomplete: int
    hosts_untouched: int
    hosts_lost: int
    failed_hosts: list[str]
    hosts_left_out: int
    left_out: list[str]

    @property
    def awaits_admission(self) -> bool:
        """It is new, or its runner has gone."""
        return not (self.queued_at or self.reason or self.ending)


class JobBrief(Row):
    """For an RTE's own API."""

    id: int
    uid: UUID
    namespace: str
    name: str
    phase: Phase
    reason: str | None
    message: str | None
    replica: str | None


class LaunchRow(Row):
    now: datetime
    is_verified: bool
    """Otherwise the database has changed, and its jobs may be behind their resources."""
    namespace: str
    name: str
    salt: str
    version: int
    plan: Json[Plan] | None
    progress: Json[LaunchStatus] | None
    finished_at: datetime | None
    jobs: dict[str, str]
    """The uid of the job that has each name."""


class Notice(Row):
    id: str
    occasions: list[str]
    at: datetime
    kind: str
    namespace: str
    name: str
    uid: str
    detail: str | None = None
    """A gate's step, or what went wrong with a schedule or a runner."""
    epoch: str


class Subject(Row):
    """The Job or the Launch that a notice is about."""

    phase: Phase | None
    reason: str | None = None
    message: str | None = None
    created_by: str | None
    cron_job: str | None
    template: str | None = None
    scope: str | None = None
    about: Json[dict[str, Any]] | None
    revision: str | None = None
    mode: str | None = None
    hosts: HostCounts | None = None
    progress: Json[LaunchStatus] | None = None


class HostNews(Row):
    job: str
    is_check: bool | None
    host: str
    result: str | None
    """None for a host that is listed because it has changed."""
    task: str | None
    message: str | None


class SlotWaiter(Row):
    uid: str
    memory: int
    disk: int
    lacks_protocol: bool | None


class PhaseCount(Row):
    namespace: str
    runner: str
    phase: Phase
    jobs: int
    longest_wait: float | None


class LogHead(Row):
    id: int
    key: str
    """`namespace/name`."""
    log_key: str
    finished_at: datetime | None
    last_event: int


class ArchivedOutput(Row):
    id: int
    namespace: str
    output_bytes: int


class ArchivedRecord(Row):
    uid: str
    namespace: str
    name: str
    created_at: datetime
    about: Json[dict[str, Any]] | None
    progress: Json[LaunchStatus] | None = None


class RunnerRow(Row):
    now: datetime
    id: int
    namespace: str
    name: str
    uid: UUID | None
    generation: int
    mode: Mode
    url: str | None
    fingerprint: str | None
    sealed_token: bytes | None
    join_proof: str | None
    registered: bool
    is_default: bool
    waits: bool
    suspended: bool
    approved: bool
    pooled: bool
    gone: bool
    connection_error: str | None = Field(validation_alias="trouble")
    """Why the latest offer or dial got no answer."""
    active_incarnation: UUID | None = Field(validation_alias="taker")
    """The socket RTE that takes new runs."""
    down_since: datetime | None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_disconnected(self) -> bool:
        return self.mode != "Database" and self.connection_error is not None


class Pool(RunnerRow):
    """A runner with its replicas and its queue."""

    members: list[Member]
    stopped: list[StoppedMember] = []
    ready_replicas: int
    slots: int
    free_slots: int
    unlimited: bool
    largest_replica: int | None
    most_disk: int | None
    running: int
    queued: int
    has_errands: bool

    @property
    def taking_replicas(self) -> int:
        return 0 if self.is_disconnected else self.ready_replicas

    def is_down(self, runner: Runner | None) -> bool:
        """It should have a replica, and has none."""
        is_at_rest = runner and runner.spec.autoscaling and not (self.queued or self.has_errands)
        return self.approved and not (self.taking_replicas or is_at_rest)

    @property
    def has_room(self) -> bool:
        return bool(self.free_slots or self.unlimited)


class Route(Row):
    id: int
    namespace: str
    name: str
    fingerprint: str | None
    sources_from: str | None
    admits: bool


class ReplicaShape(Row):
    max_jobs: int
    memory: int
    memory_wanted: int
    disk: int
    disk_wanted: int
