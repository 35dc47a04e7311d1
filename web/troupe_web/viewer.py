"""Whoever looks at the page, and what they may do."""

from collections.abc import Hashable

from troupe_core import GROUP
from troupe_core.client.session import Session
from troupe_core.kube.client import ApiError, Kube
from troupe_web.memo import Memo

# With the time for which other answers are kept, it stays under the minute in which a lost right must stop working.
RIGHTS_SECONDS = 20


class ForbiddenError(ApiError):
    def __init__(self, message: str) -> None:
        super().__init__(403, message)


class Viewer(Session):
    """The user of `troupe ui`, who has a login of their own."""

    is_guest = False
    """The server reads with another account, which may see more."""

    def __init__(self, kube: Kube, namespace: str, rights: Memo[bool] | None = None) -> None:
        super().__init__(kube, namespace)
        self.groups: tuple[str, ...] = ()
        self._rights = rights or Memo(RIGHTS_SECONDS)
        self._name: Memo[str] = Memo(RIGHTS_SECONDS)

    @property
    def identity(self) -> Hashable:
        return None

    async def me(self) -> str:
        return await self._name.get(None, super().me)

    async def may(
        self, verb: str, resource: str, name: str = "", *, group: str = GROUP, everywhere: bool = False
    ) -> bool:
        if name and await self.may(verb, resource, group=group, everywhere=everywhere):
            return True  # One answer for all names.
        asked = {"verb": verb, "group": group, "resource": resource, "name": name}
        asked["namespace"] = "" if everywhere else self.namespace
        return await self._rights.get((self.identity, *asked.values()), lambda: self._review(asked))

    async def require(self, verb: str, resource: str, name: str = "") -> None:
        if not await self.may(verb, resource, name):
            what = f"{resource}/{name}" if name else resource
            raise ForbiddenError(f"you may not {verb} {what} in the namespace '{self.namespace}'")
