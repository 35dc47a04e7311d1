"""Checks the values of a launch call, and creates its Launch.

Clients have no way to say that a call is a repeat, and some repeat a call after a status such as 502 or 503. So every
step that may fail in that way comes before the Launch is sent to the API server.
"""

import asyncio
import contextlib

from troupe_core.api.launch import Launch
from troupe_core.api.template import Template
from troupe_core.client import launches
from troupe_core.client.session import Session
from troupe_core.kube.client import ApiError
from troupe_core.launching import parameters
from troupe_core.runtime.errors import PermanentError
from troupe_core.runtime.tasks import log
from troupe_web.console.awx_api import job_ids
from troupe_web.console.awx_api.backend import Backend
from troupe_web.console.awx_api.catalog import Entry
from troupe_web.console.awx_api.errors import RefusalError
from troupe_web.console.awx_api.launch_store import API_LABELS, ApiLaunch

# After this time the Launch is deleted, and its job is read from the archive.
KEEP_SECONDS = 7 * 86400


@parameters.pattern_budget()
def _check_values(template: Template, values: parameters.Values) -> None:
    try:
        parameters.check_values(template.parameters, values, template.found_choices)
    except PermanentError as error:
        raise RefusalError(400, str(error), variables_needed_to_start=[str(error)]) from None


def require_launchable(template: Template) -> None:
    if not template.is_launchable:
        raise RefusalError(400, f"the Template '{template.name}' cannot be launched: {template.state[1]}")


async def create_launch(
    backend: Backend, session: Session, entry: Entry[Template], values: parameters.Values
) -> ApiLaunch:
    """Creates the Launch in the name of the session's user. The caller must have checked their right to launch."""
    require_launchable(template := entry.resource)
    await asyncio.to_thread(_check_values, template, values)
    highest = max((row.id for row in await backend.launches.rows()), default=1)
    job_id = await backend.job_ids.reserve(at_least=job_ids.id_after(highest), is_workflow=entry.is_workflow)
    name = job_ids.launch_name(job_id)
    manifest = await launches.new_launch(session, template, values, name, ttlSecondsAfterFinished=KEEP_SECONDS)
    manifest["metadata"]["labels"] = API_LABELS
    try:
        created = Launch(await session.create(manifest))
    except ApiError as error:
        if error.is_permanent or 400 <= error.status < 500:
            raise
        created = await _find_after_lost_answer(session, template.namespace, job_id)
    log.info("%s made the Launch %s through AWX's API", created.spec.by, created.key)
    return ApiLaunch(created)


async def _find_after_lost_answer(session: Session, namespace: str, job_id: int) -> Launch:
    """Returns the Launch if it was created after all. If not, it still may be, so the status must invite no retry."""
    with contextlib.suppress(ApiError):
        if found := await session.kube.find(Launch, namespace, job_ids.launch_name(job_id)):
            return found
    unknown = f"the cluster has not confirmed the launch, which may still run as the job {job_id}"
    raise RefusalError(409, f"{unknown}; look for that job before you launch again", id=job_id)
