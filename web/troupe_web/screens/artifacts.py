"""API handlers that list a Job's artifacts, the files that its playbook has left, and relay one to the browser.

A playbook chooses a file's name and content. So a file is always sent as a download of unknown type, and a browser
never shows it as a page that could act with the user's sign-in.
"""

import posixpath
from urllib.parse import quote

from aiohttp import web

from troupe_core.client import artifacts
from troupe_core.kube.client import ApiError
from troupe_core.protocol.link import Tally
from troupe_core.protocol.log_pages import Artifact
from troupe_core.runtime.errors import DeclinedError, MissingError
from troupe_web.context import RequestContext
from troupe_web.screens.output import OutputQuery, authorize_source


class DownloadQuery(OutputQuery):
    number: Tally
    """The artifact's number within its Job."""


async def list_artifacts(context: RequestContext) -> object:
    source = await authorize_source(context, context.parse_query(OutputQuery))
    return {"artifacts": await artifacts.list_artifacts(context.viewer, source)}


async def download_artifact(context: RequestContext) -> web.StreamResponse:
    source = await authorize_source(context, query := context.parse_query(DownloadQuery))
    listed = await artifacts.list_artifacts(context.viewer, source)
    if not (artifact := next((one for one in listed if one["number"] == query.number), None)):
        raise MissingError("there is no such artifact")
    pages = artifacts.ContentReader(context.viewer, source, [artifact]).read(artifact)
    # The first page is read before the response begins, so that an error can still get a status of its own.
    first_page = await anext(pages, b"")
    response = web.StreamResponse(headers=_download_headers(artifact))
    try:
        await response.prepare(context.request)
        await response.write(first_page)
        async for page in pages:
            await response.write(page)
    except (ApiError, DeclinedError, ConnectionError):
        # The connection ends before the promised length, so the browser reports a failed download.
        response.force_close()
    return response


def _download_headers(artifact: Artifact) -> dict[str, str]:
    name = quote(posixpath.basename(artifact["path"]), safe="")
    return {
        "Content-Type": "application/octet-stream",
        "Content-Disposition": f"attachment; filename*=UTF-8''{name}",
        "Content-Length": str(artifact["size"]),
    }
