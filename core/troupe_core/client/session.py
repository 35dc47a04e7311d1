"""A user's session with the cluster: who they are, what they may do, and reading and watching their resources."""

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
"""The two kinds of resource that run and then end."""
ExecutionT = TypeVar("ExecutionT", bound=Execution)


class EmptyNameError(DeclinedError):
    """A name is empty, probably from an unset shell variable. The API server would answer with a whole list."""


class Session:
    """A connection to the cluster, together with the namespace in which the user is working."""

    def __init__(self, kube: Kube, namespace: str) -> None:
        self.kube = kube
        self.namespace = namespace
        self.log_tokens = LogTokens(kube)
        self._username = ""

    def in_namespace(self, namespace: str | None) -> Self:
        """Returns this user's session in another namespace. With None, `may` asks about cluster-wide rights."""
        other = copy.copy(self)
        other.namespace = namespace or ""
        return other

    async def get_username(self) -> str:
        """Returns the name by which the cluster knows the user."""
        if not self._username:
            review = await self.kube.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
            self._username = review["status"]["userInfo"]["username"]
        return self._username

    async def may(
        self, verb: str, resource: str, name: str = "", *, group: str = GROUP, everywhere: bool = False
    ) -> bool:
        """Asks the API server whether the user has this right, as `kubectl auth can-i` does."""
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
            # A 404 with "page not found" means that the CRD is missing, rather than the object.
            if error.status != 404 or "page not found" in str(error):
                raise
            raise MissingError(f"there is no {kind.kind} '{name}' in the namespace '{namespace}'") from None

    async def get_unless_launch(self, kind: type[ResourceT], name: str) -> ResourceT:
        """Works like `get`, but if that fails and a Launch has the name, the error tells the user to write its kind."""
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
        """Creates an object. The API server refuses unknown fields, so that a typo is not silently dropped."""
        namespace = body["metadata"].get("namespace", self.namespace)
        url_path = path(plural_of(body), namespace)
        return await self.kube.call("POST", url_path, body, query={"fieldValidation": "Strict"})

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

    async def wait_until(
        self, seen: ExecutionT, condition: Callable[[ExecutionT], object], seconds: float | None
    ) -> ExecutionT:
        """Waits until `condition` is true of the Job or Launch, it ends, or the time is up. Returns its last state."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                async for seen in self.changes(seen):  # noqa: B020
                    if condition(seen):
                        break
        return seen


def strip_policy_preamble(error: ApiError) -> str:
    """Returns the error's message, less the long prefix that the API server puts before a policy's refusal."""
    return POLICY_PREAMBLE.sub("", str(error), count=1)
