"""Reads a Job's artifacts, the files that its playbook has left in the folder `troupe_artifacts`.

`sql/artifacts.sql` stores them. They are deleted together with the Job's output.
"""

from troupe_core.database.connection import Database
from troupe_core.protocol.log_pages import Artifact
from troupe_core.values.artifact_names import RunFile, assign_paths

PAGE_BYTES = 2_000_000


async def list_artifacts(db: Database, job: int) -> list[Artifact]:
    """Returns the artifacts that have arrived whole, sorted by their paths."""
    query = "SELECT number, name, slice, attempt, size, sha256 FROM artifact WHERE job_id = :job AND received = size"
    rows = await db.rows(f"{query} ORDER BY number", job=job)
    paths = assign_paths([RunFile(row.name, row.slice, row.attempt) for row in rows])
    found = (Artifact(**row._asdict(), path=path) for row, path in zip(rows, paths, strict=True))  # type: ignore[typeddict-item]
    return sorted(found, key=lambda artifact: artifact["path"])


async def read_page(db: Database, job: int, numbers: list[int], start: int) -> dict[int, str]:
    """Returns as much of these artifacts as fits into a page, in base64 and by number.

    The artifact with the lowest number is read from `start`, which must be 0 or where an earlier page has ended. The
    others are included only if they fit whole.
    """
    query = f"""
        SELECT number, (
            SELECT replace(encode(coalesce(string_agg(bytes, '' ORDER BY start), ''), 'base64'), chr(10), '')
            FROM artifact_piece WHERE job_id = :job AND number = wanted.number
                AND start >= page_start AND start < page_start + CAST({PAGE_BYTES} AS bigint)
        ) FROM (
            SELECT number, CASE WHEN number = :first THEN :start ELSE 0 END AS page_start,
                sum(size) OVER (ORDER BY number) - :start AS bytes_so_far
            FROM artifact WHERE job_id = :job AND number = ANY (CAST(:numbers AS integer[]))
        ) wanted WHERE number = :first OR bytes_so_far <= {PAGE_BYTES}
    """
    return await db.mapping(query, job=job, numbers=numbers, first=min(numbers, default=0), start=start)
