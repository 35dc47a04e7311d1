"""Records why a runner cannot run Ansible, from what its replicas report about their engines.

The engine is the program that calls Ansible. It fails in an execution environment without a suitable Ansible or Python.
The error is stored with the runner, so that waiting Jobs show it, and so that it outlasts a pool's scaling to zero.
"""

from troupe_core.database import runners
from troupe_core.database.connection import Database
from troupe_core.database.rows import Pool


def current_error(pool: Pool) -> str | None:
    """Returns the error of the newest replica that reports one, unless another replica takes runs."""
    failing = [member for member in pool.members if member.engine_error and member.is_responding]
    if pool.ready_replicas or not failing:
        return None
    return max(failing, key=lambda member: member.start_time or member.heartbeat_time).engine_error


async def record(db: Database, pools: list[Pool]) -> None:
    for pool in pools:
        error = current_error(pool)
        if error != pool.engine_error and (error or pool.ready_replicas):
            await runners.set_engine_error(db, pool.id, error)
