"""An on-disk cache of downloaded sources and Galaxy requirements, which all runs on this machine share.

Each entry is a folder that is filled once and never changed. When the cache is over its limit, the least recently used
entries that no run is using are removed.
"""

import asyncio
import contextlib
import hashlib
import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from troupe_rte.prepare.errors import SourceError, SourceTooLargeError
from troupe_rte.prepare.machine import remove_tree
from troupe_rte.prepare.workspace import in_thread


@dataclass
class CacheEntry:
    """One cached folder. `size` is None until it has been filled, and `users` counts the runs that are using it."""

    path: Path
    size: int | None = None
    users: int = 0
    filling: asyncio.Lock = field(default_factory=asyncio.Lock)


def tree_size(root: Path) -> int:
    return sum(os.lstat(os.path.join(folder, name)).st_size for folder, _, files in os.walk(root) for name in files)


def _digest(key: object) -> bytes:
    return hashlib.sha256(repr(key).encode()).digest()


class Cache:
    def __init__(self, folder: Path, limit: int, entry_limit: int) -> None:
        self._folder, self._limit, self._entry_limit = folder, limit, entry_limit
        self._entries: dict[bytes, CacheEntry] = {}

    @property
    def size(self) -> int:
        return sum(entry.size or 0 for entry in self._entries.values())

    def peek(self, key: object) -> Path | None:
        """Returns the folder for `key` if it is filled. The folder may be removed at the caller's next `await`."""
        entry = self._entries.get(_digest(key))
        return entry.path if entry and entry.size is not None else None

    @contextlib.asynccontextmanager
    async def use(self, key: object, fill: Callable[[], Awaitable[Path]]) -> AsyncIterator[Path]:
        """Yields the folder for `key`, and protects it from removal meanwhile.

        If the folder is missing, `fill` downloads it to a temporary place, once for all who are waiting. `key` must
        include everything that affects the content, and every credential that grants access to it.
        """
        digest = _digest(key)
        # Inserting the entry again moves it to the end, which keeps the dict in order of last use.
        entry = self._entries.pop(digest, None) or CacheEntry(self._folder / secrets.token_hex(8))
        self._entries[digest] = entry
        entry.users += 1
        try:
            if entry.size is None:
                async with entry.filling:
                    if entry.size is None:
                        await self._fill(entry, await fill())
            yield entry.path
        finally:
            entry.users -= 1
            await self._evict()

    async def _fill(self, entry: CacheEntry, download: Path) -> None:
        # A Job's git settings can run code that replaces the download with a symlink. So move the download out of that
        # code's reach first, and check it afterwards.
        await in_thread(lambda: remove_tree(entry.path))
        download.rename(entry.path)
        if entry.path.is_symlink():
            raise SourceError("the download was replaced by a symlink")
        if (size := await in_thread(lambda: tree_size(entry.path))) > self._entry_limit:
            raise SourceTooLargeError(self._entry_limit)
        entry.size = size

    async def _evict(self) -> None:
        excess = self.size - self._limit
        evicted = []
        for digest, entry in list(self._entries.items()):
            if not entry.users and (excess > 0 or entry.size is None):
                excess -= entry.size or 0
                evicted.append(self._entries.pop(digest).path)
        if evicted:
            await in_thread(lambda: [remove_tree(path) for path in evicted])  # type: ignore[func-returns-value]
