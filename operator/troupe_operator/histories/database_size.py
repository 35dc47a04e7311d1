"""Keeps the database within the size that the setting LEDGER_SIZE gives it.

The output of deleted Jobs is normally removed after its History's `outputDays`. When the database is nearly full, the
oldest such output is removed early. If that is not enough, new Jobs wait, so that the running ones can finish.
"""

import time
from collections import Counter
from dataclasses import dataclass

from troupe_core.api.history import DROP_FROM, DROP_TO, HOLD_FROM, MAKE_ROOM, NAME, History
from troupe_core.api.states import Reason
from troupe_core.database import archives, disk_space
from troupe_core.runtime.errors import NotUsableError
from troupe_core.values.sizes import format_quantity
from troupe_operator.control.conditions import post_event
from troupe_operator.control.context import Component

# VACUUM reads a lot, so making room gets no more than this share of the time.
MAX_BUSY_SHARE = 0.1


@dataclass
class DatabaseSize(Component):
    """Measures the database, and removes archived output to keep it below `limit` bytes. None means no limit."""

    limit: int | None
    _used_bytes: int | None = None
    _pause_until: float = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.metrics.database_limit.set(self.limit or float("inf"))

    async def measure(self) -> int:
        self._used_bytes = await disk_space.measure_database(self.db)
        self.metrics.database_bytes.set(self._used_bytes)
        return self._used_bytes

    async def check_room(self) -> None:
        """Raises if the latest measurement leaves no room for a new Job."""
        if self.limit and (self._used_bytes or await self.measure()) > HOLD_FROM * self.limit:
            state = f"the database is past {HOLD_FROM:.0%} of its {format_quantity(self.limit)} (LEDGER_SIZE)"
            raise NotUsableError(Reason.LEDGER_FULL, f"{state}, so new Jobs wait; {MAKE_ROOM}")

    async def drop_expired_output(self, min_keep_seconds: float) -> None:
        """Removes the output of the Jobs that were deleted longer ago than both `outputDays` and the minimum."""
        while expired := await archives.list_expired_output(self.db, min_keep_seconds):
            for job in expired:
                await archives.drop_output(self.db, job.id, "it had expired (outputDays)")

    async def make_room(self) -> None:
        """Shrinks a database that is nearly full, and removes the oldest output if need be. Only the leader does."""
        began = time.monotonic()
        is_due = self.health.leading and began >= self._pause_until
        if not (self.limit and is_due and await self.measure() > DROP_FROM * self.limit):
            return
        # Space that is free inside the files, but not yet returned to the disk, is no reason to remove more output.
        free = await disk_space.shrink_tables(self.db)
        needed = await self.measure() - free
        if needed > DROP_FROM * self.limit and (dropped := await self._drop_oldest(needed - DROP_TO * self.limit)):
            await disk_space.shrink_tables(self.db)
            await self.measure()
            await self._post_warnings(dropped)
        self._pause_until = began + (time.monotonic() - began) / MAX_BUSY_SHARE

    async def _drop_oldest(self, excess_bytes: float) -> Counter[str]:
        """Removes at least this much output if there is that much, and counts the affected Jobs by namespace."""
        dropped: Counter[str] = Counter()
        while oldest := await archives.list_oldest_output(self.db):
            for job in oldest:
                await archives.drop_output(self.db, job.id, "the database was nearly full (LEDGER_SIZE)")
                dropped[job.namespace] += 1
                if (excess_bytes := excess_bytes - job.output_bytes) <= 0:
                    return dropped
        return dropped

    async def _post_warnings(self, dropped: Counter[str]) -> None:
        for namespace, count in dropped.items():
            if history := await self.stores[History].get(f"{namespace}/{NAME}"):
                loss = f"deleted Jobs that have lost their output early: {count}"
                message = f"the database was past {DROP_FROM:.0%} of LEDGER_SIZE; {loss}"
                await post_event(self.kube, history, "OutputDropped", message, warning=True)
