"""Decides which network addresses the operator may connect to for a Notifier.

A tenant chooses the URL, and must not use it to reach the API server, the database or a cloud's metadata service.
"""

import asyncio
import contextlib
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Self

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network
# These metadata services are not link-local: those of AWS and Google over IPv6, and those of Alibaba and Azure.
CLOUD_METADATA = ("fd00:ec2::/32", "fd20:ce::254", "100.100.100.200", "168.63.129.16")
REFUSED = {
    "a loopback address": ("127.0.0.0/8", "0.0.0.0/8", "::1", "::"),
    "a link-local address": ("169.254.0.0/16", "fe80::/10"),
    "a multicast address": ("224.0.0.0/4", "255.255.255.255", "ff00::/8"),
    "a cloud's metadata service": CLOUD_METADATA,
}
REFUSED_NETWORKS = [(ip_network(network), what) for what, networks in REFUSED.items() for network in networks]
# An address in these IPv6 networks leads to the IPv4 address in its last four bytes.
IPV4_IN_IPV6 = [*map(ip_network, ("::ffff:0:0/96", "64:ff9b::/96"))]
# Behind a Service or a pooler, the API server and PostgreSQL still listen on these ports.
DEFAULT_SERVER_PORTS = (6443, 5432)
WEB_PORTS = (80, 443)


class RefusedAddressError(OSError):
    pass


def _parse_address(host: str) -> Address:
    address = ip_address(host.partition("%")[0])
    return IPv4Address(address.packed[-4:]) if any(address in wrapper for wrapper in IPV4_IN_IPV6) else address


@dataclass(frozen=True)
class AddressFilter:
    """Refuses the networks in `REFUSED` unless they are `allowed`, and always refuses Troupe's own servers."""

    allowed: tuple[Network, ...] = ()
    ports: frozenset[int] = frozenset(DEFAULT_SERVER_PORTS)
    servers: frozenset[tuple[Address, int]] = frozenset()
    """A server on port 80 or 443 is refused by its address, because destinations use those ports too."""

    @classmethod
    async def for_servers(cls, servers: Iterable[tuple[str, int]], allowed: Iterable[Network]) -> Self:
        ports, exact = set(DEFAULT_SERVER_PORTS), set()
        for host, port in servers:
            if port not in WEB_PORTS:
                ports.add(port)
                continue
            # A server whose name does not resolve is reached through a proxy, so it has no address to refuse.
            with contextlib.suppress(socket.gaierror):
                found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
                exact |= {(_parse_address(str(info[4][0])), port) for info in found}
        return cls(tuple(allowed), frozenset(ports), frozenset(exact))

    def refusal_reason(self, host: str, port: int) -> str | None:
        """`host` must be an IP address, because a name could resolve to another address at the next lookup."""
        address = _parse_address(host)
        if port in self.ports or (address, port) in self.servers:
            return "it leads to a port of the API server or the database"
        if any(address in network for network in self.allowed):
            return None
        what = next((what for network, what in REFUSED_NETWORKS if address in network), None)
        return what and f"it leads to {what}, which only the operator's NOTIFY_ALLOWED_NETWORKS can allow"

    def check(self, host: str, port: int) -> None:
        if refusal_reason := self.refusal_reason(host, port):
            raise RefusedAddressError(refusal_reason)
