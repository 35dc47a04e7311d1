"""The transitions that time brings about."""

from datetime import timedelta
from uuid import UUID

from pydantic import BaseModel

from troupe_core.database.connection import Database
from troupe_core.protocol.link import PROTOCOL


class Tick(BaseModel):
    leading: bool
    is_full: bool
    unverified_epoch: str | None
    """Set while claims pause because the server or its tables have changed."""
    expired: list[UUID]
    due: list[int]
    unadmitted: list[str]
    unreported: list[str]
    wanted: list[int]
    """Runners with ready runs."""
    uncounted: bool


async def tick(db: Database, operator: UUID, home: str, lead_seconds: float) -> Tick:
    lead = timedelta(seconds=lead_seconds)
    return Tick.model_validate(await db.call("tick", operator=operator, home=home, lead=lead, protocol=PROTOCOL))


async def resign(db: Database, operator: UUID) -> None:
    await db.rows("UPDATE ledger SET leader_until = now() WHERE leader = :operator", operator=operator)


async def expire_replica(db: Database, incarnation: UUID) -> None:
    await db.call("expire_replica", incarnation=incarnation)


async def advance_job(db: Database, job: int) -> None:
    await db.call("advance", job=job)


async def prune(db: Database, keep_seconds: float) -> None:
    while await db.call("prune", keep=timedelta(seconds=keep_seconds)):
        pass


async def expire_checkpoints(db: Database, keep_seconds: float) -> None:
    await db.call("expire_learned", keep=timedelta(seconds=keep_seconds))
