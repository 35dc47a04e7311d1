"""Parses the URLs in a Notifier's Secret into destinations, each with the sender that can deliver to it."""

import contextlib
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import aiohttp
from yarl import URL

from troupe_core.api.states import Reason
from troupe_core.runtime.errors import NotUsableError
from troupe_core.security.signatures import signing_key
from troupe_operator.notifiers.addresses import AddressFilter
from troupe_operator.notifiers.failures import InvalidUrlError
from troupe_operator.notifiers.json_webhook import JsonWebhook

if TYPE_CHECKING:
    from troupe_operator.notifiers.apprise_services import AppriseSender

MAX_DESTINATIONS = 10
MAX_URL_CHARS = 4096
NEW_KEY = "whsec_$(openssl rand -base64 32)"


@dataclass(frozen=True)
class Destination:
    url: str
    label: str
    """Names the destination in status and in errors, where the URL itself must not appear."""
    sender: "JsonWebhook | AppriseSender"


@dataclass(frozen=True)
class InvalidUrl:
    url: str
    label: str
    problem: str


def _urls(text: str) -> list[str]:
    lines = (line.strip() for line in text.splitlines())
    # As in Apprise, a comma also separates URLs.
    parts = (re.split(r"(?<![\s,])[\s,]+(?=[A-Za-z]+://)", line) for line in lines if not line.startswith("#"))
    return [*dict.fromkeys(url.rstrip(",").strip("'\"") for urls in parts for url in urls if url)]


def parse(
    secret: str, text: str, key_text: str, address_filter: AddressFilter, session: aiohttp.ClientSession
) -> list[Destination | InvalidUrl]:
    """`secret` is the Secret's name. Call this on a thread, because the first call imports Apprise, which is slow."""

    def wrong(what: str) -> NotUsableError:
        return NotUsableError(Reason.INVALID_DESTINATION, f"in the Secret '{secret}', {what}")

    if not text:
        raise wrong("the key url is missing or empty")
    if "\0" in text:
        raise wrong("url is not UTF-8; save the file as UTF-8")
    if len(text) > MAX_DESTINATIONS * MAX_URL_CHARS or not 1 <= len(urls := _urls(text)) <= MAX_DESTINATIONS:
        raise wrong(f"the key url must hold 1 to {MAX_DESTINATIONS} URLs, one on each line")
    key = signing_key(key_text)
    if key_text and not key:
        raise wrong(f"signing-key must be 16 bytes or more in base64, such as {NEW_KEY}")
    from troupe_operator.notifiers import apprise_services

    found: list[Destination | InvalidUrl] = []
    for number, url in enumerate(urls, 1):
        try:
            if len(url) > MAX_URL_CHARS:
                raise InvalidUrlError(f"it is longer than {MAX_URL_CHARS} characters")
            sender = apprise_services.parse(url, address_filter) or JsonWebhook(session, _web_address(url), key)
            found.append(Destination(url, f"URL {number} ({sender.name})", sender))
        except InvalidUrlError as error:
            found.append(InvalidUrl(url, f"URL {number}", str(error)))
        except Exception:  # A parser's own message could quote the URL.
            found.append(InvalidUrl(url, f"URL {number}", "it cannot be read; percent-encode special characters"))
    return found


def _web_address(url: str) -> URL:
    with contextlib.suppress(ValueError):
        # The URL is not encoded again, because that would invalidate a signature in its query.
        if not re.search(r"[^!-~]", url) and (address := URL(url, encoded=True)).host and address.port:
            return address
    raise InvalidUrlError("it is not a valid address; percent-encode special characters")
