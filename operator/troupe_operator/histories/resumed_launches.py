"""Extends the purge of a Launch to the later Launches that resumed it.

A Launch that resumes another copies the status of the steps that it does not repeat, with their messages and outputs.
A purge is meant to erase leaked text, so those copies must go too, from both the database and the resources.
"""

from collections.abc import Container
from typing import Any

from troupe_core.api.launch import Launch, LaunchStatus
from troupe_core.api.states import FINAL_PHASES
from troupe_core.database import archives, jobs
from troupe_core.database.connection import Database
from troupe_core.kube.client import Kube
from troupe_core.launching.step_graph import ancestors_of, parents_of
from troupe_operator.jobs import outputs

PURGED_MESSAGE = "its Job was purged"
# The step keeps its phase, and `hasOutputs`, so that a later step fails instead of running without those outputs.
CLEARED_FIELDS = dict.fromkeys(("log", "parameters", "left_out_hosts", "preview")) | {"message": PURGED_MESSAGE}


async def remove_copies(db: Database, kube: Kube, namespace: str, purged_launch: str) -> bool:
    """Returns True once a call finds no copy. A call that removes one returns False, since a writer may undo that."""
    purged_jobs, is_clean = await archives.list_job_uids(db, purged_launch), True
    for row in await archives.list_resuming_launches(db, namespace, purged_launch):
        if not (row.progress and row.progress.steps):
            is_clean &= row.has_ended  # A Launch that has no steps yet is about to copy them.
        elif (cleaned := await _strip_purged_steps(db, row.progress, purged_jobs)) != row.progress:
            await archives.replace_progress(db, row, cleaned)
            is_clean = False
        launch = await kube.find(Launch, namespace, row.name)
        if launch and (cleaned := await _strip_purged_steps(db, launch.status, purged_jobs)) != launch.status:
            await kube.set_status(launch.body, cleaned.wire())
            is_clean = False
    return is_clean


async def _strip_purged_steps(db: Database, status: LaunchStatus, purged_jobs: Container[str]) -> LaunchStatus:
    """Returns a copy of the status without any text that came from the purged Jobs."""
    status = status.model_copy(deep=True)
    copies = [step for step in status.steps or [] if step.uid in purged_jobs and step.message != PURGED_MESSAGE]
    for step in copies:
        # The messages of the Launch and of nested workflows quote that of the step which failed them.
        for parent in parents_of(step, status.steps or []):
            if step.message and parent.message and parent.message.endswith(step.message):
                parent.message = parent.message.removesuffix(step.message) + PURGED_MESSAGE
        if step.message and status.message and status.message.endswith(step.message):
            status.message = status.message.removesuffix(step.message) + PURGED_MESSAGE
            for condition in status.conditions or []:
                condition.message = status.message
        for field, value in CLEARED_FIELDS.items():
            setattr(step, field, value)
    for step in status.steps or []:
        # A purged step's output may have become the parameter of a later step, or have been shown to its approvers.
        subject = next(one for one in status.steps or [] if one.name == (step.pause_of or step.name))
        if any(one.uid in purged_jobs and one.has_outputs for one in ancestors_of(subject, status.steps or [])):
            step.parameters = None
            if step.approval:
                step.approval.outputs = step.approval.withheld_outputs = None
    if status.phase in FINAL_PHASES and status.outputs and any(step.has_outputs for step in copies):
        # The Launch's outputs are merged again, from the Jobs that remain.
        own: dict[str, Any] = {}
        for uid in (step.uid for step in status.steps or [] if step.uid and step.uid not in purged_jobs):
            if job := await jobs.load_view(db, uid):
                own |= outputs.merge_for_display(job.outputs) or {}
        status.outputs, status.truncated = outputs.for_status(own) or None, ["outputs"]
    return status
