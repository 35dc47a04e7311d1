"""Gives a step's Job, at its admission, what must not stand in its spec: exact outputs and secret parameters."""

from dataclasses import dataclass

from troupe_core.api.job import Job
from troupe_core.api.launch import StepStatus
from troupe_core.api.states import Reason
from troupe_core.launching.plan import Plan
from troupe_core.ledger import jobs, launches
from troupe_core.ledger.database import Database
from troupe_core.ledger.rows import JobRecord
from troupe_core.protocol.inputs import Inputs, StepTerms
from troupe_core.runtime.errors import HopelessError, NotUsableError
from troupe_core.security.sealing import RunSeal, Seal
from troupe_core.security.secret_parameters import Place, TemplateKey
from troupe_operator.jobs import outputs
from troupe_operator.launches.flow import PLAN_LOST, part_in_progress
from troupe_operator.launches.step_jobs import job_name


def _ancestors(step: StepStatus, steps: list[StepStatus]) -> list[StepStatus]:
    names = {edge.step for edge in step.after or []}
    for other in reversed(steps):
        names |= {edge.step for edge in other.after or [] if other.name in names}
    return [other for other in steps if other.name in names]


@dataclass(frozen=True)
class Handover:
    db: Database
    seal: Seal

    async def add_to(self, inputs: Inputs, job: Job, record: JobRecord) -> Inputs:
        if not (owner := job.launch):
            return inputs
        if record.launch is None:
            raise HopelessError(Reason.NOT_A_STEP, f"its step of the Launch '{owner.name}' has had a Job already")
        waiting = NotUsableError(Reason.WAITING_FOR_LAUNCH, f"waiting for the Launch '{owner.name}' to start this step")
        row = await launches.view(self.db, owner.uid)
        if row and row.finished_at:
            raise HopelessError(Reason.NOT_A_STEP, f"the Launch '{owner.name}' has ended")
        if not (row and row.namespace == job.namespace and row.progress and (steps := row.progress.steps)):
            raise waiting
        if not row.plan:
            raise HopelessError(Reason.LEDGER_LOST, PLAN_LOST)
        for step, planned in zip(steps, row.plan.steps, strict=True):
            part = part_in_progress(step)
            if part and job.name == job_name(row.name, row.salt, part, is_only_step=len(steps) == 1):
                shown = step.preview if part.is_preview and step.preview else step
                if shown.uid not in (None, job.uid):
                    raise HopelessError(Reason.NOT_A_STEP, f"the step '{step.name}' has had a Job already")
                if not part.is_preview:
                    await self._check_as_previewed(step, inputs)
                secrets = {name: self._opened(row.plan, job.namespace, row.name, name) for name in planned.secrets}
                handed = await self._with_outputs(inputs, job.namespace, _ancestors(step, steps))
                if fields := sorted(handed.inherited_values().keys() & planned.unset_fields):
                    message = f"the output '{fields[0]}' is only a variable, and cannot set the parameter of that name"
                    raise HopelessError(Reason.INVALID_PARAMETERS, message)
                return handed.model_copy(
                    update={"secret_parameters": secrets, "step": StepTerms(is_preview=part.is_preview)}
                )
        raise waiting

    async def _check_as_previewed(self, step: StepStatus, inputs: Inputs) -> None:
        if not (step.preview and step.preview.uid and inputs.config_maps):
            return
        if await launches.config_digest_of(self.db, step.preview.uid) != inputs.config_digest():
            names = ", ".join(f"'{name}'" for name in inputs.config_maps)
            raise HopelessError(Reason.PREVIEW_OUTDATED, f"a ConfigMap has changed since the preview: one of {names}")

    def _opened(self, plan: Plan, namespace: str, launch: str, name: str) -> str:
        key = TemplateKey(self.seal, namespace, plan.template)
        if (value := key.decrypt(plan.secrets[name], Place(namespace, launch, plan.by, name))) is None:
            message = f"the parameter '{name}' was encrypted for an earlier ENCRYPTION_SECRET; resume the Launch"
            raise HopelessError(Reason.INVALID_INPUT, message)
        return value

    async def _with_outputs(self, inputs: Inputs, namespace: str, ancestors: list[StepStatus]) -> Inputs:
        """Later steps win."""
        if not (givers := [(step.name, step.uid) for step in ancestors if step.uid and step.has_outputs]):
            return inputs
        values, masks = inputs.inherited_values(), inputs.inherited.masks if inputs.inherited else []
        for name, uid in givers:
            row = await jobs.view(self.db, uid)
            if row and outputs.merged(row.outputs) is None:
                raise HopelessError(
                    Reason.DEPENDENCY_FAILED, f"the outputs of the step '{name}' are too large to pass on"
                )
            if not (found := row and row.outputs and outputs.exact(row.outputs, RunSeal(self.seal.key_for(namespace)))):
                raise HopelessError(
                    Reason.DEPENDENCY_FAILED,
                    f"the outputs of the step '{name}' are no longer kept; rerun the Launch without --resume",
                )
            values, masks = values | found[0], masks + found[1]
        return outputs.as_inputs(values, masks).model_copy(
            update={"secrets": inputs.secrets, "config_maps": inputs.config_maps}
        )
