"""The output and host results of a Job, or of one of a Launch's. Keys and tokens never reach the browser."""

import json

from troupe_core.api.common import Model
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.client import logs
from troupe_core.protocol.link import Count
from troupe_core.runtime.errors import MissingError
from troupe_web.visit import Visit

# Short, since a browser has only six connections to one server, and each call checks the viewer's right anew.
WAIT_SECONDS = 4
SOURCE_SECONDS = 10
HOSTS_SECONDS = 0.5


class OutputQuery(Model):
    uid: str
    job: str = ""
    """For a Launch, the uid of one of its Jobs."""
    after: Count = 0
    now: bool = False
    """Do not wait for more."""
    ended: bool = False
    """The page has seen the Job end, and will not ask for its hosts again."""


async def _find(visit: Visit, job: str) -> logs.Source:
    if visit.request.match_info["plural"] == Job.plural:
        if (found := (await visit.current_or_archived(Job))[0]).log:
            return found
    else:
        launch, _ = await visit.current_or_archived(Launch)
        for source in (source for step in launch.steps for source in logs.logs_of(launch, step)):
            if source.uid == job:
                return source
    raise MissingError("there is no such output")


async def _source(visit: Visit, asked: OutputQuery) -> logs.Authorized:
    async def authorize() -> logs.Authorized:
        return await logs.authorize(visit.viewer, await _find(visit, asked.job))

    key = "source", visit.request.match_info["plural"], visit.name, asked.uid, asked.job
    return await visit.remembered(SOURCE_SECONDS, key, authorize)


def _sharing(source: logs.Authorized) -> tuple[str | None, ...]:
    """Viewers share an answer only if they read with the same key or rights, since the operator answers by those."""
    return source.uid, source.log.key, source.claim.model_dump_json() if source.claim else None


async def events(visit: Visit) -> bytes:
    source = await _source(visit, asked := visit.query(OutputQuery))

    async def read() -> bytes:
        query = {"after": asked.after, "wait": 0 if asked.now else WAIT_SECONDS}
        page = await logs.event_page(visit.viewer, source, query)
        return json.dumps(page, separators=(",", ":")).encode()

    return await visit.cluster.shared(0, (*_sharing(source), asked.after, asked.now), read)


async def hosts(visit: Visit) -> bytes:
    source = await _source(visit, asked := visit.query(OutputQuery))

    async def read() -> bytes:
        return json.dumps({"hosts": await logs.hosts(visit.viewer, source)}, separators=(",", ":")).encode()

    return await visit.cluster.shared(HOSTS_SECONDS, (*_sharing(source), "hosts", asked.ended), read)
