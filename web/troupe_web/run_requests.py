"""Asks the operator to run a CronJob now or to rerun a Job, and waits for its answer.

The console's account may not create Jobs, since that would let it run any playbook. So the request is an annotation on
the CronJob or Job. The operator creates the new Job or Launch, and answers in the status of the annotated one.
"""

import asyncio
import time

from troupe_core.api.cronjob import CronJob
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body
from troupe_core.api.run_request import EXPIRY_SECONDS, RunRequest, find_answer, is_open
from troupe_core.kube.client import Kube
from troupe_core.runtime.errors import DeclinedError
from troupe_web.context import RequestContext

OPERATOR_TIMEOUT_SECONDS = 30
POLL_SECONDS = 0.3


async def request_run(
    context: RequestContext, kube: Kube, source: CronJob | Job, annotation: str, kind: type[Job | Launch]
) -> Body:
    """Annotates `source`, and returns the fields with which the page links to the new resource of this `kind`.

    `kube` is the client that writes the annotation. Either it or the caller must check the user's permissions.
    """
    earlier = source.run_request
    if earlier and is_open(source, earlier, source.name_for(earlier)):
        raise DeclinedError(f"{earlier.by} has just asked for a run of it, which is about to start")
    # The new resource's name is derived from this time, so two requests within one second must get different times.
    at = max(int(time.time()), earlier.at + 1 if earlier and not earlier.has_expired else 0)
    request = RunRequest(annotation, at, await context.viewer.get_username())
    annotations = ({earlier.annotation: None} if earlier else {}) | {annotation: request.value_for(source)}
    if not await kube.patch(source.body, {"metadata": {"annotations": annotations}}):
        raise DeclinedError(f"the {source.kind} has just changed, and nothing was started; try again")
    await context.record_change("asked for a run of", source)
    name, deadline = source.name_for(request), time.monotonic() + OPERATOR_TIMEOUT_SECONDS
    while True:
        latest = await kube.find(type(source), source.namespace, source.name)
        answer = latest and find_answer(latest, name)
        child = await context.cluster.kube.find(kind, source.namespace, name)
        if child or (answer and answer.state == "Created"):
            return {"plural": kind.plural, "namespace": source.namespace, "name": name, "uid": child and child.uid}
        if answer and answer.state == "Refused":
            raise DeclinedError(f"nothing was started: {answer.message}")
        if time.monotonic() > deadline:
            # Only a request that the operator has not accepted, and that is still in place, can be withdrawn.
            if answer or not latest or latest.run_request != request:
                raise DeclinedError(f"it has not started yet, but may within {EXPIRY_SECONDS} seconds, as '{name}'")
            if await kube.patch(latest.body, {"metadata": {"annotations": {annotation: None}}}):
                raise DeclinedError(
                    "Troupe's operator does not answer, so the request was withdrawn and nothing will run"
                )
        await asyncio.sleep(POLL_SECONDS)
