"""Carries out a user's request to create a Job or a Launch, at most once, and answers it in status."""

from collections.abc import Awaitable, Callable

from troupe_core.api.cronjob import CronJob
from troupe_core.api.job import Job
from troupe_core.api.resource import Body
from troupe_core.api.run_request import RunAnswer, answer_to
from troupe_core.kube.client import ApiError, Kube
from troupe_core.runtime.errors import DeclinedError, ErrorWithReason


async def carry_out(
    kube: Kube, asked_of: CronJob | Job, name: str, obstacle: str | None, create: Callable[[], Awaitable[object]]
) -> None:
    """The caller must look at the object again afterwards, since a write may have met a conflict.

    The decision is written first, and only if the object is unchanged. So operators cannot decide differently, and a
    request that has been withdrawn does not run. `create` must do nothing if it has succeeded before.
    """

    async def write(seen: Body, answer: RunAnswer) -> Body | None:
        return await kube.set_status(seen, seen.get("status", {}) | {"runRequest": answer.wire()})

    seen: Body | None = asked_of.body
    if not answer_to(asked_of, name):
        seen = await write(
            asked_of.body, RunAnswer(name=name, state="Refused" if obstacle else "Accepted", message=obstacle)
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
        if not (error.is_lasting or error.status == 403):
            raise
        refusal = f"the API server refused it: {error}"
    await write(seen, RunAnswer(name=name, state="Refused" if refusal else "Created", message=refusal))
