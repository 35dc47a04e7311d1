"""API handlers for the Archive and Hosts screens.

The archive is the operator's record of a namespace's finished Jobs and Launches, including deleted ones, and of the
hosts that they ran on.
"""

from aiohttp import web

from troupe_core.client.archive import Archive
from troupe_core.client.history_export import export_csv
from troupe_core.kube.client import ApiError
from troupe_core.protocol.history import FAILURES_IN_A_ROW, EntryQuery, ExportQuery, HostEntry
from troupe_core.runtime.tasks import report_failure
from troupe_core.values.spreadsheets import BYTE_ORDER_MARK
from troupe_web.context import RequestContext
from troupe_web.screens.listing import PAGE_ROWS, ListQuery, paginate

HOSTS_CACHE_SECONDS = 5


class HostsQuery(ListQuery):
    only: str = ""
    """The name of a filter: `failed`, `failing` or `drifted`."""
    host: str | None = None


async def list_entries(context: RequestContext) -> object:
    """Returns one page of finished Jobs and Launches. One extra entry is read, to learn whether there are more."""
    query = context.parse_query(EntryQuery).model_dump(mode="json", exclude={"most"}, exclude_defaults=True)
    archive = await Archive.find(context.viewer)
    found = [entry async for entry in archive.entries(query | {"by_launch": True}, PAGE_ROWS + 1)] if archive else []
    return {"rows": found[:PAGE_ROWS], "hasMore": len(found) > PAGE_ROWS}


async def export(context: RequestContext) -> web.StreamResponse:
    """Sends the export for auditors as a download, page by page as the operator serves it."""
    query, archive = context.parse_query(ExportQuery).as_parameters(), await Archive.open(context.viewer)
    disposition = f'attachment; filename="troupe-history-{archive.namespace}.csv"'
    response = web.StreamResponse(
        headers={"Content-Type": "text/csv; charset=utf-8", "Content-Disposition": disposition}
    )
    try:
        async for text in export_csv([archive], query):
            if not response.prepared:
                await response.prepare(context.request)
                await response.write(BYTE_ORDER_MARK.encode())
            await response.write(text.encode())
    except ApiError as error:
        if not response.prepared:
            raise
        report_failure("an export was cut off", error)
        # Only a broken connection tells the browser that the download has failed, so that it keeps no partial file.
        if transport := context.request.transport:
            transport.abort()
    return response


async def list_hosts(context: RequestContext) -> object:
    """Returns one page of the namespace's hosts, and how many hosts each filter would show."""
    query, archive = context.parse_query(HostsQuery), await Archive.find(context.viewer)
    everything: list[HostEntry] = []
    # Users can share the cached list, because `Archive.find` has just checked that this one may read the archive.
    if archive:
        everything = await context.cluster.cached(HOSTS_CACHE_SECONDS, archive.key, lambda: archive.hosts({}))
    by_filter: dict[str, list[HostEntry]] = {
        "failed": [host for host in everything if host["failures"]],
        "failing": [host for host in everything if host["failures"] >= FAILURES_IN_A_ROW],
        "drifted": [host for host in everything if host["drifted"]],
    }
    words = query.search.lower().split()
    hosts = [host for host in by_filter.get(query.only, everything) if query.host in (None, host["host"])]
    found = [host for host in hosts if all(word in f"{host['host']} {host['system'] or ''}".lower() for word in words)]
    counts = {name: len(matches) for name, matches in by_filter.items()}
    return paginate(found, query.page, len(everything)) | {"counts": counts}
