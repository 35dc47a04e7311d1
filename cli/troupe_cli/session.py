"""The user's connection to the cluster."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

from troupe_cli.errors import CommandError
from troupe_core.kube.client import ApiError, Body, Kube, is_final, path
from troupe_core.kube.kubeconfig import NoClusterError

KINDS = {"jobs": "Job", "runners": "Runner", "cronjobs": "CronJob"}
RETRY_SECONDS = 1


def is_passing(error: ApiError) -> bool:
    return error.status in (0, 410, 429) or error.status >= 500


class Session:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self.kube = kube
        self.namespace = namespace

    async def get(self, plural: str, name: str, namespace: str | None = None) -> Body:
        namespace = namespace or self.namespace
        try:
            return await self.kube.call("GET", path(plural, namespace, name))
        except ApiError as error:
            if error.status != 404 or "page not found" in str(error):
                raise
            raise CommandError(f"there is no {KINDS[plural]} '{name}' in the namespace '{namespace}'") from None

    async def list(self, plural: str, *, everywhere: bool = False, selector: str | None = None) -> list[Body]:
        return [item async for item in self.kube.each(path(plural, None if everywhere else self.namespace), selector)]

    async def create(self, body: Body) -> Body:
        namespace = body["metadata"].get("namespace", self.namespace)
        where = path(f"{body['kind'].lower()}s", namespace)
        return await self.kube.call("POST", where, body, query={"fieldValidation": "Strict"})

    async def changes(self, job: Body) -> AsyncIterator[Body]:
        """The Job now and after each change, until it is final. It rides out an API server that is away."""
        name, namespace, uid = (job["metadata"][key] for key in ("name", "namespace", "uid"))
        deleted = CommandError(f"the Job '{name}' was deleted")
        yield job
        while not is_final(job):
            query = {"fieldSelector": f"metadata.name={name}", "resourceVersion": job["metadata"]["resourceVersion"]}
            try:
                async for event in self.kube.watch(path("jobs", namespace), query):
                    if event["type"] == "DELETED":
                        raise deleted
                    yield (job := event["object"])
                    if is_final(job):
                        return
            except ApiError as error:
                if not is_passing(error):
                    raise
                await asyncio.sleep(RETRY_SECONDS)
                with contextlib.suppress(ApiError):
                    if (job := await self.get("jobs", name, namespace))["metadata"]["uid"] != uid:
                        raise deleted from None
                    yield job


def explain(error: ApiError) -> str:
    if error.status == 401:
        return "the cluster does not accept your credentials; log in again"
    if error.status == 404 and "page not found" in str(error):
        return "this cluster does not have Troupe's CRDs; install the chart, or choose another --context"
    return (
        f"{error}; troupe doctor says how to get the right"
        if error.status == 403 and "forbidden" in str(error)
        else str(error)
    )


@contextlib.asynccontextmanager
async def session(namespace: str | None, context: str | None, kubeconfig: str | None) -> AsyncIterator[Session]:
    logging.disable(logging.CRITICAL)  # What the libraries log, they also raise.
    try:
        kube = await Kube.connect(kubeconfig, context)
    except NoClusterError as error:
        raise CommandError(f"no cluster: {error}") from None
    try:
        yield Session(kube, namespace or kube.namespace)
    except ApiError as error:
        raise CommandError(explain(error)) from None
    finally:
        await kube.close()
