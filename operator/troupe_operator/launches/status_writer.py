"""Copies a Launch's progress from the database into its status, posts its Events, and deletes it after its TTL."""

from troupe_core.api.launch import Launch, LaunchStatus
from troupe_core.api.states import FINAL_PHASES, Reason
from troupe_core.database import launches
from troupe_core.database.recovery import merge_launch_progress
from troupe_operator.control.conditions import conditions, conditions_for_phase, post_event
from troupe_operator.control.context import Component
from troupe_operator.jobs import expiry
from troupe_operator.jobs.resource_writes import annotate_with_uid, write_first_accepted_status
from troupe_operator.jobs.status_writer import AT_ONCE

NORMAL_EVENT_REASONS = (
    Reason.REFRESHING,
    Reason.SUCCEEDED,
    Reason.APPROVED,
    Reason.WAITING_FOR_APPROVAL,
    Reason.RECORDING_INPUTS,
    Reason.PREVIEWING,
    Reason.WAITING_FOR_LOCK,
)
LONG_STEP_FIELDS = ("message", "description", "playbook", "repository_url", "parameters", "left_out_hosts")


class LaunchStatusWriter(Component):
    """Keeps the status of each Launch equal to the progress that the reconciler has stored."""

    async def report(self, key: str) -> float | None:
        """Updates one Launch's status.

        Returns the seconds after which to do that again, or None if there is no need.
        """
        if (launch := await self.stores[Launch].get(key)) is None:
            return None
        if launch.is_final and launch.shows_log_keys:
            # Parsing the status has removed the keys that an early release wrote, so writing it back is enough.
            await self.stores[Launch].set_status(launch, launch.status)
            return AT_ONCE
        if launch.is_final:
            return await expiry.reconcile_finished(self.kube, launch, is_needed=lambda: False)
        if (row := await launches.load_view(self.db, launch.uid)) is None or row.progress is None:
            return None
        if await annotate_with_uid(self.stores[Launch], launch):
            return AT_ONCE
        # `database/recovery.py` explains the merge. The status of a copy is ignored, as it belongs to the original.
        new = row.progress if launch.is_copy and not row.plan else merge_launch_progress(row.progress, launch.status)
        new.conditions = conditions(
            launch.status, conditions_for_phase(new.phase), new.reason or "", new.message or "", row.now
        )
        if not await write_first_accepted_status(self.stores[Launch], launch, [new], _without_long_fields(new)):
            return AT_ONCE
        deserves_event = new.phase in FINAL_PHASES or new.reason == Reason.WAITING_FOR_APPROVAL or not new.steps
        if deserves_event and new.message != launch.status.message:
            is_normal = new.reason in NORMAL_EVENT_REASONS
            await post_event(self.kube, launch, new.reason or "", new.message or "", warning=not is_normal)
        return None


def _without_long_fields(status: LaunchStatus) -> LaunchStatus:
    """Returns the status to write if the API server refuses the whole one as too large."""
    steps = [step.model_copy(update=dict.fromkeys(LONG_STEP_FIELDS)) for step in status.steps or []]
    for step in steps:
        step.inputs = step.inputs and step.inputs.model_copy(update={"hosts": None})
        step.approval = step.approval and step.approval.model_copy(update={"outputs": None, "withheld_outputs": None})
    return status.model_copy(update={"outputs": None, "steps": steps or None, "truncated": ["outputs"]})
