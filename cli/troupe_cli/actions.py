"""What both the commands and the page do."""

from troupe_cli.errors import CommandError
from troupe_cli.session import Session
from troupe_core import PROJECT_PREFIX
from troupe_core.kube.client import Body, path, path_of


async def create_job(session: Session, bodies: list[Body]) -> Body:
    """The first body is the Job. A project that is sent along lasts until its last Job, reruns included, is deleted."""
    job = await session.create(bodies[0])
    owner = {key: job[key] for key in ("apiVersion", "kind")} | {key: job["metadata"][key] for key in ("name", "uid")}
    for body in bodies[1:]:
        await session.create(body | {"metadata": body["metadata"] | {"ownerReferences": [owner]}})
    name = job["spec"].get("source", {}).get("configMapRef", {}).get("name", "")
    where = path("configmaps", job["metadata"]["namespace"], name)
    while not bodies[1:] and name.startswith(PROJECT_PREFIX) and (project := await session.kube.get(where)):
        owners = [*project["metadata"].get("ownerReferences", []), owner]
        if await session.kube.patch(project, {"metadata": {"ownerReferences": owners}}):
            break
    return job


async def steer(session: Session, found: Body, change: Body) -> None:
    """Changes the spec of this very object, and of no later one with its name."""
    await session.kube.call("PATCH", path_of(found), {"metadata": {"uid": found["metadata"]["uid"]}, "spec": change})


async def approve(session: Session, runner: Body, fingerprint: str) -> None:
    if not fingerprint or runner["status"].get("fingerprint") != fingerprint:
        raise CommandError(f"the Runner '{runner['metadata']['name']}' has another fingerprint, so it is not that RTE")
    await steer(session, runner, {"approved": True})
