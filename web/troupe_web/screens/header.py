"""API handlers for what the page shows on every screen: the menu, the user's name, and the warning of an outage."""

import asyncio
import contextlib

from troupe_core.api.cronjob import CronJob
from troupe_core.api.history import NAME, History
from troupe_core.api.inventory import Inventory
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.api.runner import Runner
from troupe_core.kube.client import ApiError
from troupe_web.context import RequestContext
from troupe_web.screens import bookmarks, launches

PROBE_TIMEOUT_SECONDS = 4
COUNT_TIMEOUT_SECONDS = 0.5


async def check_connection(context: RequestContext) -> object:
    """Fails if the page's data may be stale, because the API server does not answer or a watch has failed.

    The API server is probed directly, because a watch takes a minute to notice a server that hangs.
    """
    cluster = context.cluster
    await cluster.cached(1, "probe", lambda: cluster.kube.call("GET", "/version", timeout=PROBE_TIMEOUT_SECONDS))
    for error in filter(None, (mirror.error for mirror in cluster.mirrors.values())):
        # Under `troupe ui`, a 403 means that the user has lost a permission. That is no outage: the page just stops
        # showing those rows. In the console, it means that the console's own account is misconfigured.
        if error.status != 403 or context.viewer.is_console_user:
            raise ApiError(502 if error.status == 403 else error.status, str(error))
    return {}


async def describe_user(context: RequestContext) -> object:
    """Returns who the user is, which screens they may open, and how many approvals wait for them."""
    viewer, namespaces = context.viewer, await context.visible_namespaces()
    per_namespace = [viewer.in_namespace(name) for name in namespaces]

    async def may_list(plural: str) -> bool:
        if context.cluster.is_cluster_wide and await viewer.may("list", plural):
            return True
        return any(await asyncio.gather(*(one.may("list", plural) for one in per_namespace)))

    plurals = [kind.plural for kind in (Job, Launch, CronJob, Inventory, MaintenanceWindow, Runner)]
    listable = await asyncio.gather(*map(may_list, plurals))
    approvals = None
    # The first listing of many Launches is slow, and the count on the menu must not hold up the whole page.
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(COUNT_TIMEOUT_SECONDS):
            approvals = await launches.count_approvable(context)
    return {
        "user": await viewer.get_username(),
        "groups": viewer.groups,
        "isConsoleUser": viewer.is_console_user,
        "server": None if viewer.is_console_user else viewer.kube.server,
        "namespaces": namespaces,
        "archives": [one.namespace for one in per_namespace if await one.may("get", History.plural, NAME)],
        "sees": dict(zip(plurals, listable, strict=True)),
        "mayLaunch": any([await one.may("create", Launch.plural) for one in per_namespace]),
        "approvals": approvals,
        "bookmarks": bookmarks.load_bookmarks(viewer),
    }
