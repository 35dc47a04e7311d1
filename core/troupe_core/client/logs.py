"""Reads a Job's output and host results from the operator's log port.

There are two ways to be let in. Whoever may read a Job finds a key in its status. Users of a Launch often may not read
its Jobs, so they make a claim instead: they prove a right on the Launch's Template (see `log_tokens`). The full output
of a preview, which is the check-mode run before an approval, always takes a claim of the right to approve.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple, cast

from troupe_core import LOG_KEY_HEADER, PREVIEW_LABEL
from troupe_core.api.job import Job, LogAccess
from troupe_core.api.launch import Launch, StepStatus
from troupe_core.api.log_request import LogRequestSpec
from troupe_core.api.resource import Body
from troupe_core.api.template import Template
from troupe_core.client import log_port, step_tree
from troupe_core.client.session import Session
from troupe_core.kube.client import ApiError
from troupe_core.kube.watch import RETRY_SECONDS
from troupe_core.protocol.log_pages import EventPage, HostRow, LoggedEvent
from troupe_core.runtime.errors import DeclinedError


class StepLog(NamedTuple):
    """What a Launch's status says about one of its Jobs. That is enough to read the output without the Job."""

    name: str
    uid: str
    log: LogAccess
    step: str
    is_preview: bool
    sliced: bool
    label: str | None
    """The prefix for this Job's lines when they are shown among those of the Launch's other Jobs."""
    claim: LogRequestSpec
    """The rights that a user needs to read the full output."""


class AuthorizedLog(NamedTuple):
    """Where a Job's output is, and how one particular user is to read it."""

    uid: str
    log: LogAccess
    claim: LogRequestSpec | None
    """The rights that the user will claim, or None if they read with the key from the Job's status."""


LogSource = Job | StepLog


def step_logs(launch: Launch, step: StepStatus) -> list[StepLog]:
    """Returns the output of a step's preview and then of its Job, as far as those exist."""
    found = []
    for shown in (step.preview, step):
        if shown and shown.job and shown.uid and shown.log:
            is_preview, sliced = shown is not step, bool(step.sliced)
            label = " ".join([step.name] * step_tree.has_several_steps(launch) + ["preview"] * is_preview) or None
            claim = LogRequestSpec(
                launch_namespace=launch.namespace,
                template=launch.body["spec"]["templateRef"]["name"],
                previews_of=step.template if is_preview else None,
            )
            found.append(StepLog(shown.job, shown.uid, shown.log, step.name, is_preview, sliced, label, claim))
    return found


async def authorize(session: Session, source: LogSource | AuthorizedLog) -> AuthorizedLog:
    """Chooses the widest claim that the admission policy would allow the user.

    The console (the web page) makes its LogRequests with its own account, so for its users this is the only
    check of their rights.
    """
    if isinstance(source, AuthorizedLog):
        return source
    if not source.log:
        raise DeclinedError(f"the Job '{source.name}' is waiting for Troupe to pick it up; try troupe doctor")
    if isinstance(source, Job):
        claim = await _claim_for_preview(session, source, source.log)
        return AuthorizedLog(source.uid, source.log, claim if claim and await _may_approve(session, claim) else None)
    if await _may_approve(session, source.claim):
        return AuthorizedLog(source.uid, source.log, source.claim)
    template = source.claim.template
    for verb in ("get", "approve"):
        if await session.in_namespace(source.claim.launch_namespace).may(verb, Template.plural, template):
            return AuthorizedLog(source.uid, source.log, source.claim.model_copy(update={"previews_of": None}))
    needed = f"get or approve on the Template {template}"
    raise ApiError(403, f"you may not read the output of this Launch: it takes {needed}")


async def _claim_for_preview(session: Session, job: Job, log: LogAccess) -> LogRequestSpec | None:
    """Asks the operator which claim a preview's full output needs. Returns None if the Job is no preview.

    The Job does not name its Launch's Template, and the Launch may have been deleted.
    """
    if PREVIEW_LABEL not in job.metadata.labels:
        return None
    found = (await get_with_key(session, log, ("jobs", job.uid, "claim"), {}))["claim"]
    # The answer comes from whichever Service the status names, so it must not choose where rights are checked.
    return LogRequestSpec.model_validate(found | {"launchNamespace": job.namespace}) if found else None


async def _may_approve(session: Session, claim: LogRequestSpec) -> bool:
    if not claim.previews_of:
        return False
    in_namespace = session.in_namespace(claim.launch_namespace)
    templates = {claim.template, claim.previews_of}
    return all([await in_namespace.may("approve", Template.plural, name) for name in templates])


async def read_part(session: Session, job: AuthorizedLog, part: str, query: Body) -> Body:
    """Calls one of a Job's endpoints on the log port, such as `events`."""
    if job.claim:
        return await session.log_tokens.read(job.log, job.claim, ("jobs", job.uid, part), query)
    return await get_with_key(session, job.log, ("jobs", job.uid, part), query)


async def event_page(session: Session, job: AuthorizedLog, query: Body) -> EventPage:
    return cast(EventPage, await read_part(session, job, "events", query))


async def get_with_key(session: Session, access: LogAccess, subpath: tuple[str, ...], query: Body) -> Body:
    """Calls the log port with the key from a Job's or a History's status."""
    return await log_port.call(session.kube, access, subpath, query, {LOG_KEY_HEADER: access.key})


async def events(
    session: Session, job: LogSource | AuthorizedLog, query: Body, *, follow: bool, on_outage: Callable[[str], None]
) -> AsyncIterator[list[LoggedEvent]]:
    """Yields the output as pages of Ansible events: what there is now or, with `follow`, all until the Job ends.

    When following, this retries during an outage and calls `on_outage` once. It resumes by event number, so nothing is
    lost or repeated.
    """
    end = None
    interrupted = False
    while True:
        try:
            job = await authorize(session, job)
            page = await event_page(session, job, query | {"wait": log_port.WAIT_SECONDS if follow else None})
        except ApiError as error:
            if not follow or not error.is_transient:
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


async def hosts(session: Session, source: LogSource | AuthorizedLog) -> list[HostRow]:
    """Returns the result of every host of the Job."""
    job = await authorize(session, source)
    found: list[HostRow] = []
    while page := (await read_part(session, job, "hosts", {"after_host": found[-1]["host"] if found else ""}))["hosts"]:
        found += page
    return found


async def last_lines(session: Session, source: LogSource, query: Body) -> tuple[list[LoggedEvent], Body]:
    """Returns events with exactly the last `query["tail"]` lines, and the query for the output that follows them.

    The operator sends whole events, so the surplus lines at the start are cut off here.
    """
    job = await authorize(session, source)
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
