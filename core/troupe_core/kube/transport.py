"""The way to a cluster's API server: TLS and proxies."""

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


class _Tls(ssl.SSLContext):
    """Applies `tls-server-name`. aiohttp takes it only with each request, and drops it on the way through SOCKS."""

    server_name = ""

    def wrap_bio(self, *args: Any, **options: Any) -> ssl.SSLObject:
        options["server_hostname"] = self.server_name or options["server_hostname"]
        return super().wrap_bio(*args, **options)


def tls_for(cluster: Cluster, credentials: Credentials) -> ssl.SSLContext:
    tls = _Tls(ssl.PROTOCOL_TLS_CLIENT)
    tls.server_name = cluster.tls_server_name
    # As in Go: an intermediate may be the authority, and nothing demands the extensions that older clusters lack.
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


def _is_reached_directly(server: str, no_proxy: str) -> bool:
    address = urlsplit(server)
    for network in ("127.0.0.0/8", "::1", *no_proxy.split(",")):
        with contextlib.suppress(ValueError):  # One of the two is a name.
            if ipaddress.ip_address(address.hostname or "") in ipaddress.ip_network(network.strip(), strict=False):
                return True
    return address.hostname == "localhost" or bool(urllib.request.proxy_bypass(address.netloc))


def proxy_for(server: str, cluster: Cluster) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = cluster.proxy_url
    if not proxy and not _is_reached_directly(server, proxies.get("no", "")):
        proxy = proxies.get(urlsplit(server).scheme, "")
    if not proxy:
        return None
    # Both kinds of SOCKS5 leave it to the proxy to resolve names.
    address = urlsplit(proxy.replace("socks5h://", "socks5://") if "://" in proxy else f"http://{proxy}")
    if address.scheme not in ("http", "https", "socks5"):
        raise NoClusterError(f"the proxy for {server} must be http, https or socks5, not {address.scheme}")
    return f"socks5://{address.netloc}:1080" if address.scheme == "socks5" and not address.port else address.geturl()


def open_session(tls: ssl.SSLContext, proxy: str | None, **options: Any) -> aiohttp.ClientSession:
    if proxy and proxy.startswith("socks5"):
        connector = aiohttp_socks.ProxyConnector.from_url(proxy, rdns=True, ssl=tls, limit=0)
        return aiohttp.ClientSession(connector=connector, **options)
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls, limit=0), proxy=proxy, **options)
