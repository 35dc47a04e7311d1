"""A replica's heartbeat, and the reply to it."""

from typing import Annotated
from uuid import UUID

from pydantic import BaseModel, Field

from troupe_core.protocol.link.fields import (
    PROTOCOL,
    RUNS_REMEMBERED,
    USE_ALIASES,
    Count,
    Message,
    Name,
    Tally,
)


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
