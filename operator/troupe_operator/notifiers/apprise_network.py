"""Gives Apprise's plugins HTTP and SMTP clients that check each address, limit each reply and record each error.

A plugin calls `requests` or `smtplib` itself, takes no session or connection, and returns only whether it succeeded.
`install` therefore replaces those two names inside the plugins' own modules. The libraries themselves, and the
operator's other connections, are not affected.
"""

import contextlib
import http.client
import io
import itertools
import smtplib
import socket
import sys
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any

import requests
from apprise.plugins.email import smtp as apprise_smtp
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection, HTTPSConnection

from troupe_operator.notifiers import failures
from troupe_operator.notifiers.addresses import AddressFilter
from troupe_operator.notifiers.failures import FailureKind, NotSentError

MAX_READ_BYTES = 2**20
# An SMTP server sends these two reply codes in a row when it accepts a mail.
START_MAIL, ACCEPTED = 354, 250


@dataclass
class SendAttempt:
    """The limits of one attempt to send a message, and what the clients have observed during it."""

    address_filter: AddressFilter
    deadline: float = field(default_factory=lambda: time.monotonic() + failures.SEND_SECONDS)
    bytes_read: int = 0
    errors: list[NotSentError] = field(default_factory=list)
    mail_replies: list[int] = field(default_factory=list)

    @property
    def mails_sent(self) -> int:
        return [*itertools.pairwise(self.mail_replies)].count((START_MAIL, ACCEPTED))


# Apprise passes none of Troupe's objects down to its clients, so each sending thread stores its attempt here.
current_attempt: ContextVar[SendAttempt] = ContextVar("current_attempt")


@contextlib.contextmanager
def _record_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        current_attempt.get().errors.append(failures.from_exception(error))
        raise


def _connect(host: str, port: int, timeout: Any) -> socket.socket:
    """Connects to the same address that was checked, because a second DNS lookup could return another one."""
    last_error = OSError()
    for *_, address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        try:
            current_attempt.get().address_filter.check(str(address[0]), port)
            return socket.create_connection((str(address[0]), port), timeout)
        except OSError as error:
            last_error = error
    raise last_error


class _LimitedReader(io.RawIOBase):
    """Reads a server's reply, and stops one that never ends, which would block a thread and fill the memory."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        attempt = current_attempt.get()
        if time.monotonic() > attempt.deadline or attempt.bytes_read > MAX_READ_BYTES:
            attempt.errors.append(NotSentError(FailureKind.TRANSIENT, "its reply is too long or too slow"))
            raise TimeoutError
        count: int = self._stream.readinto(buffer)
        attempt.bytes_read += count
        return count

    def close(self) -> None:
        self._stream.close()
        super().close()


class _LimitedResponse(http.client.HTTPResponse):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.fp = io.BufferedReader(_LimitedReader(self.fp.detach()))


class _CheckedHttp(HTTPConnection):
    response_class = _LimitedResponse

    def _new_conn(self) -> socket.socket:
        return _connect(self._dns_host, self.port, self.timeout)


class _CheckedHttps(_CheckedHttp, HTTPSConnection):
    pass


class _CheckedAdapter(HTTPAdapter):
    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        pool.ConnectionCls = _CheckedHttps if pool.scheme == "https" else _CheckedHttp
        return pool

    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        # A reply is never decompressed, because a small one could expand far beyond the limit.
        request.headers["Accept-Encoding"] = "identity"
        with _record_errors():
            response = super().send(request, *arguments, **options)
        response.raw.headers.discard("Content-Encoding")
        if not 200 <= response.status_code < 300:
            error = failures.from_http_status(response.status_code, response.headers.get("Retry-After", ""))
            current_attempt.get().errors.append(error)
        return response


def _request(method: str, url: str, **options: Any) -> requests.Response:
    with requests.Session() as session:
        for prefix in ("http://", "https://"):
            session.mount(prefix, _CheckedAdapter())
        return session.request(method, url, **options)


class _CheckedSmtp(smtplib.SMTP):
    def _get_socket(self, host: str, port: int, timeout: Any) -> socket.socket:
        return _connect(host, port, timeout)

    def connect(self, *arguments: Any, **options: Any) -> tuple[int, bytes]:
        with _record_errors():
            return super().connect(*arguments, **options)

    def starttls(self, *arguments: Any, **options: Any) -> tuple[int, bytes]:
        with _record_errors():
            return super().starttls(*arguments, **options)

    def getreply(self) -> tuple[int, bytes]:
        if self.sock and not self.file:
            self.file = io.BufferedReader(_LimitedReader(self.sock.makefile("rb", buffering=0)))
        code, text = super().getreply()
        attempt = current_attempt.get()
        attempt.mail_replies.append(code)
        if code >= 400:
            attempt.errors.append(failures.from_smtp_reply(code))
        return code, text


class _CheckedSmtpSsl(smtplib.SMTP_SSL, _CheckedSmtp):
    """With the bases in this order, `SMTP_SSL` starts TLS on the socket that `_CheckedSmtp` has opened."""


def install(plugins: Iterable[type]) -> None:
    """Makes the modules of these Apprise plugin classes, and Apprise's mail client, use the clients above."""
    checked_requests = SimpleNamespace(
        request=_request,
        get=partial(_request, "GET"),
        post=partial(_request, "POST"),
        codes=requests.codes,
        RequestException=requests.RequestException,
    )
    for plugin in plugins:
        vars(sys.modules[plugin.__module__])["requests"] = checked_requests
    vars(apprise_smtp)["smtplib"] = SimpleNamespace(SMTP=_CheckedSmtp, SMTP_SSL=_CheckedSmtpSsl)
