"""Stores each console sign-in's groups and tokens (its grant), encrypted, in a Kubernetes Lease.

A cookie is too small for them, and every replica must be able to read them. Leases are made for frequent writes, and
the permission to write Leases gives access to no Secret and no playbook.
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
from troupe_web.console.cookies import decrypt_model, encrypt_model
from troupe_web.console.identity import Identity, SignInError

CONSOLE_LABEL, USER_LABEL, GRANT_ANNOTATION = (f"{GROUP}/{name}" for name in ("console", "user", "grant"))
# The API server accepts 256 KiB of annotations. The margin leaves room for a longer token after a renewal.
MAX_GRANT_CHARS = 240 * 1024
MAX_PER_USER = 20
LOCK_SECONDS = 30
LOCK_POLL_SECONDS = 0.25
TIMEOUT_SECONDS = 10


class Grant(BaseModel):
    """What the OpenID Connect provider said about a user at one sign-in, and the token with which to ask it again.

    The field names are part of the stored format.
    """

    who: Identity
    subject: str
    """The provider's permanent ID for the user, the `sub` claim."""
    began: float
    checked: float
    """When the provider last confirmed the user and their groups."""
    expires: float | None = None
    """When the ID token expires. This is set only if there is no refresh token, and then ends the sign-in."""
    refresh_token: str | None = None
    access_token: str | None = None
    """Without a refresh token, the access token is kept to confirm the user at the userinfo endpoint."""
    userinfo_has_groups: bool = False


def _timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def _seconds_since_write(lease: Body) -> float:
    written = lease["spec"].get("renewTime") or lease["metadata"]["creationTimestamp"]
    return time.time() - datetime.fromisoformat(written).timestamp()


def _user_label(cipher: Cipher, user: str) -> str:
    """Returns a keyed hash, by which a user's Leases can be selected without revealing the user's name."""
    return cipher.derive(f"console user {user}").hex()[:32]


def _grant_annotations(cipher: Cipher, name: str, grant: Grant) -> Body:
    if len(text := encrypt_model(cipher, name, grant)) > MAX_GRANT_CHARS:
        count = len(grant.who.groups)
        raise SignInError(f"your {count} groups are too many to store; the provider must send only those in use")
    return {GRANT_ANNOTATION: text}


def new_lease(console: str, cipher: Cipher, grant: Grant, seconds: int) -> Body:
    """Builds the Lease for a grant. The chart's admission policy lets the console write only Leases named like this."""
    name = f"{console}-sign-in-{secrets.token_hex(12)}"
    labels = {CONSOLE_LABEL: console, USER_LABEL: _user_label(cipher, grant.who.user)}
    metadata = {"name": name, "labels": labels, "annotations": _grant_annotations(cipher, name, grant)}
    return {"metadata": metadata, "spec": {"renewTime": _timestamp(), "leaseDurationSeconds": seconds}}


class GrantStore:
    """Creates, reads, locks and deletes the Leases that hold one console's grants."""

    def __init__(self, kube: Kube, console: str, cipher: Cipher, seconds: int) -> None:
        """`console` is the name of the console's ConfigMap. A grant is kept for `seconds` after its last renewal."""
        self._kube, self._console, self._cipher, self._seconds = kube, console, cipher, seconds
        self._leases = f"/apis/coordination.k8s.io/v1/namespaces/{kube.namespace}/leases"

    async def _call(self, method: str, name: str, body: Body | None = None) -> Body | None:
        """Returns None if the Lease is gone, or is no longer at the `resourceVersion` in the body."""
        try:
            return await self._kube.call(method, f"{self._leases}/{name}", body, timeout=TIMEOUT_SECONDS)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return None

    def _decrypt(self, lease: Body) -> Grant | None:
        text = lease["metadata"].get("annotations", {}).get(GRANT_ANNOTATION, "")
        return decrypt_model(self._cipher, lease["metadata"]["name"], Grant, text)

    async def _list(self, user: str | None = None) -> list[Body]:
        selector = f"{CONSOLE_LABEL}={self._console}"
        selector += f",{USER_LABEL}={_user_label(self._cipher, user)}" if user else ""
        return [lease async for lease in self._kube.list_items(self._leases, selector)]

    async def _read(self, name: str) -> tuple[Body, Grant]:
        if not ((lease := await self._call("GET", name)) and (grant := self._decrypt(lease))):
            raise SignInError("the console no longer has a record of it")
        return lease, grant

    async def get(self, name: str) -> Grant:
        return (await self._read(name))[1]

    async def list_for_user(self, user: str) -> dict[str, Grant]:
        return {lease["metadata"]["name"]: grant for lease in await self._list(user) if (grant := self._decrypt(lease))}

    async def add(self, grant: Grant) -> str:
        """Stores a grant and returns its name.

        Beyond `MAX_PER_USER`, the user's least recently renewed grants are deleted.
        """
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
        """Yields the grant to one request at a time, across all replicas, because a refresh token may work only once.

        Changes to the grant are stored even if the block raises. If a replica dies, its lock expires after
        `LOCK_SECONDS`.
        """
        while True:
            lease, grant = await self._read(name)
            if not lease["spec"].get("holderIdentity") or _seconds_since_write(lease) > LOCK_SECONDS:
                spec = {"holderIdentity": secrets.token_hex(8), "renewTime": _timestamp()}
                if locked_lease := await self._patch(lease, spec):
                    break
            await asyncio.sleep(LOCK_POLL_SECONDS)
        try:
            yield grant
        finally:
            await self._unlock(locked_lease, _grant_annotations(self._cipher, name, grant))

    async def _unlock(self, locked_lease: Body, annotations: Body) -> None:
        """Retries for as long as the lock lasts, because the sign-in would end if its new refresh token were lost."""
        while True:
            try:
                await self._patch(locked_lease, {"holderIdentity": None}, annotations=annotations)
                return
            except ApiError as error:
                if error.is_permanent or _seconds_since_write(locked_lease) > LOCK_SECONDS:
                    raise
            await asyncio.sleep(LOCK_POLL_SECONDS)

    async def _patch(self, lease: Body, spec: Body, **metadata: Body) -> Body | None:
        precondition = {"resourceVersion": lease["metadata"]["resourceVersion"]}
        return await self._call("PATCH", lease["metadata"]["name"], {"metadata": precondition | metadata, "spec": spec})
