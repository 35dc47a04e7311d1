"""Brings the database up to this release's schema, and installs the SQL functions. Several operators may do so at once.

Alembic migrates the tables from any earlier release. The functions in `sql/` are then installed afresh at every start.

This is also the one place that says which older programs keep working during a rolling upgrade. Only the last release
is supported, which is the one whose protocol is `PROTOCOL - 1`:

- Its RTEs (the processes that run Ansible) finish the runs that they hold, and claim no more. For that, the following
  must keep their names, arguments and JSON keys: `troupe_heartbeat`, `troupe_claim`, `troupe_append`, `troupe_finish`,
  and the functions and columns that `replicas.py` and `fetch_requests.py` use directly. An RTE in database mode also
  calls `troupe_register` and `troupe_abort`, and listens on the channel `troupe_stop`.
- Its operators run for a moment after the migration. They must keep `troupe_tick`, which tells them that they no longer
  lead, and `troupe_note_socket`, so that the RTEs on their sockets keep their leases. They cannot submit a Job. Any of
  their other calls may fail, which they treat like an outage of the database.
- An RTE of this release that starts before the migration waits for it, and an older operator refuses its socket.

A dump of any earlier release must restore over this schema, and `pg_restore --clean` drops only what is in the dump.
So a new table must have no foreign key to an older one, and a new function no table's row type in its signature.
Such a function takes the row as `anyelement` instead.
"""

from collections.abc import Callable
from pathlib import Path

from alembic import command, op
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, exc

from troupe_core import MAX_HOSTS
from troupe_core.database.connection import Database
from troupe_core.protocol import link
from troupe_core.runtime.errors import UnavailableError

HERE = Path(__file__).parent
# The numbers that both Python and SQL need. Each is installed as an SQL function that returns it.
SQL_CONSTANTS = {
    "troupe_protocol": link.PROTOCOL,
    "troupe_changes_only_slice": link.CHANGES_ONLY_SLICE,
    "troupe_max_hosts": MAX_HOSTS,
    "troupe_max_checkpoint_bytes": link.MAX_CHECKPOINT_BYTES,
    "troupe_max_fact_bytes": link.MAX_FACT_BYTES,
    "troupe_max_job_outputs_bytes": link.MAX_JOB_OUTPUTS_BYTES,
    "troupe_max_artifacts": link.MAX_ARTIFACTS,
    "troupe_max_artifacts_bytes": link.MAX_ARTIFACTS_BYTES,
    "troupe_max_socket_replicas": link.MAX_SOCKET_REPLICAS,
}
# Selects the functions that this transaction has not installed, such as those that a restored dump has brought back.
STALE_FUNCTIONS = """
SELECT oid::regprocedure::text FROM pg_proc
WHERE starts_with(proname, 'troupe_') AND pronamespace = to_regnamespace(quote_ident(current_schema()))
    AND NOT xmin = pg_current_xact_id()::xid
"""


def _run_script(connection: Connection, script: Path) -> None:
    connection.exec_driver_sql(script.read_text(), execution_options={"no_parameters": True})


def run_sql_beside(migration: str) -> Callable[[], None]:
    """Return the `upgrade` function for an Alembic migration's file. It runs the `.sql` file of the same name."""
    return lambda: _run_script(op.get_bind(), Path(migration).with_suffix(".sql"))


def _upgrade(connection: Connection) -> None:
    # An operator that freezes here must not keep the lock from the others.
    connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10s'")
    connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('troupe.migrate'))")
    # This is below PostgreSQL's deadlock_timeout, so that in a deadlock the migration fails and a running Job does not.
    connection.exec_driver_sql("SET LOCAL lock_timeout = '500ms'")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(HERE / "migrations").replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    if MigrationContext.configure(connection).get_current_revision() not in {None, *known}:
        return  # A newer release has migrated this database, and its functions must stay.
    command.upgrade(config, "head")
    _install_functions(connection)


def _install_functions(connection: Connection) -> None:
    # A body may call a function that is installed later, or one that is ambiguous until the stale ones are dropped.
    connection.exec_driver_sql("SET LOCAL check_function_bodies = off")
    for name, value in SQL_CONSTANTS.items():
        definition = f"{name}() RETURNS integer LANGUAGE sql IMMUTABLE AS 'SELECT {value}'"
        connection.exec_driver_sql(f"CREATE OR REPLACE FUNCTION {definition}")
    for script in sorted((HERE / "sql").glob("*.sql")):
        _run_script(connection, script)
    for stale in connection.exec_driver_sql(STALE_FUNCTIONS).scalars().all():
        connection.exec_driver_sql(f"DROP FUNCTION {stale}")


async def migrate(db: Database) -> None:
    await db.value("SELECT 1")  # If the server is down, this raises an error with a short message.
    try:
        async with db.engine.connect() as connection:
            await connection.execution_options(isolation_level="READ COMMITTED")
            await connection.run_sync(_upgrade)
            await connection.commit()
    except exc.OperationalError as error:
        raise UnavailableError(f"cannot migrate the database now: {str(error.orig).splitlines()[0]}") from None
