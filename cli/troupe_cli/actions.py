"""What both the commands and the page do."""

from troupe_cli.errors import CommandError
from troupe_cli.session import Session
from troupe_core import PROJECT_PREFIX
from troupe_core.api.job import Job
from troupe_core.api.resource import AnyResource, Body
from troupe_core.api.runner import Runner
from troupe_core.kube.client import path, path_of


async def create_job(session: Session, bodies: list[Body]) -> Job:
    """The first body is the Job. A project that is sent along lasts until its last Job, reruns included, is deleted."""
    job = Job(await session.create(bodies[0]))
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


async def approve(session: Session, runner: Runner, fingerprint: str) -> None:
    if not fingerprint or runner.status.fingerprint != fingerprint:
        raise CommandError(f"the Runner '{runner.name}' has another fingerprint, so it is not that RTE")
    await change_spec(session, runner, {"approved": True})
