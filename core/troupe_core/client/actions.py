"""What both the commands and the page do."""

from troupe_core import ABORTED_BY, CREATED_BY, NAMING, PROJECT_PREFIX, RESUMED_BY
from troupe_core.api.job import Job
from troupe_core.api.resource import AnyResource, Body
from troupe_core.api.runner import Runner
from troupe_core.client.session import Execution, Session
from troupe_core.kube.client import ApiError, path, path_of
from troupe_core.runtime.errors import DeclinedError


async def _signed(session: Session, annotation: str) -> dict[str, str]:
    """Empty where the cluster does not tell users their names."""
    try:
        return {annotation: await session.me()}
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return {}


async def create_job(session: Session, bodies: list[Body]) -> Job:
    """The first body is the Job. A project that is sent along lasts until its last Job, reruns included, is deleted."""
    metadata = bodies[0]["metadata"]
    notes = {key: value for key, value in (metadata.get("annotations") or {}).items() if key not in NAMING}
    signed = metadata | {"annotations": notes | await _signed(session, CREATED_BY)}
    job = Job(await session.create(bodies[0] | {"metadata": signed}))
    for body in bodies[1:]:
        await session.create(body | {"metadata": body["metadata"] | {"ownerReferences": [job.as_owner()]}})
    name = job.spec.source.config_map_ref.name if job.spec.source and job.spec.source.config_map_ref else ""
    where = path("configmaps", job.namespace, name)
    while not bodies[1:] and name.startswith(PROJECT_PREFIX) and (project := await session.kube.get(where)):
        owners = [*project["metadata"].get("ownerReferences", []), job.as_owner()]
        if await session.kube.patch(project, {"metadata": {"ownerReferences": owners}}):
            break
    return job


async def change_spec(session: Session, found: AnyResource, change: Body) -> None:
    """Of this very object, and of no later one with its name."""
    await session.kube.call("PATCH", path_of(found.body), {"metadata": {"uid": found.uid}, "spec": change})


async def _change_and_sign(session: Session, seen: Execution, field: str, value: bool, annotation: str) -> None:
    """The policy takes a name only along with the change that it names, and so only the first."""
    while getattr(seen.spec, field) != value:
        notes = {} if annotation in seen.metadata.annotations else await _signed(session, annotation)
        if await session.kube.patch(seen.body, {"metadata": {"annotations": notes}, "spec": {field: value}}):
            return
        uid, seen = seen.uid, await session.get(type(seen), seen.name, seen.namespace)
        if seen.uid != uid:
            raise DeclinedError(f"the {seen.kind} '{seen.name}' was deleted, and another has its name")


async def abort(session: Session, seen: Execution) -> None:
    await _change_and_sign(session, seen, "abort", True, ABORTED_BY)


async def resume(session: Session, job: Job) -> None:
    await _change_and_sign(session, job, "suspend", False, RESUMED_BY)


async def approve(session: Session, runner: Runner, fingerprint: str) -> None:
    if not fingerprint or runner.status.fingerprint != fingerprint:
        raise DeclinedError(f"the Runner '{runner.name}' has another fingerprint, so it is not that RTE")
    await change_spec(session, runner, {"approved": True})
