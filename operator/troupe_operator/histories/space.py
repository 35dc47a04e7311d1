"""Removes archived output when its time is up or the ledger fills, and holds back new Jobs when that is not enough."""

import time
from collections import Counter

from troupe_core.api.history import DROP_FROM, DROP_TO, HOLD_FROM, MAKE_ROOM, NAME, History
from troupe_core.api.states import Reason
from troupe_core.database import archives
from troupe_core.database.connection import Database
from troupe_core.kube.client import Kube
from troupe_core.runtime.errors import NotUsableError
from troupe_core.values.sizes import memory_text
from troupe_operator.control.conditions import post_event
from troupe_operator.control.health import OperatorHealth
from troupe_operator.control.metrics import Metrics
from troupe_operator.control.store import Store

# A vacuum reads much, so it gets no more than this share of the time.
BUSY_SHARE = 0.1


class Space:
    def __init__(
        self,
        db: Database,
        kube: Kube,
        store: Store[History],
        health: OperatorHealth,
        metrics: Metrics,
        limit: int | None,
    ) -> None:
        self._db, self._kube, self._store, self._health, self._metrics, self.limit = (
            db,
            kube,
            store,
            health,
            metrics,
            limit,
        )
        self.used: int | None = None
        self._rests_until = 0.0
        metrics.ledger_limit.set(limit or float("inf"))

    async def measure(self) -> int:
        self.used = await archives.ledger_bytes(self._db)
        self._metrics.ledger_bytes.set(self.used)
        return self.used

    async def check_room(self) -> None:
        if self.limit and (self.used or await self.measure()) > HOLD_FROM * self.limit:
            state = f"the ledger is past {HOLD_FROM:.0%} of its {memory_text(self.limit)} (LEDGER_SIZE)"
            raise NotUsableError(Reason.LEDGER_FULL, f"{state}, so new Jobs wait; {MAKE_ROOM}")

    async def expire(self, least_seconds: float) -> None:
        while expired := await archives.expired_output(self._db, least_seconds):
            for job in expired:
                await archives.drop_output(self._db, job.id, "its time was up (outputDays)")

    async def make_room(self) -> None:
        began = time.monotonic()
        is_due = self._health.leading and began >= self._rests_until
        if not (self.limit and is_due and await self.measure() > DROP_FROM * self.limit):
            return
        # Space that is free, if not yet given back, is no reason to drop more.
        free = await archives.shrink(self._db)
        needed = await self.measure() - free
        if needed > DROP_FROM * self.limit and (dropped := await self._drop_oldest(needed - DROP_TO * self.limit)):
            await archives.shrink(self._db)
            await self.measure()
            await self._tell(dropped)
        self._rests_until = began + (time.monotonic() - began) / BUSY_SHARE

    async def _drop_oldest(self, surplus: float) -> Counter[str]:
        dropped: Counter[str] = Counter()
        while oldest := await archives.oldest_output(self._db):
            for job in oldest:
                await archives.drop_output(self._db, job.id, "the ledger was nearly full (LEDGER_SIZE)")
                dropped[job.namespace] += 1
                if (surplus := surplus - job.output_bytes) <= 0:
                    return dropped
        return dropped

    async def _tell(self, dropped: Counter[str]) -> None:
        for namespace, count in dropped.items():
            if history := await self._store.get(f"{namespace}/{NAME}"):
                loss = f"deleted Jobs that have lost their output early: {count}"
                message = f"the ledger was past {DROP_FROM:.0%} of LEDGER_SIZE; {loss}"
                await post_event(self._kube, history, "OutputDropped", message, warning=True)
