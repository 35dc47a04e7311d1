"""The user's connection to the cluster."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

from troupe_cli.errors import CommandError
from troupe_core.api.job import Job
from troupe_core.api.resource import Body, ResourceT
from troupe_core.kube.client import ApiError, Kube, path, plural_of
from troupe_core.kube.kubeconfig import NoClusterError

RETRY_SECONDS = 1


def is_passing(error: ApiError) -> bool:
    return error.status in (0, 410, 429) or error.status >= 500


class Session:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self.kube = kube
        self.namespace = namespace

    async def get(self, kind: type[ResourceT], name: str, namespace: str | None = None) -> ResourceT:
        namespace = namespace or self.namespace
        try:
            return kind(await self.kube.call("GET", path(kind.plural, namespace, name)))
        except ApiError as error:
            if error.status != 404 or "page not found" in str(error):
                raise
            raise CommandError(f"there is no {kind.kind} '{name}' in the namespace '{namespace}'") from None

    async def list(
        self, kind: type[ResourceT], *, everywhere: bool = False, selector: str | None = None
    ) -> list[ResourceT]:
        return [one async for one in self.kube.find_all(kind, None if everywhere else self.namespace, selector)]

    async def create(self, body: Body) -> Body:
        namespace = body["metadata"].get("namespace", self.namespace)
        where = path(plural_of(body), namespace)
        return await self.kube.call("POST", where, body, query={"fieldValidation": "Strict"})

    async def changes(self, job: Job) -> AsyncIterator[Job]:
        """The Job now and after each change, until it is final. It rides out an API server that is away."""
        name, namespace, uid = job.name, job.namespace, job.uid
        deleted = CommandError(f"the Job '{name}' was deleted")
        yield job
        while not job.is_final:
            query = {"fieldSelector": f"metadata.name={name}", "resourceVersion": job.metadata.resource_version}
            try:
                async for event in self.kube.watch(path(Job.plural, namespace), query):
                    if event["type"] == "DELETED":
                        raise deleted
                    yield (job := Job(event["object"]))
                    if job.is_final:
                        return
            except ApiError as error:
                if not is_passing(error):
                    raise
                await asyncio.sleep(RETRY_SECONDS)
                with contextlib.suppress(ApiError):
                    if (job := await self.get(Job, name, namespace)).uid != uid:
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
