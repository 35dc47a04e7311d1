"""Asks the operator to create a Job or a Launch, which the console's account may not, and waits for the answer."""

import asyncio
import time

from troupe_core.api.cronjob import CronJob
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body
from troupe_core.api.run_request import LAPSE_SECONDS, RunRequest, answer_to, is_open
from troupe_core.kube.client import Kube
from troupe_core.runtime.errors import DeclinedError
from troupe_web.visit import Visit

OPERATOR_SECONDS = 30
LOOK_AGAIN_SECONDS = 0.3


async def ask_operator(
    visit: Visit, kube: Kube, found: CronJob | Job, annotation: str, kind: type[Job | Launch]
) -> Body:
    """Returns what a link to the new one needs. The caller has checked the user's rights."""
    earlier = found.run_request
    if earlier and is_open(found, earlier, found.name_for(earlier)):
        raise DeclinedError(f"{earlier.by} has just asked for a run of it, which is about to start")
    # The time is part of the new name, so two requests in one second must differ.
    at = max(int(time.time()), earlier.at + 1 if earlier and not earlier.has_lapsed else 0)
    request = RunRequest(annotation, at, await visit.viewer.me())
    notes: Body = {earlier.annotation: None} if earlier else {}
    if not await kube.patch(found.body, {"metadata": {"annotations": notes | {annotation: request.value_for(found)}}}):
        raise DeclinedError(f"the {found.kind} has just changed, and nothing was started; try again")
    await visit.note("asked for a run of", found)
    name, deadline = found.name_for(request), time.monotonic() + OPERATOR_SECONDS
    while True:
        latest = await kube.find(type(found), found.namespace, found.name)
        answer = latest and answer_to(latest, name)
        child = await visit.cluster.kube.find(kind, found.namespace, name)
        if child or (answer and answer.state == "Created"):
            return {"plural": kind.plural, "namespace": found.namespace, "name": name, "uid": child and child.uid}
        if answer and answer.state == "Refused":
            raise DeclinedError(f"nothing was started: {answer.message}")
        if time.monotonic() > deadline:
            if answer or not latest or latest.run_request != request:
                raise DeclinedError(f"it has not started yet, but may within {LAPSE_SECONDS} seconds, as '{name}'")
            if await kube.patch(latest.body, {"metadata": {"annotations": {annotation: None}}}):
                raise DeclinedError(
                    "Troupe's operator does not answer, so the request was withdrawn and nothing will run"
                )
        await asyncio.sleep(LOOK_AGAIN_SECONDS)
