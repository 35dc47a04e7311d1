"""A login to one cluster, which every client of a program shares."""

import contextlib
from typing import Self
from urllib.parse import quote, urlsplit

import aiohttp

from troupe_core import VERSION
from troupe_core.kube import transport
from troupe_core.kube.credentials import Credentials, bearer, obtain
from troupe_core.kube.kubeconfig import Choice, NoClusterError, User, choose

# A line of a watch is a whole object.
READ_BUFFER_BYTES = 2**21


def _impersonation(user: User, as_user: str | None) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", as_user or user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, value) for name, value in headers if value]


class Login:
    def __init__(self, kubeconfig: str | None, choice: Choice, as_user: str | None) -> None:
        self._kubeconfig, self._choice, self._as_user = kubeconfig, choice, as_user
        server = choice.cluster.server.rstrip("/")
        self.server = server if "://" in server else f"https://{server}"
        self.namespace = choice.namespace
        self._proxy = transport.proxy_for(self.server, choice.cluster)
        self.credentials = Credentials()

    @classmethod
    async def open(cls, kubeconfig: str | None, context: str | None, as_user: str | None = None) -> Self:
        try:
            login = cls(kubeconfig, choose(kubeconfig, context), as_user)
            await login._take_credentials(login._choice)
        except (OSError, ValueError) as error:
            raise NoClusterError(f"cannot use the kubeconfig: {error}") from error
        return login

    async def _take_credentials(self, choice: Choice) -> None:
        # Like kubectl, send none in the clear.
        fresh = await obtain(choice.user, choice.cluster) if self.server.startswith("https:") else Credentials()
        self.tls = transport.tls_for(choice.cluster, fresh)
        self.credentials = fresh

    async def renew(self) -> None:
        """Credentials in a file, or from a plugin, may have been replaced since they were read."""
        with contextlib.suppress(NoClusterError, OSError, ValueError):
            choice = choose(self._kubeconfig, self._choice.context)
            if choice.cluster.server == self._choice.cluster.server:  # The context may lead elsewhere by now.
                await self._take_credentials(choice)

    async def _authorize(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        authorization = self.credentials.authorization
        if authorization and (file := self._choice.user.token_file):
            with contextlib.suppress(OSError):  # The kubelet replaces it long before the server refuses the old one.
                authorization = bearer(file.read_text("utf-8-sig")) or authorization
        if authorization and request.url.host == urlsplit(self.server).hostname:  # A redirect may lead anywhere.
            request.headers["Authorization"] = authorization
        try:
            return await send(request)
        except transport.SOCKS_ERRORS as error:
            raise aiohttp.ClientConnectionError(f"the SOCKS proxy failed: {error}") from error

    def session(self) -> aiohttp.ClientSession:
        """A new one, for the running loop. It follows a renewed token, but keeps its certificate."""
        # Audit logs and managedFields name the writer by its agent.
        headers = [("User-Agent", f"troupe/{VERSION}"), *_impersonation(self._choice.user, self._as_user)]
        return transport.open_session(
            self.tls, self._proxy, headers=headers, middlewares=[self._authorize], read_bufsize=READ_BUFFER_BYTES
        )
