"""Moves a Launch forward: admits it, observes its Jobs, lets `flow` decide, and creates or aborts Jobs.

Each decision is stored in the database before it is acted on, and only if the row has not changed meanwhile. So neither
a crash nor a second operator replica can start a step twice.
"""

import contextlib
import json
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from troupe_core.api.common import round_to_second
from troupe_core.api.launch import Decision, Launch, LaunchStatus
from troupe_core.api.launch_steps import StepStatus, Turn
from troupe_core.api.states import FINAL_PHASES, Phase, Reason
from troupe_core.api.template import Template
from troupe_core.database import jobs, launches
from troupe_core.database.recovery import merge_launch_progress
from troupe_core.database.rows import LaunchRow
from troupe_core.kube import policy
from troupe_core.launching.plan import Plan
from troupe_core.launching.step_graph import steps_within
from troupe_core.protocol.link import MAX_OUTPUTS_BYTES
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_core.runtime.tasks import log, report_failure
from troupe_core.security.encryption import RunCipher
from troupe_core.values.sizes import json_bytes
from troupe_operator.control.context import Component
from troupe_operator.control.references import template_labels
from troupe_operator.control.workqueue import ArrivalOrder
from troupe_operator.jobs import outputs
from troupe_operator.jobs.admission import PERMANENT_ERRORS
from troupe_operator.jobs.status_writer import AT_ONCE
from troupe_operator.launches.admission import AdmittedLaunch, LaunchAdmission
from troupe_operator.launches.approval_details import ApprovalDetails
from troupe_operator.launches.flow import Flow
from troupe_operator.launches.flow_state import ObservedJob, ObservedJobs, job_in_progress
from troupe_operator.launches.step_jobs import StepJobs
from troupe_operator.launches.step_outputs import merge_outputs
from troupe_operator.launches.summary import has_started, summarize
from troupe_operator.launches.turns import Turns

UNVERIFIED_SECONDS = 0.5
POLL_SECONDS = 2
# No watch reports when these problems are fixed, so the Launch is polled.
POLLED_REASONS = (Reason.POLICY_MISSING, Reason.FORBIDDEN, Reason.WAITING_FOR_LOCK, Reason.REFRESHING)
# Watch events wake a Launch. This interval only makes up for a missed one.
RESYNC_SECONDS = 60


@dataclass
class LaunchReconciler(Component):
    """Brings a Launch's progress in the database, and its Jobs, up to date with what has happened."""

    admission: LaunchAdmission
    step_jobs: StepJobs
    arrival_order: ArrivalOrder = field(default_factory=ArrivalOrder)
    """Makes Launches that may have to queue get their rows in order, as creation times are too coarse to sort by."""

    async def reconcile(self, key: str, refusals: ObservedJobs | None = None) -> float | None:
        """Reconciles one Launch. Returns the seconds after which to do that again, or None once it has ended.

        If a Job cannot be created, this calls itself once with that result in `refusals`, so the step shows it at once.
        """
        if (launch := await self.stores[Launch].get(key)) is None:
            return None
        row = await self._ensure_row(launch)
        if self.stores[Launch].was_deleted(launch):  # The deletion may have been handled before the row existed.
            await launches.mark_deleted(self.db, launch.uid)
            return None
        if row.finished_at:
            return None
        if not row.is_verified:  # `database/recovery.py` explains why nothing may advance yet.
            return UNVERIFIED_SECONDS
        progress, admitted = merge_launch_progress(row.progress, launch.status), None
        # The steps in a copy's status belong to the original.
        if launch.is_copy and not row.plan and not launch.is_final:
            progress = LaunchStatus()
        progress.observed_generation = max(progress.observed_generation, launch.metadata.generation)
        if not progress.steps and not launch.is_final:
            admitted = await self._admit(launch, progress, row)
        observed: ObservedJobs = {}
        granted = [admitted.turn] if admitted and admitted.turn and admitted.turn.grant_time else []
        if progress.steps and not launch.is_final:
            observed = {**(refusals or {}), **await self.step_jobs.observe(launch, row, progress.steps)}
            # What a restore has lost is stored first, because the queues must have the Launch's other turns.
            is_stored = row.progress and row.progress.steps == progress.steps
            if progress.waiting_turns and row.plan and is_stored and not launch.spec.abort:
                granted += await Turns(self.context).grant(launch, row.plan, progress, round_to_second(row.now))
            await self._advance(launch, admitted.plan if admitted else row.plan, progress, observed, row)
        if not await self._save(launch, row, progress, admitted, granted):
            return AT_ONCE
        # A step that has ended during its recording or its preview no longer needs that Job.
        ended = {step.name for step in progress.steps or [] if step.has_ended}
        for job_key, job in observed.items():
            if job_key.step in ended and job.status.phase not in FINAL_PHASES:
                await self.step_jobs.abort(launch, job)
        if progress.phase in FINAL_PHASES:
            return None
        if not progress.steps:
            return POLL_SECONDS if progress.reason in POLLED_REASONS else RESYNC_SECONDS
        refused = await self._create_or_abort_jobs(launch, row, progress.steps, observed, admitted)
        if refused and not refusals:
            return await self.reconcile(key, refused)
        return self._seconds_to_wait(launch, admitted.plan if admitted else row.plan, progress, observed, row)

    async def _ensure_row(self, launch: Launch) -> LaunchRow:
        template = self.stores[Template].cached.get(f"{launch.namespace}/{launch.body['spec']['templateRef']['name']}")
        joins_queue = launch.status.phase is None and (template is None or template.max_concurrent)
        async with self.arrival_order.wait_for_turn() if joins_queue else contextlib.nullcontext():
            return await launches.ensure_row(self.db, self.cipher, launch)

    async def _admit(self, launch: Launch, progress: LaunchStatus, row: LaunchRow) -> AdmittedLaunch | None:
        """Tries to admit the Launch. If it cannot begin, this writes the phase and reason into `progress`."""
        # A Launch that has Jobs but no steps was admitted before the database was restored. Even if it is aborted, it
        # is admitted again, so that those Jobs are followed to their end.
        if launch.spec.abort and not row.jobs:
            state = Phase.ABORTED, Reason.ABORTED, launch.abort_message
        else:
            try:
                admitted = await self.admission.admit(launch, progress, now := round_to_second(row.now))
                progress.steps, progress.turn, progress.start_time = admitted.steps, admitted.turn, now
                return admitted
            except NotUsableError as missing:
                state = Phase.PENDING, missing.reason, str(missing)
            except PermanentError as error:
                state = Phase.FAILED, error.reason, str(error)
            except PERMANENT_ERRORS as error:
                report_failure(launch.key, error)
                message = f"the operator cannot admit this Launch: {type(error).__name__}; its log has more"
                state = Phase.FAILED, Reason.OPERATOR_ERROR, message
        progress.phase, progress.reason, progress.message = state
        progress.completion_time = None if progress.phase == Phase.PENDING else round_to_second(row.now)
        return None

    async def _advance(
        self, launch: Launch, plan: Plan | None, progress: LaunchStatus, observed: ObservedJobs, row: LaunchRow
    ) -> None:
        """Runs the state machine, and sums up the steps in the Launch's phase, message and outputs."""
        steps, decisions, now = progress.steps or [], launch.spec.decisions or [], round_to_second(row.now)
        are_checked = True
        if (new_decisions := _find_new_decisions(launch, steps)) and not launch.spec.abort:
            try:
                are_checked = await policy.checks_launches(self.kube, launch.namespace, launch.metadata.labels)
            except NotUsableError as unknown:  # Only the new decisions wait until the policy can be checked.
                log.warning("%s: %s", launch.key, unknown)
                decisions = [one for one in decisions if one not in new_decisions]
        abort_message = launch.abort_message if launch.spec.abort else None
        flow = Flow(plan, steps, observed, decisions, are_checked, abort_message, now, progress.turn)
        flow.advance()
        while flow.wanted_outputs:
            cipher = RunCipher(self.cipher.key_for(launch.namespace))
            for step in (flow.by_name[name] for name in flow.wanted_outputs):
                flow.outputs[step.name] = await merge_outputs(self.db, cipher, (step, *steps_within(step, steps)))
            flow.advance()
        if plan and any(step.awaits_approval for step in steps):
            await ApprovalDetails(self.context).add_to(launch, plan, steps)
        for name, value in summarize(launch, plan, steps)._asdict().items():
            setattr(progress, name, value)
        if progress.phase in FINAL_PHASES:
            merged = await self._merge_outputs(steps)
            progress.completion_time, progress.outputs = now, outputs.for_status(merged) or None
            progress.truncated = ["outputs"] if merged is None else None

    async def _merge_outputs(self, steps: list[StepStatus]) -> dict[str, Any] | None:
        """Returns the outputs of all steps, with secrets masked, or None if they are too large or some are lost."""
        total: dict[str, Any] = {}
        for uid in (step.uid for step in steps if step.uid and step.has_outputs):
            job = await jobs.load_view(self.db, uid)
            if not (step_outputs := job and outputs.merge_for_display(job.outputs)):
                return None
            total |= step_outputs
        return total if json_bytes(total) <= MAX_OUTPUTS_BYTES else None

    async def _save(
        self,
        launch: Launch,
        row: LaunchRow,
        progress: LaunchStatus,
        admitted: AdmittedLaunch | None,
        granted: list[Turn],
    ) -> bool:
        """Stores the progress. Returns False if another writer has meanwhile changed the row or taken a turn."""
        if progress == row.progress:
            return True
        plan, specs = (admitted.plan, admitted.specs) if admitted else (None, None)
        name = launch.body["spec"]["templateRef"]["name"]
        labels = launch.metadata.labels | template_labels(self.stores[Template], launch.namespace, name)
        if not await launches.update(self.db, launch, row, progress, labels, plan, specs, granted):
            return False
        if progress.phase in FINAL_PHASES and not launch.is_final:
            self.metrics.count_launch(launch, progress.phase)
        return True

    async def _create_or_abort_jobs(
        self,
        launch: Launch,
        row: LaunchRow,
        steps: list[StepStatus],
        observed: ObservedJobs,
        admitted: AdmittedLaunch | None,
    ) -> ObservedJobs:
        """Creates the Jobs that steps wait for, continues their rollouts, or aborts them.

        Returns the status of each that could not be created.
        """
        refused, plan = {}, admitted.plan if admitted else row.plan
        for index, step in enumerate(steps):
            if (job_key := job_in_progress(step)) and job_key not in observed:
                stored = row.plan and not admitted and await launches.load_job_spec(self.db, launch.uid, index)
                spec = json.loads(text) if (text := admitted.specs[index] if admitted else stored) else None
                if refusal := await self.step_jobs.create(launch, row, plan, steps, job_key, spec):
                    refused[job_key] = ObservedJob(refusal)
            elif job_key and launch.spec.abort:
                await self.step_jobs.abort(launch, observed[job_key])
            elif job_key and step.is_paused:
                for pause in (one for one in steps if one.pause_of == step.name and one.has_ended):
                    await self.step_jobs.continue_or_abort(launch, observed[job_key], pause)
        return refused

    def _seconds_to_wait(
        self, launch: Launch, plan: Plan | None, progress: LaunchStatus, observed: ObservedJobs, row: LaunchRow
    ) -> float:
        steps, turns = progress.steps or [], progress.waiting_turns if plan and not launch.spec.abort else []
        if not all(turn.hold or turn.behind for turn in turns):  # A step has only just joined a queue.
            return AT_ONCE
        times = [step.approval.deadline for step in steps if step.approval and step.awaits_approval]
        times += [turn.hold.until for turn in turns if turn.hold and turn.hold.until]
        if plan and plan.starting_deadline and not has_started(steps):
            times.append(plan.starting_deadline + timedelta(seconds=1))  # `flow` rounds the time down.
        is_watched = all(
            job_key in observed and self.step_jobs.is_watched(launch, observed[job_key])
            for job_key in filter(None, map(job_in_progress, steps))
        )
        must_poll = not is_watched or _find_new_decisions(launch, steps) or any(turn.behind for turn in turns)
        waits = ((time - row.now).total_seconds() for time in times if time > row.now)
        return min([POLL_SECONDS if must_poll else RESYNC_SECONDS, *waits])


def _find_new_decisions(launch: Launch, steps: list[StepStatus]) -> list[Decision]:
    """Returns the decisions in the spec that their step has not counted yet, and still can."""
    counted = {(step.name, by) for step in steps if step.approval for by in step.approval.approved_by or []}
    undecided = {
        step.name for step in steps if step.awaits_approval or not (step.approval or step.has_ended or step.start_time)
    }
    return [one for one in launch.spec.decisions or [] if one.step in undecided and (one.step, one.by) not in counted]
