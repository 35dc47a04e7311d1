"""Measures how many events and runs per second replicas can put through the database.

The peer is pgbench with the same SQL, which shows how much of PostgreSQL's speed the Python code loses.
"""

import asyncio
import hashlib
import re
import subprocess
import time
from uuid import UUID

from hack.postgres import tool
from tests.bench.claim import COPY
from tests.bench.report import Result, in_turns
from tests.support.database import CIPHER, DatabaseHarness, lines
from troupe_core.database.replicas import ASSIGNMENT
from troupe_core.protocol.link import EVENTS, Outcome

SECONDS = 4
BATCH = lines(*(hashlib.shake_128(bytes([number])).hexdigest(512) for number in range(100)))
# An incarnation is the id of one start of a replica. pgbench and `prepare` both derive it from the client's number.
INCARNATION = "md5('pgbench' || :client_id)::uuid"
APPEND = f"""
\\set first :first + 100
SELECT troupe_append((SELECT id FROM run WHERE incarnation = {INCARNATION} AND state = 'running'), {INCARNATION}, :first,
    '{EVENTS.dump_json(BATCH, exclude_none=True).decode()}');
"""
CYCLE = f"""
\\set ticket :ticket + 1
SELECT troupe_claim({INCARNATION}, :ticket, '{CIPHER.key_id}') AS run \\gset
{ASSIGNMENT.replace(":run", "':run'").replace(":most_facts", "0")};
SELECT troupe_finish(':run', {INCARNATION}, 0, '{Outcome(ending="Succeeded", reason="", message="").model_dump_json()}', NULL, NULL);
"""


async def prepare(url, clients, queued):
    """Create a database with `queued` Jobs. Return it with `clients` replicas for Python, and as many for pgbench."""
    db_harness = await DatabaseHarness(url, connections=clients).open()
    await db_harness.submit()
    await db_harness.db.rows(COPY, count=queued)
    await db_harness.db.rows("ANALYZE")
    for_pgbench = [
        await db_harness.replica(f"p{number}", incarnation=UUID(hashlib.md5(f"pgbench{number}".encode()).hexdigest()))
        for number in range(clients)
    ]
    return db_harness, [await db_harness.replica(f"t{number}") for number in range(clients)], for_pgbench


def pgbench(db_harness, script, clients, **variables):
    """Run a pgbench script, and return its transactions per second."""
    argv = [
        tool("pgbench"),
        "-n",
        "-f-",
        f"-c{clients}",
        f"-T{SECONDS}",
        *(f"-D{name}={value}" for name, value in variables.items()),
        db_harness.database_url,
    ]
    return float(
        re.search(
            r"tps = ([\d.]+)", subprocess.run(argv, input=script, text=True, capture_output=True, check=True).stdout
        )[1]
    )


async def steps_per_second(replicas, step):
    """Have all replicas repeat `step` for SECONDS, and return the steps per second."""

    async def keep_going(replica):
        done = 0
        while time.monotonic() < began + SECONDS:
            await step(replica)
            done += 1
        return done

    began = time.monotonic()
    return sum(await asyncio.gather(*map(keep_going, replicas))) / (time.monotonic() - began)


def measure_events(runner, url):
    db_harness, for_python, for_pgbench = runner.run(prepare(url, 20, 40))
    for replica in for_python + for_pgbench:
        runner.run(replica.claim())
        replica.stored = 0

    async def append(replica):
        await replica.append(*replica.held.values(), replica.stored + 1, BATCH)
        replica.stored += len(BATCH)

    def peer():
        # Start after every client's last event, or the database would drop the batches as duplicates.
        return pgbench(
            db_harness, APPEND, len(for_pgbench), first=runner.run(db_harness.db.value("SELECT max(stored) FROM run"))
        )

    troupe, plain = in_turns(3, lambda: runner.run(steps_per_second(for_python, append)), peer)
    runner.run(db_harness.db.close())
    return Result(
        "Events of 1 KB stored, 20 replicas", "per s", troupe * len(BATCH), plain * len(BATCH), "pgbench", at_least=0.25
    )


def measure_cycles(runner, url, replicas):
    db_harness, for_python, for_pgbench = runner.run(prepare(url, replicas, 80_000))

    async def cycle(replica):
        await replica.finish(await replica.claim())

    def peer():
        return pgbench(
            db_harness,
            CYCLE,
            len(for_pgbench),
            ticket=runner.run(db_harness.db.value("SELECT max(ticket) FROM replica")),
        )

    troupe, plain = in_turns(3, lambda: runner.run(steps_per_second(for_python, cycle)), peer)
    runner.run(db_harness.db.close())
    return Result(f"Claim-and-finish cycles, {replicas} replicas", "per s", troupe, plain, "pgbench", at_least=0.3)


def measure(servers):
    with asyncio.Runner() as runner:
        yield measure_events(runner, servers.postgres_url)
        few, many = (measure_cycles(runner, servers.postgres_url, replicas) for replicas in (4, 50))
        yield from (
            few,
            many,
            Result("The same, beside fewer", "per s", many.troupe, few.troupe, "4 replicas", at_least=0.9),
        )
