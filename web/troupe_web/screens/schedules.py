"""CronJobs."""

import asyncio
import contextlib
from collections import Counter
from datetime import datetime

from troupe_core import TRIGGER_ANNOTATION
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
from troupe_web.rows import picked, row_of, schedule_of
from troupe_web.run_requests import ask_operator
from troupe_web.screens.listing import ListQuery, Search, by_name, page_of
from troupe_web.visit import Visit

ARCHIVE_SECONDS = 5
ARCHIVE_PATIENCE = 2
SHOWN_OF_LAST = ("name", "uid", "phase", "message", "created", "completionTime")


class ScheduleQuery(ListQuery):
    name: str = ""


class Suspension(Model):
    suspend: bool


async def overview(visit: Visit) -> object:
    asked, everything = visit.query(ScheduleQuery), await visit.rows(CronJob)
    found = [shown for shown in by_name(Search(asked.search).among(everything)) if asked.name in ("", shown["name"])]
    latest: dict[object, Body] = {}
    for kind in (Job, Launch):
        for row in await visit.rows(kind):
            if (key := schedule_of(row))[1] and row.shown["created"] >= latest.get(key, {}).get("created", ""):
                latest[key] = picked(row.shown, *SHOWN_OF_LAST) | {"plural": kind.plural}
    page = page_of(found, asked.page, len(everything))
    most = MAX_ENTRIES if asked.name else 1
    archived = await asyncio.gather(*(_archived_runs(visit, shown, most) for shown in page["rows"]))
    page["rows"] = [
        shown
        | {
            "last": _last_run(latest.get((shown["namespace"], shown["name"])), runs),
            "counts": Counter(run["phase"] for run in runs) if asked.name else None,
            "canChange": await visit.viewer.within(shown["namespace"]).may("patch", CronJob.plural, shown["name"]),
        }
        for shown, runs in zip(page["rows"], archived, strict=True)
    ]
    return page


async def _archived_runs(visit: Visit, schedule: Body, most: int) -> list[Entry]:
    """Its latest runs that have ended, deleted or not. There are none for a user who may not read the archive."""
    viewer = visit.viewer.within(schedule["namespace"])

    async def ask(archive: Archive) -> list[Entry]:
        query = {"cron_job": schedule["name"], "since": schedule["created"]}
        return [entry async for entry in archive.entries(query, most)]

    with contextlib.suppress(ApiError, TimeoutError):  # The rest of the screen needs no operator.
        async with asyncio.timeout(ARCHIVE_PATIENCE):
            if await viewer.may("get", History.plural, NAME) and (
                archive := await visit.remembered(ARCHIVE_SECONDS, viewer.namespace, lambda: Archive.find(viewer))
            ):
                return await visit.remembered(ARCHIVE_SECONDS, (schedule["uid"], most), lambda: ask(archive))
    return []


def _last_run(existing: Body | None, archived: list[Entry]) -> Body | None:
    """A TTL or a history limit may have deleted a later run than the latest that still exists."""
    if not archived or (existing and (existing["uid"] == archived[0]["uid"] or "completionTime" not in existing)):
        return existing
    entry = archived[0]
    if existing and datetime.fromisoformat(existing["completionTime"]) > datetime.fromisoformat(entry["ended"]):
        return existing
    plural = Launch.plural if entry["kind"] == "launch" else Job.plural
    return picked(dict(entry), *SHOWN_OF_LAST) | {"completionTime": entry["ended"], "plural": plural}


async def suspend(visit: Visit) -> None:
    asked, found = await visit.body(Suspension), await visit.current(CronJob)
    await actions.change_spec(visit.viewer, found, {"suspend": asked.suspend})
    await visit.note("suspended" if asked.suspend else "resumed", found)


async def trigger(visit: Visit) -> object:
    found = await visit.current(CronJob)
    # A refusal lasts until a Job is made, and what caused it may have been mended.
    if row_of(found).shown["isStalled"] and found.state[0] != Reason.JOB_REFUSED:
        raise DeclinedError(found.state[1])
    if found.trigger_obstacle:
        raise DeclinedError(found.trigger_obstacle)
    return await ask_operator(visit, visit.viewer.kube, found, TRIGGER_ANNOTATION, Launch if found.spec.launch else Job)
