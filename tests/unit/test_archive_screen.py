"""Tests that the console's export is a download, needs the right to read the History, and never ends quietly early."""

import asyncio

import aiohttp
import pytest
from aiohttp.test_utils import TestClient, TestServer

from tests.support.memory_cluster import LOG
from tests.support.screens import UnwatchedCache
from troupe_core.api.history import History
from troupe_core.kube.client import ApiError
from troupe_web.app import build_app
from troupe_web.viewer import Viewer


def download(cluster, *pages):
    """Returns the status, the headers and the text of an export for which the operator gives these answers."""

    def read(_part, query):
        if isinstance(page := pages[int(query.get("page", 0))], ApiError):
            raise page
        return page

    async def authenticate(_request):
        return Viewer(cluster, "a")

    async def request():
        async with TestClient(TestServer(build_app(UnwatchedCache(cluster, ["a"], str), "", authenticate))) as client:
            response = await client.get("/api/archive/a/export")
            return response.status, response.headers, await response.text()

    cluster.put(History, "default", {"log": LOG})
    cluster.read_log_port = read
    return asyncio.run(request())


FIRST, LAST = {"rows": [{"name": "one"}], "next": {"page": 1}}, {"rows": [{"name": "two"}], "next": None}


def test_the_export_is_an_attachment_with_every_page(cluster):
    _, headers, text = download(cluster, FIRST, LAST)
    assert headers["Content-Disposition"].startswith("attachment;") and text.startswith('\ufeff"kind",')
    assert [line.split(",")[1] for line in text.splitlines()] == ['"name"', '"one"', '"two"']


def test_an_outage_is_an_error_before_the_first_page_and_breaks_the_download_after_it(cluster):
    assert download(cluster, ApiError(503, "no endpoints"))[0] == 502
    with pytest.raises(aiohttp.ClientError):
        download(cluster, FIRST, ApiError(503, "no endpoints"))


def test_the_export_needs_the_right_to_get_the_history(cluster):
    cluster.deny("get histories")
    assert download(cluster, LAST)[0] == 403
