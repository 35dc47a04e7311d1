"""Deletes from the database whatever is past its retention time, and frees space if the database is too large."""

from troupe_core.database import deliveries, launches, maintenance, runners
from troupe_core.database.connection import Database
from troupe_operator.histories.space import Space
from troupe_operator.settings import OperatorSettings


async def prune(db: Database, space: Space, settings: OperatorSettings) -> None:
    await launches.prune(db, settings.keep_deleted_seconds)
    await deliveries.prune(db)
    await maintenance.prune(db, settings.keep_deleted_seconds)
    await maintenance.expire_checkpoints(db, settings.keep_learned_seconds)
    for runner in await runners.list_expired_registrations(db, settings.runner_expiry_seconds):
        await runners.remove(db, runner)
    await space.expire(settings.keep_deleted_seconds)
    await space.make_room()
