"""Puts a real PgBouncer in front of a test's database."""

from urllib.parse import urlsplit

from hack import tools
from hack.postgres import unprivileged
from hack.processes import Process, free_port


def behind_pgbouncer(url, folder, started, mode="transaction"):
    """Start PgBouncer with three server connections for each database, and return the URL that goes through it."""
    server, port = urlsplit(url), free_port()
    user = unprivileged(folder := folder / "pgbouncer")
    (folder / "users").write_text(f'"{server.username}" "{server.password}"\n')
    (folder / "ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n"
        f"unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = {mode}\ndefault_pool_size = 3\n"
    )
    started.append(process := Process(folder / "pgbouncer.log", [tools.program("pgbouncer"), "ini"], **user))
    process.await_that(lambda: "process up" in process.output(), "PgBouncer")
    return url.replace(f":{server.port}/", f":{port}/")
