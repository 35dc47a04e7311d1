"""The user who is looking at the page, and cached checks of their Kubernetes RBAC permissions."""

from collections.abc import Hashable

from troupe_core import GROUP
from troupe_core.client.session import Session
from troupe_core.kube.client import ApiError, Kube
from troupe_web.ttl_cache import TtlCache

# A revoked permission must stop working within a minute. Other caches add their time to this one's.
PERMISSION_CACHE_SECONDS = 20


class ForbiddenError(ApiError):
    """The server refuses a request itself, without passing it to the cluster. The browser gets a 403."""

    def __init__(self, message: str) -> None:
        super().__init__(403, message)


class Viewer(Session):
    """A user's session with the cluster.

    `troupe ui` uses this class as it is, with the user's own kubeconfig. The console has a subclass for the users who
    sign in to it.
    """

    is_console_user = False
    """True if the server calls the cluster with its own account, which may see more than this user may."""
    identity: Hashable = None
    """The key that keeps one user's cache entries apart from another's. `troupe ui` has only one user."""

    def __init__(self, kube: Kube, namespace: str, permissions: TtlCache[bool] | None = None) -> None:
        super().__init__(kube, namespace)
        self.groups: tuple[str, ...] = ()
        self._permissions = permissions or TtlCache(PERMISSION_CACHE_SECONDS)
        self._name: TtlCache[str] = TtlCache(PERMISSION_CACHE_SECONDS)

    async def get_username(self) -> str:
        return await self._name.get(None, super().get_username)

    async def may(
        self, verb: str, resource: str, name: str = "", *, group: str = GROUP, everywhere: bool = False
    ) -> bool:
        if name and await self.may(verb, resource, group=group, everywhere=everywhere):
            # A permission on the whole resource type covers every name, and needs only one cached review.
            return True
        attributes = {"verb": verb, "group": group, "resource": resource, "name": name}
        attributes["namespace"] = "" if everywhere else self.namespace
        return await self._permissions.get((self.identity, *attributes.values()), lambda: self._review(attributes))

    async def require(self, verb: str, resource: str, name: str = "") -> None:
        """Raises `ForbiddenError` unless the user has this permission in the current namespace."""
        if not await self.may(verb, resource, name):
            what = f"{resource}/{name}" if name else resource
            raise ForbiddenError(f"you may not {verb} {what} in the namespace '{self.namespace}'")
