"""Reads a Job's output from the operator: through the API server's Service proxy, or at TROUPE_URL."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple, cast

import aiohttp

from troupe_core import LOG_KEY_HEADER
from troupe_core.api.job import Job, LogAccess
from troupe_core.api.launch import Launch, StepStatus
from troupe_core.api.resource import Body
from troupe_core.client.session import RETRY_SECONDS, Session, is_passing
from troupe_core.kube.client import ApiError, path
from troupe_core.protocol.pages import EventPage, HostRow, LoggedEvent
from troupe_core.runtime.errors import DeclinedError

WAIT_SECONDS = 20


class StepLog(NamedTuple):
    """What a Launch tells of one of its Jobs, for those who may not read Jobs."""

    name: str
    uid: str
    log: LogAccess
    step: str
    is_preview: bool
    sliced: bool
    label: str | None
    """For each of its lines."""


Source = Job | StepLog


def logs_of(launch: Launch, step: StepStatus) -> list[StepLog]:
    found = []
    for shown in (step.preview, step):
        if shown and shown.job and shown.uid and shown.log:
            is_preview = shown is not step
            label = " ".join([step.name] * (len(launch.steps) > 1) + ["preview"] * is_preview) or None
            found.append(StepLog(shown.job, shown.uid, shown.log, step.name, is_preview, bool(step.sliced), label))
    return found


async def _read(session: Session, job: Source, part: str, query: Body) -> Body:
    if not job.log:
        raise DeclinedError(f"no operator has seen the Job '{job.name}' yet; try troupe doctor")
    return await ask(session, job.log, ("jobs", job.uid, part), query)


async def event_page(session: Session, job: Source, query: Body) -> EventPage:
    return cast(EventPage, await _read(session, job, "events", query))


async def ask(session: Session, access: LogAccess, below: tuple[str, ...], query: Body) -> Body:
    headers = {LOG_KEY_HEADER: access.key}
    query = {name: str(value) for name, value in query.items() if value is not None}
    timeout = float(query.get("wait", WAIT_SECONDS)) + 15
    if not (url := os.environ.get("TROUPE_URL")):
        where = path("services", access.namespace, f"{access.service}:logs", "proxy", *below)
        try:
            return await session.kube.call("GET", where, query=query, headers=headers, timeout=timeout)
        except ApiError as error:
            raise ApiError(error.status, f"cannot read the output through the operator's Service: {error}") from None
    try:
        limit = aiohttp.ClientTimeout(total=timeout)
        address = "/".join((url.rstrip("/"), *below))
        async with aiohttp.request("GET", address, params=query, headers=headers, timeout=limit) as response:
            if not response.ok:
                raise ApiError(response.status, await response.text())
            answer: Body = await response.json()
            return answer
    except (aiohttp.ClientError, OSError) as error:
        raise ApiError(0, f"cannot reach the operator at {url} (TROUPE_URL): {str(error) or 'timed out'}") from None


async def events(
    session: Session, job: Source, query: Body, *, follow: bool, on_outage: Callable[[str], None]
) -> AsyncIterator[list[LoggedEvent]]:
    """Pages of events. It resumes by event number, so an outage leaves neither a gap nor a repeat."""
    end = None
    interrupted = False
    while True:
        try:
            page = await event_page(session, job, query | {"wait": WAIT_SECONDS if follow else None})
        except ApiError as error:
            if not follow or not is_passing(error):
                raise
            if not interrupted:
                on_outage(f"{error}; trying again")
            interrupted = True
            await asyncio.sleep(RETRY_SECONDS)
            continue
        interrupted = False
        yield page["events"]
        query = query | {"after": page["next"], "tail": None}
        end = page["last"] if follow or end is None else end
        if page["next"] >= end and (page["final"] or not follow):
            return


async def hosts(session: Session, job: Source) -> list[HostRow]:
    found: list[HostRow] = []
    while page := (await _read(session, job, "hosts", {"after_host": found[-1]["host"] if found else ""}))["hosts"]:
        found += page
    return found


async def last_lines(session: Session, job: Source, query: Body) -> tuple[list[LoggedEvent], Body]:
    """Exactly the last `tail` lines, and the query that goes on after them."""
    page = await event_page(session, job, query)
    found, end = page["events"], page["last"]
    while page["next"] < end:
        page = await event_page(session, job, query | {"after": page["next"], "tail": None})
        found += page["events"]
    surplus = sum(event["stdout"].count("\n") for event in found) - query["tail"]
    while surplus > 0:
        lines = found[0]["stdout"].split("\n", surplus)
        surplus -= len(lines) - 1
        found[0]["stdout"] = lines[-1]
        if surplus or not lines[-1]:
            del found[0]
    return found, query | {"after": page["next"], "tail": None}
