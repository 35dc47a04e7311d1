"""The API handler for the Timeline screen, which shows a week of maintenance windows, schedules and start times."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice

from troupe_core.api.cronjob import CronJob, ScheduledLaunch
from troupe_core.api.holds import LabelSources
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch, LaunchSpec
from troupe_core.api.maintenance_window import MaintenanceWindow, MaintenanceWindowSpec
from troupe_core.api.resource import AnyResource, Body
from troupe_core.api.states import Reason
from troupe_core.api.template import Template
from troupe_core.client.launch_holds import list_covered_jobs
from troupe_core.runtime.errors import NotUsableError
from troupe_core.schedules.parsing import parse_schedule
from troupe_core.schedules.schedule import Schedule
from troupe_core.schedules.windows import Windows, build_timetable, find_holds, specs_by_name
from troupe_web.context import RequestContext
from troupe_web.rows import ListRow, pick_fields
from troupe_web.screens.listing import ListQuery, Search, paginate

WEEK, HOUR, SECOND = timedelta(days=7), timedelta(hours=1), timedelta(seconds=1)
# A schedule or a window with more entries than this in the week is cut down, since nobody could tell them apart.
MAX_MARKS = 200
# Templates get no entry. Their status says which windows would hold a Launch.
KINDS: tuple[type[AnyResource], ...] = (MaintenanceWindow, Launch, Job, CronJob, Template)


async def get_timeline(context: RequestContext) -> object:
    """Returns one page of the week's entries, from the kinds and namespaces that the user may list."""
    query = context.parse_query(ListQuery)
    rows = [row for rows in await asyncio.gather(*map(context.visible_rows, KINDS)) for row in rows if row.resource]
    return await asyncio.to_thread(Timeline(rows, datetime.now(UTC)).page, query)


@lru_cache(maxsize=256)
def _times_in_week(schedule: Schedule, hour: datetime) -> tuple[list[datetime], bool]:
    """Returns the times for any week that begins in this hour, and whether only the first in each hour is listed."""
    start, end = hour - SECOND, hour + WEEK + HOUR
    if len(times := list(islice(schedule.between(start, end), MAX_MARKS + 1))) <= MAX_MARKS:
        return times, False
    times = []
    while (time := schedule.next_after(start)) and time <= end:
        times.append(time)
        start = time.replace(minute=59, second=59)
    return times, True


class Timeline:
    """The week from `now` on. It is worked out only from the given rows, so it shows nothing else of the cluster."""

    def __init__(self, rows: list[ListRow], now: datetime) -> None:
        self._rows, self._now, self._end = rows, now, now + WEEK
        self._windows = [row.resource for row in rows if isinstance(row.resource, MaintenanceWindow)]
        self._templates = {row.resource.key: row.resource for row in rows if isinstance(row.resource, Template)}

    def page(self, query: ListQuery) -> Body:
        ranked = [(rank, row) for row in self._rows if (rank := self._rank(row))]
        listed = [row for _, row in sorted(ranked, key=lambda one: (one[0], one[1].shown["name"], one[1].shown["uid"]))]
        page = paginate(Search(query.search).filter(listed), query.page, len(listed))
        rows = [self._describe(row) for row in page["rows"]]
        return page | {"rows": rows, "start": self._now.isoformat(), "end": self._end.isoformat()}

    def _rank(self, row: ListRow) -> tuple[int, datetime] | None:
        """Returns the section of a row and its next time, or None if it has nothing to show in this week."""
        match one := row.resource:
            case MaintenanceWindow():
                return 0, self._now
            case Job() | Launch() if (time := one.spec.start_at) and time <= self._end and not one.spec.abort:
                return (1, time) if time > self._now or one.status.reason == Reason.OUTSIDE_WINDOW else None
            case CronJob() if not row.shown.get("suspend"):
                time = one.status.next_schedule_time or (self._now if row.shown["isStalled"] else None)
                return (2, time) if time and time <= self._end else None
        return None

    def _describe(self, row: ListRow) -> Body:
        one, shown = row.resource, row.shown
        assert one is not None
        entry = pick_fields(shown, "namespace", "name", "uid") | {"plural": one.plural}
        if isinstance(one, MaintenanceWindow):
            return entry | self._describe_window(one)
        if isinstance(one, CronJob):
            runs = f"Template: {shown['template']}" if "template" in shown else f"Playbook: {shown['playbook']}"
            if shown["isStalled"]:  # It runs nothing until somebody acts, whatever its schedule says.
                return entry | {"summary": runs, "problem": shown["message"], "starts": []}
            return entry | {"summary": runs, "problem": None} | self._describe_schedule(one)
        assert isinstance(one, Job | Launch) and one.spec.start_at
        words = f"Launch of {shown['template']}" if isinstance(one, Launch) else "Job"
        words += f" by {shown['by']}" if shown["by"] else ""
        words += ", which needs approval" if row.waiting else ""
        return entry | {"summary": words, "starts": self._describe_starts(one, [one.spec.start_at])}

    def _describe_window(self, window: MaintenanceWindow) -> Body:
        spec = window.effective_spec
        timetable, labels = build_timetable(spec, self._now), [f"{key}={one}" for key, one in spec.match_labels.items()]
        coming = [period for period in timetable.periods if period.end > self._now]
        periods = [
            # A period that reaches the end of the timetable may go on.
            {"start": start.isoformat(), "end": end.isoformat() if end < timetable.known_until else None}
            for start, end in coming
            if start < self._end
        ]
        problem = window.spec_error or timetable.error
        return {
            "type": spec.type,
            "summary": f"{spec.type} window for {', '.join(labels) or 'the whole namespace'}",
            "timeZone": None if problem else timetable.time_zone,
            "problem": problem and f"it holds all that it selects, since {problem}",
            "periods": periods[:MAX_MARKS],
            "note": f"Only the first {MAX_MARKS} are shown." if len(periods) > MAX_MARKS else None,
            "nextOpenTime": coming[0].start.isoformat() if coming else None,
        }

    def _describe_schedule(self, cron_job: CronJob) -> Body:
        if cron_job.spec_error:
            return {"starts": []}
        try:
            schedule = parse_schedule(cron_job.spec.schedule, cron_job.spec.rrule, cron_job.spec.time_zone)
        except NotUsableError as error:
            return {"starts": [], "problem": str(error)}
        times, is_thinned = _times_in_week(schedule, self._now.replace(minute=0, second=0, microsecond=0))
        return {
            "timeZone": schedule.zone.key,
            "starts": self._describe_starts(cron_job, [time for time in times if self._now < time <= self._end]),
            "note": "Only the first in each hour is shown." if is_thinned else None,
        }

    def _describe_starts(self, one: AnyResource, times: Sequence[datetime]) -> list[Body]:
        windows, jobs = self._covering(one)
        holds = [find_holds(windows, labels, [max(time, self._now) for time in times]) for labels in jobs]
        return [
            {"time": time.isoformat(), "hold": next((hold.wire() for hold in of_jobs if hold), None)}
            for time, *of_jobs in zip(times, *holds, strict=True)
        ]

    def _covering(self, one: AnyResource) -> tuple[Windows, list[LabelSources]]:
        """Returns the windows that may hold what `one` starts, and the labels of each Job that they could hold."""
        windows = specs_by_name(window for window in self._windows if window.namespace == one.namespace)
        match one:
            case Job() if not one.spec.ignores_windows:
                return windows, [one.label_sources]
            case Launch() if not one.spec.override_windows:
                return self._covering_launch(one.namespace, one.spec)
            case CronJob() if one.spec.launch:
                return self._covering_launch(one.namespace, one.spec.launch)
            case CronJob() if one.spec.job_template and not one.spec.job_template.spec.ignores_windows:
                return windows, [[one.metadata.labels, one.new_child({}, None)["metadata"]["labels"]]]
        return {}, []

    def _covering_launch(
        self, namespace: str, launch: LaunchSpec | ScheduledLaunch
    ) -> tuple[Windows, list[LabelSources]]:
        """Reads the Template's status, as the form does. Nobody knows when a later step is due, so it is left out."""
        template = self._templates.get(f"{namespace}/{launch.template_ref.name}")
        if not (template and (covered := template.status.windows)):
            return {}, []
        jobs = (job for job in list_covered_jobs(template, launch.parameters or {}) if not job.later)
        specs = {name: MaintenanceWindowSpec.model_validate(spec) for name, spec in covered.specs.items()}
        return specs, [job.labels for job in jobs]
