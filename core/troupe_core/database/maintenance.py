"""The transitions that time brings about."""

import asyncio
from datetime import datetime, timedelta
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


async def verify(db: Database, epoch: str) -> None:
    await db.rows(
        "UPDATE ledger SET verified_epoch = :epoch, verified_at = now() WHERE troupe_epoch() = :epoch", epoch=epoch
    )


async def hear_from_replicas(db: Database) -> None:
    """Have each replica list its runs, which reveals claims that the ledger has lost.

    One that stays silent is waited for as long as two of its heartbeats usually take. Every runner's claims pause
    meanwhile, so a socket RTE, which is not trusted, gets no more than the default lease would give it.
    """
    asked = await db.value("SELECT now()")
    while await ask_silent_replicas(db, asked):
        await asyncio.sleep(0.2)


async def ask_silent_replicas(db: Database, asked: datetime) -> bool:
    """False when none is left to wait for."""
    silent = "SELECT pg_notify('troupe_stop', CAST(incarnation AS text)) FROM replica"
    silent += " JOIN runner ON runner.id = runner_id WHERE state IN ('live', 'draining') AND heartbeat_at < :asked"
    silent += " AND now() < :asked + least(lease, CASE WHEN mode <> 'Database' THEN interval '2 minutes' END) / 6"
    return bool(await db.rows(silent, asked=asked))


async def reap(db: Database, incarnation: UUID) -> None:
    await db.call("reap", incarnation=incarnation)


async def wake(db: Database, job: int) -> None:
    await db.call("advance", job=job)


async def prune(db: Database, keep_seconds: float) -> None:
    while await db.call("prune", keep=timedelta(seconds=keep_seconds)):
        pass


async def expire_learned(db: Database, keep_seconds: float) -> None:
    await db.call("expire_learned", keep=timedelta(seconds=keep_seconds))
