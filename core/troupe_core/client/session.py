"""The user's connection to the cluster."""

import asyncio
import contextlib
import copy
import re
from collections.abc import AsyncIterator, Callable
from typing import Self, TypeVar

from troupe_core import GROUP
from troupe_core.api.job import Job
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body, ResourceT
from troupe_core.client.log_tokens import LogTokens
from troupe_core.kube.client import ApiError, Kube, path, plural_of
from troupe_core.kube.watch import watch_changes
from troupe_core.runtime.errors import DeclinedError, MissingError

POLICY_PREAMBLE = re.compile(r"^.*ValidatingAdmissionPolicy 'troupe-[^']*' with binding '[^']*' denied request: ")
Execution = Job | Launch
ExecutionT = TypeVar("ExecutionT", bound=Execution)


class EmptyNameError(DeclinedError):
    """As from a shell variable that is not set. The API server would answer with a list."""


class Session:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self.kube = kube
        self.namespace = namespace
        self.log_tokens = LogTokens(kube)
        self._me = ""

    def within(self, namespace: str | None) -> Self:
        """The same user in another namespace. None is for rights that hold in all."""
        other = copy.copy(self)
        other.namespace = namespace or ""
        return other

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
        return await self._review(asked | {"namespace": "" if everywhere else self.namespace})

    async def _review(self, asked: dict[str, str]) -> bool:
        spec = {"resourceAttributes": asked}
        review = await self.kube.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", {"spec": spec})
        return bool(review["status"]["allowed"])

    async def get(self, kind: type[ResourceT], name: str, namespace: str | None = None) -> ResourceT:
        namespace = namespace or self.namespace
        if not name:
            raise EmptyNameError(f"the name of the {kind.kind} is empty")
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
        except (ApiError, DeclinedError):
            with contextlib.suppress(ApiError):
                if await self.kube.find(Launch, self.namespace, name):
                    raise DeclinedError(f"'{name}' is a Launch, so write launch/{name}") from None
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
        """Yields the Job or Launch now and after each change, until it ends. An API server outage only delays it."""
        kind, name, namespace, uid = type(seen), seen.name, seen.namespace, seen.uid
        yield seen
        if seen.is_final:
            return

        async def reload() -> Body:
            return (await self.get(kind, name, namespace)).body

        url_path, selectors = path(kind.plural, namespace), {"fieldSelector": f"metadata.name={name}"}
        version = seen.metadata.resource_version
        async for event in watch_changes(self.kube, url_path, selectors, since=version, reload=reload):
            seen = kind(event.body)
            if event.type == "DELETED" or seen.uid != uid:
                raise DeclinedError(f"the {kind.kind} '{name}' was deleted")
            yield seen
            if seen.is_final:
                return

    async def once(self, seen: ExecutionT, holds: Callable[[ExecutionT], object], seconds: float | None) -> ExecutionT:
        """It, as soon as that holds, it is final or the time has passed."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                async for seen in self.changes(seen):  # noqa: B020
                    if holds(seen):
                        break
        return seen


def without_preamble(error: ApiError) -> str:
    """What Troupe's admission policy has said, or else the whole message."""
    return POLICY_PREAMBLE.sub("", str(error), count=1)
