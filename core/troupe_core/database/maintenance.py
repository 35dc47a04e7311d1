"""The database calls that the operator makes on a timer. Most of them are functions in `sql/maintenance.sql`."""

from datetime import timedelta
from uuid import UUID

from pydantic import BaseModel

from troupe_core.database.connection import Database
from troupe_core.protocol.link import PROTOCOL


class Tick(BaseModel):
    """What one poll of the database has found."""

    leading: bool
    """Whether this operator is the leader."""
    is_full: bool
    """Whether the database's disk is full."""
    unverified_epoch: str | None
    """Set while claims pause because the database may have been restored. See `recovery.py`."""
    expired: list[UUID]
    """The replicas whose lease has expired, or that have left with runs in progress."""
    seconds_until_due: float | None
    """When `advance_due_jobs` next has something to do."""
    unadmitted: list[str]
    """The `namespace/name` of each Job that has yet to be admitted."""
    unreported: list[str]
    """The `namespace/name` of each Job whose status is out of date."""
    wanted: list[int]
    """The ids of the runners that have runs ready to claim."""
    uncounted: bool
    """Whether some deleted Job has yet to be counted in the metrics."""


async def tick(db: Database, operator: UUID, home: str, lead_seconds: float) -> Tick:
    """Become or stay the leader for `lead_seconds` if no other operator is, and return the work that is due."""
    lead = timedelta(seconds=lead_seconds)
    return Tick.model_validate(await db.call("tick", operator=operator, home=home, lead=lead, protocol=PROTOCOL))


async def resign(db: Database, operator: UUID) -> None:
    """Give up the leadership, so that another operator need not wait for it to expire."""
    await db.rows("UPDATE ledger SET leader_until = now() WHERE leader = :operator", operator=operator)


async def expire_replica(db: Database, incarnation: UUID) -> None:
    """Abandon the runs of a replica whose lease has expired."""
    await db.call("expire_replica", incarnation=incarnation)


async def advance_due_jobs(db: Database) -> float | None:
    """Advance a batch of the jobs whose wait has ended or whose windows have changed. Return when the next is due."""
    seconds: float | None = await db.call("advance_due_jobs")
    return seconds


async def prune(db: Database, keep_seconds: float) -> None:
    """Delete the rows that are no longer needed, in batches, so that no transaction holds locks for long."""
    while await db.call("prune", keep=timedelta(seconds=keep_seconds)):
        pass


async def expire_checkpoints(db: Database, keep_seconds: float) -> None:
    """Delete the saved host state of jobs that finished more than `keep_seconds` ago, since it may hold secrets."""
    await db.call("expire_checkpoints", keep=timedelta(seconds=keep_seconds))
