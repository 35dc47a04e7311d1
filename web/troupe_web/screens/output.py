"""API handlers that relay a Job's output and per-host results from the operator to the browser.

The Job is either requested directly or belongs to a step of a Launch. The keys and tokens with which the server reads
from the operator never reach the browser.
"""

import json

from troupe_core.api.common import Model
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.client import logs
from troupe_core.protocol.link import Count
from troupe_core.runtime.errors import MissingError
from troupe_web.context import RequestContext

# The wait for new output is short, because a browser opens only six connections to one server, and because the user's
# permission is checked only when a call starts.
LONG_POLL_SECONDS = 4
AUTHORIZATION_CACHE_SECONDS = 10
HOSTS_CACHE_SECONDS = 0.5


class OutputQuery(Model):
    uid: str
    """The uid of the Job or Launch in the request's path."""
    job: str = ""
    """For a Launch, the uid of the Job whose output is wanted."""
    after: Count = 0
    """The number of the last event that the page already has."""
    now: bool = False
    """True to answer at once, without waiting for new events."""
    ended: bool = False
    """True for the page's last request for hosts, which must not get a result cached while the Job still ran."""


async def _find_source(context: RequestContext, job: str) -> logs.LogSource:
    if context.request.match_info["plural"] == Job.plural:
        if (found := (await context.get_current_or_archived(Job))[0]).log:
            return found
    else:
        launch, _ = await context.get_current_or_archived(Launch)
        for source in (source for step in launch.steps for source in logs.step_logs(launch, step)):
            if source.uid == job:
                return source
    raise MissingError("there is no such output")


async def authorize_source(context: RequestContext, query: OutputQuery) -> logs.AuthorizedLog:
    """Finds the output and checks how much of it this user may read."""

    async def authorize() -> logs.AuthorizedLog:
        return await logs.authorize(context.viewer, await _find_source(context, query.job))

    key = "source", context.request.match_info["plural"], context.name, query.uid, query.job
    return await context.cached_for_user(AUTHORIZATION_CACHE_SECONDS, key, authorize)


def _cache_key(source: logs.AuthorizedLog) -> tuple[str | None, ...]:
    """Users share a cached answer only if they read with the same key or permissions, which decide what they get."""
    return source.uid, source.log.key, source.claim.model_dump_json() if source.claim else None


async def get_events(context: RequestContext) -> bytes:
    source = await authorize_source(context, query := context.parse_query(OutputQuery))

    async def read() -> bytes:
        parameters = {"after": query.after, "wait": 0 if query.now else LONG_POLL_SECONDS}
        page = await logs.event_page(context.viewer, source, parameters)
        return json.dumps(page, separators=(",", ":")).encode()

    # With 0 seconds nothing is kept, but users who follow the same Job share the call that is in progress.
    return await context.cluster.cached(0, (*_cache_key(source), query.after, query.now), read)


async def get_host_results(context: RequestContext) -> bytes:
    source = await authorize_source(context, query := context.parse_query(OutputQuery))

    async def read() -> bytes:
        return json.dumps({"hosts": await logs.hosts(context.viewer, source)}, separators=(",", ":")).encode()

    return await context.cluster.cached(HOSTS_CACHE_SECONDS, (*_cache_key(source), "hosts", query.ended), read)
