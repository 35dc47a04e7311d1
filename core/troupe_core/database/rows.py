"""The models that the database's queries return. Each field is named after the column that the query selects.

A run is one attempt at a Job, or at one slice of its hosts. A runner is a queue of Jobs, and its replicas are the
processes that run Ansible for it.
"""

from datetime import datetime
from typing import Any
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field, Json

from troupe_core.api.holds import Hold
from troupe_core.api.job import HostCounts
from troupe_core.api.launch import LaunchStatus
from troupe_core.api.runner import Mode, ReplicaStatus, Runner, StoppedReplica
from troupe_core.api.states import Phase
from troupe_core.database.rollouts import RolloutRow
from troupe_core.launching.plan import Plan
from troupe_core.protocol.link import Position


class Row(BaseModel):
    """The base of all rows. It ignores columns that it has no field for, so a query may select `*`."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, populate_by_name=True)


class JobRecord(Row):
    """The columns of a job that the operator needs in order to admit it."""

    id: int
    generation: int
    key_id: str | None
    """Identifies the key with which the job's inputs are encrypted."""
    reason: str | None
    abort_message: str | None
    runs_started: int
    queued_at: datetime | None
    finished_at: datetime | None
    launch: str | None
    """The uid of the Launch, if the job runs one of its steps."""


class RunRow(Row):
    """One run that has started, as a Job's status lists it."""

    slice: int
    attempt: int
    state: str
    reason: str | None
    replica: str
    ansible: str | None = None
    started_at: datetime
    finished_at: datetime | None


class LockObstacle(Row):
    """The job that keeps another from getting a named lock."""

    lock: str
    job: str
    held: bool
    """Whether that job holds the lock. If not, it is only ahead in the lock's queue."""


class JobView(JobRecord):
    """Everything that a Job's status shows, as of the database's time `now`."""

    now: datetime
    epoch: str
    """Changes when the database restarts or is restored. See `recovery.py`."""
    uid: UUID
    namespace: str
    log_key: str
    phase: Phase
    ending: Phase | None
    """The final phase, once it has been decided. Runs may still be stopping."""
    message: str | None
    blocker: str | None
    """What holds back the job's waiting runs, other than the lack of a free slot."""
    obstacle: LockObstacle | None
    hold: Hold | None = None
    revision: str | None
    inventory_revisions: dict[str, str] = {}
    """The commit of each of the job's Inventories that is in git, by name."""
    mode: str | None
    started_at: datetime | None
    memory: int
    disk: int
    max_retries: int
    version: int
    """Counts the changes to the job that status may show."""
    reported: int
    """The `version` that status shows."""

    is_full: bool
    """Whether the database's disk is full."""
    runner: str | None
    connection_error: str | None
    engine_error: str | None = None
    largest_replica: int | None
    """The most memory that any replica of the runner has, in bytes."""
    most_disk: int | None
    awaited_fetcher: str | None
    """The runner that is slow to fetch this job's source, if there is one."""
    lacks_key: bool | None
    """Whether every replica has another key than the one that encrypted the job's inputs."""
    is_runner_outdated: bool | None
    """Whether every replica is from the last release, and so claims nothing."""

    runs: list[RunRow]
    """The latest runs, newest first."""
    attempts: int | None
    running: int
    positions: list[Position] | None
    """The current play and task of each run in progress, in the order of their slices."""
    running_everywhere: int | None
    """The number of runs in progress, counting those of all jobs."""
    slice_size: int | None
    slices_total: int | None
    slices_succeeded: int
    rollout: RolloutRow | None = None
    outputs: list[str] | None
    """For each run, a JSON list of its slice, whether it was retried, and its outputs. None if they are too large."""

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
    """The first of the hosts that did not run because the step's approval did not cover them."""

    @property
    def awaits_admission(self) -> bool:
        """Whether the operator has yet to admit the job, because it is new or its runner has gone."""
        return not (self.queued_at or self.reason or self.ending)


class JobBrief(Row):
    """What an RTE's own HTTP API shows of a job."""

    id: int
    uid: UUID
    namespace: str
    name: str
    phase: Phase
    reason: str | None
    message: str | None
    replica: str | None


class LaunchRow(Row):
    """A Launch's stored plan and progress, as of the database's time `now`."""

    now: datetime
    is_verified: bool
    """False while a possible restore has not been checked, and the Launch must not advance. See `recovery.py`."""
    namespace: str
    name: str
    salt: str
    """Makes the names of the steps' Jobs unpredictable, so that nobody can create one of them first."""
    version: int
    plan: Json[Plan] | None
    progress: Json[LaunchStatus] | None
    finished_at: datetime | None
    jobs: dict[str, str]
    """Maps the name of each of the Launch's jobs to its uid."""


class QueuedNotification(Row):
    """A notification that is queued for a Notifier. `kind`, `namespace`, `name` and `uid` identify its subject."""

    id: str
    occasions: list[str]
    at: datetime
    kind: str
    namespace: str
    name: str
    uid: str
    detail: str | None = None
    """The step that needs approval, or what went wrong with a schedule or a runner."""
    epoch: str


class NotificationSubject(Row):
    """The Job or Launch that a notification is about."""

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


class NotifiedHost(Row):
    """A host that a notification lists, with the task that failed on it."""

    job: str
    is_check: bool | None
    host: str
    result: str | None
    """None for a host that is listed only because it has changed."""
    task: str | None
    message: str | None


class SlotWaiter(Row):
    """A job that lacks nothing but a free slot on a replica."""

    uid: str
    memory: int
    disk: int
    is_runner_outdated: bool | None


class PhaseCount(Row):
    """The number of a namespace's jobs in one phase on one runner, for the metrics."""

    namespace: str
    runner: str
    phase: Phase
    jobs: int
    paused_rollouts: int = 0
    longest_wait: float | None


class LogHead(Row):
    """What a reader needs to know before it reads a job's output."""

    id: int
    key: str
    """The Job's `namespace/name`."""
    log_key: str
    """The secret that a reader must present."""
    finished_at: datetime | None
    last_event: int


class ArchivedOutput(Row):
    """The stored output of a deleted Job, which may be dropped to free space."""

    id: int
    namespace: str
    output_bytes: int


class ArchivedRecord(Row):
    """What the archive keeps of a Job's or Launch's resource."""

    uid: str
    namespace: str
    name: str
    created_at: datetime
    about: Json[dict[str, Any]] | None
    progress: Json[LaunchStatus] | None = None


class RunnerRow(Row):
    """A row of the `runner` table, as of the database's time `now`."""

    now: datetime
    id: int
    namespace: str
    name: str
    uid: UUID | None
    generation: int
    mode: Mode
    url: str | None
    fingerprint: str | None
    """The hash of the runner's token, by which its replicas find it."""
    encrypted_token: bytes | None = Field(validation_alias="sealed_token")
    join_proof: str | None
    registered: bool
    """Whether an RTE created the runner, rather than a user."""
    is_default: bool
    waits: bool
    """Whether Jobs wait, rather than fail, while the runner is unreachable."""
    suspended: bool
    approved: bool
    pooled: bool
    gone: bool
    """Whether the Runner has been deleted. The row stays for the jobs that refer to it."""
    connection_error: str | None = Field(validation_alias="trouble")
    """Why the operator's latest attempt to reach the runner failed."""
    engine_error: str | None = None
    """Why no replica can run Ansible. It is kept while the runner has no replica at all."""
    active_incarnation: UUID | None = Field(validation_alias="taker")
    """The one process that claims new runs, if the runner uses sockets and is not pooled."""
    down_since: datetime | None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def is_disconnected(self) -> bool:
        return self.mode != "Database" and self.connection_error is not None


class Pool(RunnerRow):
    """A runner together with its replicas and the size of its queue."""

    members: list[ReplicaStatus]
    stopped: list[StoppedReplica] = []
    ready_replicas: int
    slots: int
    free_slots: int
    unlimited: bool
    largest_replica: int | None
    most_disk: int | None
    running: int
    queued: int
    has_fetch_requests: bool
    """Whether another runner is waiting for this one to fetch a source."""

    @property
    def taking_replicas(self) -> int:
        return 0 if self.is_disconnected else self.ready_replicas

    def is_down(self, runner: Runner | None) -> bool:
        """Whether no replica takes runs, other than because autoscaling has scaled an idle pool to zero."""
        is_idle = runner and runner.spec.autoscaling and not (self.queued or self.has_fetch_requests)
        return self.approved and not (self.taking_replicas or is_idle)

    @property
    def has_room(self) -> bool:
        return bool(self.free_slots or self.unlimited)


class Route(Row):
    """The runner that a Job would be sent to."""

    id: int
    namespace: str
    name: str
    fingerprint: str | None
    sources_from: str | None
    admits: bool
    """Whether the runner accepts Jobs from that Job's namespace."""


class ReplicaCapacity(Row):
    """For autoscaling: the size of one replica, and the memory and disk that the ready and running runs request."""

    max_jobs: int
    memory: int
    memory_wanted: int
    disk: int
    disk_wanted: int
