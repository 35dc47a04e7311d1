"""The changes that a user can make to Jobs, Launches and Runners, from the command or from the web page.

Creating, aborting, resuming and continuing record the user's name in an annotation, which an admission policy checks.
"""

from troupe_core import ABORTED_BY, CONTINUED_BY, CREATED_BY, NAMING, PROJECT_PREFIX, RESUMED_BY
from troupe_core.api.job import Job
from troupe_core.api.resource import AnyResource, Body
from troupe_core.api.runner import Runner
from troupe_core.client.session import Execution, Session
from troupe_core.kube.client import ApiError, path, path_of
from troupe_core.runtime.errors import DeclinedError


async def _name_annotation(session: Session, annotation: str) -> dict[str, str]:
    """Returns the annotation with the user's name, or nothing if the cluster does not tell users their names."""
    try:
        return {annotation: await session.get_username()}
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return {}


async def create_job(session: Session, bodies: list[Body]) -> Job:
    """Creates the Job that is first in `bodies`, and then the other objects, which the Job will own."""
    metadata = bodies[0]["metadata"]
    annotations = {key: value for key, value in (metadata.get("annotations") or {}).items() if key not in NAMING}
    with_creator = metadata | {"annotations": annotations | await _name_annotation(session, CREATED_BY)}
    job = Job(await session.create(bodies[0] | {"metadata": with_creator}))
    for body in bodies[1:]:
        await session.create(body | {"metadata": body["metadata"] | {"ownerReferences": [job.as_owner()]}})
    if len(bodies) == 1:
        await _share_project(session, job)
    return job


async def _share_project(session: Session, job: Job) -> None:
    """Adds a rerun to the owners of the ConfigMap in which `troupe run` sent the original Job's project.

    Kubernetes then keeps the ConfigMap until the last Job that uses it is deleted.
    """
    name = job.spec.source.config_map_ref.name if job.spec.source and job.spec.source.config_map_ref else ""
    url_path = path("configmaps", job.namespace, name)
    while name.startswith(PROJECT_PREFIX) and (project := await session.kube.get(url_path)):
        owners = [*project["metadata"].get("ownerReferences", []), job.as_owner()]
        if await session.kube.patch(project, {"metadata": {"ownerReferences": owners}}):
            return


async def change_spec(session: Session, found: AnyResource, change: Body) -> None:
    """Patches the spec. The uid makes that fail if the object has been replaced by another with its name."""
    await session.kube.call("PATCH", path_of(found.body), {"metadata": {"uid": found.uid}, "spec": change})


async def _set_field_as_user(session: Session, seen: Execution, field: str, value: object, annotation: str) -> None:
    """Sets a field of the spec and records who did so, retrying after a conflict.

    The admission policy accepts the name only in the same write as the change, and never lets it be replaced.
    """
    while seen.body["spec"].get(field, False) != value:
        annotations = {} if annotation in seen.metadata.annotations else await _name_annotation(session, annotation)
        if await session.kube.patch(seen.body, {"metadata": {"annotations": annotations}, "spec": {field: value}}):
            return
        uid, seen = seen.uid, await session.get(type(seen), seen.name, seen.namespace)
        if seen.uid != uid:
            raise DeclinedError(f"the {seen.kind} '{seen.name}' was deleted, and another has its name")


async def abort(session: Session, seen: Execution) -> None:
    await _set_field_as_user(session, seen, "abort", True, ABORTED_BY)


async def resume(session: Session, job: Job) -> None:
    await _set_field_as_user(session, job, "suspend", False, RESUMED_BY)


async def continue_rollout(session: Session, job: Job) -> None:
    """Ends the pause that the Job's status shows. The step of a Launch needs an approval instead."""
    if not (job.status.rollout and job.status.rollout.paused):
        raise DeclinedError(f"the rollout of the Job '{job.name}' is not paused")
    if job.launch:
        raise DeclinedError(f"the Job '{job.name}' is a step; use: troupe approve launch/{job.launch.name}")
    await _set_field_as_user(session, job, "continueRollout", job.status.rollout.wire()["pauseTime"], CONTINUED_BY)


async def approve(session: Session, runner: Runner, fingerprint: str) -> None:
    """Approves an RTE's request to join. The fingerprint, which that RTE printed, proves which RTE is meant."""
    if not fingerprint or runner.status.fingerprint != fingerprint:
        raise DeclinedError(f"the Runner '{runner.name}' has another fingerprint, so it is not that RTE")
    await change_spec(session, runner, {"approved": True})
