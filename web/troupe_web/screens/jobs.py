"""API handlers for the Jobs screen (the queue and the finished Jobs), for one Job's screen, and for its buttons."""

import asyncio
import contextlib
from collections import Counter

from troupe_core.api.common import Model
from troupe_core.api.job import RERUN_ALL, RERUN_FAILED, Job, playbook_name
from troupe_core.api.resource import Body
from troupe_core.api.states import FINAL_PHASES, Phase
from troupe_core.client import actions, logs
from troupe_core.client import rerun as reruns
from troupe_core.client.archive import Archive
from troupe_core.client.origins import inventories_of
from troupe_core.kube.client import ApiError
from troupe_core.protocol.history import MAX_ENTRIES
from troupe_web.context import RequestContext
from troupe_web.rows import ListRow, as_json, identity_fields, pick_fields, status_fields
from troupe_web.run_requests import request_run
from troupe_web.screens.listing import ListQuery, Search, paginate
from troupe_web.viewer import Viewer

QUEUE_ORDER = {Phase.RUNNING: 0, Phase.QUEUED: 1, Phase.PENDING: 2}
HOST_SEARCH_CACHE_SECONDS = 10
HOST_SEARCH_TIMEOUT_SECONDS = 2
MAX_HOST_SEARCH_WORDS = 3
MAX_RUNNING_JOBS_SEARCHED = 100
STATUS_FIELDS = (
    "runner",
    "ansible",
    "hosts",
    "slices",
    "rollout",
    "hold",
    "progress",
    "revision",
    "runs",
    "runsStarted",
)


class JobQuery(ListQuery):
    phase: str = ""
    runner: str = ""
    queue_page: int = 0


class RerunBody(Model):
    failed: bool = False
    """True to rerun only the hosts on which the Job did not succeed."""


async def list_jobs(context: RequestContext) -> object:
    """Returns one page of the queue and one of the finished Jobs, both narrowed by the search."""
    query = context.parse_query(JobQuery)
    # Routine Jobs, which Troupe creates itself to list hosts or record inputs, appear only in a search.
    everything = [row for row in await context.visible_rows(Job) if query.search or not row.is_routine]
    search = Search(query.search)
    host_names = search.words[:MAX_HOST_SEARCH_WORDS]
    by_host = {host: await _find_jobs_on_host(context, everything, host) for host in host_names}
    found = [row.shown for row in search.filter(everything, by_host) if query.runner in ("", row.shown.get("runner"))]
    queue = sorted((job for job in found if job["phase"] not in FINAL_PHASES), key=_queue_position)
    ended = [job for job in found if job["phase"] in FINAL_PHASES and query.phase in ("", job["phase"])]
    ended.sort(key=lambda job: (job.get("completionTime", ""), job["created"], job["name"]), reverse=True)
    unfinished = sum(row.shown["phase"] not in FINAL_PHASES for row in everything)
    return {
        "counts": Counter(job["phase"] for job in found),
        "runners": sorted({row.shown.get("runner", "") for row in everything} - {""}),
        "queue": paginate(queue, query.queue_page, unfinished),
        "ended": paginate(ended, query.page, len(everything) - unfinished),
    }


def _queue_position(job: Body) -> tuple[object, ...]:
    """Sorts running Jobs first, and then waiting Jobs by priority and age."""
    return QUEUE_ORDER[job["phase"]], -job["priority"], job["created"], job.get("arrival", 0), job["name"]


async def _find_jobs_on_host(context: RequestContext, rows: list[ListRow], host: str) -> set[str]:
    """Returns the uids of the Jobs that ran on a host of exactly this name.

    A Job's status names only failed hosts, so the operator has to look the others up in its database.
    """

    async def search_archive(viewer: Viewer) -> list[str]:
        archive = await Archive.find(viewer) if await viewer.may("get", "histories", "default") else None
        return [one["uid"] async for one in archive.entries({"host": host}, MAX_ENTRIES)] if archive else []

    async def search_running_job(row: ListRow) -> list[str]:
        assert row.log
        found = await logs.get_with_key(context.viewer, row.log, ("jobs", row.shown["uid"], "hosts"), {"host": host})
        return [row.shown["uid"]] if any(one["host"] == host for one in found["hosts"]) else []

    async def search_all() -> set[str]:
        viewers = map(context.viewer.in_namespace, {row.shown["namespace"] for row in rows})
        running = [row for row in rows if row.log][:MAX_RUNNING_JOBS_SEARCHED]
        return set().union(*await asyncio.gather(*map(search_archive, viewers), *map(search_running_job, running)))

    # If the operator is down or slow, the search still matches on everything but hosts.
    with contextlib.suppress(ApiError, TimeoutError):
        async with asyncio.timeout(HOST_SEARCH_TIMEOUT_SECONDS):
            key = "host", host, context.request.query.get("ns")
            return await context.cached_for_user(HOST_SEARCH_CACHE_SECONDS, key, search_all)
    return set()


def _spec_tab_sections(found: Job) -> dict[str, str]:
    """Returns the texts on a Job's Spec tab by title. An inline playbook stands apart, where it is readable."""
    playbook = dict(found.body["spec"]["playbook"])
    inline, spec = playbook.pop("inline", None), found.body["spec"] | {"playbook": playbook}
    parts = {"Outputs": found.status.outputs, "Labels": found.metadata.labels, "Spec": spec}
    return ({"Playbook": inline} if inline else {}) | {title: as_json(part) for title, part in parts.items() if part}


async def get_job(context: RequestContext) -> object:
    """Returns what a Job's screen shows. `can` says which buttons this user gets."""
    found, is_deleted = await context.get_current_or_archived(Job)
    viewer, spec = context.viewer, found.body["spec"]
    may_patch = not (is_deleted or found.is_final) and await viewer.may("patch", Job.plural, found.name)
    is_repeatable = found.is_final and not (is_deleted or found.launch)
    is_paused = bool(found.status.rollout and found.status.rollout.paused)
    can = {
        "abort": may_patch and not found.spec.abort,
        "resume": may_patch and found.spec.suspend and not found.spec.abort,
        "continue": may_patch and is_paused and not (found.spec.abort or found.launch),
        "rerun": is_repeatable and await viewer.may("create", Job.plural),
    }
    shown = identity_fields(found) | status_fields(found) | pick_fields(found.body.get("status", {}), *STATUS_FIELDS)
    return shown | {
        "isDeleted": is_deleted,
        "hasLog": bool(found.log),
        "playbook": playbook_name(spec["playbook"]),
        "project": spec.get("projectRef", {}).get("name"),
        "inventories": [{"name": name, "revision": commit} for name, commit in inventories_of(found).items()],
        "by": found.by,
        "launch": found.launch and {"name": found.launch.name, "uid": found.launch.uid},
        **pick_fields(spec, "startAt", "overrideWindows"),
        "check": spec.get("check"),
        "rerunNotes": reruns.describe_timing(spec, reruns.future_start(spec)),
        "texts": _spec_tab_sections(found),
        "can": can,
    }


async def abort_job(context: RequestContext) -> None:
    await actions.abort(context.viewer, found := await context.get_current(Job))
    await context.record_change("aborted", found)


async def resume_job(context: RequestContext) -> None:
    await actions.resume(context.viewer, found := await context.get_current(Job))
    await context.record_change("resumed", found)


async def continue_rollout(context: RequestContext) -> None:
    await actions.continue_rollout(context.viewer, found := await context.get_current(Job))
    await context.record_change("continued", found)


async def describe_unfinished_hosts(context: RequestContext) -> object:
    """Tells the confirmation dialog of "Rerun failed" which hosts would run again."""
    hosts = await reruns.unfinished_hosts(context.viewer, await context.get_current(Job), with_unknown=False)
    return {"description": reruns.describe_hosts(hosts)}


async def rerun_job(context: RequestContext) -> object:
    viewer, body = context.viewer, await context.parse_body(RerunBody)
    reruns.check_repeatable(found := await context.get_current(Job))
    if viewer.is_console_user:
        # The console may not create Jobs, so it asks the operator through an annotation. The user needs only the
        # permission to create Jobs, not to patch them, so the console writes the annotation with its own account.
        await viewer.require("create", Job.plural)
        return await request_run(context, context.cluster.kube, found, RERUN_FAILED if body.failed else RERUN_ALL, Job)
    hosts = await reruns.unfinished_hosts(viewer, found, with_unknown=False) if body.failed else None
    return identity_fields(await actions.create_job(viewer, [await reruns.build_rerun(viewer, found, hosts)]))
