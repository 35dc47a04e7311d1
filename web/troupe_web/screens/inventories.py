"""API handlers for the Inventories screen: the list, and one Inventory with its groups, hosts and Templates."""

import asyncio
import contextlib
from typing import Annotated

from pydantic import Field

from troupe_core.api.history import NAME, History
from troupe_core.api.inventory import Inventory
from troupe_core.api.resource import Body
from troupe_core.api.template import Template
from troupe_core.client.archive import Archive
from troupe_core.kube.client import ApiError
from troupe_core.protocol.history import HostEntry
from troupe_core.runtime.errors import MissingError
from troupe_web.context import RequestContext
from troupe_web.host_index import HostIndex
from troupe_web.rows import build_row, pick_fields
from troupe_web.screens.listing import ListQuery, Search, paginate, sorted_by_name

RESULTS_CACHE_SECONDS = 5
RESULTS_TIMEOUT_SECONDS = 2
MAX_GROUPS_OF_HOST = 20
RESULT_FIELDS = ("last_result", "last_job", "last_job_uid", "last_run", "last_change", "failures", "drifted")


class InventoryQuery(ListQuery):
    group: str = ""
    group_search: Annotated[str, Field(max_length=600)] = ""
    group_page: int = 0


async def list_inventories(context: RequestContext) -> object:
    query, everything = context.parse_query(ListQuery), await context.visible_rows(Inventory)
    return paginate(sorted_by_name(Search(query.search).filter(everything)), query.page, len(everything))


async def get_inventory(context: RequestContext) -> object:
    """Returns the Inventory's state, and one page each of its groups and its hosts."""
    query, viewer = context.parse_query(InventoryQuery), context.viewer
    await viewer.require("get", Inventory.plural, context.name)
    if not (found := await context.cluster.find(Inventory, viewer.namespace, context.name)):
        raise MissingError(f"there is no Inventory '{context.name}' in the namespace '{viewer.namespace}'")
    shown = build_row(found).shown | {"message": found.state[1], "templates": await _find_templates(context, found)}
    if not found.status.log:
        return shown
    try:
        index = await context.cluster.host_indexes.get(viewer, found)
    except ApiError as error:
        # Without the operator, the screen still shows everything that Kubernetes knows.
        return shown | {"listError": context.cluster.explain(error)}
    return shown | index.describe_state() | await _build_pages(context, index, query)


async def _build_pages(context: RequestContext, index: HostIndex, query: InventoryQuery) -> Body:
    hosts = paginate(index.find_hosts(query.search, query.group), query.page, len(index.listed.hosts))
    results = await _find_last_results(context, hosts["rows"])

    def describe(host: str) -> Body:
        groups, result = index.groups_by_host[host], (results or {}).get(host)
        shown = {"host": host, "groups": groups[:MAX_GROUPS_OF_HOST], "moreGroups": len(groups[MAX_GROUPS_OF_HOST:])}
        return shown | pick_fields(dict(result or {}), *RESULT_FIELDS)

    return {
        "hosts": hosts | {"rows": [*map(describe, hosts["rows"])]},
        "groups": paginate(index.find_groups(query.group_search), query.group_page, len(index.listed.groups)),
        "hasResults": results is not None,
    }


async def _find_last_results(context: RequestContext, hosts: list[str]) -> dict[str, HostEntry] | None:
    """Returns None if the user may not read the archive, or if it does not answer in time."""

    async def load() -> dict[str, HostEntry]:
        archive = await Archive.find(context.viewer)
        return {one["host"]: one for one in await archive.named_hosts(hosts)} if archive else {}

    if await context.viewer.may("get", History.plural, NAME):
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(RESULTS_TIMEOUT_SECONDS):
                return await context.cached_for_user(RESULTS_CACHE_SECONDS, ("results", *hosts), load)
    return None


async def _find_templates(context: RequestContext, inventory: Inventory) -> list[str] | None:
    """Returns the Templates that name or offer the Inventory, or None if the user may not list Templates."""
    if not await context.viewer.may("list", Template.plural):
        return None
    rows = await context.cluster.rows_in(Template, inventory.namespace)
    return sorted(row.shown["name"] for row in rows if inventory.name in row.inventories)


async def refresh_inventory(context: RequestContext) -> None:
    found = await context.get_current(Inventory)
    await context.cluster.host_indexes.refresh(context.viewer, found)
    await context.record_change("refreshed", found)
