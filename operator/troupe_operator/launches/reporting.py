"""Writes to Launches: their status and Events, and their deletion when the TTL has passed."""

from dataclasses import dataclass

from troupe_core import UID_ANNOTATION
from troupe_core.api.launch import Launch, LaunchStatus
from troupe_core.api.states import FINAL_PHASES, Reason
from troupe_core.database import launches
from troupe_core.database.connection import Database
from troupe_core.kube.client import Kube
from troupe_operator.control.conditions import conditions, holding_in, post_event
from troupe_operator.control.store import Store
from troupe_operator.jobs import expiry
from troupe_operator.jobs.reporting import AT_ONCE, unless_refused
from troupe_operator.launches.recovery import caught_up

USUAL = (
    Reason.SUCCEEDED,
    Reason.APPROVED,
    Reason.WAITING_FOR_APPROVAL,
    Reason.RECORDING_INPUTS,
    Reason.PREVIEWING,
    Reason.WAITING_FOR_LOCK,
)
WORDY = ("message", "description", "playbook", "parameters", "left_out_hosts")


@dataclass(frozen=True)
class Reporting:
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
        # Before the status, as for a Job: a copy in a backup must show whose it is.
        if UID_ANNOTATION not in launch.metadata.annotations:
            with unless_refused():
                await self.store.patch(launch, {"metadata": {"annotations": {UID_ANNOTATION: launch.uid}}})
                return AT_ONCE
        # A ledger that was set back must not take from status what it is the only witness of.
        new = row.progress if launch.is_copy and not row.plan else caught_up(row.progress, launch.status)
        new.conditions = conditions(launch.status, holding_in(new.phase), new.reason or "", new.message or "", row.now)
        if not await self._write(launch, new):
            return AT_ONCE
        is_news = new.phase in FINAL_PHASES or new.reason == Reason.WAITING_FOR_APPROVAL or not new.steps
        if is_news and new.message != launch.status.message:
            await post_event(self.kube, launch, new.reason or "", new.message or "", warning=new.reason not in USUAL)
        return None

    async def _write(self, launch: Launch, whole: LaunchStatus) -> Launch | None:
        with unless_refused():
            return await self.store.set_status(launch, whole)
        steps = [step.model_copy(update=dict.fromkeys(WORDY)) for step in whole.steps or []]
        less = {"outputs": None, "steps": steps or None, "truncated": ["outputs"]}
        return await self.store.set_status(launch, whole.model_copy(update=less))
