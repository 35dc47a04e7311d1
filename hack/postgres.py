"""Runs a real PostgreSQL server on loopback, for the demo and the tests."""

import os
import pwd
import secrets
import signal
import subprocess
from pathlib import Path
from typing import Any

import psycopg

from hack import tools
from hack.processes import Process, free_port


def unprivileged(folder: Path) -> dict[str, Any]:
    """Creates the server's folder and returns options for Popen. PostgreSQL refuses root, so root runs it as nobody."""
    folder.mkdir(mode=0o700)
    if os.getuid():
        return {"cwd": folder}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"cwd": folder, "user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def tool(name: str) -> str:
    """Finds a client program in the server's own folder, so that their versions match."""
    return str(Path(tools.program("postgres")).resolve().with_name(name))


def query(url: str, sql: str, *values: Any) -> list[tuple[Any, ...]]:
    with psycopg.connect(url, autocommit=True, connect_timeout=10) as connection:
        cursor = connection.execute(sql, values or None)
        return cursor.fetchall() if cursor.description else []


def create_database(server_url: str, name: str) -> str:
    query(f"{server_url}/postgres", f'CREATE DATABASE "{name}"')
    return f"{server_url}/{name}"


class Postgres:
    def __init__(
        self, folder: Path, started: list[Process], *settings: str, standby_of: "Postgres | None" = None
    ) -> None:
        self.port = free_port()
        self._password = standby_of._password if standby_of else secrets.token_hex(12)
        self.url = f"postgresql://troupe:{self._password}@127.0.0.1:{self.port}"
        user = unprivileged(folder)
        if standby_of:
            create = [tool("pg_basebackup"), "-d", standby_of.url, "-D", "data", "-R", "--checkpoint=fast", "--no-sync"]
        else:
            (folder / "password").write_text(self._password)
            create = [tool("initdb"), "-D", "data", "-U", "troupe", "--pwfile=password", "--auth=scram-sha-256"]
            create += ["--no-sync", "--encoding=UTF8", "--no-locale"]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL, **user)
        given = (f"port={self.port}", "listen_addresses=127.0.0.1", "unix_socket_directories=", "max_connections=300")
        argv = [tool("postgres"), "-D", "data", *(f"--{setting}" for setting in (*given, *settings))]
        self.server = Process(folder / "postgres.log", argv, **user)
        started.append(self.server)
        self.await_ready()

    def await_ready(self) -> None:
        ready = [tool("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port), "-U", "troupe", "-d", "postgres"]
        self.server.await_that(lambda: subprocess.call(ready) == 0, "PostgreSQL")

    def crash(self) -> None:
        self.server.stop(signal.SIGQUIT)

    def start(self) -> None:
        self.server.start()
        self.await_ready()
