"""Moves a Launch on. Each change is stored before it is acted on, so no crash and no second operator repeats a step."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from troupe_core.api.launch import Decision, Launch, LaunchStatus, StepStatus
from troupe_core.api.states import FINAL_PHASES, Phase, Reason
from troupe_core.api.template import Template
from troupe_core.database import jobs, launches
from troupe_core.database.connection import Database
from troupe_core.database.rows import LaunchRow
from troupe_core.kube import policy
from troupe_core.kube.client import Kube
from troupe_core.launching.plan import Plan
from troupe_core.protocol.link import MAX_OUTPUTS_BYTES
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_core.runtime.tasks import log, report_failure
from troupe_core.security.encryption import Cipher
from troupe_core.values.sizes import json_bytes
from troupe_operator.control.metrics import Metrics
from troupe_operator.control.references import template_labels
from troupe_operator.control.store import Store
from troupe_operator.jobs import outputs
from troupe_operator.jobs.admission import LASTING_ERRORS
from troupe_operator.launches.admission import Admission, Admitted
from troupe_operator.launches.flow import Flow, Part, Seen, part_in_progress
from troupe_operator.launches.recovery import caught_up
from troupe_operator.launches.step_jobs import StepJobs
from troupe_operator.launches.summary import summarize

AT_ONCE = 0
UNVERIFIED_SECONDS = 0.5
UNWATCHED_SECONDS = 2
UNWATCHED = (Reason.POLICY_MISSING, Reason.FORBIDDEN, Reason.WAITING_FOR_LOCK)
# Events wake a Launch. This makes up for one that is missed.
WATCHED_SECONDS = 60


@dataclass(frozen=True)
class LaunchReconciler:
    db: Database
    cipher: Cipher
    kube: Kube
    store: Store[Launch]
    templates: Store[Template]
    admission: Admission
    step_jobs: StepJobs
    metrics: Metrics

    async def conduct(self, key: str, refusals: Mapping[Part, Seen] | None = None) -> float | None:
        """`refusals` stand for the Jobs that this pass has just failed to create."""
        if (launch := await self.store.get(key)) is None:
            return None
        row = await launches.record(self.db, self.cipher, launch)
        if self.store.was_deleted(launch):  # Its deletion may have been handled before there was a row to retire.
            await launches.retire(self.db, launch.uid)
            return None
        if row.finished_at:
            return None
        if not row.is_verified:
            return UNVERIFIED_SECONDS
        progress, admitted = caught_up(row.progress, launch.status), None
        if launch.is_copy and not row.plan and not launch.is_final:  # Its steps are the original's.
            progress = LaunchStatus()
        progress.observed_generation = max(progress.observed_generation, launch.metadata.generation)
        if not progress.steps and not launch.is_final:
            admitted = await self._admit(launch, progress, row)
        seen: dict[Part, Seen] = {}
        if progress.steps and not launch.is_final:
            seen = {**(refusals or {}), **await self.step_jobs.observe(launch, row, progress.steps)}
            await self._advance(launch, admitted.plan if admitted else row.plan, progress, seen, row)
        if not await self._store(launch, row, progress, admitted):
            return AT_ONCE
        # A step that is skipped while its inputs are recorded would leave that Job waiting.
        for step in (step for step in progress.steps or [] if step.has_ended and step.is_recording):
            if recording := seen.get(Part(step.name, is_recording=True)):
                await self.step_jobs.abort(launch, recording)
        if progress.phase in FINAL_PHASES:
            return None
        if not progress.steps:
            return UNWATCHED_SECONDS if progress.reason in UNWATCHED else WATCHED_SECONDS
        if (refused := await self._act(launch, row, progress.steps, seen, admitted)) and not refusals:
            return await self.conduct(key, refused)
        return self._seconds_to_wait(launch, progress.steps, seen, row)

    async def _admit(self, launch: Launch, progress: LaunchStatus, row: LaunchRow) -> Admitted | None:
        # With Jobs, it had been admitted before the database was set back, and they must be seen to their end.
        if launch.spec.abort and not row.jobs:
            state = Phase.ABORTED, Reason.ABORTED, launch.abort_message
        else:
            try:
                admitted = await self.admission.admit(launch, progress)
                progress.steps, progress.start_time = admitted.steps, _whole(row.now)
                return admitted
            except NotUsableError as missing:
                state = Phase.PENDING, missing.reason, str(missing)
            except PermanentError as hopeless:
                state = Phase.FAILED, hopeless.reason, str(hopeless)
            except LASTING_ERRORS as error:
                report_failure(launch.key, error)
                message = f"the operator cannot admit this Launch: {type(error).__name__}; its log has more"
                state = Phase.FAILED, Reason.OPERATOR_ERROR, message
        progress.phase, progress.reason, progress.message = state
        progress.completion_time = None if progress.phase == Phase.PENDING else _whole(row.now)
        return None

    async def _advance(
        self, launch: Launch, plan: Plan | None, progress: LaunchStatus, seen: dict[Part, Seen], row: LaunchRow
    ) -> None:
        steps, decisions, now = progress.steps or [], launch.spec.decisions or [], _whole(row.now)
        are_checked = True
        if (news := _new_decisions(launch, steps)) and not launch.spec.abort:
            try:
                are_checked = await policy.is_in_force(self.kube, launch.namespace, launch.metadata.labels)
            except NotUsableError as unknown:  # They have to wait, and nothing else does.
                log.warning("%s: %s", launch.key, unknown)
                decisions = [one for one in decisions if one not in news]
        Flow(
            plan, steps, seen, decisions, are_checked, launch.abort_message if launch.spec.abort else None, now
        ).advance()
        if plan and any(step.awaits_approval for step in steps):
            await self._show_replaced_defaults(launch, plan, steps)
        progress.phase, progress.reason, progress.message, progress.approval_message = summarize(launch, plan, steps)
        if progress.phase in FINAL_PHASES:
            merged = await self._outputs(steps)
            progress.completion_time, progress.outputs = now, outputs.for_status(merged) or None
            progress.truncated = ["outputs"] if merged is None else None

    async def _show_replaced_defaults(self, launch: Launch, plan: Plan, steps: list[StepStatus]) -> None:
        """An approver must see the value that a step will run with, and not the default that an output has replaced."""
        for step, planned in zip(steps, plan.steps, strict=True):
            if step.inputs and not (step.has_ended or step.start_time):
                with contextlib.suppress(PermanentError):  # The step fails for that when its turn comes.
                    replaced = await self.step_jobs.replaced_defaults(launch, step, planned, steps)
                    step.parameters = (step.parameters or {}) | replaced or None

    async def _outputs(self, steps: list[StepStatus]) -> dict[str, Any] | None:
        """With masks. None if they are too large, or some are lost."""
        total: dict[str, Any] = {}
        for uid in (step.uid for step in steps if step.uid and step.has_outputs):
            job = await jobs.view(self.db, uid)
            if not (its_own := job and outputs.merged(job.outputs)):
                return None
            total |= its_own
        return total if json_bytes(total) <= MAX_OUTPUTS_BYTES else None

    async def _store(self, launch: Launch, row: LaunchRow, progress: LaunchStatus, admitted: Admitted | None) -> bool:
        if progress == row.progress:
            return True
        plan, specs = (admitted.plan, admitted.specs) if admitted else (None, None)
        name = launch.body["spec"]["templateRef"]["name"]
        labels = launch.metadata.labels | template_labels(self.templates, launch.namespace, name)
        if not await launches.move(self.db, launch, row, progress, labels, plan, specs):
            return False
        if progress.phase in FINAL_PHASES and not launch.is_final:
            self.metrics.count_launch(launch, progress.phase)
        return True

    async def _act(
        self, launch: Launch, row: LaunchRow, steps: list[StepStatus], seen: dict[Part, Seen], admitted: Admitted | None
    ) -> dict[Part, Seen]:
        refused, plan = {}, admitted.plan if admitted else row.plan
        for place, step in enumerate(steps):
            if (part := part_in_progress(step)) and part not in seen:
                text = (
                    admitted.specs[place]
                    if admitted
                    else row.plan and await launches.job_spec(self.db, launch.uid, place)
                )
                spec = json.loads(text) if text else None
                if refusal := await self.step_jobs.create(launch, row, plan, steps, part, spec):
                    refused[part] = Seen(refusal)
            elif part and launch.spec.abort:
                await self.step_jobs.abort(launch, seen[part])
        return refused

    def _seconds_to_wait(
        self, launch: Launch, steps: list[StepStatus], seen: dict[Part, Seen], row: LaunchRow
    ) -> float:
        parts = filter(None, map(part_in_progress, steps))
        if _new_decisions(launch, steps) or not all(
            part in seen and self.step_jobs.is_watched(launch, seen[part]) for part in parts
        ):
            return UNWATCHED_SECONDS
        deadlines = (step.approval.deadline for step in steps if step.approval and step.awaits_approval)
        return min([WATCHED_SECONDS, *((deadline - row.now).total_seconds() for deadline in deadlines)])


def _new_decisions(launch: Launch, steps: list[StepStatus]) -> list[Decision]:
    counted = {(step.name, by) for step in steps if step.approval for by in step.approval.approved_by or []}
    undecided = {step.name for step in steps if not (step.has_ended or step.start_time)}
    return [one for one in launch.spec.decisions or [] if one.step in undecided and (one.step, one.by) not in counted]


def _whole(moment: datetime) -> datetime:
    """As Kubernetes keeps it."""
    return moment.astimezone(UTC).replace(microsecond=0)
