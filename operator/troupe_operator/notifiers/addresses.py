"""Which addresses a Notifier may have the operator dial."""

import asyncio
import contextlib
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Self

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network
# Besides those that are link-local: AWS's over IPv6, Google's over IPv6, Alibaba's and Azure's.
CLOUD_METADATA = ("fd00:ec2::/32", "fd20:ce::254", "100.100.100.200", "168.63.129.16")
REFUSED = {
    "a loopback address": ("127.0.0.0/8", "0.0.0.0/8", "::1", "::"),
    "a link-local address": ("169.254.0.0/16", "fe80::/10"),
    "a multicast address": ("224.0.0.0/4", "255.255.255.255", "ff00::/8"),
    "a cloud's metadata service": CLOUD_METADATA,
}
NETWORKS = [(ip_network(network), what) for what, networks in REFUSED.items() for network in networks]
# IPv6 addresses that lead to the IPv4 address in their last four bytes.
WRAPPERS = [*map(ip_network, ("::ffff:0:0/96", "64:ff9b::/96"))]
# Behind a Service or a pooler, the API server and PostgreSQL still listen on these.
USUAL_PORTS = (6443, 5432)
WEB_PORTS = (80, 443)


class RefusedAddressError(OSError):
    pass


def _plain(host: str) -> Address:
    address = ip_address(host.partition("%")[0])
    return IPv4Address(address.packed[-4:]) if any(address in wrapper for wrapper in WRAPPERS) else address


@dataclass(frozen=True)
class Guard:
    allowed: tuple[Network, ...] = ()
    ports: frozenset[int] = frozenset(USUAL_PORTS)
    servers: frozenset[tuple[Address, int]] = frozenset()
    """Those on a port that destinations use too."""

    @classmethod
    async def around(cls, servers: Iterable[tuple[str, int]], allowed: Iterable[Network]) -> Self:
        ports, exact = set(USUAL_PORTS), set()
        for host, port in servers:
            if port not in WEB_PORTS:
                ports.add(port)
                continue
            with contextlib.suppress(socket.gaierror):  # It is reached through a proxy, and so not from here.
                found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
                exact |= {(_plain(str(info[4][0])), port) for info in found}
        return cls(tuple(allowed), frozenset(ports), frozenset(exact))

    def objection(self, host: str, port: int) -> str | None:
        """`host` is the address that is about to be dialled. A name could lead elsewhere at its next lookup."""
        address = _plain(host)
        if port in self.ports or (address, port) in self.servers:
            return "it leads to a port of the API server or the database"
        if any(address in network for network in self.allowed):
            return None
        what = next((what for network, what in NETWORKS if address in network), None)
        return what and f"it leads to {what}, which only the operator's NOTIFY_ALLOWED_NETWORKS can allow"

    def check(self, host: str, port: int) -> None:
        if objection := self.objection(host, port):
            raise RefusedAddressError(objection)
