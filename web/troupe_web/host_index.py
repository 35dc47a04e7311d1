"""Keeps lists of hosts in memory and searches them, for the Inventories screen and for a form's host picker.

A list may have 100,000 hosts, so the browser only ever gets a part of it. The list is fetched from the operator once
for each version, and all users share that copy.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from troupe_core.api.resource import Body
from troupe_core.client import host_lists
from troupe_core.client.session import Session
from troupe_core.protocol.host_lists import HostList
from troupe_web.ttl_cache import TtlCache

STATE_CACHE_SECONDS = 1
MAX_CACHED_HOSTS = 300_000
MAX_CACHED_LISTS = 100


def _search(names: Iterable[str], text: str) -> list[str]:
    found = [*names]
    for word in dict.fromkeys(text.lower().split()):
        found = [name for name in found if word in name.lower()]
    # An exact match comes first, or `web1` could be hidden behind a page of longer names.
    if (exact := text.strip()) in found:
        found.insert(0, found.pop(found.index(exact)))
    return found


class HostIndex(NamedTuple):
    listed: HostList
    groups_by_host: dict[str, list[str]]

    def find_hosts(self, text: str, group: str) -> list[str]:
        """Returns the hosts whose names contain each word of the text. With a `group`, only its hosts count."""
        return _search(self.listed.groups.get(group, ()) if group else self.listed.hosts, text)

    def find_groups(self, text: str) -> list[Body]:
        groups = self.listed.groups
        return [{"name": name, "hosts": len(groups[name])} for name in _search(sorted(groups), text)]

    def describe_state(self) -> Body:
        listed = self.listed
        time = listed.refresh_time and listed.refresh_time.isoformat()
        return {"refreshTime": time, "isRefreshing": listed.refreshing, "error": listed.error}


class HostIndexes:
    """The lists that were used last. A caller must have read the list's Inventory or Template in the user's name."""

    def __init__(self) -> None:
        self._current: TtlCache[HostIndex] = TtlCache(STATE_CACHE_SECONDS)
        self._kept: OrderedDict[Hashable, HostIndex] = OrderedDict()

    async def get(self, session: Session, owner: host_lists.ListOwner, inventory: str = "") -> HostIndex:
        return await self._current.get((owner.uid, inventory), lambda: self._load(session, owner, inventory))

    async def refresh(self, session: Session, owner: host_lists.ListOwner, inventory: str = "") -> None:
        await host_lists.request_refresh(session, owner, inventory)
        self._current.invalidate((owner.uid, inventory))

    async def _load(self, session: Session, owner: host_lists.ListOwner, inventory: str) -> HostIndex:
        kept = self._kept.get(key := (owner.uid, inventory))
        listed = await host_lists.read(session, owner, inventory, kept.listed.version if kept else "")
        if kept and listed.version == kept.listed.version:
            index = kept._replace(listed=host_lists.update(kept.listed, listed))
        else:
            index = HostIndex(listed, host_lists.groups_by_host(listed))
        self._kept[key] = index
        self._kept.move_to_end(key)
        while len(self._kept) > MAX_CACHED_LISTS or (len(self._kept) > 1 and self._count_hosts() > MAX_CACHED_HOSTS):
            self._kept.popitem(last=False)
        return index

    def _count_hosts(self) -> int:
        return sum(len(index.listed.hosts) for index in self._kept.values())
