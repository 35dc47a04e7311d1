"""Reconciles CronJobs: creates a Job or Launch at each scheduled time, writes the status, and deletes old ones.

A CronJob's Jobs and Launches are called its children here. A child is named after its scheduled time, and the API
server accepts each name once, so even several operators at once cannot create two for the same time.
"""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from troupe_core import ABORTED_BY, CRON_LABEL
from troupe_core.api.cronjob import CronJob, CronJobSpec, CronJobStatus, ScheduledLaunch
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.run_request import is_open
from troupe_core.api.states import Phase, Reason
from troupe_core.api.template import Template
from troupe_core.database import notifications
from troupe_core.database.cron_jobs import was_created
from troupe_core.kube.client import ApiError, path
from troupe_core.launching.parameters import check_scheduled
from troupe_core.runtime.errors import ErrorWithReason, NotUsableError
from troupe_core.schedules.parsing import parse_schedule
from troupe_operator.control.conditions import conditions
from troupe_operator.control.context import Component, Context
from troupe_operator.control.references import template_labels
from troupe_operator.control.run_requests import answer_run_request
from troupe_operator.control.store import Change
from troupe_operator.control.workqueue import WorkQueue
from troupe_operator.cronjobs.schedule import HEALTHY_REASONS, describe_run, find_missed_times
from troupe_operator.cronjobs.stalls import GRACE_SECONDS, Child, StallDetector, find_overdue, is_held

MAX_ACTIVE_SHOWN = 100
# Only this many of the newest unfinished children are checked for stalls. With `concurrencyPolicy: Allow` they can
# pile up, and the older ones were reported while they were among the newest.
MAX_CHECKED = 10
# A CronJob is reconciled at least this often, because timers ignore a suspended machine and a corrected clock.
MAX_SLEEP_SECONDS = 300
# An old Job that another still depends on cannot be deleted yet. This is the pause before the next attempt.
AWAITED_SECONDS = 5
# This leaves room for the scheduled time and a number in a Launch's name, which may have 63 characters.
LAUNCH_PREFIX_CHARS = 50


class State(NamedTuple):
    """The reason and the message of a CronJob's conditions."""

    reason: str
    message: str


@dataclass
class ScheduleProgress:
    """Where a CronJob stands in its schedule. `due` and `upcoming` stay None if the schedule is invalid."""

    state: State
    last_started: datetime | None
    """The latest scheduled time that got a child."""
    time_zone: str
    due: datetime | None = None
    """The latest scheduled time up to now."""
    upcoming: datetime | None = None

    def locate(self, spec: CronJobSpec, now: datetime) -> None:
        """Finds the scheduled times around `now`. A wrong schedule raises NotUsableError."""
        schedule = parse_schedule(spec.schedule, spec.rrule, spec.time_zone)
        self.time_zone, self.due, self.upcoming = schedule.zone.key, schedule.last_until(now), schedule.next_after(now)


def _was_scheduled(child: Child, cron_job: CronJob) -> bool:
    """Whether the schedule created this child.

    The name proves nothing, since users may create children too. But the admission policy lets no user name the CronJob
    as the creator.
    """
    by = child.by if isinstance(child, Job) else child.spec.by
    return child.cron_job == cron_job.name and by == cron_job.actor


def _build_status(cron_job: CronJob, children: list[Child], progress: ScheduleProgress, now: datetime) -> CronJobStatus:
    old = cron_job.status
    values = {"Ready": True} if progress.state.reason in HEALTHY_REASONS else {"Ready": False, "Stalled": True}
    successes = [child.status.completion_time for child in children if child.status.phase == Phase.SUCCEEDED]
    return CronJobStatus(
        observed_generation=cron_job.metadata.generation,
        conditions=conditions(old, values, *progress.state, now),
        active=[child.name for child in children if not child.is_final][:MAX_ACTIVE_SHOWN] or None,
        last_schedule_time=progress.last_started,
        last_successful_time=max(filter(None, (*successes, old.last_successful_time)), default=None),
        next_schedule_time=None if cron_job.spec.suspend else progress.upcoming,
        time_zone=progress.time_zone,
        run_request=old.run_request,
    )


class CronJobController(Component):
    """Reconciles a CronJob when it, one of its children or its Template changes, and at each scheduled time."""

    def __init__(self, context: Context, is_awaited: Callable[[Job], bool]) -> None:
        super().__init__(context)
        self._store, self._is_awaited = self.stores[CronJob], is_awaited
        self._queue = WorkQueue(self.reconcile, workers=2)
        self._store.listeners.append(lambda change: self._queue.add(change.resource.key))
        self.stores[Job].listeners.append(self._on_job_change)
        self.stores[Launch].listeners.append(lambda change: self._on_child_change(change.resource))
        self._stall_detector, self._templates = StallDetector(self.stores[Job].cached), self.stores[Template]
        self._templates.listeners.append(lambda change: self._on_template_change(change.resource))

    def _on_template_change(self, template: Template) -> None:
        for cron_job in self._store.cached.values():
            launch = cron_job.spec.launch
            if cron_job.namespace == template.namespace and launch and launch.template_ref.name == template.name:
                self._queue.add(cron_job.key)

    async def run(self) -> None:
        await self._queue.run()

    def _on_job_change(self, change: Change[Job]) -> None:
        # A running Job's progress changes every few seconds, and means nothing to its CronJob.
        if change.is_deletion or not change.resource.status.progress:
            self._on_child_change(change.resource)

    def _on_child_change(self, child: Child) -> None:
        if owner := child.metadata.labels.get(CRON_LABEL):
            self._queue.add_after(f"{child.namespace}/{owner}", 0.2)

    async def _list_children(self, cron_job: CronJob) -> list[Child]:
        """Lists both Jobs and Launches, since the spec may have changed from creating one kind to the other."""
        selector = f"{CRON_LABEL}={cron_job.name}"
        listed: list[Child] = [one async for one in self.kube.find_all(Job, cron_job.namespace, selector)]
        listed += [one async for one in self.kube.find_all(Launch, cron_job.namespace, selector)]
        return [child for child in listed if cron_job.uid in (one.uid for one in child.metadata.owner_references)]

    async def reconcile(self, key: str) -> float | None:
        """Does all that the CronJob needs now, and returns the seconds after which to reconcile it again."""
        if (cron_job := await self._store.read(key)) is None:
            return None
        children = await self._list_children(cron_job)
        active, now = [child for child in children if not child.is_final], datetime.now(UTC)
        if await self._run_if_asked(cron_job, active):
            return 0
        progress = await self._follow_schedule(cron_job, active, now)
        next_stall_check = await self._report_problems(cron_job, active, progress, now)
        if not await self._store.set_status(cron_job, _build_status(cron_job, children, progress, now)):
            return 0
        is_trimmed = await self._trim_history(cron_job, children)

        waits = [MAX_SLEEP_SECONDS if is_trimmed else AWAITED_SECONDS, next_stall_check]
        if progress.state.reason == Reason.JOB_REFUSED:
            waits.append(GRACE_SECONDS)
        deadline = cron_job.spec.starting_deadline_seconds
        if progress.due and progress.state.reason == Reason.WAITING_FOR_JOB and deadline:
            waits.append(deadline - int((now - progress.due).total_seconds()) + 1)
        if progress.upcoming:
            waits.append((progress.upcoming - datetime.now(UTC)).total_seconds())
        return min(wait for wait in waits if wait is not None)

    async def _follow_schedule(self, cron_job: CronJob, active: list[Child], now: datetime) -> ScheduleProgress:
        """Starts a child if one is due. Of several missed times, only the latest gets one."""
        waiting = State(Reason.SCHEDULED, "waiting for the next scheduled time")
        progress = ScheduleProgress(waiting, cron_job.status.last_schedule_time, cron_job.spec.time_zone)
        try:
            if cron_job.spec_error:
                raise NotUsableError(Reason.INVALID_SPEC, cron_job.spec_error)
            await asyncio.to_thread(progress.locate, cron_job.spec, now)
            held = next((one for one in active if is_held(one, progress.due) and _was_scheduled(one, cron_job)), None)
            if held:
                progress.state = State(Reason.OUTSIDE_WINDOW, f"'{held.name}' has not started: {held.status.message}")
            elif not progress.upcoming:
                progress.state = State(Reason.SCHEDULE_ENDED, "its rrule has no further time")
            if cron_job.spec.launch:
                await self._check_launch(cron_job, cron_job.spec.launch)
            if cron_job.spec.suspend:
                progress.state = State(Reason.SUSPENDED, "it creates no Jobs")
            elif progress.due and cron_job.is_after_last_run(progress.due):
                if held and cron_job.spec.concurrency_policy != "Replace":
                    # The held child runs for this time too. Otherwise all that a freeze has held would run at its end.
                    progress.last_started = progress.due
                elif obstacle := await self._start_child(cron_job, progress.due, now, active):
                    progress.state = obstacle
                else:
                    progress.last_started = progress.due
        except ErrorWithReason as problem:
            progress.state = State(problem.reason, str(problem))
        return progress

    async def _report_problems(
        self, cron_job: CronJob, active: list[Child], progress: ScheduleProgress, now: datetime
    ) -> float | None:
        """Queues notifications for missed times and for children that cannot start, and shows a stall in `progress`.

        Returns the seconds after which another child may count as stalled.
        """
        by_age = sorted(active, key=lambda child: child.metadata.creation_timestamp)
        checked = [] if cron_job.spec.suspend else by_age[-MAX_CHECKED:]
        stalls, next_check = self._stall_detector.find_stalls(checked, now)
        stalled = State(stalls[0].reason, stalls[0].message) if stalls else None
        if stalled and progress.state.reason == Reason.WAITING_FOR_JOB and cron_job.spec.concurrency_policy == "Forbid":
            progress.state = stalled  # The schedule is waiting for a child that will never end by itself.

        # A child's key is its uid, so it is reported once even if it is both overdue and stalled.
        overdue = find_overdue(checked, progress.due) if progress.due else ()
        by_child = {child.uid: why for child, why in overdue} | {stall.child.uid: stall.message for stall in stalls}
        for key, why in (*by_child.items(), *find_missed_times(cron_job, progress.due, *progress.state)):
            await notifications.queue_missed_schedule(self.db, cron_job, self._notification_labels(cron_job), key, why)

        # This comes last, because `find_missed_times` would otherwise report a time that did get its child.
        if stalled and progress.state.reason in (Reason.SCHEDULED, Reason.SCHEDULE_ENDED):
            progress.state = stalled
        return next_check

    def _notification_labels(self, cron_job: CronJob) -> dict[str, str]:
        """Includes the labels that a child would have had, so that its Notifiers hear that it is missing."""
        launch = cron_job.spec.launch
        inherited = template_labels(self._templates, cron_job.namespace, launch.template_ref.name) if launch else {}
        return {**cron_job.metadata.labels, **cron_job.new_child({}, None)["metadata"]["labels"], **inherited}

    async def _check_launch(self, cron_job: CronJob, launch: ScheduledLaunch) -> None:
        """Raises an ErrorWithReason if the Template is missing or does not accept the CronJob's parameters."""
        name = launch.template_ref.name
        if (template := await self._templates.get(f"{cron_job.namespace}/{name}")) is None:
            raise NotUsableError(Reason.TEMPLATE_MISSING, f"the Template '{name}' does not exist")
        await asyncio.to_thread(check_scheduled, template, launch.parameters or {})

    async def _run_if_asked(self, cron_job: CronJob, active: list[Child]) -> bool:
        """Answers a "Run now" request from the console, and returns whether there was one."""
        if not ((request := cron_job.run_request) and is_open(cron_job, request, name := cron_job.name_for(request))):
            return False

        async def create() -> None:
            if not await was_created(self.db, cron_job, name, request.by):
                if cron_job.spec.launch:
                    await self._check_launch(cron_job, cron_job.spec.launch)
                await self._create_child(cron_job, name, request.by)

        obstacle = cron_job.spec_error or cron_job.why_not_run([one.name for one in active])
        await answer_run_request(self.kube, cron_job, name, obstacle, create)
        return True

    async def _create_child(self, cron_job: CronJob, name: str, by: str) -> bool:
        """Creates a child with this name. Returns False if the name is taken."""
        child = cron_job.new_child({"name": name}, by)
        try:
            return bool(await self.kube.create(child))
        except ApiError as error:
            if error.status not in (400, 403, 413, 422):
                raise
            raise NotUsableError(Reason.JOB_REFUSED, f"the API server refused the {child['kind']}: {error}") from None

    async def _start_child(self, cron_job: CronJob, due: datetime, now: datetime, active: list[Child]) -> State | None:
        """Returns None if the scheduled time `due` has its child afterwards, and otherwise what is in the way."""
        spec = cron_job.spec
        prefix = cron_job.name[:LAUNCH_PREFIX_CHARS].rstrip(".-") if spec.launch else cron_job.name
        name = f"{prefix}-{int(due.timestamp()) // 60}"
        if spec.starting_deadline_seconds and (now - due).total_seconds() > spec.starting_deadline_seconds:
            return State(Reason.TICK_MISSED, f"{describe_run(due)} passed its startingDeadlineSeconds")
        is_active = any(f"{one.name}-".startswith(f"{name}-") and _was_scheduled(one, cron_job) for one in active)
        # A child may have run and been deleted before the status recorded it. Only the database remembers that.
        if is_active or await was_created(self.db, cron_job, name, cron_job.actor):
            return None
        if active and not cron_job.allows_overlap:
            abort = {"metadata": {"annotations": {ABORTED_BY: cron_job.actor}}, "spec": {"abort": True}}
            for child in active:
                if spec.concurrency_policy == "Replace" and not child.spec.abort:
                    await self.kube.patch(child.body, abort)
            return State(Reason.WAITING_FOR_JOB, f"{describe_run(due)} waits for '{active[0].name}'")
        try:
            await self._create_under_free_name(cron_job, name)
        except ApiError as error:
            # A server error is retried quietly at first. One that lasts, as from a broken admission webhook, is shown.
            if error.status < 500 or (now - due).total_seconds() < GRACE_SECONDS:
                raise
            raise NotUsableError(Reason.JOB_REFUSED, f"the API server cannot create '{name}': {error}") from None
        return None

    async def _create_under_free_name(self, cron_job: CronJob, base_name: str) -> None:
        """Appends -2, -3 and so on while someone else's Job has the name.

        Every operator tries the same names in the same order, and stops at a child that the schedule has created.
        """
        kind = Launch if cron_job.spec.launch else Job
        for number in itertools.count(1):
            name = base_name if number == 1 else f"{base_name}-{number}"
            if await self._create_child(cron_job, name, cron_job.actor):
                return
            if (body := await self.kube.get(path(kind.plural, cron_job.namespace, name))) is None:
                raise ApiError(409, f"the {kind.kind} '{name}' was in the way, and has gone")
            if _was_scheduled(kind(body), cron_job):
                return

    async def _trim_history(self, cron_job: CronJob, children: list[Child]) -> bool:
        """Deletes the finished children beyond the history limits. Returns False if another Job still needs one."""
        finished = [job for job in children if job.is_final]
        finished.sort(key=lambda job: job.status.completion_time or job.metadata.creation_timestamp, reverse=True)
        succeeded = [job for job in finished if job.status.phase == Phase.SUCCEEDED]
        failed, spec = [job for job in finished if job.status.phase != Phase.SUCCEEDED], cron_job.spec
        surplus = succeeded[spec.successful_jobs_history_limit :] + failed[spec.failed_jobs_history_limit :]
        free = [job for job in surplus if not (isinstance(job, Job) and self._is_awaited(job))]
        for job in free:
            await self.kube.delete(job.body)
        return len(free) == len(surplus)
