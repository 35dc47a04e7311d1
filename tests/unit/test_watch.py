"""Tests how the shared watch loop resumes after a timeout or an error, against a scripted API server."""

import asyncio
from types import SimpleNamespace

import pytest

from troupe_core.kube import watch
from troupe_core.kube.client import ApiError


def body(version):
    return {"metadata": {"resourceVersion": version}}


async def reload():
    return body("50")


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(watch, "RETRY_SECONDS", 0)


def run_watch(*responses, **options):
    """Answers each watch request with the next list of events or errors, and then with a 403 that ends the loop.

    Returns the events that the loop yielded, and the resourceVersion that each request asked for.
    """
    remaining, events, versions = [*responses, [ApiError(403, "forbidden")]], [], []

    async def respond(_, query):
        versions.append(query["resourceVersion"])
        for item in remaining.pop(0):
            if isinstance(item, ApiError):
                raise item
            yield {"type": item[0], "object": body(item[1])}

    async def consume():
        async for event in watch.watch_changes(SimpleNamespace(watch=respond), "/jobs", {}, **options):
            events.append((event.type, event.body["metadata"]["resourceVersion"]))

    with pytest.raises(ApiError):
        asyncio.run(consume())
    return events, versions


def test_a_watch_that_times_out_resumes_after_its_last_event_or_bookmark():
    events, versions = run_watch([("MODIFIED", "2")], [("BOOKMARK", "9")], since="1", reload=reload)
    assert (events, versions) == ([("MODIFIED", "2")], ["1", "2", "9"])


@pytest.mark.parametrize("status", [0, 410, 503])
def test_the_state_is_reloaded_after_a_transient_error(status):
    events, versions = run_watch([ApiError(status, "away")], [("DELETED", "51")], since="1", reload=reload)
    assert (events, versions) == ([("RELOADED", "50"), ("DELETED", "51")], ["1", "50", "51"])


def test_a_watch_without_a_version_starts_by_loading_the_state():
    assert run_watch(reload=reload) == ([("RELOADED", "50")], ["50"])


def test_a_watch_from_the_cache_starts_over_and_any_error_ends_it():
    events, versions = run_watch([("ADDED", "7")], [ApiError(503, "away")], since=watch.FROM_CACHE)
    assert (events, versions) == ([("ADDED", "7")], ["0", "0"])
