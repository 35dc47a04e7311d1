"""Finds the token in a request, and asks the API server which ServiceAccount it belongs to."""

import asyncio
import base64
import contextlib
import re
from functools import partial

from aiohttp import web
from joserfc import jws
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from troupe_core.kube.client import ApiError, Kube
from troupe_core.security.encryption import fingerprint
from troupe_web.console.authorized_client import MAX_CONCURRENT_REVIEWS
from troupe_web.console.awx_api.errors import RefusalError
from troupe_web.console.awx_api.failure_limit import FailureLimit
from troupe_web.console.awx_api.renewing_cache import RenewingCache
from troupe_web.console.identity import Identity
from troupe_web.ttl_cache import TtlCache

# A revoked token or right must stop working within a minute, and the API server caches its own answer for ten seconds.
TOKEN_CACHE_SECONDS = 30
MAX_FAILURES_PER_MINUTE = 60
SESSION_COOKIE = "sessionid"
JWT = re.compile(r"[\w-]+\.[\w-]+\.[\w-]+", re.ASCII)
ALGORITHMS = ["RS256", "ES256", "ES384", "ES512"]
ADVICE = "`troupe token create` makes one, which is sent as a Bearer token or as the password"


def find_token(request: web.Request) -> str:
    """Returns the Bearer token, the password of Basic authentication, or else the session cookie."""
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            # The user name is not used. It may be a ServiceAccount's, which has colons, while a token has none.
            return base64.b64decode(value).decode(errors="replace").rpartition(":")[2].strip()
    if scheme:
        return value.strip()
    # A browser sends an Origin with each POST, so no other site can make it act with the cookie.
    return "" if "Origin" in request.headers else request.cookies.get(SESSION_COOKIE, "")


class TokenChecker:
    """Checks tokens with TokenReviews, and caches the answers briefly.

    After too many failures, only tokens that the cluster has signed are still reviewed. So a flood of wrong tokens
    neither loads the API server nor locks out a valid token, even one that comes through the same proxy.
    """

    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._identities: TtlCache[Identity | None] = RenewingCache(TOKEN_CACHE_SECONDS)
        self._signing_keys: TtlCache[KeySet | None] = TtlCache(TOKEN_CACHE_SECONDS)
        self._failures = FailureLimit(MAX_FAILURES_PER_MINUTE)
        self._review_slots = asyncio.Semaphore(MAX_CONCURRENT_REVIEWS)

    async def identify(self, token: str) -> Identity:
        if not JWT.fullmatch(token):
            raise RefusalError(401, f"this call needs a ServiceAccount's token; {ADVICE}")
        if not (identity := await self._identities.get(fingerprint(token), partial(self._review, token))):
            raise RefusalError(401, f"the token is wrong, expired or revoked, or is not a ServiceAccount's; {ADVICE}")
        return identity

    async def _review(self, token: str) -> Identity | None:
        if self._failures.is_reached() and await self._is_forged(token):
            limit = f"more than {MAX_FAILURES_PER_MINUTE} sign-ins have failed in a minute"
            raise RefusalError(429, f"{limit}, and this token was not issued by this cluster")
        # The failure is counted in advance, or any number of tokens that arrive together would pass the limit.
        self._failures.count()
        async with self._review_slots:
            url_path = "/apis/authentication.k8s.io/v1/tokenreviews"
            status = (await self._kube.call("POST", url_path, {"spec": {"token": token}}))["status"]
        user = status.get("user", {}) if status.get("authenticated") else {}
        if not user.get("username", "").startswith("system:serviceaccount:"):
            return None
        self._failures.count(failures=-1)
        return Identity(user["username"], tuple(user.get("groups", ())))

    async def _is_forged(self, token: str) -> bool:
        """Whether the token certainly lacks the cluster's signature."""
        if not (keys := await self._signing_keys.get(None, self._read_signing_keys)):
            return False
        for key in keys:
            # joserfc does not validate the structure of a header, so a malformed one can raise any of these.
            with contextlib.suppress(JoseError, ValueError, TypeError, LookupError, AttributeError, AssertionError):
                jws.deserialize_compact(token, key, ALGORITHMS)
                return False
        return True

    async def _read_signing_keys(self) -> KeySet | None:
        """Returns None if the cluster does not publish the keys with which it signs ServiceAccounts' tokens."""
        try:
            published = await self._kube.call("GET", "/openid/v1/jwks", headers={"Accept": "*/*"})
        except ApiError:
            return None
        return KeySet.import_key_set({"keys": published["keys"]})
