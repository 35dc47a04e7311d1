"""The operator's regular look at the ledger: leases, backoffs, the queue limit, and whatever a notification missed."""

from datetime import timedelta

from troupe_core import LEDGER_FULL
from troupe_core.ledger import jobs, runners, upkeep
from troupe_core.ledger.database import NotMigratedError, Record, UnwritableError
from troupe_core.ledger.migrate import migrate
from troupe_core.runtime.errors import UnavailableError
from troupe_operator.context import Operator
from troupe_operator.jobs import status
from troupe_operator.jobs.reporting import acknowledge
from troupe_operator.runners.offers import Offers

# In polls: how long a leader may be silent, and the longest gap that does not count as an outage.
LEAD_POLLS = 4
LEAST_LEAD_SECONDS = 3
# A socket RTE may be waiting to redial.
SOCKET_GRACE = timedelta(minutes=1)


async def tick(op: Operator, offers: Offers) -> None:
    lead = max(LEAD_POLLS * op.settings.poll_seconds, LEAST_LEAD_SECONDS)
    try:
        seen = await upkeep.tick(op.db, op.id, op.home, lead)
    except NotMigratedError:
        await migrate(op.db)
        raise
    except UnavailableError as error:
        is_reached = isinstance(error, UnwritableError)
        _note_health(op, is_reached=is_reached, unwritable=str(error) if is_reached else None)
        raise
    _note_health(op, is_reached=True, unwritable=LEDGER_FULL if seen.is_full else None)
    op.leading = seen.leading
    if seen.unverified_epoch not in (None, op.unverified_epoch):
        op.sweep_now.set()
    op.unverified_epoch = seen.unverified_epoch

    for key in filter(op.serves, seen.unreported):
        op.to_report.add_unless_known(key)
    if seen.unverified_epoch:
        return
    for incarnation in seen.expired:
        await upkeep.reap(op.db, incarnation)
    for job in seen.due:
        await upkeep.wake(op.db, job)
    for runner in seen.wanted:
        offers.keep_offering(runner)
    if op.settings.rte_queue_minutes and seen.wanted and not seen.is_full:
        limit = timedelta(minutes=op.settings.rte_queue_minutes)
        for runner in await runners.with_overdue_jobs(op.db, limit):
            await _enforce_queue_limit(op, runner, limit)
    for uid in await jobs.uncounted_deleted(op.db) if seen.uncounted else ():
        if row := await jobs.view(op.db, uid):
            await acknowledge(op, row)


def _note_health(op: Operator, *, is_reached: bool, unwritable: str | None) -> None:
    op.metrics.database_up.set(is_reached)
    op.metrics.database_writable.set(is_reached and not unwritable)
    if is_reached and unwritable != op.unwritable:
        op.unwritable = unwritable
        for key in op.jobs.held:
            op.to_report.add(key)


async def _enforce_queue_limit(op: Operator, runner_id: int, limit: timedelta) -> None:
    if (runner := await runners.demand(op.db, runner_id)) is None:
        return
    if runner.mode != "Database" and _is_down(runner):
        limit += SOCKET_GRACE
    for job in await jobs.lacking_slot(op.db, runner.id, runner.now - limit):
        await jobs.refuse(op.db, job.id, *_why_overdue(runner, job, op.settings.rte_queue_minutes), from_queue=True)


def _is_down(runner: Record) -> bool:
    return bool(runner.trouble or not runner.members)


def _why_overdue(runner: Record, job: Record, minutes: float) -> tuple[str, str]:
    if job.lacks_protocol:
        return "RunnerOutdated", status.outdated(runner.name)
    period = f"{minutes:g} minutes (RTE_QUEUE_MINUTES)"
    if runner.largest_replica and job.memory > runner.largest_replica:
        return "TooLarge", status.too_large(job.memory, runner.largest_replica, runner.name)
    if runner.mode != "Database" and _is_down(runner):
        message = f"no app node holds a socket to RTE '{runner.name}' and it took no job for {period}: is it connected?"
        return "RunnerUnavailable", message
    if runner.trouble:
        return "RunnerUnavailable", runner.trouble
    return "RunnerBusy", f"the RTE '{runner.name}' stayed busy for {period}"
