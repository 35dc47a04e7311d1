"""Creates a CronJob's Jobs or Launches. Each is named after its tick, so no number of operators can create two."""

import asyncio
import itertools
from collections.abc import Callable
from datetime import UTC, datetime

from troupe_core import ABORTED_BY, CRON_LABEL
from troupe_core.api.cronjob import CronJob, CronJobStatus, ScheduledLaunch
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.run_request import is_open
from troupe_core.api.states import Phase, Reason
from troupe_core.api.template import Template
from troupe_core.database import notices
from troupe_core.database.connection import Database
from troupe_core.database.ticks import was_created
from troupe_core.kube.client import ApiError, Kube, path
from troupe_core.launching.parameters import check_scheduled
from troupe_core.runtime.errors import ErrorWithReason, NotUsableError
from troupe_operator.control.conditions import conditions
from troupe_operator.control.references import template_labels
from troupe_operator.control.run_requests import carry_out
from troupe_operator.control.store import Change, Stores
from troupe_operator.control.workqueue import WorkQueue
from troupe_operator.cronjobs.stalls import GRACE_SECONDS, Child, Stall, Stalls, overtaken
from troupe_operator.cronjobs.ticks import HEALTHY, missed, named, ticks_around

MAX_ACTIVE_SHOWN = 100
# With `Allow`, stalled Jobs pile up. The older ones were reported while they were among the latest.
MAX_WATCHED = 10
# Timers stand still while a machine is suspended, and know nothing of a clock that is set.
MAX_SLEEP_SECONDS = 300
AWAITED_SECONDS = 5
# A Launch's name has 63 at most.
LAUNCH_PREFIX_CHARS = 50


def _is_tick(child: Child, cron_job: CronJob) -> bool:
    """Users may add to a CronJob's Jobs under any name, but the admission policy lets none sign as the CronJob."""
    by = child.by if isinstance(child, Job) else child.spec.by
    return child.cron_job == cron_job.name and by == cron_job.actor


class CronJobController:
    def __init__(self, db: Database, kube: Kube, stores: Stores, is_awaited: Callable[[Job], bool]) -> None:
        self._db, self._kube, self._store, self._is_awaited = db, kube, stores[CronJob], is_awaited
        self._queue = WorkQueue(self.schedule, workers=2)
        self._store.listeners.append(lambda change: self._queue.add(change.resource.key))
        stores[Job].listeners.append(self._on_job_change)
        stores[Launch].listeners.append(lambda change: self._on_child_change(change.resource))
        self._stalls, self._templates = Stalls(stores[Job].held), stores[Template]
        self._templates.listeners.append(lambda change: self._on_template_change(change.resource))

    def _on_template_change(self, template: Template) -> None:
        for one in self._store.held.values():
            if (
                one.namespace == template.namespace
                and one.spec.launch
                and one.spec.launch.template_ref.name == template.name
            ):
                self._queue.add(one.key)

    async def run(self) -> None:
        await self._queue.run()

    def _on_job_change(self, change: Change[Job]) -> None:
        if change.is_deletion or not change.resource.status.progress:  # That changes every few seconds.
            self._on_child_change(change.resource)

    def _on_child_change(self, child: Child) -> None:
        if owner := child.metadata.labels.get(CRON_LABEL):
            self._queue.add_after(f"{child.namespace}/{owner}", 0.2)

    async def _children(self, cron_job: CronJob) -> list[Child]:
        """Of both kinds, since its spec may have changed from one to the other."""
        selector = f"{CRON_LABEL}={cron_job.name}"
        listed: list[Child] = [one async for one in self._kube.find_all(Job, cron_job.namespace, selector)]
        listed += [one async for one in self._kube.find_all(Launch, cron_job.namespace, selector)]
        return [child for child in listed if cron_job.uid in (one.uid for one in child.metadata.owner_references)]

    async def schedule(self, key: str) -> float | None:
        if (cron_job := await self._store.read(key)) is None:
            return None
        children = await self._children(cron_job)
        active, old, now = [job for job in children if not job.is_final], cron_job.status, datetime.now(UTC)
        last_tick, due, next_tick = old.last_schedule_time, None, None
        if await self._run_if_asked(cron_job, active):
            return 0
        try:
            if cron_job.spec_error:
                raise NotUsableError(Reason.INVALID_SPEC, cron_job.spec_error)
            due, next_tick = ticks_around(cron_job.spec, now)
            if cron_job.spec.launch:
                await self._check_launch(cron_job, cron_job.spec.launch)
            state: tuple[str, str] = Reason.SCHEDULED, "waiting for the next tick"
            if cron_job.spec.suspend:
                state = Reason.SUSPENDED, "it creates no Jobs"
            elif due and cron_job.is_unserved(due):
                obstacle = await self._start(cron_job, due, now, active)
                state, last_tick = obstacle or state, last_tick if obstacle else due
        except ErrorWithReason as problem:
            state = problem.reason, str(problem)

        watched = [] if cron_job.spec.suspend else sorted(active, key=lambda one: one.metadata.creation_timestamp)
        watched = watched[-MAX_WATCHED:]
        stalls, next_look = self._stalls.of(watched, now)
        if stalls and state[0] == Reason.WAITING_FOR_JOB and cron_job.spec.concurrency_policy == "Forbid":
            state = stalls[0].reason, stalls[0].message  # The tick waits for a Job that will not end.
        await self._report_losses(cron_job, due, state, watched, stalls)
        if stalls and state[0] == Reason.SCHEDULED:
            state = stalls[0].reason, stalls[0].message
        holding = {"Ready": True} if state[0] in HEALTHY else {"Ready": False, "Stalled": True}
        successes = [job.status.completion_time for job in children if job.status.phase == Phase.SUCCEEDED]
        status = CronJobStatus(
            observed_generation=cron_job.metadata.generation,
            conditions=conditions(old, holding, *state, now),
            active=[job.name for job in active[:MAX_ACTIVE_SHOWN]] or None,
            last_schedule_time=last_tick,
            last_successful_time=max(filter(None, (*successes, old.last_successful_time)), default=None),
            next_schedule_time=None if cron_job.spec.suspend else next_tick,
            run_request=old.run_request,
        )
        if not await self._store.set_status(cron_job, status):
            return 0
        waits = [MAX_SLEEP_SECONDS if await self._trim_history(cron_job, children) else AWAITED_SECONDS, next_look]
        if state[0] == Reason.JOB_REFUSED:
            waits.append(GRACE_SECONDS)
        if due and state[0] == Reason.WAITING_FOR_JOB and (deadline := cron_job.spec.starting_deadline_seconds):
            waits.append(deadline - int((now - due).total_seconds()) + 1)
        if next_tick:
            waits.append((next_tick - datetime.now(UTC)).total_seconds())
        return min(wait for wait in waits if wait is not None)

    async def _report_losses(
        self, cron_job: CronJob, due: datetime | None, state: tuple[str, str], active: list[Child], stalls: list[Stall]
    ) -> None:
        """Each child is reported once, whether it is stalled or has been overtaken by the next tick."""
        late = overtaken(active, due) if due else ()
        losses = {child.uid: why for child, why in late} | {one.child.uid: one.message for one in stalls}
        for what, why in (*losses.items(), *missed(cron_job, due, *state)):
            await notices.of_missed_tick(self._db, cron_job, self._labels(cron_job), what, why)

    def _labels(self, cron_job: CronJob) -> dict[str, str]:
        """A Notifier that would have heard of the tick's Job hears that there is none."""
        launch = cron_job.spec.launch
        inherited = template_labels(self._templates, cron_job.namespace, launch.template_ref.name) if launch else {}
        return {**cron_job.metadata.labels, **cron_job.new_child({}, None)["metadata"]["labels"], **inherited}

    async def _check_launch(self, cron_job: CronJob, launch: ScheduledLaunch) -> None:
        name = launch.template_ref.name
        if (template := await self._templates.get(f"{cron_job.namespace}/{name}")) is None:
            raise NotUsableError(Reason.TEMPLATE_MISSING, f"the Template '{name}' does not exist")
        await asyncio.to_thread(check_scheduled, template, launch.parameters or {})

    async def _run_if_asked(self, cron_job: CronJob, active: list[Child]) -> bool:
        """Whether there was a request to answer."""
        if not ((request := cron_job.run_request) and is_open(cron_job, request, name := cron_job.name_for(request))):
            return False

        async def create() -> None:
            if not await was_created(self._db, cron_job, name, request.by):
                if cron_job.spec.launch:
                    await self._check_launch(cron_job, cron_job.spec.launch)
                await self._send(cron_job, name, request.by)

        obstacle = cron_job.spec_error or cron_job.obstacle_among([one.name for one in active])
        await carry_out(self._kube, cron_job, name, obstacle, create)
        return True

    async def _send(self, cron_job: CronJob, name: str, by: str) -> bool:
        """False if the name is taken."""
        child = cron_job.new_child({"name": name}, by)
        try:
            return bool(await self._kube.create(child))
        except ApiError as error:
            if error.status not in (400, 403, 413, 422):
                raise
            raise NotUsableError(Reason.JOB_REFUSED, f"the API server refused the {child['kind']}: {error}") from None

    async def _start(
        self, cron_job: CronJob, tick: datetime, now: datetime, active: list[Child]
    ) -> tuple[Reason, str] | None:
        """Returns what is in the way, if the tick has no Job after this."""
        spec = cron_job.spec
        prefix = cron_job.name[:LAUNCH_PREFIX_CHARS].rstrip(".-") if spec.launch else cron_job.name
        name = f"{prefix}-{int(tick.timestamp()) // 60}"
        this_tick = named(tick)
        if spec.starting_deadline_seconds and (now - tick).total_seconds() > spec.starting_deadline_seconds:
            return Reason.TICK_MISSED, f"{this_tick} passed its startingDeadlineSeconds"
        is_active = any(f"{job.name}-".startswith(f"{name}-") and _is_tick(job, cron_job) for job in active)
        # The database remembers a tick that has run and been deleted before status showed it.
        if is_active or await was_created(self._db, cron_job, name, cron_job.actor):
            return None
        if active and not cron_job.allows_overlap:
            for job in active:
                if spec.concurrency_policy == "Replace" and not job.spec.abort:
                    await self._kube.patch(
                        job.body, {"metadata": {"annotations": {ABORTED_BY: cron_job.actor}}, "spec": {"abort": True}}
                    )
            return Reason.WAITING_FOR_JOB, f"{this_tick} waits for '{active[0].name}'"
        try:
            await self._create(cron_job, name)
        except ApiError as error:
            # An admission webhook that is down gives a 500 for as long as it stays down.
            if error.status < 500 or (now - tick).total_seconds() < GRACE_SECONDS:
                raise
            raise NotUsableError(Reason.JOB_REFUSED, f"the API server cannot create '{name}': {error}") from None
        return None

    async def _create(self, cron_job: CronJob, tick_name: str) -> None:
        """Someone else's Job may have the name. Every operator then tries the same others, in the same order."""
        kind = Launch if cron_job.spec.launch else Job
        for number in itertools.count(1):
            name = tick_name if number == 1 else f"{tick_name}-{number}"
            if await self._send(cron_job, name, cron_job.actor):
                return
            if (body := await self._kube.get(path(kind.plural, cron_job.namespace, name))) is None:
                raise ApiError(409, f"the {kind.kind} '{name}' was in the way, and has gone")
            if _is_tick(kind(body), cron_job):
                return

    async def _trim_history(self, cron_job: CronJob, children: list[Child]) -> bool:
        """False if one has to stay for now."""
        finished = [job for job in children if job.is_final]
        finished.sort(key=lambda job: job.status.completion_time or job.metadata.creation_timestamp, reverse=True)
        succeeded = [job for job in finished if job.status.phase == Phase.SUCCEEDED]
        failed, spec = [job for job in finished if job.status.phase != Phase.SUCCEEDED], cron_job.spec
        surplus = succeeded[spec.successful_jobs_history_limit :] + failed[spec.failed_jobs_history_limit :]
        free = [job for job in surplus if not (isinstance(job, Job) and self._is_awaited(job))]
        for job in free:
            await self._kube.delete(job.body)
        return len(free) == len(surplus)
