"""Records in a ConfigMap when each user last signed out of the console.

Deleting the browser's cookie would not stop a stolen copy of it. So every replica refuses a cookie that was issued
before its user's last sign-out.
"""

import hashlib
import time

from troupe_core.kube.client import Kube, path
from troupe_web.ttl_cache import TtlCache

CACHE_SECONDS = 2
TIMEOUT_SECONDS = 4


def _user_key(user: str) -> str:
    """Hashes the name, because a ConfigMap key cannot hold characters such as `@`."""
    return hashlib.sha256(user.encode()).hexdigest()[:24]


class SignOutStore:
    """Reads and writes the ConfigMap. Reads are cached briefly, because every API request needs one."""

    def __init__(self, kube: Kube, config_map: str, session_seconds: float) -> None:
        self._kube, self._path = kube, path("configmaps", kube.namespace, config_map)
        self._session_seconds = session_seconds
        self._cache: TtlCache[dict[str, float]] = TtlCache(CACHE_SECONDS)

    async def _read(self) -> dict[str, float]:
        found = await self._kube.call("GET", self._path, timeout=TIMEOUT_SECONDS)
        return {key: float(value) for key, value in found.get("data", {}).items()}

    async def last_sign_out(self, user: str) -> float:
        """Returns a Unix time, or 0 if no sign-out is recorded."""
        return (await self._cache.get(None, self._read)).get(_user_key(user), 0)

    async def add(self, user: str, began: float) -> None:
        """Records the sign-out of a sign-in that started at `began`, and drops records older than any cookie."""
        # The replica that issued the cookie may have a clock that is ahead of this one's.
        now = max(time.time(), began)
        expired = {key: None for key, at in (await self._read()).items() if at < now - self._session_seconds}
        await self._kube.call("PATCH", self._path, {"data": expired | {_user_key(user): repr(now)}})
        self._cache.invalidate(None)
