"""Records which runners have no working replica, so that Notifiers can report an outage and its end."""

from troupe_core.api.runner import Runner
from troupe_core.database import notifications
from troupe_core.database.connection import Database
from troupe_core.database.rows import Pool
from troupe_operator.control.store import Store
from troupe_operator.runners.status import state_for_pool


async def record_outages(db: Database, runners: Store[Runner], pools: list[Pool], grace_seconds: float) -> None:
    """The database queues a notification only once a runner has been down for `grace_seconds`."""
    for pool in pools:
        if not (runner := runners.cached.get(pool.key)):
            continue
        if (is_down := pool.is_down(runner)) or pool.down_since:
            cause = state_for_pool(runner, pool).message if is_down else None
            await notifications.record_runner_state(db, pool.id, cause, runner.metadata.labels, grace_seconds)
