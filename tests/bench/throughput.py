"""The ledger's rates through the real link, beside the same SQL through pgbench."""

import asyncio
import hashlib
import re
import subprocess
import time
from uuid import UUID

from hack.postgres import tool
from tests.bench.claim import COPY
from tests.bench.report import Result, in_turns
from tests.support.books import CIPHER, Books, lines
from troupe_core.database.replicas import ASSIGNMENT
from troupe_core.protocol.link import EVENTS, Outcome

SECONDS = 4
BATCH = lines(*(hashlib.shake_128(bytes([number])).hexdigest(512) for number in range(100)))
# Both sides derive a client's incarnation from its number.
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
    books = await Books(url, connections=clients).open()
    await books.submit()
    await books.db.rows(COPY, count=queued)
    await books.db.rows("ANALYZE")
    theirs = [
        await books.replica(f"p{number}", incarnation=UUID(hashlib.md5(f"pgbench{number}".encode()).hexdigest()))
        for number in range(clients)
    ]
    return books, [await books.replica(f"t{number}") for number in range(clients)], theirs


def pgbench(books, script, clients, **variables):
    argv = [
        tool("pgbench"),
        "-n",
        "-f-",
        f"-c{clients}",
        f"-T{SECONDS}",
        *(f"-D{name}={value}" for name, value in variables.items()),
        books.database_url,
    ]
    return float(
        re.search(
            r"tps = ([\d.]+)", subprocess.run(argv, input=script, text=True, capture_output=True, check=True).stdout
        )[1]
    )


async def rate(replicas, step):
    async def keep_going(replica):
        done = 0
        while time.monotonic() < began + SECONDS:
            await step(replica)
            done += 1
        return done

    began = time.monotonic()
    return sum(await asyncio.gather(*map(keep_going, replicas))) / (time.monotonic() - began)


def events(runner, url):
    books, ours, theirs = runner.run(prepare(url, 20, 40))
    for replica in ours + theirs:
        runner.run(replica.claim())
        replica.stored = 0

    async def append(replica):
        await replica.append(*replica.held.values(), replica.stored + 1, BATCH)
        replica.stored += len(BATCH)

    def peer():
        # Past every client's last event, or the ledger would drop batches as repeats.
        return pgbench(books, APPEND, len(theirs), first=runner.run(books.db.value("SELECT max(stored) FROM run")))

    troupe, plain = in_turns(3, lambda: runner.run(rate(ours, append)), peer)
    runner.run(books.db.close())
    return Result(
        "Events of 1 KB stored, 20 replicas", "per s", troupe * len(BATCH), plain * len(BATCH), "pgbench", at_least=0.25
    )


def cycles(runner, url, replicas):
    books, ours, theirs = runner.run(prepare(url, replicas, 80_000))

    async def cycle(replica):
        await replica.finish(await replica.claim())

    def peer():
        return pgbench(books, CYCLE, len(theirs), ticket=runner.run(books.db.value("SELECT max(ticket) FROM replica")))

    troupe, plain = in_turns(3, lambda: runner.run(rate(ours, cycle)), peer)
    runner.run(books.db.close())
    return Result(f"Claim-and-finish cycles, {replicas} replicas", "per s", troupe, plain, "pgbench", at_least=0.3)


def measure(servers):
    with asyncio.Runner() as runner:
        yield events(runner, servers.postgres_url)
        few, many = (cycles(runner, servers.postgres_url, replicas) for replicas in (4, 50))
        yield from (
            few,
            many,
            Result("The same, beside fewer", "per s", many.troupe, few.troupe, "4 replicas", at_least=0.9),
        )
