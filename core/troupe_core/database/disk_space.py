"""Measures the database, and returns the space of deleted output to the disk.

PostgreSQL reuses the space of deleted rows, but a table's file shrinks only when its last pages are empty. Troupe
holds back new Jobs when the database is too large, so deleting output has to make the files smaller too.
"""

from troupe_core.database.connection import Database, DatabaseRestoredError

PAGE_BYTES = 8192
MAX_PAGES_PER_MOVE = 512
# These tables have rows only until their Job is archived. Each is listed with its large column.
SHORT_LIVED_TABLES = {"event": "stdout", "learned": "sealed"}
# These tables keep their rows as long as the output is kept.
ARCHIVED_TABLES = ("packed_output", "artifact_piece")
# A table is rewritten only while it holds less than this, since its writers wait for the rewrite.
MAX_REWRITE_BYTES = 128 * 2**20
# This estimates what a row takes apart from its large column.
ROW_OVERHEAD_BYTES = 250


async def measure_database(db: Database) -> int:
    """Returns the size in bytes. Sources in transit between runners do not count, lest they cost archived output."""
    size = await db.value("SELECT pg_database_size(current_database()) - pg_total_relation_size('bundle_part')")
    if size is None:  # A restore has dropped the table during the query.
        raise DatabaseRestoredError
    return int(size)


async def shrink_tables(db: Database) -> int:
    """Shrinks the output's tables. Returns the free bytes that remain in their files, as they do during a backup."""
    await db.rows(f"VACUUM {', '.join([*SHORT_LIVED_TABLES, *ARCHIVED_TABLES])}")
    free = [await _rewrite_if_bloated(db, table) for table in SHORT_LIVED_TABLES]
    return sum(free + [await _compact_chunks(db, table) for table in ARCHIVED_TABLES])


async def _rewrite_if_bloated(db: Database, table: str) -> int:
    """VACUUM is not enough here: one live row at the end keeps the whole file, and an index never shrinks."""
    row_bytes = f"pg_column_size({SHORT_LIVED_TABLES[table]}) + {ROW_OVERHEAD_BYTES}"
    used_bytes = await db.value(f"SELECT coalesce(sum({row_bytes}), 0) FROM {table}")
    size_query = f"SELECT pg_total_relation_size('{table}')"
    if used_bytes < MAX_REWRITE_BYTES and await db.value(size_query) > 2 * used_bytes + 2**20:
        await db.call("rewrite_table", table=table)
    return int(max(await db.value(size_query) - used_bytes, 0))


async def _count_chunk_pages(db: Database, table: str) -> int:
    return int(await db.value(f"SELECT pg_relation_size('{table}') / {PAGE_BYTES}"))


async def _compact_chunks(db: Database, table: str) -> int:
    """Moves rows from the end of the table to the gaps, so that VACUUM can cut the end off.

    This table is too large for a rewrite, which would block readers and need as much disk space again.
    """
    used_pages = await db.value(f"SELECT count(DISTINCT (ctid::text::point)[0]) FROM {table}")
    end = pages = await _count_chunk_pages(db, table)
    needed, step = used_pages + used_pages // 100 + 1, 1
    # If VACUUM has freed nothing, moving rows makes the table grow. The steps start small, so that this shows early.
    while end > needed and await _count_chunk_pages(db, table) <= pages:
        await db.call("move_chunks", first_page=max(end - step, needed), end_page=end, table=table)
        end, step = end - step, min(2 * step, MAX_PAGES_PER_MOVE)
    if pages > needed:
        await db.rows(f"VACUUM {table}")
    return int(max(await _count_chunk_pages(db, table) - needed, 0) * PAGE_BYTES)
