"""Makes the console's calls to the cluster obey each signed-in user's RBAC permissions.

The console calls the API server with its own service account, and does not impersonate users. Before each call, it asks
with a SubjectAccessReview whether the user would be allowed to make it. The answers are cached briefly.
"""

import asyncio
import re
from typing import Any
from urllib.parse import unquote

from troupe_core import API_VERSION, GROUP
from troupe_core.api.kinds import BY_PLURAL
from troupe_core.api.resource import Body
from troupe_core.client.log_tokens import LogTokens
from troupe_core.kube.client import Kube
from troupe_web.console.identity import Identity
from troupe_web.ttl_cache import TtlCache
from troupe_web.viewer import PERMISSION_CACHE_SECONDS, ForbiddenError, Viewer

READ_VERBS = ("get", "list", "watch")
# The console's account has these verbs in addition to reading. The Helm chart's role is generated from this table.
# `launch`, `approve`, `override` and `attest` are Troupe's own verbs; `attest` lets the console act in a user's name.
WRITE_VERBS = {
    "cronjobs": ("patch",),
    "jobs": ("patch",),
    "launches": ("create", "patch", "attest"),
    "maintenancewindows": ("override",),
    "templates": ("launch", "approve"),
}
# The console's account lacks these verbs. For a user who has them, it asks the operator to act.
DELEGATED_VERBS = {"jobs": ("create",)}
READABLE_RESOURCES = sorted(BY_PLURAL.keys() - {"notifiers", "logrequests"})
RESOURCE_PATH = re.compile(rf"/apis/{API_VERSION}/namespaces/([^/]+)/(\w+)(?:/([^/]+))?")
LOG_PORT_PATH = re.compile(
    r"/api/v1/namespaces/[^/]+/services/[^/]+:logs/proxy/"
    r"((jobs|histories)/[-0-9a-f]+/\w+|(inventories|templates)(/[a-z0-9][-a-z0-9.]*){2}/(hosts|refresh))"
)
MAX_CONCURRENT_REVIEWS = 16


class AccessReviewer:
    """Asks the API server what a user may do. All users share one instance, and so its cache and its limit."""

    def __init__(self, kube: Kube, scopes: list[str | None]) -> None:
        self.kube, self._scopes = kube, scopes
        self.cache: TtlCache[bool] = TtlCache(PERMISSION_CACHE_SECONDS)
        self.log_tokens = LogTokens(kube)
        self._review_slots = asyncio.Semaphore(MAX_CONCURRENT_REVIEWS)

    async def allows(self, identity: Identity, attributes: dict[str, str]) -> bool:
        """An action that the console cannot perform, or one outside its namespaces, is refused without asking."""
        is_served = None in self._scopes or attributes["namespace"] in self._scopes
        plural = attributes["resource"]
        verbs = (*READ_VERBS, *WRITE_VERBS.get(plural, ()), *DELEGATED_VERBS.get(plural, ()))
        is_possible = attributes["group"] == GROUP and plural in READABLE_RESOURCES and attributes["verb"] in verbs
        if not (is_served and is_possible):
            return False
        # The group `system:authenticated` is left out on purpose, because a public provider lets anyone with an account
        # sign in.
        spec = {"user": identity.user, "groups": identity.groups, "resourceAttributes": attributes}
        async with self._review_slots:
            review = await self.kube.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})
        return bool(review["status"]["allowed"])


class AuthorizedClient(Kube):
    """A Kubernetes client that checks the user's permission before each call, so that no handler can forget to."""

    def __init__(self, console_client: Kube, user: Viewer) -> None:
        self._console_client, self._user = console_client, user
        self.server, self.namespace = console_client.server, console_client.namespace

    async def call(self, method: str, where: str, body: Body | None = None, **options: Any) -> Body:
        if found := RESOURCE_PATH.fullmatch(where):
            namespace, plural, name = (unquote(part or "") for part in found.groups())
            verb = {"GET": "get" if name else "list", "POST": "create"}.get(method, method.lower())
            user = self._user.in_namespace(namespace)
            await user.require(verb, plural, name)
            # The admission policy sees the console's account, which may override, and so cannot refuse this user.
            if body and body.get("spec", {}).get("overrideWindows"):
                await user.require("override", "maintenancewindows")
        # The operator's log port needs no review here, because it demands a key that only permitted users can read.
        elif not (method == "GET" and LOG_PORT_PATH.fullmatch(where)):
            raise ForbiddenError("the console does not do that")
        return await self._console_client.call(method, where, body, **options)


class ConsoleUser(Viewer):
    """A user who has signed in to the console. Their `kube` is an `AuthorizedClient`."""

    is_console_user = True
    identity: Identity

    def __init__(self, reviewer: AccessReviewer, identity: Identity) -> None:
        super().__init__(reviewer.kube, "", reviewer.cache)
        self._reviewer, self.identity, self.groups = reviewer, identity, identity.groups
        self.kube = AuthorizedClient(reviewer.kube, self)
        # Tokens for reading a Launch's output carry the console's permissions, not the user's. `logs.authorize` checks
        # the user's permissions before a token is used.
        self.log_tokens = reviewer.log_tokens

    async def get_username(self) -> str:
        return self.identity.user

    async def _review(self, attributes: dict[str, str]) -> bool:
        return await self._reviewer.allows(self.identity, attributes)
