"""Behind PgBouncer, NOTIFY arrives in session mode. In transaction mode it cannot, and listening must then do no harm."""

import asyncio
import contextlib
import secrets

import psycopg
import pytest

from hack.postgres import create_database, query
from hack.processes import until
from tests.support.pgbouncer import behind_pgbouncer
from tests.support.stack import scratch
from troupe_core.database.connection import Database

pytestmark = pytest.mark.long


@pytest.fixture
def url(postgres_url, mode):
    with scratch() as (folder, started):
        yield behind_pgbouncer(create_database(postgres_url, f"test-{secrets.token_hex(4)}"), folder, started, mode)


@contextlib.asynccontextmanager
async def listening(url):
    database, received = Database(url, connections=1), []
    task = asyncio.create_task(database.listen({"troupe": received.append}))
    try:
        yield received
    finally:
        task.cancel()
        await database.close()


def listening_channels(url):
    """Return the channels that PgBouncer's server connections listen on. Three open transactions reach all three."""
    with contextlib.ExitStack() as held:
        connections = [held.enter_context(psycopg.connect(url)) for _ in range(3)]
        return [name for one in connections for (name,) in one.execute("SELECT pg_listening_channels()")]


@pytest.mark.parametrize("mode", ["transaction"])
def test_in_transaction_mode_no_server_connection_is_left_listening(url, monkeypatch):
    opened, connect = [], Database._connect

    async def record_connection(database):
        opened.append(connection := await connect(database))
        return connection

    async def check():
        async with listening(url):
            await asyncio.to_thread(until, lambda: opened and opened[0].closed, "the listener to give up")
            assert listening_channels(url) == []

    monkeypatch.setattr(Database, "_connect", record_connection)
    asyncio.run(check())


@pytest.mark.parametrize("mode", ["transaction"])
def test_a_connection_keeps_no_notification_that_another_client_has_asked_for(url):
    async def kept():
        database = Database(url, connections=1)
        await database.rows("NOTIFY troupe")
        async with database.engine.connect() as connection:
            driver = (await connection.get_raw_connection()).driver_connection
            count = len(driver._notifies_backlog)
        await database.close()
        return count

    query(url, "LISTEN troupe")
    assert asyncio.run(kept()) == 0


@pytest.mark.parametrize("mode", ["session"])
def test_in_session_mode_notifications_arrive(url):
    async def check():
        async with listening(url) as received:
            await asyncio.to_thread(until, lambda: query(url, "NOTIFY troupe, 'news'") or received, "a notification")
        assert received[0] == "news"

    asyncio.run(check())
