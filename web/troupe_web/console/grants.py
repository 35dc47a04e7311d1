"""Stores each sign-in's groups and tokens, encrypted, in a Kubernetes Lease that all replicas read.

A cookie is too small for them. A Lease is made for frequent writes, and the right to Leases gives access to no Secret
and no playbook.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from pydantic import BaseModel

from troupe_core import GROUP
from troupe_core.api.resource import Body
from troupe_core.kube.client import ApiError, Kube, path
from troupe_core.security.encryption import Cipher
from troupe_web.console.cookies import decrypt, encrypt
from troupe_web.console.identity import Identity, SignInError

CONSOLE_LABEL, USER_LABEL, GRANT_ANNOTATION = (f"{GROUP}/{name}" for name in ("console", "user", "grant"))
# The API server takes 256 KiB of annotations. The rest is left for a longer token.
MAX_GRANT_CHARS = 240 * 1024
MAX_PER_USER = 20
LOCK_SECONDS = 30
LOCK_POLL_SECONDS = 0.25
CALL_SECONDS = 10


class Grant(BaseModel):
    """What the provider has said of a user at one sign-in, and the token with which to ask it again."""

    who: Identity
    subject: str
    began: float
    checked: float
    """When the provider last confirmed it."""
    expires: float | None = None
    """Without a refresh token, the provider vouches for the user only until then."""
    refresh_token: str | None = None
    access_token: str | None = None
    """Kept in place of a refresh token, if the userinfo endpoint accepts it."""
    userinfo_has_groups: bool = False


def _timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def _seconds_since_write(lease: Body) -> float:
    written = lease["spec"].get("renewTime") or lease["metadata"]["creationTimestamp"]
    return time.time() - datetime.fromisoformat(written).timestamp()


def _user_label(cipher: Cipher, user: str) -> str:
    return cipher.derive(f"console user {user}").hex()[:32]


def _annotations(cipher: Cipher, name: str, grant: Grant) -> Body:
    if len(text := encrypt(cipher, name, grant)) > MAX_GRANT_CHARS:
        count = len(grant.who.groups)
        raise SignInError(f"your {count} groups are too many to store; the provider must send only those in use")
    return {GRANT_ANNOTATION: text}


def new_lease(console: str, cipher: Cipher, grant: Grant, seconds: int) -> Body:
    """The chart's admission policy lets the console write only Leases whose names begin like this one's."""
    name = f"{console}-sign-in-{secrets.token_hex(12)}"
    labels = {CONSOLE_LABEL: console, USER_LABEL: _user_label(cipher, grant.who.user)}
    metadata = {"name": name, "labels": labels, "annotations": _annotations(cipher, name, grant)}
    return {"metadata": metadata, "spec": {"renewTime": _timestamp(), "leaseDurationSeconds": seconds}}


class GrantStore:
    def __init__(self, kube: Kube, console: str, cipher: Cipher, seconds: int) -> None:
        """`console` is the name of the console's ConfigMap. A grant is kept for `seconds` after its last renewal."""
        self._kube, self._console, self._cipher, self._seconds = kube, console, cipher, seconds
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{kube.namespace}/leases"

    async def _call(self, method: str, name: str, body: Body | None = None) -> Body | None:
        """None if the Lease is gone, or is no longer at the `resourceVersion` in the body."""
        try:
            return await self._kube.call(method, f"{self._leases}/{name}", body, timeout=CALL_SECONDS)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return None

    def _open(self, lease: Body) -> Grant | None:
        metadata = lease["metadata"]
        return decrypt(self._cipher, metadata["name"], Grant, metadata.get("annotations", {}).get(GRANT_ANNOTATION, ""))

    async def _list(self, user: str | None = None) -> list[Body]:
        selector = f"{CONSOLE_LABEL}={self._console}"
        selector += f",{USER_LABEL}={_user_label(self._cipher, user)}" if user else ""
        return [lease async for lease in self._kube.each(self._leases, selector)]

    async def _read(self, name: str) -> tuple[Body, Grant]:
        if not ((lease := await self._call("GET", name)) and (grant := self._open(lease))):
            raise SignInError("the console no longer has it")
        return lease, grant

    async def get(self, name: str) -> Grant:
        return (await self._read(name))[1]

    async def of_user(self, user: str) -> dict[str, Grant]:
        return {lease["metadata"]["name"]: grant for lease in await self._list(user) if (grant := self._open(lease))}

    async def add(self, grant: Grant) -> str:
        """Returns its name. Past the limit, the user's least recently renewed sign-ins end."""
        lease = new_lease(self._console, self._cipher, grant, self._seconds)
        # With this owner, Kubernetes deletes the Leases when the console is uninstalled.
        owner = await self._kube.call("GET", path("configmaps", self._kube.namespace, self._console))
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": self._console, "uid": owner["metadata"]["uid"]}
        lease["metadata"]["ownerReferences"] = [reference]
        await self._kube.call("POST", self._leases, lease)
        for surplus in sorted(await self._list(grant.who.user), key=_seconds_since_write)[MAX_PER_USER:]:
            await self.delete(surplus["metadata"]["name"])
        return str(lease["metadata"]["name"])

    async def delete(self, name: str) -> None:
        await self._call("DELETE", name)

    async def delete_expired(self) -> None:
        for lease in await self._list():
            if _seconds_since_write(lease) > lease["spec"].get("leaseDurationSeconds", 0):
                await self.delete(lease["metadata"]["name"])

    @contextlib.asynccontextmanager
    async def locked(self, name: str) -> AsyncIterator[Grant]:
        """Gives the grant to one request at a time, since a refresh token may work only once.

        Changes are stored even if the block fails. The lock of a replica that has died runs out.
        """
        while True:
            lease, grant = await self._read(name)
            if not lease["spec"].get("holderIdentity") or _seconds_since_write(lease) > LOCK_SECONDS:
                spec = {"holderIdentity": secrets.token_hex(8), "renewTime": _timestamp()}
                if held := await self._patch(lease, spec):
                    break
            await asyncio.sleep(LOCK_POLL_SECONDS)
        try:
            yield grant
        finally:
            await self._unlock(held, _annotations(self._cipher, name, grant))

    async def _unlock(self, held: Body, annotations: Body) -> None:
        """Tries for as long as the lock lasts, because the sign-in would end if its new refresh token were lost."""
        while True:
            try:
                await self._patch(held, {"holderIdentity": None}, annotations=annotations)
                return
            except ApiError as error:
                if error.is_lasting or _seconds_since_write(held) > LOCK_SECONDS:
                    raise
            await asyncio.sleep(LOCK_POLL_SECONDS)

    async def _patch(self, seen: Body, spec: Body, **metadata: Body) -> Body | None:
        guard = {"resourceVersion": seen["metadata"]["resourceVersion"]}
        return await self._call("PATCH", seen["metadata"]["name"], {"metadata": guard | metadata, "spec": spec})
