"""Watches over what Apprise does on the network.

Its plugins call `requests` and `smtplib` themselves, and return only whether it worked. So some methods beneath
them are wrapped, which changes nothing outside `watched`.
"""

import contextlib
import functools
import itertools
import smtplib
import socket
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from requests.adapters import HTTPAdapter

from troupe_operator.notifiers import failures
from troupe_operator.notifiers.addresses import Guard
from troupe_operator.notifiers.failures import Fault, NotSentError

MAX_READ_BYTES = 2**20
START_MAIL, ACCEPTED = 354, 250


@dataclass
class Attempt:
    guard: Guard
    deadline: float = field(default_factory=lambda: time.monotonic() + failures.SEND_SECONDS)
    bytes_read: int = 0
    troubles: list[NotSentError] = field(default_factory=list)
    mail_replies: list[int] = field(default_factory=list)

    @property
    def mails_sent(self) -> int:
        return [*itertools.pairwise(self.mail_replies)].count((START_MAIL, ACCEPTED))


_attempt: ContextVar[Attempt | None] = ContextVar("the attempt to send", default=None)


def _tap(owner: type, name: str) -> Callable[[Callable[..., Any]], None]:
    def install(watcher: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        def either(*arguments: Any, **options: Any) -> Any:
            if attempt := _attempt.get():
                return watcher(attempt, functools.partial(original, *arguments, **options), *arguments)
            return original(*arguments, **options)

        setattr(owner, name, either)

    return install


@contextlib.contextmanager
def _noting(attempt: Attempt) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        attempt.troubles.append(failures.of_error(error))
        raise


@_tap(socket.socket, "connect")
def _connect(attempt: Attempt, proceed: Callable[[], None], _: socket.socket, address: tuple[str, int]) -> None:
    attempt.guard.check(*address[:2])
    proceed()


@_tap(socket.SocketIO, "readinto")
def _read(attempt: Attempt, proceed: Callable[[], int | None], *_: object) -> int | None:
    """An answer without end would hold a thread, and fill the operator's memory."""
    if time.monotonic() > attempt.deadline or attempt.bytes_read > MAX_READ_BYTES:
        attempt.troubles.append(NotSentError(Fault.PASSING, "its answer has no end"))
        raise TimeoutError
    attempt.bytes_read += (count := proceed()) or 0
    return count


@_tap(HTTPAdapter, "send")
def _request(attempt: Attempt, proceed: Callable[[], Any], _: HTTPAdapter, request: Any) -> Any:
    request.headers["Accept-Encoding"] = "identity"
    with _noting(attempt):
        answer = proceed()
    answer.raw.headers.discard("Content-Encoding")
    if not 200 <= answer.status_code < 300:
        attempt.troubles.append(failures.of_status(answer.status_code, answer.headers.get("Retry-After", "")))
    return answer


@_tap(smtplib.SMTP, "getreply")
def _mail_reply(attempt: Attempt, proceed: Callable[[], tuple[int, bytes]], _: smtplib.SMTP) -> tuple[int, bytes]:
    code, text = proceed()
    attempt.mail_replies.append(code)
    if code >= 400:
        attempt.troubles.append(failures.of_mail_reply(code))
    return code, text


def _mail_step(attempt: Attempt, proceed: Callable[[], Any], *_: object) -> Any:
    with _noting(attempt):
        return proceed()


_tap(smtplib.SMTP, "connect")(_mail_step)
_tap(smtplib.SMTP, "starttls")(_mail_step)


@contextlib.contextmanager
def watched(attempt: Attempt) -> Iterator[None]:
    token = _attempt.set(attempt)
    try:
        yield
    finally:
        _attempt.reset(token)
