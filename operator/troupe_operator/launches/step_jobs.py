"""Creates, finds and aborts the Jobs of a Launch's steps."""

import hashlib
from dataclasses import dataclass

from troupe_core import ABORTED_BY, API_VERSION, CREATED_BY, LAUNCH_LABEL, PREVIEW_LABEL, TEMPLATE_LABEL
from troupe_core.api.job import Job, JobStatus
from troupe_core.api.launch import Launch, StepJob, StepStatus
from troupe_core.api.resource import Body
from troupe_core.api.states import Phase, Reason
from troupe_core.kube.client import ApiError, Kube
from troupe_core.launching.plan import with_ref
from troupe_core.ledger import jobs, launches
from troupe_core.ledger.database import Database
from troupe_core.ledger.rows import LaunchRow
from troupe_operator.control.store import Store
from troupe_operator.jobs import status
from troupe_operator.jobs.recovery import reconcile_with_status
from troupe_operator.jobs.reporting import LogService
from troupe_operator.launches.flow import PLAN_LOST, Part, Seen

JOB_LOST = "its Job is gone, and the database has lost how that ended; check the hosts before running it again"
HOSTS_LOST = "the database has lost the hosts of its preview"


def job_name(launch_name: str, salt: str, part: Part, *, is_only_step: bool) -> str:
    """The same for every operator, and known to nobody else before the Job exists. So no other Job can pose as it."""
    tail = hashlib.sha256(f"{salt} {part.step} {part.is_preview}".encode()).hexdigest()[:8]
    return "-".join(
        [launch_name, *([] if is_only_step else [part.step]), *(["preview"] if part.is_preview else []), tail]
    )


def _ending(phase: Phase, reason: Reason, message: str) -> JobStatus:
    return JobStatus(phase=phase, reason=reason, message=message)


@dataclass(frozen=True)
class StepJobs:
    db: Database
    kube: Kube
    store: Store[Job]
    log_service: LogService

    async def observe(self, launch: Launch, row: LaunchRow, steps: list[StepStatus]) -> dict[Part, Seen]:
        """The Jobs that the ledger or status knows of, for the steps that have not ended."""
        seen = {}
        for step in (step for step in steps if step.template and not step.has_ended):
            for is_preview in (False,) if step.approval or step.start_time else (False, True):
                part, shown = Part(step.name, is_preview), (step.preview or StepJob()) if is_preview else step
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

    async def create(
        self, launch: Launch, row: LaunchRow, steps: list[StepStatus], part: Part, spec: Body | None
    ) -> JobStatus | None:
        """For a step that the ledger has started. Returns why there is no Job, if there is none."""
        name = job_name(launch.name, row.salt, part, is_only_step=len(steps) == 1)
        if f"{launch.namespace}/{name}" in self.store.held:
            return None
        if spec is None:
            return _ending(Phase.ABANDONED, Reason.LEDGER_LOST, PLAN_LOST)
        step = next(step for step in steps if step.name == part.step)
        spec = with_ref(spec, step.revision) if step.revision else spec
        if part.is_preview:
            spec = spec | {"check": True, "diff": True}
        elif step.preview and step.preview.uid and step.preview.hosts:
            spec = spec | {"hosts": await launches.hosts_of(self.db, step.preview.uid)}
            if len(spec["hosts"]) != step.preview.hosts.total:
                return _ending(Phase.FAILED, Reason.PREVIEW_OUTDATED, HOSTS_LOST)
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
