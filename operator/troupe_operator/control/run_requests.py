"""Answers a request to run a CronJob now, or to rerun a Job, and creates the new Job or Launch at most once.

The console makes such a request by annotating the CronJob or Job. The answer goes into its `status.runRequest`.
"""

from collections.abc import Awaitable, Callable

from troupe_core.api.cronjob import CronJob
from troupe_core.api.job import Job
from troupe_core.api.resource import Body
from troupe_core.api.run_request import RunAnswer, find_answer
from troupe_core.kube.client import ApiError, Kube
from troupe_core.runtime.errors import DeclinedError, ErrorWithReason


async def answer_run_request(
    kube: Kube, resource: CronJob | Job, name: str, obstacle: str | None, create: Callable[[], Awaitable[object]]
) -> None:
    """Refuses the request if there is an `obstacle`. Otherwise it calls `create` for the Job or Launch `name`.

    The decision is written to status first, and only if the resource is unchanged. That way two operators cannot decide
    differently, and a request that has been withdrawn does not run. After a crash `create` is called again, so it must
    do nothing if it has succeeded before.

    A write that meets a conflict is dropped, so the caller must reconcile the resource again afterwards.
    """

    async def write_answer(seen: Body, answer: RunAnswer) -> Body | None:
        return await kube.set_status(seen, seen.get("status", {}) | {"runRequest": answer.wire()})

    seen: Body | None = resource.body
    if not find_answer(resource, name):
        seen = await write_answer(
            resource.body, RunAnswer(name=name, state="Refused" if obstacle else "Accepted", message=obstacle)
        )
        if obstacle:
            return
    if seen is None:
        return
    refusal = None
    try:
        await create()
    except (DeclinedError, ErrorWithReason) as error:
        refusal = str(error)
    except ApiError as error:
        if not (error.is_permanent or error.status == 403):
            raise
        refusal = f"the API server refused it: {error}"
    await write_answer(seen, RunAnswer(name=name, state="Refused" if refusal else "Created", message=refusal))
