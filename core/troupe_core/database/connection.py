"""Connections to PostgreSQL."""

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
# Without these, a server that vanishes is noticed only after a quarter of an hour. The URL may override them.
CONNECTION_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 20_000,
    "target_session_attrs": "read-write",
    "client_encoding": "utf8",
}
# A restored dump of an earlier release puts its functions beside this one's.
NOT_MIGRATED = (
    psycopg.errors.UndefinedTable,
    psycopg.errors.UndefinedColumn,
    psycopg.errors.UndefinedFunction,
    psycopg.errors.AmbiguousFunction,
)
# The values are at fault: cardinality, data, integrity, and a limit of PostgreSQL's.
LASTING_CLASSES = ("21", "22", "23", "54")
# It changes a row in place, which needs no new space.
NOTE_FULL = "UPDATE ledger SET full_until = now() + '8 seconds' WHERE full_until < now() + '7 seconds'"
# The test of whether a connection pooler delivers notifications waits this often and this long for one.
PROBES, PROBE_SECONDS = 50, 0.1
PROBE_AGAIN_SECONDS = 600


class NotMigratedError(UnavailableError):
    """The database answers, but has no ledger."""


class DatabaseRestoredError(UnavailableError):
    """What the caller has read before may no longer hold, so it starts again."""

    def __init__(self) -> None:
        super().__init__("the database was restarted or set back meanwhile")


class UnwritableError(UnavailableError):
    """The database answers, and takes no writes."""


def _translated(error: BaseException | None) -> Exception | None:
    """Whether a failure passes or lasts. None for one that is a fault of ours."""
    state, cause = getattr(error, "sqlstate", None) or "", str(error).partition("\n")[0]
    if isinstance(error, psycopg.errors.DiskFull):
        return UnwritableError(LEDGER_FULL)
    if isinstance(error, psycopg.errors.ReadOnlySqlTransaction) or "session is read-only" in str(error):
        return UnwritableError(f"{CANNOT_WRITE}: the database is read-only")
    if isinstance(error, psycopg.DataError) or state.startswith(LASTING_CLASSES):
        return RefusedError(re.sub("(?<!^)(?=[A-Z])", " ", type(error).__name__).lower())
    if isinstance(error, NOT_MIGRATED):
        return NotMigratedError("the operator has not yet set up the ledger")
    if isinstance(error, psycopg.OperationalError | psycopg.InterfaceError | psycopg.InternalError):
        return UnavailableError(f"the database is unavailable: {cause}")
    return None


def _parameters(url: str) -> dict[str, Any]:
    try:
        return psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.ProgrammingError as error:
        # libpq's own message may quote the URL, and what it takes for a parameter may be part of a password.
        unknown = re.match(r'invalid URI query parameter: "([-\w.]+)"', str(error))
        if unknown and not re.search("@|password=", url.partition("?")[2]):
            raise SettingError(f"DATABASE_URL: libpq has no parameter '{unknown[1]}'; remove it") from None
        advice = "percent-encode special characters" + (", and use only libpq's parameters" if "?" in url else "")
        raise SettingError(f"DATABASE_URL: not a valid URL; {advice}") from None


def _trust_the_systems_authorities() -> None:
    """psycopg brings its own OpenSSL, which looks for them in a folder that no system has."""
    if bundle := ssl.get_default_verify_paths().cafile:
        os.environ.setdefault("SSL_CERT_FILE", bundle)


class Database:
    def __init__(self, url: str, connections: int = 4) -> None:
        given = _parameters(url)
        # A Secret made from a file ends in a newline, which initdb dropped when it set the password.
        if password := os.environ.get("PGPASSWORD", "").rstrip("\r\n"):
            given.setdefault("password", password)
        if given.get("sslrootcert", os.environ.get("PGSSLROOTCERT")) == "system":
            _trust_the_systems_authorities()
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
        given = psycopg.conninfo.conninfo_to_dict(self._conninfo)
        hosts, ports = (str(given.get(name) or os.environ.get(f"PG{name.upper()}", "")) for name in ("host", "port"))
        return [(host, int(port)) for host in hosts.split(",") for port in ports.split(",") if port.isdigit()]

    async def _connect(self) -> psycopg.AsyncConnection[Any]:
        # PgBouncer in transaction mode cannot follow prepared statements; the functions keep their plans anyway.
        return await psycopg.AsyncConnection.connect(self._conninfo, autocommit=True, prepare_threshold=None)

    async def _connect_for_queries(self) -> psycopg.AsyncConnection[Any]:
        connection = await self._connect()
        # Behind a pooler it may inherit another client's LISTEN. Without a handler, psycopg keeps every notification.
        connection.add_notify_handler(lambda _: None)
        return connection

    async def rows(self, sql: str, **values: Any) -> Sequence[RawRow]:
        try:
            async with self.engine.connect() as connection:
                result = await connection.execute(text(sql), values)
                return result.all() if result.returns_rows else []
        except exc.TimeoutError:
            raise UnavailableError("the database is too slow to free a connection") from None
        except exc.DBAPIError as error:
            if isinstance(error.orig, psycopg.errors.ReadOnlySqlTransaction):
                await self.engine.dispose()  # The server has been demoted, and the address may lead elsewhere by now.
            if isinstance(error.orig, psycopg.errors.DiskFull) and sql != NOTE_FULL:
                with contextlib.suppress(UnavailableError):
                    await self.rows(NOTE_FULL)
            if translated := _translated(error.orig):
                raise translated from None
            raise

    async def all(self, shape: type[RowT], sql: str, /, **values: Any) -> list[RowT]:
        return [shape.model_validate(row._asdict()) for row in await self.rows(sql, **values)]

    async def first(self, shape: type[RowT], sql: str, /, **values: Any) -> RowT | None:
        return next(iter(await self.all(shape, sql, **values)), None)

    async def value(self, sql: str, **values: Any) -> Any:
        rows = await self.rows(sql, **values)
        return rows[0][0] if rows else None

    async def call(self, function: str, **values: Any) -> Any:
        """Run one transition."""
        arguments = ", ".join(f"p_{name} => :{name}" for name in values)
        return await self.value(f"SELECT troupe_{function}({arguments})", **values)

    async def _receives_notifications(self, connection: psycopg.AsyncConnection[Any], channel: str) -> bool:
        """False behind a pooler in transaction mode, where LISTEN stays on a server connection that other clients get.

        `channel` must be one that nobody else uses, since the test may not get that server connection back to UNLISTEN.
        """
        if await (await connection.execute("SELECT pg_backend_pid()")).fetchone() == (connection.info.backend_pid,):
            return True  # A pooler gives its clients a process id of its own making.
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
        """Pass on notifications. They are only hints: some are lost, and with PgBouncer's transaction mode all are."""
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
