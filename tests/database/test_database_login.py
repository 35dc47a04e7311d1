"""Connecting works with what users commonly put in DATABASE_URL and PGPASSWORD, and an error never shows the password."""

import asyncio
import os
import ssl
from urllib.parse import urlsplit

import pytest

from hack.certificates import write_certificate
from hack.postgres import Postgres, query
from hack.processes import until
from tests.support.stack import scratch
from troupe_core.database.connection import Database
from troupe_core.runtime.errors import SettingError, UnavailableError


def select_value(url, sql):
    async def call():
        database = Database(url)
        try:
            return await database.value(sql)
        finally:
            await database.close()

    return asyncio.run(call())


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_passwords_final_newline_is_dropped(postgres_url, monkeypatch, newline):
    password = urlsplit(postgres_url).password
    monkeypatch.setenv("PGPASSWORD", password + newline)
    assert select_value(f"{postgres_url.replace(f':{password}', '')}/postgres", "SELECT current_user") == "troupe"


def test_sslrootcert_system_trusts_only_the_systems_ca_certificates(monkeypatch):
    with scratch() as (folder, started):
        postgres = Postgres(folder / "postgres", started, "fsync=off")
        data, url = folder / "postgres/data", f"{postgres.url}/postgres"
        certificate, key = write_certificate(data, "server")
        for file in (certificate, key):
            os.chown(file, data.stat().st_uid, -1)
        query(url, "ALTER SYSTEM SET ssl = on")
        query(url, "SELECT pg_reload_conf()")
        until(lambda: query(url, "SHOW ssl") == [("on",)], "TLS")

        def is_encrypted(bundle):
            for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
                monkeypatch.setenv(name, "")  # This makes monkeypatch undo the variable even if it was not set before.
                monkeypatch.delenv(name)
            paths = ssl.get_default_verify_paths()._replace(cafile=str(bundle))
            monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
            return select_value(f"{url}?sslrootcert=system", "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")

        assert is_encrypted(certificate)
        with pytest.raises(UnavailableError, match="certificate verify failed"):
            is_encrypted(write_certificate(folder, "other")[0])


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("postgresql://me:hunter2@db/troupe?sslmode=require&schema=public", "has no parameter 'schema'"),
        ("postgresql://me:a/b?hunter2=c@db/troupe", "percent-encode"),
        ("postgresql://db/troupe?password=a&hunter2=c", "only libpq's parameters"),
    ],
)
def test_an_unknown_parameter_is_named_unless_it_may_be_a_password(url, words):
    with pytest.raises(SettingError, match=words) as raised:
        Database(url)
    assert "hunter2" not in str(raised.value)
