"""Posts a notification's payload as JSON to an HTTP URL, signed as the Standard Webhooks specification describes."""

import contextlib
import json
import socket
import time
from dataclasses import dataclass
from datetime import UTC
from typing import Any, ClassVar

import aiohttp
from yarl import URL

from troupe_core import VERSION
from troupe_core.security.signatures import signature
from troupe_operator.notifiers import failures
from troupe_operator.notifiers.addresses import AddressFilter
from troupe_operator.notifiers.payload import Payload

# A reply up to this size is read, so that its connection can be reused.
MAX_REPLY_BYTES = 4096


def filtered_session(address_filter: AddressFilter) -> aiohttp.ClientSession:
    """Creates an HTTP session that checks each resolved address before it connects to it."""

    def open_socket(found: Any) -> socket.socket:
        family, kind, protocol, _, address = found
        address_filter.check(*address[:2])
        return socket.socket(family, kind, protocol)

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(socket_factory=open_socket, limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),  # All tenants share this session, so it must keep no cookies.
        timeout=aiohttp.ClientTimeout(total=failures.SEND_SECONDS, sock_connect=failures.CONNECT_SECONDS),
        headers={"User-Agent": f"troupe/{VERSION}", "Content-Type": "application/json"},
        auto_decompress=False,
        trust_env=True,
    )


@dataclass(frozen=True)
class JsonWebhook:
    name: ClassVar[str] = "webhook"
    takes_summaries: ClassVar[bool] = False
    session: aiohttp.ClientSession
    url: URL
    key: bytes | None

    async def send(self, payload: Payload) -> None:
        moment = payload.at.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        data = {name: value for name, value in payload.wire().items() if name != "at"}
        body = json.dumps({"type": payload.type, "timestamp": moment, "data": data}).encode()
        now = str(int(time.time()))
        headers = {"webhook-id": payload.id, "webhook-timestamp": now}
        if self.key:
            headers["webhook-signature"] = signature(self.key, payload.id, now, body)
        try:
            async with self.session.post(self.url, data=body, headers=headers, allow_redirects=False) as answer:
                if answer.content_length is not None and answer.content_length <= MAX_REPLY_BYTES:
                    with contextlib.suppress(aiohttp.ClientError, OSError):
                        await answer.read()
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise failures.from_exception(error) from None
        if not 200 <= answer.status < 300:
            raise failures.from_http_status(answer.status, answer.headers.get("Retry-After", ""))
