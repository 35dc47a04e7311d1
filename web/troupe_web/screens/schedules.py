"""API handlers for the Schedules screen, which lists CronJobs, and for its buttons.

A run here is a Job or a Launch that a CronJob has created.
"""

import asyncio
import contextlib
from collections import Counter
from datetime import datetime
from functools import partial

from troupe_core import CRON_LABEL, TRIGGER_ANNOTATION
from troupe_core.api.common import Model
from troupe_core.api.cronjob import CronJob
from troupe_core.api.history import NAME, History
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body
from troupe_core.api.states import Reason
from troupe_core.client import actions
from troupe_core.client.archive import Archive
from troupe_core.kube.client import ApiError
from troupe_core.protocol.history import MAX_ENTRIES, Entry
from troupe_core.runtime.errors import DeclinedError
from troupe_web.context import RequestContext
from troupe_web.rows import build_row, pick_fields
from troupe_web.run_requests import request_run
from troupe_web.screens.listing import ListQuery, Search, paginate, sorted_by_name

ARCHIVE_CACHE_SECONDS = 5
ARCHIVE_TIMEOUT_SECONDS = 2
LAST_RUN_FIELDS = ("name", "uid", "phase", "message", "created", "completionTime")


class ScheduleQuery(ListQuery):
    name: str = ""
    """The name of one CronJob, for the screen that shows it alone."""


class SuspendBody(Model):
    suspend: bool


async def list_schedules(context: RequestContext) -> object:
    """Returns one page of CronJobs, each with its last run. A single CronJob also gets counts of its runs by phase."""
    query, everything = context.parse_query(ScheduleQuery), await context.visible_rows(CronJob)
    matches = sorted_by_name(Search(query.search).filter(everything))
    found = [shown for shown in matches if query.name in ("", shown["name"])]
    latest: dict[object, Body] = {}
    for kind in (Job, Launch):
        for row in await context.visible_rows(kind):
            key = row.shown["namespace"], row.labels.get(CRON_LABEL)
            if key[1] and row.shown["created"] >= latest.get(key, {}).get("created", ""):
                latest[key] = pick_fields(row.shown, *LAST_RUN_FIELDS) | {"plural": kind.plural}
    page = paginate(found, query.page, len(everything))
    limit = MAX_ENTRIES if query.name else 1

    async def add_details(shown: Body) -> Body:
        namespace, name = shown["namespace"], shown["name"]
        runs = await _archived_runs(context, shown, limit)
        return shown | {
            "last": _last_run(latest.get((namespace, name)), runs),
            "counts": Counter(run["phase"] for run in runs) if query.name else None,
            "canChange": await context.viewer.in_namespace(namespace).may("patch", CronJob.plural, name),
        }

    return page | {"rows": await asyncio.gather(*map(add_details, page["rows"]))}


async def _archived_runs(context: RequestContext, schedule: Body, limit: int) -> list[Entry]:
    """Returns a CronJob's finished runs, including deleted ones, newest first, if the user may read the archive."""
    viewer = context.viewer.in_namespace(schedule["namespace"])
    cached = partial(context.cached_for_user, ARCHIVE_CACHE_SECONDS)

    async def read_entries(archive: Archive) -> list[Entry]:
        filters = {"cron_job": schedule["name"], "since": schedule["created"]}
        return [entry async for entry in archive.entries(filters, limit)]

    # If the operator is down or slow, the screen still shows everything that Kubernetes knows.
    with contextlib.suppress(ApiError, TimeoutError):
        async with asyncio.timeout(ARCHIVE_TIMEOUT_SECONDS):
            may_read = await viewer.may("get", History.plural, NAME)
            if may_read and (archive := await cached(viewer.namespace, lambda: Archive.find(viewer))):
                return await cached((schedule["uid"], limit), lambda: read_entries(archive))
    return []


def _last_run(existing: Body | None, archived: list[Entry]) -> Body | None:
    """Chooses the later of the newest run that still exists and the newest archived run.

    The archived one can be later, because a TTL or a history limit may have deleted it from the cluster.
    """
    if not archived or (existing and (existing["uid"] == archived[0]["uid"] or "completionTime" not in existing)):
        return existing
    entry = archived[0]
    if existing and datetime.fromisoformat(existing["completionTime"]) > datetime.fromisoformat(entry["ended"]):
        return existing
    plural = Launch.plural if entry["kind"] == "launch" else Job.plural
    return pick_fields(dict(entry), *LAST_RUN_FIELDS) | {"completionTime": entry["ended"], "plural": plural}


async def set_suspended(context: RequestContext) -> None:
    body, found = await context.parse_body(SuspendBody), await context.get_current(CronJob)
    await actions.change_spec(context.viewer, found, {"suspend": body.suspend})
    await context.record_change("suspended" if body.suspend else "resumed", found)


async def run_now(context: RequestContext) -> object:
    found = await context.get_current(CronJob)
    # A stalled CronJob is not run, unless it stalled because the API server refused its last Job. That condition clears
    # only when a Job is created, and its cause may have been fixed since.
    if build_row(found).shown["isStalled"] and found.state[0] != Reason.JOB_REFUSED:
        raise DeclinedError(found.state[1])
    if found.why_not_trigger:
        raise DeclinedError(found.why_not_trigger)
    kind = Launch if found.spec.launch else Job
    return await request_run(context, context.viewer.kube, found, TRIGGER_ANNOTATION, kind)
