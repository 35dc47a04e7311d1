"""Reads a Job's artifacts, the files that its playbook has left in the folder `troupe_artifacts`.

`sql/artifacts.sql` stores them. They are deleted together with the Job's output.
"""

from troupe_core.database.connection import Database
from troupe_core.protocol.log_pages import Artifact
from troupe_core.values.artifact_names import RunFile, assign_paths

PAGE_BYTES = 2**20


async def list_artifacts(db: Database, job: int) -> list[Artifact]:
    """Returns the artifacts that have arrived whole, sorted by their paths."""
    query = "SELECT number, name, slice, attempt, size, sha256 FROM artifact WHERE job_id = :job AND received = size"
    rows = await db.rows(f"{query} ORDER BY number", job=job)
    paths = assign_paths([RunFile(row.name, row.slice, row.attempt) for row in rows])
    found = (Artifact(**row._asdict(), path=path) for row, path in zip(rows, paths, strict=True))  # type: ignore[typeddict-item]
    return sorted(found, key=lambda artifact: artifact["path"])


async def read_page(db: Database, job: int, number: int, start: int) -> str:
    """Returns about `PAGE_BYTES` of an artifact in base64. `start` must be 0, or where an earlier page has ended."""
    query = f"""
        SELECT replace(encode(string_agg(bytes, '' ORDER BY start), 'base64'), chr(10), '') FROM artifact_piece
        WHERE job_id = :job AND number = :number AND start >= :start AND start < CAST(:start AS bigint) + {PAGE_BYTES}
    """
    return await db.value(query, job=job, number=number, start=start) or ""
