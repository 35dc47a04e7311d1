"""Writes to Launches: their status and Events, and their deletion when the TTL has passed."""

from dataclasses import dataclass

from troupe_core.api.launch import Launch, LaunchStatus
from troupe_core.api.states import FINAL_PHASES, Reason
from troupe_core.database import launches
from troupe_core.database.connection import Database
from troupe_core.kube.client import Kube
from troupe_operator.control.conditions import conditions, holding_in, post_event
from troupe_operator.control.store import Store
from troupe_operator.jobs import expiry
from troupe_operator.jobs.reporting import AT_ONCE
from troupe_operator.jobs.resource_writes import annotate_with_uid, write_first_accepted_status
from troupe_operator.launches.recovery import caught_up

USUAL = (
    Reason.SUCCEEDED,
    Reason.APPROVED,
    Reason.WAITING_FOR_APPROVAL,
    Reason.RECORDING_INPUTS,
    Reason.PREVIEWING,
    Reason.WAITING_FOR_LOCK,
)
WORDY = ("message", "description", "playbook", "repository_url", "parameters", "left_out_hosts")


@dataclass(frozen=True)
class LaunchStatusWriter:
    db: Database
    kube: Kube
    store: Store[Launch]

    async def report(self, key: str) -> float | None:
        if (launch := await self.store.get(key)) is None:
            return None
        if launch.is_final and launch.shows_log_keys:
            await self.store.set_status(launch, launch.status)
            return AT_ONCE
        if launch.is_final:
            return await expiry.tend(self.kube, launch, is_needed=lambda: False)
        if (row := await launches.view(self.db, launch.uid)) is None or row.progress is None:
            return None
        if await annotate_with_uid(self.store, launch):
            return AT_ONCE
        # A ledger that was set back must not take from status what it is the only witness of.
        new = row.progress if launch.is_copy and not row.plan else caught_up(row.progress, launch.status)
        new.conditions = conditions(launch.status, holding_in(new.phase), new.reason or "", new.message or "", row.now)
        if not await write_first_accepted_status(self.store, launch, [new], _without_long_fields(new)):
            return AT_ONCE
        is_news = new.phase in FINAL_PHASES or new.reason == Reason.WAITING_FOR_APPROVAL or not new.steps
        if is_news and new.message != launch.status.message:
            await post_event(self.kube, launch, new.reason or "", new.message or "", warning=new.reason not in USUAL)
        return None


def _without_long_fields(status: LaunchStatus) -> LaunchStatus:
    steps = [step.model_copy(update=dict.fromkeys(WORDY)) for step in status.steps or []]
    return status.model_copy(update={"outputs": None, "steps": steps or None, "truncated": ["outputs"]})
