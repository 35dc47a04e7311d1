"""Brings the ledger up to this release's schema. Any number of operators may do so at once."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from troupe_core.ledger.database import Database

HERE = Path(__file__).parent


def run_script(connection: Connection, script: Path) -> None:
    connection.exec_driver_sql(script.read_text(), execution_options={"no_parameters": True})


def _upgrade(connection: Connection) -> None:
    # An operator that freezes here must not keep the lock from the others.
    connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10s'")
    connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('troupe.migrate'))")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(HERE / "migrations").replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if MigrationContext.configure(connection).get_current_revision() not in {None, *known}:
        return  # A newer release has been here. Its changes are additive, and its functions must stay.
    command.upgrade(config, "head")
    for script in sorted((HERE / "sql").glob("*.sql")):
        run_script(connection, script)


async def migrate(db: Database) -> None:
    await db.value("SELECT 1")  # Turns a server that is down into one plain line.
    async with db.engine.connect() as connection:
        await connection.execution_options(isolation_level="READ COMMITTED")
        await connection.run_sync(_upgrade)
        await connection.commit()
