"""Removes from a Launch what it has taken over from an earlier Launch that is being purged."""

from collections.abc import Container
from typing import Any

from troupe_core.api.launch import Launch, LaunchStatus
from troupe_core.api.states import FINAL_PHASES
from troupe_core.database import archives, jobs
from troupe_core.database.connection import Database
from troupe_core.kube.client import Kube
from troupe_core.launching.plan import ancestors_of
from troupe_operator.jobs import outputs

PURGED = "its Job was purged"
# The step keeps its phase, and `hasOutputs`, so that a later step fails instead of running without those outputs.
CLEARED = dict.fromkeys(("log", "parameters", "left_out_hosts", "preview")) | {"message": PURGED}


async def remove_copies(db: Database, kube: Kube, namespace: str, purged_launch: str) -> bool:
    """Returns True once no copy is left. After a change it returns False, since another writer may have undone that."""
    purged_jobs, is_clean = await archives.jobs_of_launch(db, purged_launch), True
    for row in await archives.launches_resuming(db, namespace, purged_launch):
        if not (row.progress and row.progress.steps):
            is_clean &= row.has_ended  # Otherwise it is being admitted, and its steps are about to be stored.
        elif (cleaned := await _without(db, row.progress, purged_jobs)) != row.progress:
            await archives.replace_progress(db, row, cleaned)
            is_clean = False
        launch = await kube.find(Launch, namespace, row.name)
        if launch and (cleaned := await _without(db, launch.status, purged_jobs)) != launch.status:
            await kube.set_status(launch.body, cleaned.wire())
            is_clean = False
    return is_clean


async def _without(db: Database, status: LaunchStatus, purged_jobs: Container[str]) -> LaunchStatus:
    status = status.model_copy(deep=True)
    copies = [step for step in status.steps or [] if step.uid in purged_jobs and step.message != PURGED]
    for step in copies:
        if step.message and status.message and status.message.endswith(step.message):
            status.message = status.message.removesuffix(step.message) + PURGED
            for condition in status.conditions or []:
                condition.message = status.message
        for field, value in CLEARED.items():
            setattr(step, field, value)
    for step in status.steps or []:
        # An output may have set a later step's parameter.
        if any(one.uid in purged_jobs and one.has_outputs for one in ancestors_of(step, status.steps or [])):
            step.parameters = None
    if status.phase in FINAL_PHASES and status.outputs and any(step.has_outputs for step in copies):
        own: dict[str, Any] = {}
        for uid in (step.uid for step in status.steps or [] if step.uid and step.uid not in purged_jobs):
            if job := await jobs.view(db, uid):
                own |= outputs.merged(job.outputs) or {}
        status.outputs, status.truncated = outputs.for_status(own) or None, ["outputs"]
    return status
