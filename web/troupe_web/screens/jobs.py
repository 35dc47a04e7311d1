"""The queue, the finished Jobs, and one Job."""

import asyncio
import contextlib
from collections import Counter

from troupe_core import ABORTED_BY, TEMPLATE_LABEL
from troupe_core.api.common import Model
from troupe_core.api.job import RERUN_ALL, RERUN_FAILED, Job, playbook_name
from troupe_core.api.resource import Body
from troupe_core.api.states import FINAL_PHASES, Phase
from troupe_core.client import actions, logs
from troupe_core.client import rerun as reruns
from troupe_core.client.archive import Archive
from troupe_core.kube.client import ApiError
from troupe_core.protocol.history import MAX_ENTRIES
from troupe_web.rows import Row, as_json, naming, picked, standing
from troupe_web.run_requests import ask_operator
from troupe_web.screens.listing import ListQuery, Search, page_of
from troupe_web.viewer import Viewer
from troupe_web.visit import Visit

QUEUE_ORDER = {Phase.RUNNING: 0, Phase.QUEUED: 1, Phase.PENDING: 2}
HOST_SEARCH_SECONDS = 10
HOST_SEARCH_PATIENCE = 2
HOST_SEARCH_WORDS = 3
RUNNING_JOBS_SEARCHED = 100
SHOWN_OF_STATUS = ("runner", "hosts", "slices", "progress", "revision", "runs", "runsStarted", "truncated")


class JobQuery(ListQuery):
    phase: str = ""
    runner: str = ""
    queue_page: int = 0


class Rerun(Model):
    failed: bool = False


async def overview(visit: Visit) -> object:
    asked = visit.query(JobQuery)
    everything = [row for row in await visit.rows(Job) if asked.search or not row.is_routine]
    search = Search(asked.search)
    by_host = {word: await _with_host(visit, everything, word) for word in search.words[:HOST_SEARCH_WORDS]}
    found = [row.shown for row in search.among(everything, by_host) if asked.runner in ("", row.shown.get("runner"))]
    queue = sorted((job for job in found if job["phase"] not in FINAL_PHASES), key=_turn)
    ended = [job for job in found if job["phase"] in FINAL_PHASES and asked.phase in ("", job["phase"])]
    ended.sort(key=lambda job: (job.get("completionTime", ""), job["created"], job["name"]), reverse=True)
    unfinished = sum(row.shown["phase"] not in FINAL_PHASES for row in everything)
    return {
        "counts": Counter(job["phase"] for job in found),
        "runners": sorted({row.shown.get("runner", "") for row in everything} - {""}),
        "queue": page_of(queue, asked.queue_page, unfinished),
        "ended": page_of(ended, asked.page, len(everything) - unfinished),
    }


def _turn(job: Body) -> tuple[object, ...]:
    return QUEUE_ORDER[job["phase"]], -job["priority"], job["created"], job.get("arrival", 0), job["name"]


async def _with_host(visit: Visit, rows: list[Row], host: str) -> set[str]:
    """The uids of the Jobs that have a host of this very name. Only the ledger knows those that have succeeded."""

    async def finished(viewer: Viewer) -> list[str]:
        archive = await Archive.find(viewer) if await viewer.may("get", "histories", "default") else None
        return [one["uid"] async for one in archive.entries({"host": host}, MAX_ENTRIES)] if archive else []

    async def running(row: Row) -> list[str]:
        assert row.log
        query = {"host": host}
        found = await logs.ask(visit.viewer, row.log, ("jobs", row.shown["uid"], "hosts"), query)
        return [row.shown["uid"]] if any(one["host"] == host for one in found["hosts"]) else []

    async def ask() -> set[str]:
        viewers = map(visit.viewer.within, {row.shown["namespace"] for row in rows})
        at_work = [row for row in rows if row.log][:RUNNING_JOBS_SEARCHED]
        return {uid for uids in await asyncio.gather(*map(finished, viewers), *map(running, at_work)) for uid in uids}

    with contextlib.suppress(ApiError, TimeoutError):  # The rest of a search needs no operator.
        async with asyncio.timeout(HOST_SEARCH_PATIENCE):
            return await visit.remembered(HOST_SEARCH_SECONDS, ("host", host, visit.request.query.get("ns")), ask)
    return set()


def _texts(found: Job) -> dict[str, str]:
    playbook = dict(found.body["spec"]["playbook"])
    inline, spec = playbook.pop("inline", None), found.body["spec"] | {"playbook": playbook}
    parts = {"Outputs": found.status.outputs, "Labels": found.metadata.labels, "Spec": spec}
    return ({"Playbook": inline} if inline else {}) | {title: as_json(part) for title, part in parts.items() if part}


async def job(visit: Visit) -> object:
    found, is_deleted = await visit.current_or_archived(Job)
    viewer, spec = visit.viewer, found.body["spec"]
    may_patch = not (is_deleted or found.is_final) and await viewer.may("patch", Job.plural, found.name)
    is_repeatable = found.is_final and not (is_deleted or found.launch)
    return (
        naming(found)
        | standing(found)
        | picked(found.body.get("status", {}), *SHOWN_OF_STATUS)
        | {
            "isDeleted": is_deleted,
            "hasLog": bool(found.log),
            "playbook": playbook_name(spec["playbook"]),
            "by": found.by,
            "abortedBy": found.signer(ABORTED_BY),
            "template": found.signer(TEMPLATE_LABEL),
            "launch": found.launch and {"name": found.launch.name, "uid": found.launch.uid},
            "check": spec.get("check"),
            "texts": _texts(found),
            "can": {
                "abort": may_patch and not found.spec.abort,
                "resume": may_patch and found.spec.suspend and not found.spec.abort,
                "rerun": is_repeatable and await viewer.may("create", Job.plural),
            },
        }
    )


async def abort(visit: Visit) -> None:
    await actions.abort(visit.viewer, found := await visit.current(Job))
    await visit.note("aborted", found)


async def resume(visit: Visit) -> None:
    await actions.resume(visit.viewer, found := await visit.current(Job))
    await visit.note("resumed", found)


async def unfinished(visit: Visit) -> object:
    hosts = await reruns.unfinished_hosts(visit.viewer, await visit.current(Job), with_unknown=False)
    return {"description": reruns.describe(hosts)}


async def rerun(visit: Visit) -> object:
    viewer, asked = visit.viewer, await visit.body(Rerun)
    reruns.check_repeatable(found := await visit.current(Job))
    if viewer.is_guest:
        # The right to create Jobs is all that a rerun takes, so the console patches the Job with its own right.
        await viewer.require("create", Job.plural)
        return await ask_operator(visit, visit.cluster.kube, found, RERUN_FAILED if asked.failed else RERUN_ALL, Job)
    hosts = await reruns.unfinished_hosts(viewer, found, with_unknown=False) if asked.failed else None
    return naming(await actions.create_job(viewer, [await reruns.copy_of(viewer, found, hosts)]))
