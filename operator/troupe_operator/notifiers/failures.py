"""Classifies a failure to send a message, so that the delivery queue knows whether and when to try again.

Each failure gets Troupe's own description, because a library's message or a server's reply could reveal the URL.
"""

import contextlib
import smtplib
import socket
import ssl
import time
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from http import HTTPStatus

from troupe_operator.notifiers.addresses import RefusedAddressError

SEND_SECONDS = 30
CONNECT_SECONDS = 10
LONGEST_WAIT_SECONDS = 86400


class FailureKind(Enum):
    TRANSIENT = auto()
    """The same message may be accepted later."""
    DESTINATION = auto()
    """The destination will refuse every message until someone fixes it."""
    MESSAGE = auto()
    """The destination refused this message, and may accept others."""
    SOME_RECIPIENTS = auto()
    """Some recipients refused the message. The others received it, and must not receive it again."""


class InvalidUrlError(Exception):
    pass


class NotSentError(Exception):
    """A message was not delivered. `wait` is the number of seconds that the destination asked the sender to wait."""

    def __init__(self, kind: FailureKind, why: str, wait: float = 0) -> None:
        super().__init__(why)
        self.kind, self.wait = kind, wait


def seconds_to_wait(retry_after: str) -> float:
    seconds = 0.0
    with contextlib.suppress(ValueError, OverflowError):
        is_count = retry_after.strip()[:1].isdigit() and " " not in retry_after.strip()
        seconds = float(retry_after) if is_count else parsedate_to_datetime(retry_after).timestamp() - time.time()
    return min(max(seconds, 0), LONGEST_WAIT_SECONDS)


def from_http_status(code: int, retry_after: str) -> NotSentError:
    answer = f"it answered {code}"
    with contextlib.suppress(ValueError):
        answer += f" {HTTPStatus(code).phrase}"
    if code >= 500 or code in (408, 425, 429):
        return NotSentError(FailureKind.TRANSIENT, answer, seconds_to_wait(retry_after))
    if 300 <= code < 400:
        return NotSentError(FailureKind.DESTINATION, f"{answer}, and no redirect is followed; give the final URL")
    return NotSentError(FailureKind.MESSAGE if code in (400, 409, 413, 422) else FailureKind.DESTINATION, answer)


def from_smtp_reply(code: int) -> NotSentError:
    permanent = FailureKind.MESSAGE if code in (552, 554) else FailureKind.DESTINATION
    kind = FailureKind.TRANSIENT if code < 500 else permanent
    return NotSentError(kind, f"the mail server answered {code}{', to the login' if code in (530, 534, 535) else ''}")


def from_exception(error: BaseException) -> NotSentError:
    """Searches the chain of causes, because HTTP and mail libraries wrap the error that explains the failure."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, RefusedAddressError):
            return NotSentError(FailureKind.DESTINATION, str(cause))
        if isinstance(cause, ssl.SSLCertVerificationError):
            return NotSentError(FailureKind.DESTINATION, "its certificate is not trusted, or is for another name")
        if isinstance(cause, smtplib.SMTPNotSupportedError):
            why = "the mail server offers no STARTTLS; use mailto:// to send without TLS"
            return NotSentError(FailureKind.DESTINATION, why)
        for kind, why in (
            (ssl.SSLError, "the TLS handshake failed"),
            (socket.gaierror, "its name is not found"),
            (ConnectionRefusedError, "nothing listens there"),
            (TimeoutError, "it did not answer in time"),
        ):
            if isinstance(cause, kind):
                return NotSentError(FailureKind.TRANSIENT, why)
        cause = cause.__cause__ or cause.__context__
    return NotSentError(FailureKind.TRANSIENT, f"the connection failed ({type(error).__name__})")
