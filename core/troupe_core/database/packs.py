"""Finished output is kept in packs: JSON with a list for each field of the events, compressed with zlib."""

import asyncio
import json
import zlib
from typing import cast

from troupe_core.database.connection import Database
from troupe_core.protocol.pages import LoggedEvent

READ = """
SELECT string_agg(bytes, '' ORDER BY piece) FROM packed_output
WHERE job_id = :job AND last = (SELECT {} FROM packed_output WHERE job_id = :job AND last {} :number)
"""


def _packed(events: list[LoggedEvent]) -> bytes:
    columns = dict(zip(events[0], zip(*(event.values() for event in events), strict=True), strict=True))
    return zlib.compress(json.dumps(columns, separators=(",", ":"), ensure_ascii=False).encode())


def _unpacked(pack: bytes) -> list[LoggedEvent]:
    columns = json.loads(zlib.decompress(pack))
    return [cast(LoggedEvent, dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


async def store(db: Database, job: int, events: list[LoggedEvent]) -> None:
    pack = await asyncio.to_thread(_packed, events)
    await db.call("pack", job=job, first=events[0]["number"], last=events[-1]["number"], pack=pack)


async def _read(db: Database, query: str, job: int, number: int) -> list[LoggedEvent]:
    pack = await db.value(query, job=job, number=number)
    return await asyncio.to_thread(_unpacked, pack) if pack else []


async def first_after(db: Database, job: int, number: int) -> list[LoggedEvent]:
    """The whole pack that has the next event."""
    return await _read(db, READ.format("min(last)", ">"), job, number)


async def last_before(db: Database, job: int, number: int) -> list[LoggedEvent]:
    """The last pack that ends before that event."""
    return await _read(db, READ.format("max(last)", "<"), job, number)
