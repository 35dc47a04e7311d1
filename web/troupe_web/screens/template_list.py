"""The API handler of the Templates screen, which lists the Templates that the user may launch, folder by folder."""

import asyncio
from collections import Counter
from functools import partial

from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body
from troupe_core.api.template import Template
from troupe_core.client import launches
from troupe_core.client.template_folders import folder_of, folder_order, is_hidden
from troupe_web.context import RequestContext
from troupe_web.rows import ListRow, build_row
from troupe_web.screens.launches import may_launch
from troupe_web.screens.listing import ListQuery, Search, paginate

ROLE_CACHE_SECONDS = 5
# In a query, this stands for the Templates without a folder. No label can have it as its value.
NO_FOLDER = "/"


class TemplatesQuery(ListQuery):
    folder: str = ""
    hidden: bool = False
    """Also list the hidden Templates."""
    favourites: str = ""
    """Templates as `namespace/name`, separated by commas. The browser keeps this list and the next one."""
    recent: str = ""


async def _launchable_rows(context: RequestContext, namespace: str) -> list[ListRow]:
    """Returns the list rows of the Templates that the user may launch in one namespace."""
    viewer = context.viewer.in_namespace(namespace)
    if not await viewer.may("create", Launch.plural):
        return []
    if viewer.is_console_user or await viewer.may("list", Template.plural):
        rows = await context.cluster.rows_in(Template, namespace)
    else:
        # Under `troupe ui` the server has only the user's credentials. If those cannot list Templates, the Templates
        # that the user's roles name are read one by one.
        load = partial(launches.find_templates_named_in_roles, viewer)
        rows = [*map(build_row, await context.cached_for_user(ROLE_CACHE_SECONDS, ("named", namespace), load))]
    if await may_launch(viewer, ""):
        return rows
    allowed = await asyncio.gather(*(may_launch(viewer, row.shown["name"]) for row in rows))
    return [row for row, is_allowed in zip(rows, allowed, strict=True) if is_allowed]


def _row_json(row: ListRow) -> Body:
    return row.shown | {"folder": folder_of(row.labels), "isHidden": is_hidden(row.labels)}


def _find_marked(rows: list[ListRow], keys: str) -> list[Body]:
    """Returns the rows that the keys name, in that order. One that is gone, or no longer launchable, is left out."""
    by_key = {f"{row.shown['namespace']}/{row.shown['name']}": row for row in rows} if keys else {}
    return [by_key[key].shown for key in dict.fromkeys(keys.split(",")) if key in by_key]


async def list_templates(context: RequestContext) -> object:
    query = context.parse_query(TemplatesQuery)
    offered = [row for ns in await context.selected_namespaces() for row in await _launchable_rows(context, ns)]
    matching = [*map(_row_json, Search(query.search).filter(offered))]
    matching.sort(key=lambda row: (folder_order(row["folder"]), row["name"], row["namespace"]))
    folders = Counter(row["folder"] for row in matching if query.hidden or not row["isHidden"])
    inside = [row for row in matching if query.folder in ("", row["folder"] or NO_FOLDER)]
    listed = [row for row in inside if query.hidden or not row["isHidden"]]
    marked = [] if query.search or query.folder else offered
    return paginate(listed, query.page, len(offered)) | {
        "folders": [{"name": name, "total": total} for name, total in folders.items()],
        "hidden": sum(row["isHidden"] for row in inside),
        "favourites": sorted(_find_marked(marked, query.favourites), key=lambda row: row["name"]),
        "recent": _find_marked(marked, query.recent),
    }
