"""A namespace's hosts, and all that has ended in it."""

from troupe_core.client.archive import Archive
from troupe_core.protocol.history import FAILURES_IN_A_ROW, EntryQuery, HostEntry
from troupe_web.screens.listing import PAGE_ROWS, ListQuery, page_of
from troupe_web.visit import Visit

HOSTS_SECONDS = 5


class HostsQuery(ListQuery):
    only: str = ""
    host: str | None = None


async def entries(visit: Visit) -> object:
    asked = visit.query(EntryQuery).model_dump(mode="json", exclude={"most"}, exclude_defaults=True)
    archive = await Archive.find(visit.viewer)
    found = [entry async for entry in archive.entries(asked, PAGE_ROWS + 1)] if archive else []
    return {"rows": found[:PAGE_ROWS], "hasMore": len(found) > PAGE_ROWS}


async def hosts(visit: Visit) -> object:
    asked, archive = visit.query(HostsQuery), await Archive.find(visit.viewer)
    everything = await visit.cluster.shared(HOSTS_SECONDS, archive.key, lambda: archive.hosts({})) if archive else []
    kinds: dict[str, list[HostEntry]] = {
        "failed": [one for one in everything if one["failures"]],
        "failing": [one for one in everything if one["failures"] >= FAILURES_IN_A_ROW],
        "drifted": [one for one in everything if one["drifted"]],
    }
    words = asked.search.lower().split()
    found = [
        one
        for one in kinds.get(asked.only, everything)
        if asked.host in (None, one["host"])
        and all(word in f"{one['host']} {one['system'] or ''}".lower() for word in words)
    ]
    return page_of(found, asked.page, len(everything)) | {"counts": {name: len(some) for name, some in kinds.items()}}
