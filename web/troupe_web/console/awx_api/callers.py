"""Works out which host has sent a provisioning callback: its address, and its name in the inventory.

A name counts only if it resolves to the caller's address. A reverse lookup alone proves nothing, because whoever owns
an address can give it any name.
"""

import asyncio
import contextlib
import socket
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from aiohttp import web

from troupe_web.console.awx_api.errors import RefusalError
from troupe_web.ttl_cache import TtlCache

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network
# If the reverse lookup finds no host, each host of an inventory up to this size is looked up.
MAX_RESOLVED_HOSTS = 1000
# Many hosts often call at once, and then share their lookups.
DNS_CACHE_SECONDS = 5


def _parse_address(text: str) -> Address:
    address = ip_address(text.strip())
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def _forward_lookup(name: str) -> set[Address]:
    with contextlib.suppress(OSError, ValueError):
        return {_parse_address(str(found[4][0])) for found in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)}
    return set()


def _reverse_lookup(address: Address) -> list[str]:
    with contextlib.suppress(OSError):
        name, aliases, _ = socket.gethostbyaddr(str(address))
        return [one.lower() for one in (name, *aliases)]
    return []


class Callers:
    def __init__(self, trusted_proxies: Iterable[Network]) -> None:
        self._proxies = list(trusted_proxies)
        # Lookups have threads of their own, so that a slow name server delays nothing else.
        self._threads = ThreadPoolExecutor(16)
        self._addresses: TtlCache[set[Address]] = TtlCache(DNS_CACHE_SECONDS)

    def find_address(self, request: web.Request) -> Address:
        """Returns the nearest address that is not a trusted proxy's."""
        forwarded = [one for header in request.headers.getall("X-Forwarded-For", ()) for one in header.split(",")]
        try:
            address = _parse_address(request.remote or "")
            while forwarded and any(address in network for network in self._proxies):
                address = _parse_address(forwarded.pop())
        except ValueError:
            raise RefusalError(400, "X-Forwarded-For holds something that is not an IP address") from None
        # That address is then another proxy's, which may well be a host of the inventory, such as a node.
        if forwarded:
            raise RefusalError(400, f"this call was forwarded by {address}, which is not in console.api.trustedProxies")
        return address

    async def find_hosts(self, address: Address, hosts: list[str] | None) -> list[str]:
        """Returns those of `hosts` that have the address. Without a list, returns the address's name, or itself."""
        names = await asyncio.get_running_loop().run_in_executor(self._threads, _reverse_lookup, address)
        if hosts is None:
            return (await self._confirm(address, names))[:1] or [str(address)]
        likely = {str(address), *names, *(name.partition(".")[0] for name in names)}
        found = await self._confirm(address, [host for host in hosts if host.lower() in likely])
        return found if found or len(hosts) > MAX_RESOLVED_HOSTS else await self._confirm(address, hosts)

    async def _confirm(self, address: Address, names: list[str]) -> list[str]:
        """Returns the names that resolve to the address."""

        async def resolve(name: str) -> set[Address]:
            return await asyncio.get_running_loop().run_in_executor(self._threads, _forward_lookup, name)

        resolved = await asyncio.gather(*(self._addresses.get(name, partial(resolve, name)) for name in names))
        return [name for name, addresses in zip(names, resolved, strict=True) if address in addresses]

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
