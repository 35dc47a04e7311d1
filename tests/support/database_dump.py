"""Writes the fixture for a new schema version. Run it as `python -m tests.support.database_dump`.

The fixture is an SQL dump and a JSON file of what readers see in it. A test migrates the dump of every version to the
newest schema, and checks that readers still see the same.
"""

import asyncio
import json
import re
import subprocess

from hack.kubernetes import ROOT
from hack.postgres import Postgres, query, tool
from tests.support.database import CIPHER, DatabaseHarness, lines
from tests.support.stack import scratch
from troupe_core.database import jobs, logs
from troupe_core.database.connection import Database
from troupe_core.protocol.inputs import Inputs

SHOWN = (
    "phase",
    "reason",
    "runner",
    "runs_started",
    "hosts_ok",
    "hosts_failed",
    "failed_hosts",
    "slices_succeeded",
    "obstacle",
)


async def what_readers_see(url):
    """Return each job's status fields, output, host results, decrypted inputs and playbook, by its uid."""
    db, seen = Database(url), {}
    for row in await db.rows("SELECT uid::text, sealed, spec FROM job ORDER BY id"):
        view, head = await jobs.load_view(db, row.uid), await logs.load_head(db, row.uid)
        seen[row.uid] = view.model_dump(mode="json", include=set(SHOWN)) | {
            "output": "".join(event["stdout"] for event in await logs.read_events(db, head, 0, logs.EventFilter())),
            "hosts": {host["host"]: host["result"] for host in await logs.read_hosts(db, head, "")},
            "inputs": row.sealed and CIPHER.decrypt(row.sealed, row.uid).decode(),
            "playbook": row.spec and json.loads(row.spec)["playbook"]["inline"],
        }
    await db.close()
    return seen


async def fill(server_url):
    """Create a database with a job that succeeded after a retry, one that failed, one running, and one waiting for a
    lock.
    """
    db_harness = await DatabaseHarness(server_url).open()
    replica = await db_harness.replica()
    await db_harness.submit(slices={"size": 3}, retry={"maxRetries": 1, "backoffSeconds": 0})
    await db_harness.submit()
    for ending in ("Succeeded", "Failed", "Succeeded", "Succeeded", "Failed"):
        run = await replica.claim()
        await replica.append(run, 1, lines(f"slice {run.slice}, attempt {run.attempt} é\n"))
        await replica.finish(run, ending, events=1)
    for _ in range(2):
        await db_harness.submit(Inputs(secrets={"pin": {"pin": b"1234"}}), locks=["db"])
    await replica.claim()
    await db_harness.db.close()
    return db_harness.database_url


if __name__ == "__main__":
    with scratch() as (folder, started):
        url = asyncio.run(fill(Postgres(folder / "postgres", started).url))
        target = ROOT / "tests/fixtures/databases" / query(url, "SELECT version_num FROM alembic_version")[0][0]
        target.parent.mkdir(exist_ok=True)
        target.with_suffix(".json").write_text(json.dumps(asyncio.run(what_readers_see(url)), indent=1) + "\n")
        # The operator installs the functions at every start, so the fixture needs only the tables.
        for (function,) in query(url, "SELECT oid::regprocedure::text FROM pg_proc WHERE proname LIKE 'troupe%'"):
            query(url, f"DROP FUNCTION {function}")
        dump = subprocess.check_output([tool("pg_dump"), "--no-owner", url], text=True)
        target.with_suffix(".sql").write_text(re.sub(r"(?m)^(--.*|\\(un)?restrict.*|SET \w+_timeout.*|)\n", "", dump))
