"""Combines a kubeconfig's cluster and credentials into aiohttp sessions, and renews the credentials."""

import contextlib
from typing import Self
from urllib.parse import quote, urlsplit

import aiohttp

from troupe_core import VERSION
from troupe_core.kube import transport
from troupe_core.kube.credentials import Credentials, bearer_header, load_credentials
from troupe_core.kube.kubeconfig import NoClusterError, SelectedContext, User, select_context

# Each line of a watch holds a whole object, which may be far longer than aiohttp allows a line to be by default.
READ_BUFFER_BYTES = 2**21


def _impersonation_headers(user: User, as_user: str | None) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", as_user or user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, value) for name, value in headers if value]


class Login:
    """One user's access to one cluster.

    The operator's own calls and kopf's watches each have a session from the same Login, so they cannot end up on
    different clusters.
    """

    def __init__(self, kubeconfig: str | None, selected: SelectedContext, as_user: str | None) -> None:
        self._kubeconfig, self._selected, self._as_user = kubeconfig, selected, as_user
        server = selected.cluster.server.rstrip("/")
        self.server = server if "://" in server else f"https://{server}"
        self.namespace = selected.namespace
        self._proxy = transport.select_proxy(self.server, selected.cluster)
        self.credentials = Credentials()

    @classmethod
    async def open(cls, kubeconfig: str | None, context: str | None, as_user: str | None = None) -> Self:
        """Takes the values of kubectl's flags `--kubeconfig`, `--context` and `--as`."""
        try:
            login = cls(kubeconfig, select_context(kubeconfig, context), as_user)
            await login._load_credentials(login._selected)
        except (OSError, ValueError) as error:
            raise NoClusterError(f"cannot use the kubeconfig: {error}") from error
        return login

    async def _load_credentials(self, selected: SelectedContext) -> None:
        # As in kubectl, credentials are never sent over plain HTTP.
        uses_tls = self.server.startswith("https:")
        fresh = await load_credentials(selected.user, selected.cluster) if uses_tls else Credentials()
        self.tls = transport.create_tls_context(selected.cluster, fresh)
        self.credentials = fresh

    async def renew(self) -> None:
        """Reads the kubeconfig again, and runs its plugin again. If that fails, the old credentials stay."""
        with contextlib.suppress(NoClusterError, OSError, ValueError):
            selected = select_context(self._kubeconfig, self._selected.context)
            # If the context now names another server, its credentials must not be sent to this one.
            if selected.cluster.server == self._selected.cluster.server:
                await self._load_credentials(selected)

    async def _authorize(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """This aiohttp middleware adds the current token to each request."""
        authorization = self.credentials.authorization
        if authorization and (file := self._selected.user.token_file):
            # The kubelet rotates a pod's token file. Reading it each time avoids ever sending an expired token.
            with contextlib.suppress(OSError):
                authorization = bearer_header(file.read_text("utf-8-sig")) or authorization
        # A redirect to another host must not get the token.
        if authorization and request.url.host == urlsplit(self.server).hostname:
            request.headers["Authorization"] = authorization
        try:
            return await send(request)
        except transport.SOCKS_ERRORS as error:
            raise aiohttp.ClientConnectionError(f"the SOCKS proxy failed: {error}") from error

    def session(self) -> aiohttp.ClientSession:
        """Opens a session on the running event loop. It picks up a renewed token, but not a renewed certificate."""
        # Audit logs and managedFields identify the writer by its User-Agent.
        headers = [("User-Agent", f"troupe/{VERSION}"), *_impersonation_headers(self._selected.user, self._as_user)]
        return transport.open_session(
            self.tls, self._proxy, headers=headers, middlewares=[self._authorize], read_bufsize=READ_BUFFER_BYTES
        )
