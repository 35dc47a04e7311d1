"""The user's connection to the cluster."""

import asyncio
import contextlib
import logging
import re
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import click

from troupe_cli.errors import CommandError, MissingError
from troupe_core import GROUP
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body, ResourceT
from troupe_core.kube.client import ApiError, Kube, path, plural_of
from troupe_core.kube.kubeconfig import NoClusterError
from troupe_core.runtime.errors import HopelessError

RETRY_SECONDS = 1
POLICY_PREAMBLE = re.compile(r".*ValidatingAdmissionPolicy 'troupe-[^']*' with binding '[^']*' denied request: ")
Execution = Job | Launch
ExecutionT = TypeVar("ExecutionT", bound=Execution)


def is_passing(error: ApiError) -> bool:
    return error.status in (0, 410, 429) or error.status >= 500


class Session:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self.kube = kube
        self.namespace = namespace
        self._me = ""

    async def me(self) -> str:
        """The name by which the cluster knows the user."""
        if not self._me:
            review = await self.kube.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
            self._me = review["status"]["userInfo"]["username"]
        return self._me

    async def may(
        self, verb: str, resource: str, name: str = "", *, group: str = GROUP, everywhere: bool = False
    ) -> bool:
        asked = {"verb": verb, "group": group, "resource": resource, "name": name}
        spec = {"resourceAttributes": asked | {"namespace": "" if everywhere else self.namespace}}
        review = await self.kube.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", {"spec": spec})
        return bool(review["status"]["allowed"])

    async def get(self, kind: type[ResourceT], name: str, namespace: str | None = None) -> ResourceT:
        namespace = namespace or self.namespace
        if not name:
            raise click.UsageError(f"the name of the {kind.kind} is empty")
        try:
            return kind(await self.kube.call("GET", path(kind.plural, namespace, name)))
        except ApiError as error:
            if error.status != 404 or "page not found" in str(error):
                raise
            raise MissingError(f"there is no {kind.kind} '{name}' in the namespace '{namespace}'") from None

    async def get_unless_launch(self, kind: type[ResourceT], name: str) -> ResourceT:
        """For a name without a kind, which may have been copied from a list of Launches."""
        try:
            return await self.get(kind, name)
        except (ApiError, CommandError):
            with contextlib.suppress(ApiError):
                if await self.kube.find(Launch, self.namespace, name):
                    raise CommandError(f"'{name}' is a Launch, so write launch/{name}") from None
            raise

    async def list(
        self, kind: type[ResourceT], *, everywhere: bool = False, selector: str | None = None
    ) -> list[ResourceT]:
        return [one async for one in self.kube.find_all(kind, None if everywhere else self.namespace, selector)]

    async def create(self, body: Body) -> Body:
        namespace = body["metadata"].get("namespace", self.namespace)
        where = path(plural_of(body), namespace)
        return await self.kube.call("POST", where, body, query={"fieldValidation": "Strict"})

    async def changes(self, seen: ExecutionT) -> AsyncIterator[ExecutionT]:
        """It, now and after each change, until it is final. This rides out an API server that is away."""
        kind, name, namespace, uid = type(seen), seen.name, seen.namespace, seen.uid
        deleted = CommandError(f"the {kind.kind} '{name}' was deleted")
        yield seen
        while not seen.is_final:
            query = {"fieldSelector": f"metadata.name={name}", "resourceVersion": seen.metadata.resource_version}
            try:
                async for event in self.kube.watch(path(kind.plural, namespace), query):
                    if event["type"] == "DELETED":
                        raise deleted
                    yield (seen := kind(event["object"]))
                    if seen.is_final:
                        return
            except ApiError as error:
                if not is_passing(error):
                    raise
                await asyncio.sleep(RETRY_SECONDS)
                with contextlib.suppress(ApiError):
                    if (seen := await self.get(kind, name, namespace)).uid != uid:
                        raise deleted from None
                    yield seen

    async def once(self, seen: ExecutionT, holds: Callable[[ExecutionT], object], seconds: float | None) -> ExecutionT:
        """It, as soon as that holds, it is final or the time has passed."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                async for seen in self.changes(seen):  # noqa: B020
                    if holds(seen):
                        break
        return seen


def explain(error: ApiError) -> str:
    if error.status == 401:
        return "the cluster does not accept your credentials; log in again"
    if error.status == 404 and "page not found" in str(error):
        return "this cluster does not have Troupe's CRDs; install the chart, or choose another --context"
    if preamble := POLICY_PREAMBLE.match(str(error)):
        return str(error)[preamble.end() :]
    return (
        f"{error}; troupe doctor says how to get the right"
        if error.status == 403 and "forbidden" in str(error)
        else str(error)
    )


@contextlib.asynccontextmanager
async def session(
    namespace: str | None, context: str | None, kubeconfig: str | None, as_user: str | None
) -> AsyncIterator[Session]:
    logging.disable(logging.CRITICAL)  # What the libraries log, they also raise.
    try:
        kube = await Kube.connect(kubeconfig, context, as_user)
    except NoClusterError as error:
        raise CommandError(f"no cluster: {error}") from None
    try:
        yield Session(kube, namespace or kube.namespace)
    except ApiError as error:
        raise CommandError(explain(error)) from None
    except HopelessError as error:
        raise CommandError(str(error)) from None
    finally:
        await kube.close()
