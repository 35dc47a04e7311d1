"""The latest seen state of resources, by `namespace/name`."""

import base64
from collections.abc import Callable
from datetime import UTC, datetime

from troupe_core import PROJECT_PREFIX, USE_LABEL
from troupe_core.kube.client import ApiError, Body, Kube, path
from troupe_core.protocol.inputs import Data
from troupe_core.runtime.errors import ReasonedError

DELETIONS_REMEMBERED = 10_000


def key_of(body: Body) -> str:
    return f"{body['metadata']['namespace']}/{body['metadata']['name']}"


def timestamp(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if moment else None


class Resources:
    """Holds those that `keep` picks; the others are read from the API server when they are needed."""

    def __init__(self, kube: Kube, plural: str, keep: Callable[[Body], bool] = lambda _: True) -> None:
        self._kube, self._plural, self._keep = kube, plural, keep
        self.held: dict[str, Body] = {}
        self._deleted: dict[str, None] = {}

    def see(self, body: Body) -> None:
        key = key_of(body)
        # A watch may deliver a state that the answer to a write has already replaced.
        if self.was_deleted(body) or ((known := self.held.get(key)) and _version(known) > _version(body)):
            return
        body["metadata"].pop("managedFields", None)
        body["metadata"].get("annotations", {}).pop("kubectl.kubernetes.io/last-applied-configuration", None)
        if self._keep(body):
            self.held[key] = body
        else:
            self.held.pop(key, None)

    def see_deleted(self, body: Body) -> None:
        uid = body["metadata"]["uid"]
        if self.held.get(key_of(body), body)["metadata"]["uid"] == uid:
            self.forget(key_of(body))
        self._deleted[uid] = None
        if len(self._deleted) > DELETIONS_REMEMBERED:
            del self._deleted[next(iter(self._deleted))]

    def was_deleted(self, body: Body) -> bool:
        """For a state that was read just before its deletion was told."""
        return body["metadata"]["uid"] in self._deleted

    def forget(self, key: str) -> None:
        self.held.pop(key, None)

    async def get(self, key: str) -> Body | None:
        return self.held.get(key) or await self.read(key)

    async def read(self, key: str) -> Body | None:
        namespace, _, name = key.partition("/")
        known = self.held.get(key)
        body = await self._kube.get(path(self._plural, namespace, name))
        # Only replaces: holding a first answer could bring back an object whose deletion the watch has just told.
        if known and self.held.get(key) is known:
            self.forget(key)
            if body:
                self.see(body)
        return body

    async def written(self, seen: Body, answer: Body | None) -> Body | None:
        """Takes the answer to a guarded write, which is None if the object had moved on."""
        if answer is None:
            await self.read(key_of(seen))
        elif key_of(seen) in self.held:
            self.see(answer)
        return answer


def _version(body: Body) -> int:
    return int(body["metadata"]["resourceVersion"])


class NotUsableError(ReasonedError):
    """Something that a resource refers to is missing. The message says how to mend that."""


async def _read(kube: Kube, plural: str, namespace: str, name: str) -> Body | None:
    try:
        return await kube.get(path(plural, namespace, name))
    except ApiError as error:
        if error.status != 403:
            raise
        raise NotUsableError("Forbidden", f"the operator may not read it: {error}") from None


def data_of(secret: Body) -> Data:
    return {key: base64.b64decode(value or "") for key, value in secret.get("data", {}).items()}


async def read_secret(kube: Kube, namespace: str, name: str, use: str) -> Body:
    label = f"kubectl -n {namespace} label --overwrite secret {name} {USE_LABEL}={use}"
    if (secret := await _read(kube, "secrets", namespace, name)) is None:
        create = f"kubectl -n {namespace} create secret generic {name} --from-file=KEY=FILE"
        raise NotUsableError("SecretMissing", f"waiting for the Secret '{name}': {create} && {label}")
    if secret["metadata"].get("labels", {}).get(USE_LABEL) != use:
        raise NotUsableError("SecretNotLabelled", f"the Secret '{name}' is not labelled for this use: {label}")
    return secret


async def read_config_map(kube: Kube, namespace: str, name: str) -> Data:
    if (found := await _read(kube, "configmaps", namespace, name)) is None:
        create = f"kubectl -n {namespace} create configmap {name} --from-file=PATH"
        advice = "troupe run sends the project in it" if name.startswith(PROJECT_PREFIX) else create
        raise NotUsableError("ConfigMapMissing", f"waiting for the ConfigMap '{name}': {advice}")
    texts = {key: value.encode() for key, value in found.get("data", {}).items()}
    return texts | data_of({"data": found.get("binaryData", {})})
