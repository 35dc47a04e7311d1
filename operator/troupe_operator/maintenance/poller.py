"""The regular look at the ledger: leases, backoffs, the queue limit, and whatever a notification missed."""

import asyncio
from dataclasses import dataclass
from uuid import UUID

from troupe_core import LEDGER_FULL
from troupe_core.database import jobs, maintenance
from troupe_core.database.connection import Database, NotMigratedError, UnwritableError
from troupe_core.database.migrate import migrate
from troupe_core.runtime.errors import UnavailableError
from troupe_operator.control.health import OperatorHealth, Scope
from troupe_operator.control.metrics import Metrics
from troupe_operator.jobs.controller import JobController
from troupe_operator.runners import queue_limit
from troupe_operator.runners.offers import Offers

# In polls: how long a leader may be silent, and the longest gap that does not count as an outage.
LEAD_POLLS = 4
LEAST_LEAD_SECONDS = 3


@dataclass(frozen=True)
class Poller:
    db: Database
    operator: UUID
    scope: Scope
    health: OperatorHealth
    metrics: Metrics
    job_controller: JobController
    offers: Offers
    sweep_now: asyncio.Event
    poll_seconds: float
    queue_minutes: float

    async def poll(self) -> None:
        seen = await self._tick()
        self.health.leading = seen.leading
        if seen.unverified_epoch not in (None, self.health.unverified_epoch):
            self.sweep_now.set()
        self.health.unverified_epoch = seen.unverified_epoch

        for key in filter(self.scope.serves, seen.unadmitted):
            self.job_controller.to_admit.add_unless_known(key)
        for key in filter(self.scope.serves, seen.unreported):
            self.job_controller.to_report.add_unless_known(key)
        if seen.unverified_epoch:
            return
        for incarnation in seen.expired:
            await maintenance.expire_replica(self.db, incarnation)
        for job in seen.due:
            await maintenance.advance_job(self.db, job)
        for runner in seen.wanted:
            self.offers.keep_offering(runner)
        if self.queue_minutes and seen.wanted and not seen.is_full:
            await queue_limit.enforce(self.db, self.queue_minutes)
        for uid in await jobs.list_uncounted_deleted(self.db) if seen.uncounted else ():
            if row := await jobs.view(self.db, uid):
                await self.job_controller.reporting.acknowledge(row)

    async def _tick(self) -> maintenance.Tick:
        lead = max(LEAD_POLLS * self.poll_seconds, LEAST_LEAD_SECONDS)
        try:
            seen = await maintenance.tick(self.db, self.operator, self.scope.home, lead)
        except NotMigratedError:
            await migrate(self.db)
            raise
        except UnavailableError as error:
            is_reached = isinstance(error, UnwritableError)
            self._note_health(is_reached=is_reached, unwritable=str(error) if is_reached else None)
            raise
        self._note_health(is_reached=True, unwritable=LEDGER_FULL if seen.is_full else None)
        return seen

    def _note_health(self, *, is_reached: bool, unwritable: str | None) -> None:
        self.metrics.database_up.set(is_reached)
        self.metrics.database_writable.set(is_reached and not unwritable)
        if is_reached and unwritable != self.health.unwritable:
            self.health.unwritable = unwritable
            self.job_controller.report_all()
