"""Why a message did not arrive, in words of Troupe's own, and whether that will pass."""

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


class Fault(Enum):
    PASSING = auto()
    DESTINATION = auto()
    """It will refuse every message, until someone mends it."""
    MESSAGE = auto()
    """It may take others."""
    SOME_RECIPIENTS = auto()
    """The rest have the message, and must not get it again."""


class WrongUrlError(Exception):
    pass


class NotSentError(Exception):
    def __init__(self, fault: Fault, why: str, wait: float = 0) -> None:
        super().__init__(why)
        self.fault, self.wait = fault, wait


def seconds_to_wait(retry_after: str) -> float:
    seconds = 0.0
    with contextlib.suppress(ValueError, OverflowError):
        is_count = retry_after.strip()[:1].isdigit() and " " not in retry_after.strip()
        seconds = float(retry_after) if is_count else parsedate_to_datetime(retry_after).timestamp() - time.time()
    return min(max(seconds, 0), LONGEST_WAIT_SECONDS)


def of_status(code: int, retry_after: str) -> NotSentError:
    answer = f"it answered {code}"
    with contextlib.suppress(ValueError):
        answer += f" {HTTPStatus(code).phrase}"
    if code >= 500 or code in (408, 425, 429):
        return NotSentError(Fault.PASSING, answer, seconds_to_wait(retry_after))
    if 300 <= code < 400:
        return NotSentError(Fault.DESTINATION, f"{answer}, and no redirect is followed; give the final URL")
    return NotSentError(Fault.MESSAGE if code in (400, 409, 413, 422) else Fault.DESTINATION, answer)


def of_mail_reply(code: int) -> NotSentError:
    fault = Fault.PASSING if code < 500 else Fault.MESSAGE if code in (552, 554) else Fault.DESTINATION
    return NotSentError(fault, f"the mail server answered {code}{', to the login' if code in (530, 534, 535) else ''}")


def of_error(error: BaseException) -> NotSentError:
    """Libraries wrap the cause, and their own text has the URL."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, RefusedAddressError):
            return NotSentError(Fault.DESTINATION, str(cause))
        if isinstance(cause, ssl.SSLCertVerificationError):
            return NotSentError(Fault.DESTINATION, "its certificate is not trusted, or is for another name")
        if isinstance(cause, smtplib.SMTPNotSupportedError):
            return NotSentError(Fault.DESTINATION, "the mail server offers no STARTTLS; mailto:// does without")
        for kind, why in (
            (ssl.SSLError, "the TLS handshake failed"),
            (socket.gaierror, "its name is not found"),
            (ConnectionRefusedError, "nothing listens there"),
            (TimeoutError, "it did not answer in time"),
        ):
            if isinstance(cause, kind):
                return NotSentError(Fault.PASSING, why)
        cause = cause.__cause__ or cause.__context__
    return NotSentError(Fault.PASSING, f"the connection failed ({type(error).__name__})")
