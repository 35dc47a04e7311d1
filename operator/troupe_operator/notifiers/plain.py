"""Sends news as JSON to any URL, signed as Standard Webhooks specifies."""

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
from troupe_operator.notifiers.addresses import Guard
from troupe_operator.notifiers.news import News

# A short answer is read, so that its connection can be used again.
ANSWER_BYTES = 4096


def guarded_session(guard: Guard) -> aiohttp.ClientSession:
    def open_socket(found: Any) -> socket.socket:
        family, kind, protocol, _, address = found
        guard.check(*address[:2])
        return socket.socket(family, kind, protocol)

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(socket_factory=open_socket, limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),  # Tenants share this session.
        timeout=aiohttp.ClientTimeout(total=failures.SEND_SECONDS, sock_connect=failures.CONNECT_SECONDS),
        headers={"User-Agent": f"troupe/{VERSION}", "Content-Type": "application/json"},
        auto_decompress=False,
        trust_env=True,
    )


@dataclass(frozen=True)
class Plain:
    name: ClassVar[str] = "webhook"
    takes_summaries: ClassVar[bool] = False
    session: aiohttp.ClientSession
    url: URL
    key: bytes | None

    async def send(self, news: News) -> None:
        moment = news.at.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        data = {name: value for name, value in news.wire().items() if name != "at"}
        body, now = json.dumps({"type": news.type, "timestamp": moment, "data": data}).encode(), str(int(time.time()))
        headers = {"webhook-id": news.id, "webhook-timestamp": now}
        if self.key:
            headers["webhook-signature"] = signature(self.key, news.id, now, body)
        try:
            async with self.session.post(self.url, data=body, headers=headers, allow_redirects=False) as answer:
                if answer.content_length is not None and answer.content_length <= ANSWER_BYTES:
                    with contextlib.suppress(aiohttp.ClientError, OSError):
                        await answer.read()
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise failures.of_error(error) from None
        if not 200 <= answer.status < 300:
            raise failures.of_status(answer.status, answer.headers.get("Retry-After", ""))
