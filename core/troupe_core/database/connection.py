"""The connection pool through which all SQL runs. It turns psycopg's errors into transient or permanent ones."""

import asyncio
import contextlib
import os
import re
import secrets
import ssl
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import psycopg
import psycopg.conninfo
import sqlalchemy
from sqlalchemy import exc, text
from sqlalchemy.ext.asyncio import create_async_engine

from troupe_core import CANNOT_WRITE, LEDGER_FULL
from troupe_core.database.rows import Row
from troupe_core.runtime.errors import RefusedError, SettingError, UnavailableError

RawRow = sqlalchemy.Row[*tuple[Any, ...]]
RowT = TypeVar("RowT", bound=Row)
# Without these timeouts, a server that vanishes is noticed only after a quarter of an hour. The URL may override them.
CONNECTION_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 20_000,
    "target_session_attrs": "read-write",
    "client_encoding": "utf8",
}
# These errors mean that the schema must be migrated. A call is ambiguous after a dump of an earlier release has been
# restored, because its functions then exist beside this release's.
NOT_MIGRATED_ERRORS = (
    psycopg.errors.UndefinedTable,
    psycopg.errors.UndefinedColumn,
    psycopg.errors.UndefinedFunction,
    psycopg.errors.AmbiguousFunction,
)
# These SQLSTATE classes blame the values, so a retry would fail too: cardinality, data, integrity and program limits.
PERMANENT_ERROR_CLASSES = ("21", "22", "23", "54")
# This tells all operators that the disk is full. It works even then, since the updated row fits into its existing page.
MARK_DISK_FULL = "UPDATE ledger SET full_until = now() + '8 seconds' WHERE full_until < now() + '7 seconds'"
# To test whether NOTIFY gets through a connection pooler, this many are sent, each with this long to arrive.
PROBES, PROBE_SECONDS = 50, 0.1
PROBE_AGAIN_SECONDS = 600


class NotMigratedError(UnavailableError):
    """The database answers, but the operator has not yet created or upgraded its schema."""


class DatabaseRestoredError(UnavailableError):
    """What the caller has read may be out of date after a restore, so it must start over. See `recovery.py`."""

    def __init__(self) -> None:
        super().__init__("the database was restarted or restored meanwhile")


class UnwritableError(UnavailableError):
    """The database answers, but its disk is full or it is read-only."""


def _translate_error(error: BaseException | None) -> Exception | None:
    """Return an `UnavailableError` if a retry may help, a `RefusedError` if it cannot, or None for a bug in Troupe."""
    state, cause = getattr(error, "sqlstate", None) or "", str(error).partition("\n")[0]
    if isinstance(error, psycopg.errors.DiskFull):
        return UnwritableError(LEDGER_FULL)
    if isinstance(error, psycopg.errors.ReadOnlySqlTransaction) or "session is read-only" in str(error):
        return UnwritableError(f"{CANNOT_WRITE}: the database is read-only")
    if isinstance(error, psycopg.DataError) or state.startswith(PERMANENT_ERROR_CLASSES):
        return RefusedError(re.sub("(?<!^)(?=[A-Z])", " ", type(error).__name__).lower())
    if isinstance(error, NOT_MIGRATED_ERRORS):
        return NotMigratedError("the operator has not yet set up the database")
    if isinstance(error, psycopg.OperationalError | psycopg.InterfaceError | psycopg.InternalError):
        return UnavailableError(f"the database is unavailable: {cause}")
    return None


def _parse_url(url: str) -> dict[str, Any]:
    try:
        return psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.ProgrammingError as error:
        # libpq's own message is not shown, because it may quote the URL. Even a parameter that it calls unknown may be
        # a piece of a password with special characters.
        unknown = re.match(r'invalid URI query parameter: "([-\w.]+)"', str(error))
        if unknown and not re.search("@|password=", url.partition("?")[2]):
            raise SettingError(f"DATABASE_URL: libpq has no parameter '{unknown[1]}'; remove it") from None
        advice = "percent-encode special characters" + (", and use only libpq's parameters" if "?" in url else "")
        raise SettingError(f"DATABASE_URL: not a valid URL; {advice}") from None


def _use_system_ca_certificates() -> None:
    """Point psycopg's bundled OpenSSL at the system's CA certificates, since its default folder does not exist."""
    if bundle := ssl.get_default_verify_paths().cafile:
        os.environ.setdefault("SSL_CERT_FILE", bundle)


class Database:
    """A pool of connections in autocommit mode, so that a client that freezes never holds a lock."""

    def __init__(self, url: str, connections: int = 4) -> None:
        given = _parse_url(url)
        # A Secret that was created from a file often ends in a newline. initdb drops that when it sets the password.
        if password := os.environ.get("PGPASSWORD", "").rstrip("\r\n"):
            given.setdefault("password", password)
        if given.get("sslrootcert", os.environ.get("PGSSLROOTCERT")) == "system":
            _use_system_ca_certificates()
        self._conninfo = psycopg.conninfo.make_conninfo("", **(CONNECTION_DEFAULTS | given))
        self.engine = create_async_engine(
            "postgresql+psycopg://",
            async_creator=self._connect_for_queries,
            isolation_level="AUTOCOMMIT",
            skip_autocommit_rollback=True,
            pool_size=connections,
            max_overflow=0,
            pool_use_lifo=True,
            hide_parameters=True,
        )

    @property
    def servers(self) -> list[tuple[str, int]]:
        """The host and port of each server that the URL or the environment names."""
        given = psycopg.conninfo.conninfo_to_dict(self._conninfo)
        hosts, ports = (str(given.get(name) or os.environ.get(f"PG{name.upper()}", "")) for name in ("host", "port"))
        return [(host, int(port)) for host in hosts.split(",") for port in ports.split(",") if port.isdigit()]

    async def _connect(self) -> psycopg.AsyncConnection[Any]:
        # Prepared statements fail behind PgBouncer in transaction mode. PL/pgSQL caches the functions' plans anyway.
        return await psycopg.AsyncConnection.connect(self._conninfo, autocommit=True, prepare_threshold=None)

    async def _connect_for_queries(self) -> psycopg.AsyncConnection[Any]:
        connection = await self._connect()
        # Behind a pooler, this connection may inherit another client's LISTEN. Without a handler, psycopg would keep
        # every NOTIFY in memory.
        connection.add_notify_handler(lambda _: None)
        return connection

    async def rows(self, sql: str, **values: Any) -> Sequence[RawRow]:
        """Run one statement, whose `:name` parameters are taken from `values`, and return its rows."""
        try:
            async with self.engine.connect() as connection:
                result = await connection.execute(text(sql), values)
                return result.all() if result.returns_rows else []
        except exc.TimeoutError:
            raise UnavailableError("the database is too slow to free a connection") from None
        except exc.DBAPIError as error:
            if isinstance(error.orig, psycopg.errors.ReadOnlySqlTransaction):
                await self.engine.dispose()  # After a failover, new connections may reach the new primary.
            if isinstance(error.orig, psycopg.errors.DiskFull) and sql != MARK_DISK_FULL:
                with contextlib.suppress(UnavailableError):
                    await self.rows(MARK_DISK_FULL)
            if translated := _translate_error(error.orig):
                raise translated from None
            raise

    async def all(self, model: type[RowT], sql: str, /, **values: Any) -> list[RowT]:
        return [model.model_validate(row._asdict()) for row in await self.rows(sql, **values)]

    async def first(self, model: type[RowT], sql: str, /, **values: Any) -> RowT | None:
        return next(iter(await self.all(model, sql, **values)), None)

    async def value(self, sql: str, **values: Any) -> Any:
        """Return the first column of the first row, or None if there is no row."""
        rows = await self.rows(sql, **values)
        return rows[0][0] if rows else None

    async def column(self, sql: str, **values: Any) -> list[Any]:
        """Return the first column of every row."""
        return [row[0] for row in await self.rows(sql, **values)]

    async def mapping(self, sql: str, **values: Any) -> dict[Any, Any]:
        """Map the first column of every row to the second."""
        return {row[0]: row[1] for row in await self.rows(sql, **values)}

    async def call(self, function: str, **values: Any) -> Any:
        """Call the SQL function `troupe_<function>`. Each keyword `name` is passed as its parameter `p_<name>`."""
        arguments = ", ".join(f"p_{name} => :{name}" for name in values)
        return await self.value(f"SELECT troupe_{function}({arguments})", **values)

    async def _receives_notifications(self, connection: psycopg.AsyncConnection[Any], channel: str) -> bool:
        """Test whether LISTEN works. Behind a pooler in transaction mode it does not, because it stays on a server
        connection that other clients get.

        Nobody else may use `channel`, since the test may never get that server connection back to UNLISTEN.
        """
        if await (await connection.execute("SELECT pg_backend_pid()")).fetchone() == (connection.info.backend_pid,):
            return True  # There is no pooler, since a pooler reports a made-up process id.
        listener = await (await connection.execute(f"SELECT pg_backend_pid(); LISTEN {channel}")).fetchone()
        for _ in range(PROBES):
            (sender,) = await self.rows(f"SELECT pg_backend_pid(); UNLISTEN {channel}; NOTIFY {channel}")
            if tuple(sender) == listener:
                return False
            if channel in [one.channel async for one in connection.notifies(timeout=PROBE_SECONDS)]:
                await connection.execute(f"UNLISTEN {channel}")
                return True
        return False

    async def listen(self, channels: dict[str, Callable[[str], None]]) -> NoReturn:
        """Pass the payload of each NOTIFY to its channel's callback, and reconnect after errors.

        Callers must poll as well, because a NOTIFY can be lost, and behind PgBouncer in transaction mode all are.
        """
        probe = f"troupe_probe_{secrets.token_hex(8)}"
        while True:
            try:
                async with await self._connect() as connection:
                    if await self._receives_notifications(connection, probe):
                        for channel in channels:
                            await connection.execute(f"LISTEN {channel}")
                        async for notification in connection.notifies():
                            if notification.channel in channels:
                                channels[notification.channel](notification.payload)
                await asyncio.sleep(PROBE_AGAIN_SECONDS)
            except (psycopg.Error, exc.DBAPIError, UnavailableError):
                await asyncio.sleep(1)

    async def close(self) -> None:
        await self.engine.dispose()
