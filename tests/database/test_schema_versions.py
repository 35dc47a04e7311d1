"""Tests that a dump of every schema version migrates to the current one without losing anything."""

import asyncio
import json
import secrets
import subprocess

import pytest

from hack.kubernetes import ROOT
from hack.postgres import create_database, tool
from tests.support.database_dump import what_readers_see
from troupe_core.database.connection import Database
from troupe_core.database.migrate import HERE, migrate

FIXTURES = ROOT / "tests/fixtures/databases"


@pytest.mark.parametrize("version", sorted(path.name[1:5] for path in (HERE / "migrations/versions").glob("v*.py")))
def test_a_dump_of_each_schema_version_migrates_whole(postgres_url, version):
    url = create_database(postgres_url, f"dump_{secrets.token_hex(4)}")
    load = [tool("psql"), "--quiet", "--set=ON_ERROR_STOP=1", f"--file={FIXTURES}/{version}.sql", url]
    subprocess.run(load, check=True, stdout=subprocess.DEVNULL)

    async def migrate_and_read():
        await migrate(db := Database(url))
        await db.close()
        return await what_readers_see(url)

    assert asyncio.run(migrate_and_read()) == json.loads((FIXTURES / f"{version}.json").read_text())
