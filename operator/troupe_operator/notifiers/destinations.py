"""Turns a Notifier's Secret into the places that it sends to."""

import contextlib
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import aiohttp
from yarl import URL

from troupe_core.api.states import Reason
from troupe_core.runtime.errors import NotUsableError
from troupe_core.security.signatures import signing_key
from troupe_operator.notifiers.addresses import Guard
from troupe_operator.notifiers.failures import WrongUrlError
from troupe_operator.notifiers.plain import Plain

if TYPE_CHECKING:
    from troupe_operator.notifiers.services import Service

MAX_DESTINATIONS = 10
MAX_URL_CHARS = 4096
NEW_KEY = "whsec_$(openssl rand -base64 32)"


@dataclass(frozen=True)
class Destination:
    url: str
    label: str
    """For people, who must not see the URL."""
    sender: "Plain | Service"


@dataclass(frozen=True)
class WrongUrl:
    url: str
    label: str
    problem: str


def _urls(text: str) -> list[str]:
    lines = (line.strip() for line in text.splitlines())
    # As in Apprise, a comma parts URLs too.
    parts = (re.split(r"(?<![\s,])[\s,]+(?=[A-Za-z]+://)", line) for line in lines if not line.startswith("#"))
    return [*dict.fromkeys(url.rstrip(",").strip("'\"") for urls in parts for url in urls if url)]


def parse(
    secret: str, text: str, key_text: str, guard: Guard, session: aiohttp.ClientSession
) -> list[Destination | WrongUrl]:
    """To be called on a thread. `secret` is the Secret's name."""

    def wrong(what: str) -> NotUsableError:
        return NotUsableError(Reason.INVALID_DESTINATION, f"in the Secret '{secret}', {what}")

    if not text:
        raise wrong("the key url is missing or empty")
    if "\0" in text:
        raise wrong("url is not UTF-8; save its file so")
    if len(text) > MAX_DESTINATIONS * MAX_URL_CHARS or not 1 <= len(urls := _urls(text)) <= MAX_DESTINATIONS:
        raise wrong(f"the key url must hold 1 to {MAX_DESTINATIONS} URLs, one on each line")
    key = signing_key(key_text)
    if key_text and not key:
        raise wrong(f"signing-key must be 16 bytes or more in base64, such as {NEW_KEY}")
    from troupe_operator.notifiers import services

    found: list[Destination | WrongUrl] = []
    for number, url in enumerate(urls, 1):
        try:
            if len(url) > MAX_URL_CHARS:
                raise WrongUrlError(f"it is longer than {MAX_URL_CHARS} characters")
            sender = services.parse(url, guard) or Plain(session, _web_address(url), key)
            found.append(Destination(url, f"URL {number} ({sender.name})", sender))
        except WrongUrlError as error:
            found.append(WrongUrl(url, f"URL {number}", str(error)))
        except Exception:  # A parser's own message could quote the URL.
            found.append(WrongUrl(url, f"URL {number}", "it cannot be read; percent-encode special characters"))
    return found


def _web_address(url: str) -> URL:
    with contextlib.suppress(ValueError):
        # As it stands: a signature in its query would not survive being spelled anew.
        if not re.search(r"[^!-~]", url) and (address := URL(url, encoded=True)).host and address.port:
            return address
    raise WrongUrlError("it is not a valid address; percent-encode special characters")
