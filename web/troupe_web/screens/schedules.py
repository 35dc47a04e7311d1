"""CronJobs."""

import asyncio
import contextlib
import time

from troupe_core.api.common import Model
from troupe_core.api.cronjob import TRIGGER_SECONDS, CronJob, Trigger
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body
from troupe_core.api.states import Reason
from troupe_core.client import actions
from troupe_core.runtime.errors import DeclinedError
from troupe_web.rows import naming, picked, row_of, schedule_of
from troupe_web.screens.listing import ListQuery, Search, by_name, page_of
from troupe_web.visit import Visit

OPERATOR_SECONDS = 30
LOOK_AGAIN_SECONDS = 0.2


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
                latest[key] = picked(row.shown, "name", "uid", "phase", "message", "created") | {"plural": kind.plural}
    page = page_of(found, asked.page, len(everything))
    page["rows"] = [
        shown
        | {
            "last": latest.get((shown["namespace"], shown["name"])),
            "canChange": await visit.viewer.within(shown["namespace"]).may("patch", CronJob.plural, shown["name"]),
        }
        for shown in page["rows"]
    ]
    return page


async def suspend(visit: Visit) -> None:
    asked, found = await visit.body(Suspension), await visit.current(CronJob)
    await actions.change_spec(visit.viewer, found, {"suspend": asked.suspend})
    await visit.note("suspended" if asked.suspend else "resumed", found)


async def trigger(visit: Visit) -> object:
    """The operator makes the Job, which the console may not."""
    viewer, found = visit.viewer, await visit.current(CronJob)
    # A refusal lasts until a Job is made, and what caused it may have been mended.
    if row_of(found).shown["isStalled"] and found.state[0] != Reason.JOB_REFUSED:
        raise DeclinedError(found.state[1])
    if found.trigger_obstacle:
        raise DeclinedError(found.trigger_obstacle)
    asked, kind = Trigger(int(time.time()), await viewer.me()), Launch if found.spec.launch else Job
    if not await viewer.kube.patch(found.body, found.asking(asked)):
        raise DeclinedError("the CronJob has just changed, and nothing was started; try again")
    await visit.note("triggered", found)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(OPERATOR_SECONDS):
            while not (child := await visit.cluster.find(kind, found.namespace, found.name_for(asked))):
                latest = await visit.cluster.find(CronJob, found.namespace, found.name) or found
                if latest.state[0] == Reason.JOB_REFUSED and latest.state != found.state:
                    raise DeclinedError(latest.state[1])
                await asyncio.sleep(LOOK_AGAIN_SECONDS)
            return naming(child) | {"plural": kind.plural}
    if (state := (await visit.current(CronJob)).state)[0] == Reason.JOB_REFUSED:
        raise DeclinedError(state[1])
    raise DeclinedError(f"no operator has started it yet; after {TRIGGER_SECONDS} seconds, none will")
