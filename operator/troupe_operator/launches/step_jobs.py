"""Creates, finds and aborts the Jobs of a Launch's steps."""

import hashlib

from troupe_core import ABORTED_BY, CREATED_BY, LAUNCH_LABEL, PREVIEW_LABEL, TEMPLATE_LABEL
from troupe_core.api.job import Job, JobStatus
from troupe_core.api.launch import Launch
from troupe_core.api.launch_steps import StepJob, StepStatus
from troupe_core.api.resource import Body
from troupe_core.api.states import Phase, Reason
from troupe_core.database import jobs, recovery, rollouts
from troupe_core.database.rows import LaunchRow
from troupe_core.kube.client import ApiError
from troupe_core.launching.definitions import with_commits
from troupe_core.launching.plan import Plan, recording_spec, with_values
from troupe_core.runtime.errors import PermanentError
from troupe_core.security.encryption import RunCipher
from troupe_operator.control.context import Component
from troupe_operator.jobs import status
from troupe_operator.jobs.resource_writes import build_owned_job
from troupe_operator.launches.flow_state import PLAN_LOST, JobKey, ObservedJob, ObservedJobs
from troupe_operator.launches.step_outputs import find_replaced_defaults

# The name of a nested step can be too long for a Job's name. The digest still tells the Jobs apart.
MAX_STEP_CHARS = 63
JOB_LOST = "its Job is gone, and the database has lost how that ended; check the hosts before running it again"


def job_name(launch_name: str, salt: str, key: JobKey, steps: list[StepStatus]) -> str:
    """Returns the name of a step's Job.

    Every operator replica computes the same name, so the Job can be created only once. The Launch's secret salt keeps
    others from guessing the name and creating a Job of their own under it first.
    """
    digest = hashlib.sha256(f"{salt} {key.step} {'inputs' if key.is_recording else key.is_preview}".encode())
    kind = ["inputs"] if key.is_recording else ["preview"] if key.is_preview else []
    is_only_step = all(other.name == key.step or other.pause_of for other in steps)
    step = [] if is_only_step else [key.step[:MAX_STEP_CHARS].rstrip(".-")]
    return "-".join([launch_name, *step, *kind, digest.hexdigest()[:8]])


def _list_possible_jobs(step: StepStatus) -> list[JobKey]:
    """Returns the Jobs to look for. After a restore of the database, a step may have one that its status lacks."""
    if step.approval or step.start_time:
        return [JobKey(step.name)]
    recording = [] if step.inputs and not step.is_recording else [JobKey(step.name, is_recording=True)]
    return [*recording, JobKey(step.name), JobKey(step.name, is_preview=True)]


def _timing_fields(launch: Launch, steps: list[StepStatus]) -> Body:
    """Returns the fields that a step's real Job takes from the Launch.

    Until a playbook has started, each Job gets the deadline, so that it applies while a window or a queue delays it.
    """
    names = ["overrideWindows"] if launch.spec.override_windows else []
    own = (step for step in steps if step.uid and not step.resumed_from and step.reason != Reason.START_TIME_MISSED)
    if launch.spec.starting_deadline_seconds and all(step.phase in (Phase.PENDING, Phase.QUEUED) for step in own):
        names += ["startAt", "startingDeadlineSeconds"]
    return {name: launch.body["spec"][name] for name in names}


def _status_without_job(phase: Phase, reason: Reason, message: str) -> JobStatus:
    return JobStatus(phase=phase, reason=reason, message=message)


class StepJobs(Component):
    """Manages the Job resources of Launches. What should run is decided in `flow`."""

    async def observe(self, launch: Launch, row: LaunchRow, steps: list[StepStatus]) -> ObservedJobs:
        """Returns the Jobs of the unfinished steps that the database or the Launch's status knows of."""
        observed = {}
        for step in (step for step in steps if step.template and not step.has_ended):
            for key in _list_possible_jobs(step):
                job_status = key.status_in(step) or StepJob()
                name = job_status.job or job_name(launch.name, row.salt, key, steps)
                if uid := job_status.uid or row.jobs.get(name):
                    found = await self._read_status(f"{launch.namespace}/{name}", uid)
                    observed[key] = ObservedJob(found, name, uid)
        return observed

    async def _read_status(self, resource_key: str, uid: str) -> JobStatus:
        """Returns the Job's status: from the resource, or from the database if the resource has been deleted."""
        if (job := await self.stores[Job].get(resource_key)) and job.uid == uid:
            return job.status
        if deleted := await jobs.load_view(self.db, uid):
            return status.build_status_from_row(deleted, self.log_service.access(deleted.log_key))
        return _status_without_job(Phase.ABANDONED, Reason.LEDGER_LOST, JOB_LOST)

    def is_watched(self, launch: Launch, observed: ObservedJob) -> bool:
        """Whether a watch event will report the Job's next change. If not, the Launch must poll."""
        job = self.stores[Job].cached.get(f"{launch.namespace}/{observed.job}")
        return bool(job and job.uid == observed.uid)

    async def abort(self, launch: Launch, observed: ObservedJob) -> None:
        job = self.stores[Job].cached.get(f"{launch.namespace}/{observed.job}")
        while job and job.uid == observed.uid and not job.spec.abort:
            annotations = {key: value for key, value in launch.metadata.annotations.items() if key == ABORTED_BY}
            await self.stores[Job].patch(job, {"metadata": {"annotations": annotations}, "spec": {"abort": True}})
            job = self.stores[Job].cached.get(job.key)

    async def continue_or_abort(self, launch: Launch, observed: ObservedJob, pause: StepStatus) -> None:
        """Applies the result of a rollout's approval step to the paused Job. Repeating this changes nothing."""
        if not pause.has_succeeded:
            await self.abort(launch, observed)
        elif observed.uid and (rollout := observed.status.rollout) and rollout.pause_time and pause.approval:
            approvers = ", ".join(pause.approval.approved_by or [])
            await rollouts.continue_rollout(self.db, observed.uid, rollout.pause_time, approvers)

    async def create(
        self, launch: Launch, row: LaunchRow, plan: Plan | None, steps: list[StepStatus], key: JobKey, spec: Body | None
    ) -> JobStatus | None:
        """Creates a Job whose start is already stored in the database.

        If that fails, returns a status that says why.
        """
        name = job_name(launch.name, row.salt, key, steps)
        if f"{launch.namespace}/{name}" in self.stores[Job].cached:
            return None
        if spec is None or plan is None:
            return _status_without_job(Phase.ABANDONED, Reason.LEDGER_LOST, PLAN_LOST)
        step = next(step for step in steps if step.name == key.step)
        planned = next(one for one in plan.steps if one.name == key.step)
        try:
            cipher = RunCipher(self.cipher.key_for(launch.namespace))
            replaced = await find_replaced_defaults(self.db, cipher, step, planned, steps)
        except PermanentError as error:
            return _status_without_job(Phase.FAILED, error.reason, str(error))
        spec = with_values(spec, {one.declared.name: one.declared for one in planned.replaceable}, replaced)
        spec = with_commits(spec, step.revision, {one.name: one.revision for one in step.inventories or []})
        if key.is_recording:
            spec = recording_spec(spec)
        elif key.is_preview:
            spec = spec | {"check": True, "diff": True}
        else:
            spec = spec | _timing_fields(launch, steps)
        if launch.spec.abort:
            spec = spec | {"abort": True}
        try:
            return await self._create_resource(launch, name, step, key, spec)
        except ApiError as error:
            if not error.is_permanent and error.status != 403:
                raise
            # A 403 may be transient: a quota may have room later, and an API server that has just started refuses all.
            phase = Phase.FAILED if error.is_permanent else Phase.ABORTED if launch.spec.abort else Phase.PENDING
            return _status_without_job(phase, Reason.JOB_REFUSED, f"the API server refused its Job: {error}")

    async def _create_resource(
        self, launch: Launch, name: str, step: StepStatus, key: JobKey, spec: Body
    ) -> JobStatus | None:
        labels = {LAUNCH_LABEL: launch.name} | ({PREVIEW_LABEL: "true"} if key.is_preview else {})
        annotations = {CREATED_BY: launch.spec.by, TEMPLATE_LABEL: step.template}
        if body := await self.kube.create(build_owned_job(launch, name, labels, annotations, spec)):
            self.stores[Job].on_watch_event(body, False)  # This makes the Job known before the watch reports it.
        elif existing := await self.kube.find(Job, launch.namespace, name):
            if not (existing.launch and existing.launch.uid == launch.uid):
                return _status_without_job(Phase.FAILED, Reason.JOB_REFUSED, f"another Job has the name '{name}'")
            await recovery.reconcile_with_status(self.db, existing)
        return None
