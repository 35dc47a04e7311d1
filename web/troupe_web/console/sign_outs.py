"""When each user last signed out. A copy of their cookie is of no use after that, on any replica."""

import hashlib
import time

from troupe_core.kube.client import Kube, path
from troupe_web.memo import Memo

READ_SECONDS = 2
PATIENCE_SECONDS = 4


def _key(user: str) -> str:
    return hashlib.sha256(user.encode()).hexdigest()[:24]


class SignOuts:
    def __init__(self, kube: Kube, config_map: str, session_seconds: float) -> None:
        self._kube, self._where = kube, path("configmaps", kube.namespace, config_map)
        self._session_seconds = session_seconds
        self._memo: Memo[dict[str, float]] = Memo(READ_SECONDS)

    async def _read(self) -> dict[str, float]:
        found = await self._kube.call("GET", self._where, timeout=PATIENCE_SECONDS)
        return {key: float(value) for key, value in found.get("data", {}).items()}

    async def latest(self, user: str) -> float:
        return (await self._memo.get(None, self._read)).get(_key(user), 0)

    async def add(self, user: str, began: float) -> None:
        now = max(time.time(), began)  # Another replica's clock may be ahead.
        spent = {key: None for key, at in (await self._read()).items() if at < now - self._session_seconds}
        await self._kube.call("PATCH", self._where, {"data": spent | {_key(user): repr(now)}})
        self._memo.forget(None)
