"""Deletes from the database whatever is past its retention time, and frees space if the database is too large."""

from troupe_core.database import definitions, launches, maintenance, runners, webhook_deliveries
from troupe_core.database.connection import Database
from troupe_operator.histories.database_size import DatabaseSize
from troupe_operator.settings import OperatorSettings


async def prune(db: Database, database_size: DatabaseSize, settings: OperatorSettings) -> None:
    await launches.prune(db, settings.keep_deleted_seconds)
    await definitions.prune(db)
    await webhook_deliveries.prune(db)
    await maintenance.prune(db, settings.keep_deleted_seconds)
    await maintenance.expire_checkpoints(db, settings.keep_learned_seconds)
    for runner in await runners.list_expired_registrations(db, settings.runner_expiry_seconds):
        await runners.remove(db, runner)
    await database_size.drop_expired_output(settings.keep_deleted_seconds)
    await database_size.make_room()
