"""What surrounds every screen."""

import asyncio
import contextlib

from troupe_core.api.cronjob import CronJob
from troupe_core.api.history import NAME, History
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.runner import Runner
from troupe_core.kube.client import ApiError
from troupe_web.screens import launches
from troupe_web.visit import Visit

PROBE_SECONDS = 4
COUNTING_SECONDS = 0.5


async def pulse(visit: Visit) -> object:
    """Fails if what the page shows may be old. A watch alone would take a minute to tell."""
    cluster = visit.cluster
    await cluster.shared(1, "probe", lambda: cluster.kube.call("GET", "/version", timeout=PROBE_SECONDS))
    for error in filter(None, (one.error for one in cluster.mirrors.values())):
        # Under `troupe ui` it is the viewer who has lost a right, and is then not shown those rows.
        if error.status != 403 or visit.viewer.is_guest:
            raise ApiError(502 if error.status == 403 else error.status, str(error))
    return {}


async def me(visit: Visit) -> object:
    viewer, namespaces = visit.viewer, await visit.namespaces()
    places = [viewer.within(name) for name in namespaces]

    async def sees(plural: str) -> bool:
        if None in visit.cluster.scopes and await viewer.may("list", plural):
            return True
        return any(await asyncio.gather(*(one.may("list", plural) for one in places)))

    plurals = [kind.plural for kind in (Job, Launch, CronJob, Runner)]
    seen = await asyncio.gather(*map(sees, plurals))
    approvals = None
    with contextlib.suppress(TimeoutError):  # The first list of many Launches must not hold up the whole page.
        async with asyncio.timeout(COUNTING_SECONDS):
            approvals = sum(gate["can"]["approve"] for gate in await launches.open_gates(visit))
    return {
        "user": await viewer.me(),
        "groups": viewer.groups,
        "isGuest": viewer.is_guest,
        "server": None if viewer.is_guest else viewer.kube.server,
        "namespaces": namespaces,
        "archives": [one.namespace for one in places if await one.may("get", History.plural, NAME)],
        "sees": dict(zip(plurals, seen, strict=True)),
        "mayLaunch": any([await one.may("create", Launch.plural) for one in places]),
        "approvals": approvals,
    }
