"""Creates, finds and aborts the Jobs of a Launch's steps."""

import hashlib
from dataclasses import dataclass

from troupe_core import ABORTED_BY, API_VERSION, CREATED_BY, LAUNCH_LABEL, PREVIEW_LABEL, TEMPLATE_LABEL
from troupe_core.api.job import Job, JobStatus
from troupe_core.api.launch import Launch, StepJob, StepStatus
from troupe_core.api.resource import Body
from troupe_core.api.states import Phase, Reason
from troupe_core.database import jobs
from troupe_core.database.connection import Database
from troupe_core.database.rows import LaunchRow
from troupe_core.kube.client import ApiError, Kube
from troupe_core.launching.parameters import Values
from troupe_core.launching.plan import Plan, PlannedStep, recording_spec, with_ref, with_values
from troupe_core.runtime.errors import PermanentError
from troupe_core.security.encryption import Cipher, RunCipher
from troupe_operator.control.store import Store
from troupe_operator.jobs import status
from troupe_operator.jobs.recovery import reconcile_with_status
from troupe_operator.jobs.reporting import LogService
from troupe_operator.launches.flow import PLAN_LOST, Part, Seen
from troupe_operator.launches.step_outputs import inherited_by

JOB_LOST = "its Job is gone, and the database has lost how that ended; check the hosts before running it again"


def job_name(launch_name: str, salt: str, part: Part, *, is_only_step: bool) -> str:
    """The same for every operator, and known to nobody else before the Job exists. So no other Job can pose as it."""
    tail = hashlib.sha256(f"{salt} {part.step} {'inputs' if part.is_recording else part.is_preview}".encode())
    kind = ["inputs"] if part.is_recording else ["preview"] if part.is_preview else []
    return "-".join([launch_name, *([] if is_only_step else [part.step]), *kind, tail.hexdigest()[:8]])


def _open_parts(step: StepStatus) -> list[Part]:
    """The Jobs that a step may have although its status is not through with them, as after a restore."""
    if step.approval or step.start_time:
        return [Part(step.name)]
    recording = [] if step.inputs and not step.is_recording else [Part(step.name, is_recording=True)]
    return [*recording, Part(step.name), Part(step.name, is_preview=True)]


def _ending(phase: Phase, reason: Reason, message: str) -> JobStatus:
    return JobStatus(phase=phase, reason=reason, message=message)


@dataclass(frozen=True)
class StepJobs:
    db: Database
    cipher: Cipher
    kube: Kube
    store: Store[Job]
    log_service: LogService

    async def observe(self, launch: Launch, row: LaunchRow, steps: list[StepStatus]) -> dict[Part, Seen]:
        """The Jobs that the ledger or status knows of, for the steps that have not ended."""
        seen = {}
        for step in (step for step in steps if step.template and not step.has_ended):
            for part in _open_parts(step):
                shown = part.shown_in(step) or StepJob()
                name = shown.job or job_name(launch.name, row.salt, part, is_only_step=len(steps) == 1)
                if uid := shown.uid or row.jobs.get(name):
                    seen[part] = Seen(await self._status(f"{launch.namespace}/{name}", uid), name, uid)
        return seen

    async def _status(self, key: str, uid: str) -> JobStatus:
        if (job := await self.store.get(key)) and job.uid == uid:
            return job.status
        if deleted := await jobs.view(self.db, uid):
            return status.of_row(deleted, self.log_service.access(deleted.log_key))
        return _ending(Phase.ABANDONED, Reason.LEDGER_LOST, JOB_LOST)

    def is_watched(self, launch: Launch, seen: Seen) -> bool:
        """Whether the Job's next change will come as an event."""
        job = self.store.held.get(f"{launch.namespace}/{seen.job}")
        return bool(job and job.uid == seen.uid)

    async def abort(self, launch: Launch, seen: Seen) -> None:
        job = self.store.held.get(f"{launch.namespace}/{seen.job}")
        while job and job.uid == seen.uid and not job.spec.abort:
            notes = {key: name for key, name in launch.metadata.annotations.items() if key == ABORTED_BY}
            await self.store.patch(job, {"metadata": {"annotations": notes}, "spec": {"abort": True}})
            job = self.store.held.get(job.key)

    async def replaced_defaults(
        self, launch: Launch, step: StepStatus, planned: PlannedStep, steps: list[StepStatus]
    ) -> Values:
        """The step's parameters that the outputs of earlier steps set, as far as those have ended."""
        if not planned.replaceable:
            return {}
        cipher = RunCipher(self.cipher.key_for(launch.namespace))
        return (await inherited_by(self.db, cipher, step, planned, steps)).parameters_for(planned)

    async def create(
        self, launch: Launch, row: LaunchRow, plan: Plan | None, steps: list[StepStatus], part: Part, spec: Body | None
    ) -> JobStatus | None:
        """For a step that the ledger has started. Returns why there is no Job, if there is none."""
        name = job_name(launch.name, row.salt, part, is_only_step=len(steps) == 1)
        if f"{launch.namespace}/{name}" in self.store.held:
            return None
        if spec is None or plan is None:
            return _ending(Phase.ABANDONED, Reason.LEDGER_LOST, PLAN_LOST)
        step = next(step for step in steps if step.name == part.step)
        planned = next(one for one in plan.steps if one.name == part.step)
        try:
            replaced = await self.replaced_defaults(launch, step, planned, steps)
        except PermanentError as error:
            return _ending(Phase.FAILED, error.reason, str(error))
        spec = with_values(spec, {one.declared.name: one.declared for one in planned.replaceable}, replaced)
        spec = with_ref(spec, step.revision) if step.revision else spec
        if part.is_recording:
            spec = recording_spec(spec)
        elif part.is_preview:
            spec = spec | {"check": True, "diff": True}
        try:
            return await self._send(launch, name, step, part, spec | ({"abort": True} if launch.spec.abort else {}))
        except ApiError as error:
            if not error.is_lasting and error.status != 403:
                raise
            # A quota may have room later, and an API server that has just started refuses everything.
            phase = Phase.FAILED if error.is_lasting else Phase.ABORTED if launch.spec.abort else Phase.PENDING
            return _ending(phase, Reason.JOB_REFUSED, f"the API server refused its Job: {error}")

    async def _send(self, launch: Launch, name: str, step: StepStatus, part: Part, spec: Body) -> JobStatus | None:
        metadata = {
            "namespace": launch.namespace,
            "name": name,
            "labels": {LAUNCH_LABEL: launch.name} | ({PREVIEW_LABEL: "true"} if part.is_preview else {}),
            "annotations": {CREATED_BY: launch.spec.by, TEMPLATE_LABEL: step.template},
            "ownerReferences": [launch.as_owner() | {"controller": True}],
        }
        if body := await self.kube.create(
            {"apiVersion": API_VERSION, "kind": Job.kind, "metadata": metadata, "spec": spec}
        ):
            self.store.hear(body, False)  # Sooner than the watch would tell.
        elif holder := await self.kube.find(Job, launch.namespace, name):
            if not (holder.launch and holder.launch.uid == launch.uid):
                return _ending(Phase.FAILED, Reason.JOB_REFUSED, f"another Job has the name '{name}'")
            await reconcile_with_status(self.db, holder)
        return None
