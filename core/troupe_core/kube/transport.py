"""Sets up TLS and proxies for connections to the API server, the way that kubectl does."""

import contextlib
import ipaddress
import ssl
import tempfile
import urllib.request
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import aiohttp_socks

from troupe_core.kube.credentials import Credentials
from troupe_core.kube.kubeconfig import Cluster, NoClusterError

SOCKS_ERRORS = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError)


class _TlsWithServerName(ssl.SSLContext):
    """An SSLContext that checks the certificate against the kubeconfig's `tls-server-name`, if there is one.

    aiohttp accepts such a name only as an argument of each request, and loses it when it goes through SOCKS.
    """

    server_name = ""

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        options["server_hostname"] = self.server_name or options["server_hostname"]
        return super().wrap_bio(*args, **options)


def create_tls_context(cluster: Cluster, credentials: Credentials) -> ssl.SSLContext:
    tls = _TlsWithServerName(ssl.PROTOCOL_TLS_CLIENT)
    tls.server_name = cluster.tls_server_name
    # These flags match Go's checks: an intermediate certificate may serve as the CA, and the X.509 extensions that
    # older clusters' certificates lack are not required.
    tls.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN | ssl.VERIFY_X509_TRUSTED_FIRST
    try:
        if cluster.insecure_skip_tls_verify:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        elif authority := cluster.authority():
            tls.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
        else:
            tls.load_default_certs()
        if credentials.certificate:
            with tempfile.NamedTemporaryFile(buffering=0) as pair:  # `ssl` loads a key only from a file.
                pair.write(credentials.certificate + b"\n" + credentials.key)
                tls.load_cert_chain(pair.name)
    except (OSError, ValueError) as error:
        raise NoClusterError(f"cannot use the certificates of {cluster.server}: {error}") from None
    return tls


def _bypasses_proxy(server: str, no_proxy: str) -> bool:
    """Whether the server is on loopback or in NO_PROXY. Unlike urllib, kubectl accepts CIDR ranges there."""
    address = urlsplit(server)
    for network in ("127.0.0.0/8", "::1", *no_proxy.split(",")):
        with contextlib.suppress(ValueError):  # The host or the entry is a name, not an address.
            if ipaddress.ip_address(address.hostname or "") in ipaddress.ip_network(network.strip(), strict=False):
                return True
    return address.hostname == "localhost" or bool(urllib.request.proxy_bypass(address.netloc))


def select_proxy(server: str, cluster: Cluster) -> str | None:
    """Returns the kubeconfig's `proxy-url`, else the proxy that the environment names for this server."""
    proxies = urllib.request.getproxies()
    proxy = cluster.proxy_url
    if not proxy and not _bypasses_proxy(server, proxies.get("no", "")):
        proxy = proxies.get(urlsplit(server).scheme, "")
    if not proxy:
        return None
    # kubectl treats socks5 and socks5h alike: the proxy resolves host names.
    address = urlsplit(proxy.replace("socks5h://", "socks5://") if "://" in proxy else f"http://{proxy}")
    if address.scheme not in ("http", "https", "socks5"):
        raise NoClusterError(f"the proxy for {server} must be http, https or socks5, not {address.scheme}")
    return f"socks5://{address.netloc}:1080" if address.scheme == "socks5" and not address.port else address.geturl()


def open_session(tls: ssl.SSLContext, proxy: str | None, **options: Any) -> aiohttp.ClientSession:
    if proxy and proxy.startswith("socks5"):
        connector = aiohttp_socks.ProxyConnector.from_url(proxy, rdns=True, ssl=tls, limit=0)
        return aiohttp.ClientSession(connector=connector, **options)
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls, limit=0), proxy=proxy, **options)
