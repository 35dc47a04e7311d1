"""A signed-in user. The console calls the cluster with its own account, and asks first whether they may."""

import asyncio
import re
from collections.abc import Hashable
from typing import Any
from urllib.parse import unquote

from troupe_core import API_VERSION, GROUP
from troupe_core.api.kinds import BY_PLURAL
from troupe_core.api.resource import Body
from troupe_core.client.log_tokens import LogTokens
from troupe_core.kube.client import Kube
from troupe_web.console.identity import Identity
from troupe_web.memo import Memo
from troupe_web.viewer import RIGHTS_SECONDS, ForbiddenError, Viewer

READS = ("get", "list", "watch")
# What the console's account may do besides reading. The chart's role is made from this.
POWERS = {
    "cronjobs": ("patch",),
    "jobs": ("patch",),
    "launches": ("create", "patch", "attest"),
    "templates": ("launch", "approve"),
}
# What the operator does at the console's request, for a user who has the right.
DELEGATED = {"jobs": ("create",)}
READABLE = sorted(BY_PLURAL.keys() - {"notifiers", "logrequests"})
RESOURCE = re.compile(rf"/apis/{API_VERSION}/namespaces/([^/]+)/(\w+)(?:/([^/]+))?")
LOG_PORT = re.compile(r"/api/v1/namespaces/[^/]+/services/[^/]+:logs/proxy/(jobs|histories)/[-0-9a-f]+/\w+")
REVIEWS_AT_ONCE = 16


class Reviewer:
    """All guests share it."""

    def __init__(self, kube: Kube, scopes: list[str | None]) -> None:
        self.kube, self._scopes = kube, scopes
        self.answers: Memo[bool] = Memo(RIGHTS_SECONDS)
        self.log_tokens = LogTokens(kube)
        self._turns = asyncio.Semaphore(REVIEWS_AT_ONCE)

    async def allows(self, who: Identity, asked: dict[str, str]) -> bool:
        is_served = None in self._scopes or asked["namespace"] in self._scopes
        plural = asked["resource"]
        verbs = (*READS, *POWERS.get(plural, ()), *DELEGATED.get(plural, ())) if plural in READABLE else ()
        if not (is_served and asked["group"] == GROUP and asked["verb"] in verbs):
            return False
        # Not `system:authenticated`: a provider may let in anyone who has an account there.
        spec = {"user": who.user, "groups": who.groups, "resourceAttributes": asked}
        async with self._turns:
            review = await self.kube.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return bool(review["status"]["allowed"])


class Deputy(Kube):
    """Every call that a screen makes for a guest passes here, so none can forget to ask."""

    def __init__(self, own: Kube, guest: Viewer) -> None:
        self._own, self._guest = own, guest
        self.server, self.namespace = own.server, own.namespace

    async def call(self, method: str, where: str, body: Body | None = None, **options: Any) -> Body:
        if found := RESOURCE.fullmatch(where):
            namespace, plural, name = (unquote(part or "") for part in found.groups())
            verb = {"GET": "get" if name else "list", "POST": "create"}.get(method, method.lower())
            await self._guest.within(namespace).require(verb, plural, name)
        elif not (method == "GET" and LOG_PORT.fullmatch(where)):  # That one demands a key of its own.
            raise ForbiddenError("the console does not do that")
        return await self._own.call(method, where, body, **options)


class Guest(Viewer):
    is_guest = True

    def __init__(self, reviewer: Reviewer, who: Identity) -> None:
        super().__init__(reviewer.kube, "", reviewer.answers)
        self._reviewer, self._who, self.groups = reviewer, who, who.groups
        self.kube = Deputy(reviewer.kube, self)
        # These prove the console's own rights. `logs.authorize` checks the guest's before one is used.
        self.log_tokens = reviewer.log_tokens

    @property
    def identity(self) -> Hashable:
        return self._who

    async def me(self) -> str:
        return self._who.user

    async def _review(self, asked: dict[str, str]) -> bool:
        return await self._reviewer.allows(self._who, asked)
