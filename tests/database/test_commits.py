"""The SQL functions whose changes can safely be lost commit without waiting for the disk, and affect no later transaction."""

from sqlalchemy import text

from tests.support.database import with_database

ASYNCHRONOUS = (
    "tick(gen_random_uuid(), 'a', '1 second', troupe_protocol())",
    "note_socket(0, gen_random_uuid(), NULL)",
    "rearchive_batch('a')",
    "store_chunk(0, 1, 2, '')",
    "archive_job(0)",
    "drop_output(0, '')",
    "prune_jobs('1 day')",
    "move_chunks(0, 1)",
)


@with_database
async def test_maintenance_commits_asynchronously_and_the_next_transaction_does_not(db_harness):
    async with db_harness.db.engine.connect() as connection:
        await connection.execute(text("SET synchronous_commit = on"))
        for call, expected in (dict.fromkeys(ASYNCHRONOUS, "off") | {"purge_job(0)": "on"}).items():
            at_commit = f"SELECT current_setting('synchronous_commit') FROM troupe_{call}"
            assert await connection.scalar(text(at_commit)) == expected, call
            assert await connection.scalar(text("SHOW synchronous_commit")) == "on"
