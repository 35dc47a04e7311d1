"""Brings the ledger up to this release's schema. Any number of operators may do so at once."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, exc

from troupe_core.database.connection import Database
from troupe_core.protocol.link import PROTOCOL
from troupe_core.runtime.errors import UnavailableError

HERE = Path(__file__).parent
# Those that this transaction has not written.
STALE_FUNCTIONS = """
SELECT oid::regprocedure::text FROM pg_proc
WHERE starts_with(proname, 'troupe_') AND pronamespace = to_regnamespace(quote_ident(current_schema()))
    AND NOT xmin = pg_current_xact_id()::xid
"""


def run_script(connection: Connection, script: Path) -> None:
    connection.exec_driver_sql(script.read_text(), execution_options={"no_parameters": True})


def _upgrade(connection: Connection) -> None:
    # An operator that freezes here must not keep the lock from the others.
    connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10s'")
    connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('troupe.migrate'))")
    # Below the deadlock timeout, so that it is the migration that gives way to a transition.
    connection.exec_driver_sql("SET LOCAL lock_timeout = '500ms'")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(HERE / "migrations").replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if MigrationContext.configure(connection).get_current_revision() not in {None, *known}:
        return  # A newer release has been here. Its changes are additive, and its functions must stay.
    command.upgrade(config, "head")
    # Until the stale ones are dropped, a call within a body may be ambiguous.
    connection.exec_driver_sql("SET LOCAL check_function_bodies = off")
    for script in sorted((HERE / "sql").glob("*.sql")):
        run_script(connection, script)
    for stale in connection.exec_driver_sql(STALE_FUNCTIONS).scalars().all():
        connection.exec_driver_sql(f"DROP FUNCTION {stale}")
    # From this moment an older operator admits no Job. Each tick keeps it so.
    connection.exec_driver_sql(f"UPDATE ledger SET protocol = {PROTOCOL}, protocol_until = now() + '30 seconds'")


async def migrate(db: Database) -> None:
    await db.value("SELECT 1")  # Turns a server that is down into one plain line.
    try:
        async with db.engine.connect() as connection:
            await connection.execution_options(isolation_level="READ COMMITTED")
            await connection.run_sync(_upgrade)
            await connection.commit()
    except exc.OperationalError as error:
        raise UnavailableError(f"cannot migrate the ledger now: {str(error.orig).splitlines()[0]}") from None
