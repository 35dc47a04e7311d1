"""Gives the Job of a Launch's step the inputs that cannot be in its spec, at the moment when that Job is queued.

Those are the exact outputs of earlier steps, the secret parameters, and the record of the inputs that were approved.
Anyone could create a Job that names a Launch as its owner, so this first checks that the Launch has started this very
Job.
"""

from troupe_core.api.job import Job
from troupe_core.api.launch import StepStatus
from troupe_core.api.states import Reason
from troupe_core.database import launches
from troupe_core.database.rows import JobRecord
from troupe_core.launching.approved import check_unchanged
from troupe_core.launching.plan import Plan
from troupe_core.protocol.inputs import InputRecord, Inputs, StepRequirements
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_core.security.encryption import RunCipher
from troupe_core.security.secret_parameters import ParameterScope, TemplateKey
from troupe_operator.control.context import Component
from troupe_operator.jobs import outputs
from troupe_operator.launches.coverage import compute_coverage
from troupe_operator.launches.flow_state import PLAN_LOST, JobKey, job_in_progress
from troupe_operator.launches.input_record import compute_digests, load_record
from troupe_operator.launches.step_jobs import job_name
from troupe_operator.launches.step_labels import find_label_sources
from troupe_operator.launches.step_outputs import collect_outputs


def _must_match_record(step: StepStatus, job_key: JobKey, plan: Plan, steps: list[StepStatus]) -> bool:
    """Whether this Job's inputs must match a record.

    With `join: Any`, a step may run before any approval is requested.
    """
    # Version 0.2 made no record. A previewed step must then fail, since nothing shows that it is unchanged.
    if not plan.records_inputs:
        return bool(step.preview) and not job_key.is_preview
    covered = compute_coverage(plan, steps).get(step.name)
    return job_key.is_preview or bool(covered and any(one.approval for one in steps if one.name in covered.approvals))


class StepInputs(Component):
    """Completes the inputs of the Jobs that belong to a Launch."""

    async def add_to(self, inputs: Inputs, job: Job, record: JobRecord) -> Inputs:
        """Returns the completed inputs. Those of a Job that belongs to no Launch are returned unchanged."""
        if not (owner := job.launch):
            return inputs
        if record.launch is None:
            raise PermanentError(Reason.NOT_A_STEP, f"its step of the Launch '{owner.name}' has had a Job already")
        waiting = NotUsableError(Reason.WAITING_FOR_LAUNCH, f"waiting for the Launch '{owner.name}' to start this step")
        row = await launches.load_view(self.db, owner.uid)
        if row and row.finished_at:
            raise PermanentError(Reason.NOT_A_STEP, f"the Launch '{owner.name}' has ended")
        if not (row and row.namespace == job.namespace and row.progress and (steps := row.progress.steps)):
            raise waiting
        if not row.plan:
            raise PermanentError(Reason.LEDGER_LOST, PLAN_LOST)
        for index, (step, planned) in enumerate(zip(steps, row.plan.steps, strict=True)):
            job_key = job_in_progress(step)
            if job_key and job.name == job_name(row.name, row.salt, job_key, steps):
                if (job_status := job_key.status_in(step)) and job_status.uid not in (None, job.uid):
                    raise PermanentError(Reason.NOT_A_STEP, f"the step '{step.name}' has had a Job already")
                completed = await self._add_outputs_and_record(inputs, job, job_key, row.plan, steps, index)
                secrets = {one: self._decrypt_secret(row.plan, job.namespace, row.name, one) for one in planned.secrets}
                return completed.with_decrypted(secrets)
        raise waiting

    async def _add_outputs_and_record(
        self, inputs: Inputs, job: Job, job_key: JobKey, plan: Plan, steps: list[StepStatus], index: int
    ) -> Inputs:
        """Adds the earlier steps' outputs, and either starts the record of the inputs or compares them with it."""
        step, planned = steps[index], plan.steps[index]
        cipher = RunCipher(self.cipher.key_for(job.namespace))
        inherited = await collect_outputs(self.db, cipher, step, planned, steps)
        replaced = inherited.parameters_for(planned)
        uses = {one.declared.name: one.declared.use for one in planned.replaceable}
        has_chosen_hosts = planned.chosen_hosts or any(uses[name] == "hosts" for name in replaced)
        terms = StepRequirements(
            is_preview=job_key.is_preview,
            needs_every_host=bool(has_chosen_hosts) and not planned.allows_no_hosts,
            output_parameters=[
                name for name in uses if uses[name] == "var" and (name in replaced or name in inherited.missing)
            ],
            missing_outputs=inherited.missing,
            label_sources=await find_label_sources(self.stores, job.namespace, plan, step),
            follows_failure=bool(step.follows_failure),
        )
        is_partial = bool(step.inputs and step.inputs.partial)
        if job_key.is_recording:
            terms.record = InputRecord(objects=compute_digests(self.cipher, job, inputs, planned, replaced))
            terms.is_record_partial = is_partial
        elif _must_match_record(step, job_key, plan, steps):
            recorded = await load_record(self.db, cipher, step)
            check_unchanged(recorded.objects, compute_digests(self.cipher, job, inputs, planned, replaced))
            terms.approved = None if is_partial else recorded
        earlier = {name: value for name, value in inputs.inherited_values().items() if name not in inherited.missing}
        masks = (inputs.inherited.masks if inputs.inherited else []) + inherited.masks
        merged = outputs.as_inputs(earlier | inherited.values, masks)
        return inputs.model_copy(
            update={"inherited_vars": merged.inherited_vars, "inherited": merged.inherited, "step": terms}
        )

    def _decrypt_secret(self, plan: Plan, namespace: str, launch: str, name: str) -> str:
        key = TemplateKey(self.cipher, namespace, plan.template)
        if (value := key.decrypt(plan.secrets[name], ParameterScope(namespace, launch, plan.by, name))) is None:
            message = f"the parameter '{name}' was encrypted for an earlier ENCRYPTION_SECRET; resume the Launch"
            raise PermanentError(Reason.INVALID_INPUT, message)
        return value
