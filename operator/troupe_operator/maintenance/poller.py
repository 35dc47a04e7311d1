"""Polls the database, by default each second, for work that has become due and for changes whose NOTIFY was lost.

A poll elects the leader among the operators, abandons the runs of replicas whose lease has expired, sets the timer for
the next Job that is due, and fails Jobs that have been queued for too long.
"""

import asyncio
from dataclasses import dataclass
from uuid import UUID

from troupe_core import LEDGER_FULL
from troupe_core.database import jobs, maintenance
from troupe_core.database.connection import NotMigratedError, UnwritableError
from troupe_core.database.migrate import migrate
from troupe_core.runtime.errors import UnavailableError
from troupe_operator.control.context import Component
from troupe_operator.jobs.controller import JobController
from troupe_operator.maintenance.due_jobs import DueJobs
from troupe_operator.runners import queue_limit
from troupe_operator.runners.offers import Offers

# A leader stays the leader for this many polls. A longer time without any operator's poll counts as an outage.
LEADER_POLLS = 4
MIN_LEADER_SECONDS = 3


@dataclass
class Poller(Component):
    """Hands what each poll finds to the controllers, and keeps the database's state in `health` up to date."""

    operator: UUID
    job_controller: JobController
    offers: Offers
    due_jobs: DueJobs
    sweep_now: asyncio.Event
    queue_minutes: float

    async def poll(self) -> None:
        tick = await self._tick()
        self.health.leading = tick.leading
        if tick.unverified_epoch not in (None, self.health.unverified_epoch):
            self.sweep_now.set()
        self.health.unverified_epoch = tick.unverified_epoch

        for key in filter(self.scope.serves, tick.unadmitted):
            self.job_controller.to_admit.add_unless_known(key)
        for key in filter(self.scope.serves, tick.unreported):
            self.job_controller.to_report.add_unless_known(key)
        if tick.unverified_epoch:
            return  # Nothing may expire or start until the sweep has verified the rows. See `database/recovery.py`.
        for incarnation in tick.expired:
            await maintenance.expire_replica(self.db, incarnation)
        if tick.seconds_until_due is not None:
            self.due_jobs.advance_in(tick.seconds_until_due)
        for runner in tick.wanted:
            self.offers.keep_offering(runner)
        if self.queue_minutes and tick.wanted and not tick.is_full:
            await queue_limit.enforce(self.db, self.queue_minutes)
        for uid in await jobs.list_uncounted_deleted(self.db) if tick.uncounted else ():
            if row := await jobs.load_view(self.db, uid):
                await self.job_controller.status_writer.acknowledge(row)

    async def _tick(self) -> maintenance.Tick:
        lead = max(LEADER_POLLS * self.context.poll_seconds, MIN_LEADER_SECONDS)
        try:
            tick = await maintenance.tick(self.db, self.operator, self.scope.home, lead)
        except NotMigratedError:
            await migrate(self.db)  # The database has been emptied, or restored from an earlier release's dump.
            raise
        except UnavailableError as error:
            is_reachable = isinstance(error, UnwritableError)
            self._update_health(is_reachable=is_reachable, unwritable=str(error) if is_reachable else None)
            raise
        self._update_health(is_reachable=True, unwritable=LEDGER_FULL if tick.is_full else None)
        return tick

    def _update_health(self, *, is_reachable: bool, unwritable: str | None) -> None:
        """Update the metrics. If the database has stopped or resumed taking writes, rewrite the Jobs' status."""
        self.metrics.database_up.set(is_reachable)
        self.metrics.database_writable.set(is_reachable and not unwritable)
        if is_reachable and unwritable != self.health.unwritable:
            self.health.unwritable = unwritable
            self.job_controller.report_all()
