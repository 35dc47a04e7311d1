"""Gives a step's Job, at its admission, what must not stand in its spec.

That is the exact outputs of earlier steps, the secret parameters, and the record of the inputs that were approved.
"""

from dataclasses import dataclass

from troupe_core.api.job import Job
from troupe_core.api.launch import StepStatus
from troupe_core.api.states import Reason
from troupe_core.database import launches
from troupe_core.database.connection import Database
from troupe_core.database.rows import JobRecord
from troupe_core.launching.approved import check_unchanged
from troupe_core.launching.plan import Plan, PlannedStep
from troupe_core.protocol.inputs import InputRecord, Inputs, StepTerms
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_core.security.encryption import Cipher, RunCipher
from troupe_core.security.secret_parameters import Place, TemplateKey
from troupe_operator.jobs import outputs
from troupe_operator.launches import input_record
from troupe_operator.launches.coverage import coverage_of
from troupe_operator.launches.flow import PLAN_LOST, Part, part_in_progress
from troupe_operator.launches.step_jobs import job_name
from troupe_operator.launches.step_outputs import inherited_by


def _is_checked(step: StepStatus, part: Part, plan: Plan, steps: list[StepStatus]) -> bool:
    """Whether this Job's inputs must match a record. With `join: Any`, a step may run before any approval."""
    if not plan.records_inputs:  # There is no record, so what a preview showed can no longer be promised.
        return bool(step.preview) and not part.is_preview
    covered = coverage_of(plan, steps).get(step.name)
    return part.is_preview or bool(covered and any(one.approval for one in steps if one.name in covered.approvals))


@dataclass(frozen=True)
class StepInputs:
    db: Database
    cipher: Cipher

    async def add_to(self, inputs: Inputs, job: Job, record: JobRecord) -> Inputs:
        if not (owner := job.launch):
            return inputs
        if record.launch is None:
            raise PermanentError(Reason.NOT_A_STEP, f"its step of the Launch '{owner.name}' has had a Job already")
        waiting = NotUsableError(Reason.WAITING_FOR_LAUNCH, f"waiting for the Launch '{owner.name}' to start this step")
        row = await launches.view(self.db, owner.uid)
        if row and row.finished_at:
            raise PermanentError(Reason.NOT_A_STEP, f"the Launch '{owner.name}' has ended")
        if not (row and row.namespace == job.namespace and row.progress and (steps := row.progress.steps)):
            raise waiting
        if not row.plan:
            raise PermanentError(Reason.LEDGER_LOST, PLAN_LOST)
        for step, planned in zip(steps, row.plan.steps, strict=True):
            part = part_in_progress(step)
            if part and job.name == job_name(row.name, row.salt, part, is_only_step=len(steps) == 1):
                if (shown := part.shown_in(step)) and shown.uid not in (None, job.uid):
                    raise PermanentError(Reason.NOT_A_STEP, f"the step '{step.name}' has had a Job already")
                is_checked = _is_checked(step, part, row.plan, steps)
                completed = await self._completed(inputs, job, part, step, planned, steps, is_checked=is_checked)
                secrets = {name: self._opened(row.plan, job.namespace, row.name, name) for name in planned.secrets}
                return completed.model_copy(update={"secret_parameters": secrets})
        raise waiting

    async def _completed(
        self,
        inputs: Inputs,
        job: Job,
        part: Part,
        step: StepStatus,
        planned: PlannedStep,
        steps: list[StepStatus],
        *,
        is_checked: bool,
    ) -> Inputs:
        cipher = RunCipher(self.cipher.key_for(job.namespace))
        inherited = await inherited_by(self.db, cipher, step, planned, steps)
        replaced = inherited.parameters_for(planned)
        uses = {one.declared.name: one.declared.use for one in planned.replaceable}
        has_chosen_hosts = planned.chosen_hosts or any(uses[name] == "hosts" for name in replaced)
        terms = StepTerms(
            is_preview=part.is_preview,
            needs_every_host=bool(has_chosen_hosts) and not planned.allows_no_hosts,
            output_parameters=[
                name for name in uses if uses[name] == "var" and (name in replaced or name in inherited.missing)
            ],
            missing_outputs=inherited.missing,
        )
        is_partial = bool(step.inputs and step.inputs.partial)
        if part.is_recording:
            terms.record = InputRecord(objects=input_record.digests_of(self.cipher, job, inputs, planned, replaced))
            terms.is_record_partial = is_partial
        elif is_checked:
            recorded = await input_record.recorded_for(self.db, cipher, step)
            check_unchanged(recorded.objects, input_record.digests_of(self.cipher, job, inputs, planned, replaced))
            terms.approved = None if is_partial else recorded
        earlier = {name: value for name, value in inputs.inherited_values().items() if name not in inherited.missing}
        masks = (inputs.inherited.masks if inputs.inherited else []) + inherited.masks
        merged = outputs.as_inputs(earlier | inherited.values, masks)
        return inputs.model_copy(
            update={"inherited_vars": merged.inherited_vars, "inherited": merged.inherited, "step": terms}
        )

    def _opened(self, plan: Plan, namespace: str, launch: str, name: str) -> str:
        key = TemplateKey(self.cipher, namespace, plan.template)
        if (value := key.decrypt(plan.secrets[name], Place(namespace, launch, plan.by, name))) is None:
            message = f"the parameter '{name}' was encrypted for an earlier ENCRYPTION_SECRET; resume the Launch"
            raise PermanentError(Reason.INVALID_INPUT, message)
        return value
