"""Stores and reads the output of finished Jobs, which is kept in compressed chunks of consecutive events.

A running Job's output is one row for each event, in the table `event`. Archiving replaces those rows with chunks in
`packed_output`, which take far less space. A chunk is zlib-compressed JSON with one list for each field of the events.
It is keyed by the number of its last event, and spread over several rows ("pieces").
"""

import asyncio
import json
import zlib
from typing import cast

from troupe_core.database.connection import Database
from troupe_core.protocol.log_pages import LoggedEvent

READ_CHUNK = """
SELECT string_agg(bytes, '' ORDER BY piece) FROM packed_output
WHERE job_id = :job AND last = (SELECT {} FROM packed_output WHERE job_id = :job AND last {} :number)
"""


def _compress(events: list[LoggedEvent]) -> bytes:
    # Similar values stand side by side in a column, which compresses better than one object for each event.
    columns = dict(zip(events[0], zip(*(event.values() for event in events), strict=True), strict=True))
    return zlib.compress(json.dumps(columns, separators=(",", ":"), ensure_ascii=False).encode())


def _decompress(chunk: bytes) -> list[LoggedEvent]:
    columns = json.loads(zlib.decompress(chunk))
    return [cast(LoggedEvent, dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


async def store_chunk(db: Database, job: int, events: list[LoggedEvent]) -> None:
    """Replaces the rows of these consecutive events with one chunk."""
    chunk = await asyncio.to_thread(_compress, events)
    await db.call("store_chunk", job=job, first=events[0]["number"], last=events[-1]["number"], chunk=chunk)


async def _read_chunk(db: Database, query: str, job: int, number: int) -> list[LoggedEvent]:
    chunk = await db.value(query, job=job, number=number)
    return await asyncio.to_thread(_decompress, chunk) if chunk else []


async def read_chunk_after(db: Database, job: int, number: int) -> list[LoggedEvent]:
    """Returns the whole chunk that holds the event after `number`, so earlier events may be in it too."""
    return await _read_chunk(db, READ_CHUNK.format("min(last)", ">"), job, number)


async def read_chunk_before(db: Database, job: int, number: int) -> list[LoggedEvent]:
    """Returns the last chunk that ends before the event `number`."""
    return await _read_chunk(db, READ_CHUNK.format("max(last)", "<"), job, number)
