"""Reads the hosts and groups of an Inventory, or those that a Template offers, and asks for them to be listed anew.

The operator stores the lists and serves them on its log port. The key for that is in the resource's status, so whoever
may read the resource may read its list.
"""

import asyncio
import contextlib

from troupe_core.api.inventory import Inventory
from troupe_core.api.resource import Body
from troupe_core.api.template import Template
from troupe_core.client import logs
from troupe_core.client.session import Session
from troupe_core.protocol.host_lists import HostList
from troupe_core.runtime.errors import DeclinedError

ListOwner = Inventory | Template
POLL_SECONDS = 0.3


async def _call(session: Session, owner: ListOwner, part: str, query: Body) -> Body:
    if not (access := owner.status.log):
        raise DeclinedError(f"the {owner.kind} '{owner.name}' has no list of hosts yet: {owner.state[1]}")
    return await logs.get_with_key(session, access, (owner.plural, owner.namespace, owner.name, part), query)


async def read(session: Session, owner: ListOwner, inventory: str = "", known: str = "") -> HostList:
    """Returns the stored list. `inventory` and `known` are those of `HostListQuery`."""
    return HostList.model_validate(await _call(session, owner, "hosts", {"inventory": inventory, "known": known}))


async def request_refresh(session: Session, owner: ListOwner, inventory: str = "") -> None:
    await _call(session, owner, "refresh", {"inventory": inventory})


async def wait_for_refresh(
    session: Session, owner: ListOwner, inventory: str, seen: HostList, seconds: float
) -> HostList:
    """Returns the list once no refresh is in progress, or when the time is up."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while seen.refreshing:
                await asyncio.sleep(POLL_SECONDS)
                seen = update(seen, await read(session, owner, inventory, seen.version))
    return seen


def update(known: HostList, answer: HostList) -> HostList:
    """Completes an answer that leaves out the hosts and groups, because they are still those of the `known` list."""
    is_same = answer.version == known.version
    return answer.model_copy(update={"hosts": known.hosts, "groups": known.groups}) if is_same else answer


def groups_by_host(found: HostList) -> dict[str, list[str]]:
    """Returns each host with the names of its groups, in alphabetical order."""
    groups: dict[str, list[str]] = {host: [] for host in found.hosts}
    for group in sorted(found.groups):
        for host in found.groups[group]:
            groups[host].append(group)
    return groups
