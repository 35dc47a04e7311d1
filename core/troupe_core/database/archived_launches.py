"""Reads from a Launch's row who approved and rejected its steps, for the history and its export.

Only decisions that the operator has counted are reported. It counts one only while the admission policy is in force, so
these names are always true.
"""

from collections.abc import Iterable
from typing import Any

from pydantic import Json

from troupe_core.api.launch import Decision, LaunchStatus, StepStatus
from troupe_core.api.states import Reason
from troupe_core.database.connection import Database
from troupe_core.database.rows import Row
from troupe_core.launching.step_graph import ancestors_of, parents_of


class ArchivedLaunch(Row):
    """What a Launch's row keeps of its resource. An early release may have stored neither part."""

    uid: str
    name: str
    template: str | None
    phase: str | None
    about: Json[dict[str, Any]] | None
    progress: Json[LaunchStatus] | None

    @property
    def steps(self) -> list[StepStatus]:
        """The Launch's steps, with the nested ones, and without those whose result it kept from an earlier Launch."""
        return [step for step in self._all_steps if not step.resumed_from]

    @property
    def _all_steps(self) -> list[StepStatus]:
        return (self.progress and self.progress.steps) or []

    def find_step(self, job_uid: str) -> StepStatus | None:
        """Returns the step that this Job has run or previewed."""
        return next((one for one in self.steps if job_uid in (one.uid, one.preview and one.preview.uid)), None)

    def list_decisions(self) -> list[Decision]:
        """Returns the approvals and rejections that have counted, in the order of the steps."""
        given = [Decision(**one) for one in (self.about or {}).get("spec", {}).get("decisions", [])]
        comments = {(one.step, one.by): one.comment for one in given}
        counted = []
        for step in self.steps:
            for by in (step.approval and step.approval.approved_by) or []:
                counted.append(Decision(step=step.name, by=by, approve=True, comment=comments.get((step.name, by))))
            if step.reason == Reason.REJECTED:
                counted += [one for one in given if one.step == step.name and not one.approve]
        return counted

    def list_approvers(self, job_uids: list[str]) -> list[str]:
        """Returns the users whose approvals let these Jobs run, or let their rollouts continue."""
        names: list[str] = []
        for step in (step for step in self.steps if step.uid in job_uids):
            earlier = {one.name for one in ancestors_of(step, self._all_steps)}
            own = {one.name for one in (step, *parents_of(step, self._all_steps))}
            for one in self.steps:
                is_own = one.name in own or one.pause_of == step.name
                if is_own or (one.name in earlier and _was_decided_before(one, step)):
                    names += _list_names_if_granted(one)
        return [*dict.fromkeys(names)]

    def list_continuers(self, job_uid: str | None = None) -> list[str]:
        """Returns the users whose approvals continued this Job's paused rollout or, with None, that of any step."""
        paused = {step.name for step in self.steps if job_uid in (None, step.uid)}
        return [name for one in self.steps if one.pause_of in paused for name in _list_names_if_granted(one)]


def _was_decided_before(asking: StepStatus, step: StepStatus) -> bool:
    """With `join: Any`, a step may start while an approval that leads to it is still open."""
    decided = asking.start_time or asking.completion_time
    return bool(decided and step.start_time and decided <= step.start_time)


def _list_names_if_granted(step: StepStatus) -> list[str]:
    names = (step.approval and step.approval.approved_by) or []
    return names if step.approval and len(names) >= step.approval.count else []


async def load_launches(db: Database, uids: Iterable[str | None]) -> dict[str, ArchivedLaunch]:
    query = "SELECT uid, name, template, phase, about, progress FROM launch WHERE uid = ANY (:uids)"
    wanted = [*{*filter(None, uids)}]
    return {one.uid: one for one in await db.all(ArchivedLaunch, query, uids=wanted)} if wanted else {}
