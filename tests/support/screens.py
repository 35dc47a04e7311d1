"""Calls the handlers of the console's screens directly, against a MemoryCluster."""

import asyncio
import json
from types import SimpleNamespace

from tests.support.memory_cluster import LOG
from tests.support.templates import JOB
from troupe_core.api.history import History
from troupe_core.api.job import Job
from troupe_web.cluster_cache import ClusterCache
from troupe_web.context import RequestContext
from troupe_web.rows import build_row
from troupe_web.viewer import Viewer

NOON = "2026-01-01T12:00:00Z"


class UnwatchedCache(ClusterCache):
    async def rows_in(self, kind, namespace):
        return [*map(build_row, self.kube.stored(kind))]


def ask(cluster, handler, target="", body=None, *, is_console=False, **query):
    """Returns the handler's answer to one request about the resource that is named `target`."""

    async def read():
        return json.dumps(body or {})

    request = SimpleNamespace(match_info={"name": target}, query=query, read=read)
    viewer = Viewer(cluster, "a")
    viewer.is_console_user = is_console
    return asyncio.run(handler(RequestContext(request, viewer, UnwatchedCache(cluster, ["a"], str))))


def names(page):
    return [row["name"] for row in page["rows"]]


def add_job(cluster, name, phase, status=None, metadata=None, **spec):
    return cluster.put(Job, name, {"phase": phase} | (status or {}), metadata, **JOB, priority=0, **spec)


def archived(uid, phase, ended, kind="job"):
    return {"kind": kind, "name": uid, "uid": uid, "phase": phase, "ended": ended}


def serve(cluster, entries=(), hosts=()):
    """Gives the namespace an archive with these entries. The log port also answers with these hosts."""

    def read(part, query):
        if part == "hosts":
            return {"hosts": [] if query.get("after_host") or query.get("after") else [*hosts]}
        return {"entries": [] if "before" in query else [*entries][: int(query["most"])]}

    cluster.put(History, "default", {"log": LOG})
    cluster.read_log_port = read


def answer_requests(cluster, kind, **answer):
    """Plays the operator, which answers each request for a run in the resource's status."""

    def write_answer(body):
        one = kind(body)
        body["status"]["runRequest"] = {"name": one.name_for(one.run_request)} | answer

    cluster.after_patch = write_answer
