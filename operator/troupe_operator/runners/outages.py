"""Has Notifiers told of a runner that stays down."""

from troupe_core.api.runner import Runner
from troupe_core.database import notices
from troupe_core.database.connection import Database
from troupe_core.database.rows import Pool
from troupe_operator.control.store import Store
from troupe_operator.runners import status


async def record_outages(db: Database, runners: Store[Runner], pools: list[Pool], patience: float) -> None:
    for pool in pools:
        if not (runner := runners.held.get(pool.key)):
            continue
        if (is_down := pool.is_down(runner)) or pool.down_since:
            cause = status.of_pool(pool)[2] if is_down else None
            await notices.of_runner(db, pool.id, cause, runner.metadata.labels, patience)
