"""Stores the copies of Projects and Inventories with which a Job was queued or a Launch began."""

from troupe_core.database.connection import Database
from troupe_core.launching.definitions import Definitions

# A Job needs its row until its final status, which has a copy, is written. A Launch needs it while it can be resumed.
PRUNE = """
DELETE FROM definition d
WHERE NOT EXISTS (
    SELECT FROM job JOIN feed ON job_id = id
    WHERE job.uid = d.uid AND deleted_at IS NULL AND (finished_at IS NULL OR reported < version)
) AND NOT EXISTS (
    SELECT FROM launch WHERE launch.uid = d.uid::text AND deleted_at IS NULL AND phase IS DISTINCT FROM 'Succeeded'
)
"""


async def load(db: Database, uid: str) -> Definitions | None:
    content = await db.value("SELECT content FROM definition WHERE uid = :uid", uid=uid)
    return Definitions.model_validate_json(content) if content else None


async def store(db: Database, uid: str, definitions: Definitions, *, replace: bool) -> Definitions:
    """Store the definitions, and return the stored ones. Without `replace`, any that were stored before remain."""
    query = """
        INSERT INTO definition AS old VALUES (:uid, :content) ON CONFLICT (uid)
        DO UPDATE SET content = CASE WHEN :replace THEN excluded.content ELSE old.content END RETURNING content
    """
    content = await db.value(query, uid=uid, content=definitions.model_dump_json(), replace=replace)
    return Definitions.model_validate_json(content)


async def prune(db: Database) -> None:
    await db.rows(PRUNE)
