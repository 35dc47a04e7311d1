"""Creates a CronJob's Jobs. A Job's name comes from its tick, so no number of operators can create two."""

import itertools
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from troupe_core import CRON_LABEL
from troupe_core.api.cronjob import CronJobSpec
from troupe_core.api.manifests import cron_job_of, job_from_template
from troupe_core.kube.client import ApiError, Body, is_final, path
from troupe_core.ledger import jobs
from troupe_operator.context import Operator
from troupe_operator.control.conditions import conditions, without_none
from troupe_operator.control.store import NotUsableError, timestamp
from troupe_operator.jobs import dependencies

MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
MAX_ACTIVE_SHOWN = 100
# Timers stand still while a machine is suspended, and know nothing of a clock that is set.
MAX_SLEEP_SECONDS = 300


def ticks_around(spec: CronJobSpec, now: datetime) -> tuple[datetime | None, datetime]:
    """The latest tick up to now, and the next one."""
    try:
        zone = ZoneInfo(spec.time_zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise NotUsableError("InvalidTimeZone", f"'{spec.time_zone}' is not in the time zone database") from None
    line = MACROS.get(spec.schedule.strip(), spec.schedule)
    try:
        if len(line.split()) != 5:
            raise CronSimError("it needs five fields")
        # Only going forward does the library treat daylight saving as cron does, so going back just finds a start.
        earlier = CronSim(line, now.astimezone(zone), reverse=True)
        start = min(next(earlier), next(earlier)).astimezone(UTC) - timedelta(hours=2)
        latest = None
        for tick in (local.astimezone(UTC) for local in CronSim(line, start.astimezone(zone))):
            if tick > now:
                return latest, tick
            latest = tick
        raise CronSimError("it never comes round")
    except (CronSimError, StopIteration) as error:
        problem = str(error) or "it never comes round"
        raise NotUsableError("InvalidSchedule", f"'{spec.schedule}' is not a cron line: {problem}") from None


async def schedule(op: Operator, key: str) -> None:
    if (cron_job := await op.cron_jobs.read(key)) is None:
        return
    metadata, old = cron_job["metadata"], cron_job["status"]
    spec = CronJobSpec.model_validate(cron_job["spec"])
    listed = op.kube.each(path("jobs", metadata["namespace"]), f"{CRON_LABEL}={metadata['name']}")
    children = [job async for job in listed if _owner(job) == metadata["uid"]]
    active = [job for job in children if not is_final(job)]
    now = datetime.now(UTC)
    last_tick, next_tick = old.get("lastScheduleTime"), None
    try:
        due, next_tick = ticks_around(spec, now)
        op.to_schedule.add_after(key, min((next_tick - now).total_seconds(), MAX_SLEEP_SECONDS))
        state = ("Suspended", "it creates no Jobs") if spec.suspend else ("Scheduled", "waiting for the next tick")
        if due and not spec.suspend and due > datetime.fromisoformat(last_tick or metadata["creationTimestamp"]):
            if spec.starting_deadline_seconds and (now - due).total_seconds() > spec.starting_deadline_seconds:
                state = "TickMissed", f"the tick at {timestamp(due)} passed its startingDeadlineSeconds"
            elif await _start(op, cron_job, spec, due, active):
                last_tick = timestamp(due)
            else:
                state = "WaitingForJob", f"the tick at {timestamp(due)} waits for '{active[0]['metadata']['name']}'"
        holding = {"Ready": True}
    except NotUsableError as problem:
        holding, state = {"Ready": False, "Stalled": True}, (problem.reason, str(problem))

    successes = [job["status"]["completionTime"] for job in children if job["status"].get("phase") == "Succeeded"]
    status = {
        "observedGeneration": metadata["generation"],
        "conditions": conditions(cron_job, holding, *state, now),
        "active": [job["metadata"]["name"] for job in active[:MAX_ACTIVE_SHOWN]] or None,
        "lastScheduleTime": last_tick,
        "lastSuccessfulTime": max([*successes, old.get("lastSuccessfulTime", "")]) or None,
        "nextScheduleTime": None if spec.suspend else timestamp(next_tick),
    }
    if without_none(status) != old and not await op.kube.set_status(cron_job, without_none(status)):
        op.to_schedule.add(key)
        return
    await _trim_history(op, key, spec, children)


def _owner(job: Body) -> str | None:
    return next((owner["uid"] for owner in job["metadata"].get("ownerReferences", [])), None)


async def _start(op: Operator, cron_job: Body, spec: CronJobSpec, tick: datetime, active: list[Body]) -> bool:
    """False while an earlier Job is in the way."""
    namespace, owner = cron_job["metadata"]["namespace"], cron_job["metadata"]["name"]
    name = f"{owner}-{int(tick.timestamp()) // 60}"
    # The ledger remembers a Job that has run and been deleted before its tick reached the status.
    is_active = any(f"{job['metadata']['name']}-".startswith(f"{name}-") for job in active)
    if is_active or await jobs.has_tick(op.db, namespace, owner, name):
        return True
    if active and spec.concurrency_policy != "Allow":
        for job in active:
            if spec.concurrency_policy == "Replace" and not job["spec"]["abort"]:
                await op.kube.patch(job, {"spec": {"abort": True}})
        return False
    try:
        await _create(op, cron_job, name)
    except ApiError as error:
        if error.status not in (400, 403, 422):
            raise
        raise NotUsableError("JobRefused", f"the API server refused the Job: {error}") from None
    return True


async def _create(op: Operator, cron_job: Body, tick_name: str) -> None:
    """Someone else's Job may have the name. Every operator then tries the same others, in the same order."""
    for number in itertools.count(1):
        name = tick_name if number == 1 else f"{tick_name}-{number}"
        if await op.kube.create(job_from_template(cron_job, {"name": name})):
            return
        if (holder := await op.kube.get(path("jobs", cron_job["metadata"]["namespace"], name))) is None:
            raise ApiError(409, f"the Job '{name}' was in the way, and has gone")
        if cron_job_of(holder["metadata"]) == cron_job["metadata"]["name"]:
            return


async def _trim_history(op: Operator, key: str, spec: CronJobSpec, children: list[Body]) -> None:
    finished = sorted(filter(is_final, children), key=lambda job: job["status"]["completionTime"], reverse=True)
    for succeeded, limit in ((True, spec.successful_jobs_history_limit), (False, spec.failed_jobs_history_limit)):
        for job in [job for job in finished if (job["status"]["phase"] == "Succeeded") == succeeded][limit:]:
            if not dependencies.is_awaited(op, job):
                await op.kube.delete(job)
            else:
                op.to_schedule.add_after(key, 5)
