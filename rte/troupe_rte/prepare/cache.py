"""Folders that runs share: filled once, never changed, and dropped when room is short and nobody uses them."""

import asyncio
import contextlib
import hashlib
import os
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from troupe_core.api.states import Reason
from troupe_core.runtime.errors import PermanentError
from troupe_rte.prepare.host import remove_tree
from troupe_rte.prepare.workspace import in_thread, too_large


@dataclass
class Entry:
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
        self._entries: dict[bytes, Entry] = {}

    @property
    def size(self) -> int:
        return sum(entry.size or 0 for entry in self._entries.values())

    def peek(self, key: object) -> Path | None:
        """The folder, if it is filled. It may be dropped at the caller's next `await`."""
        entry = self._entries.get(_digest(key))
        return entry.path if entry and entry.size is not None else None

    @contextlib.asynccontextmanager
    async def use(self, key: object, fill: Callable[[], Awaitable[Path]]) -> AsyncIterator[Path]:
        """`key` must cover all that could change the content, and all that grants the right to see it."""
        digest = _digest(key)
        entry = self._entries.pop(digest, None) or Entry(self._folder / secrets.token_hex(8))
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

    async def _fill(self, entry: Entry, draft: Path) -> None:
        # A Job's git settings can run code that swaps the draft. Once it is here, it is out of that code's reach.
        await in_thread(lambda: remove_tree(entry.path))
        draft.rename(entry.path)
        if entry.path.is_symlink():
            raise PermanentError(Reason.SOURCE_ERROR, "the download was replaced by a symlink")
        if (size := await in_thread(lambda: tree_size(entry.path))) > self._entry_limit:
            raise too_large(self._entry_limit)
        entry.size = size

    async def _evict(self) -> None:
        excess = self.size - self._limit
        doomed = []
        for digest, entry in list(self._entries.items()):
            if not entry.users and (excess > 0 or entry.size is None):
                excess -= entry.size or 0
                doomed.append(self._entries.pop(digest).path)
        if doomed:
            await in_thread(lambda: [remove_tree(path) for path in doomed])  # type: ignore[func-returns-value]
