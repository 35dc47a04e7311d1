"""The WebSocket protocol between an operator and an RTE (the program that runs Ansible) without database access.

Either side may open the socket, and the messages are the same. The RTE makes the calls of `Link`, each with an id, and
the operator sends a `Reply` with that id. Unasked, the operator sends only a `Hint`.
"""

import asyncio
import re
import ssl
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Literal, NoReturn, TypeVar

import aiohttp
from aiohttp import web
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from troupe_core.protocol import link
from troupe_core.protocol.link import PROTOCOL, Count
from troupe_core.protocol.relay import RelayReply, RelayRequest
from troupe_core.runtime.errors import RefusedError, SettingError
from troupe_core.runtime.tasks import repeat

PATH = "/rte/v1/socket"
RUNNER_HEADER, JOIN_HEADER, REASON_HEADER = "X-Troupe-Runner", "X-Troupe-Join-Token", "X-Troupe-Reason"
OPERATOR_HEADER, POOLED_HEADER = "X-Troupe-Operator", "X-Troupe-Pooled"
MAX_MESSAGE_BYTES = 24 * 2**20
PING_SECONDS = 20
Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


class RteMessage(BaseModel):
    """A message from an RTE. The operator's messages have no version, because they only ever gain optional fields."""

    v: Annotated[int, Field(ge=PROTOCOL - 1, le=PROTOCOL)] = PROTOCOL
    """The RTE's protocol. An operator accepts the last release's, so that its runs can finish. It refuses a newer one,
    because it would drop the fields of a Job that it does not know from an assignment."""


class _NumberedMessage(RteMessage):
    """A call of `Link`. The operator's `Reply` repeats its `id`."""

    id: Count


class HeartbeatCall(_NumberedMessage):
    type: Literal["heartbeat"] = "heartbeat"
    body: link.Heartbeat


class ClaimCall(_NumberedMessage):
    type: Literal["claim"] = "claim"
    body: link.Claim


class AppendCall(_NumberedMessage):
    type: Literal["append"] = "append"
    body: link.Batch


class FinishCall(_NumberedMessage):
    type: Literal["finish"] = "finish"
    body: link.Finish


class RelayCall(_NumberedMessage):
    type: Literal["relay"] = "relay"
    body: RelayRequest


class FactsCall(_NumberedMessage):
    type: Literal["facts"] = "facts"
    body: link.FactQuery


class Refused(RteMessage):
    """An RTE's answer to the hint `offer` when it is full or draining."""

    type: Literal["refused"] = "refused"


class Reply(BaseModel):
    """The operator's answer to a call. At most one of the result fields is set."""

    model_config = link.USE_ALIASES

    type: Literal["reply"] = "reply"
    id: Count
    unavailable: str | None = None
    """Why the call failed for now. The RTE repeats it later."""
    refused: str | None = None
    """Why the call can never succeed."""
    heartbeat: link.HeartbeatReply | None = Field(default=None, alias="orders")
    assignment: link.Assignment | None = None
    relay: RelayReply | None = Field(default=None, alias="news")
    facts: link.FactChanges | None = None


class Hint(BaseModel):
    """Asks the RTE to make a call now. A hint may be lost, which only delays that call until the next heartbeat."""

    type: Literal["offer", "check"]
    """`offer` asks for a claim. `check` asks for a heartbeat, whose reply then says what has changed."""


Call = HeartbeatCall | ClaimCall | AppendCall | FinishCall | RelayCall | FactsCall
FROM_RTE: TypeAdapter[Call | Refused] = TypeAdapter(Annotated[Call | Refused, Field(discriminator="type")])
FROM_OPERATOR: TypeAdapter[Reply | Hint] = TypeAdapter(Annotated[Reply | Hint, Field(discriminator="type")])
T = TypeVar("T")


class ProtocolError(Exception):
    """The peer broke the protocol. The message never quotes the peer's data, which may hold secrets."""


def decode(kinds: TypeAdapter[T], data: str | bytes) -> T:
    try:
        return kinds.validate_json(data)
    except ValidationError as invalid:
        errors = invalid.errors(include_input=False, include_url=False, include_context=False)
        if any(error["loc"][1:] == ("v",) for error in errors):
            raise ProtocolError(f"wrong protocol version: this side speaks up to {PROTOCOL}") from None
        where = ".".join(map(str, errors[0]["loc"][:3]))
        raise ProtocolError(f"malformed message: {errors[0]['type']} at '{where}'") from None


def encode(message: BaseModel) -> bytes:
    """Serialize a message, or refuse one that is too large. The peer would close the socket on receiving it, and the
    sender would then send it again on every new socket.
    """
    if len(data := message.model_dump_json().encode()) >= MAX_MESSAGE_BYTES:
        raise RefusedError(f"it is larger than the {MAX_MESSAGE_BYTES // 2**20}Mi that a socket carries")
    return data


async def close(socket: Socket, reason: str, code: int = aiohttp.WSCloseCode.POLICY_VIOLATION) -> None:
    await socket.close(code=code, message=reason.encode("ascii", "replace")[:123])


async def receive_messages(socket: Socket, kinds: TypeAdapter[T]) -> AsyncIterator[T]:
    """Yield the peer's messages. When the socket closes or a message is invalid, raise `ConnectionError`."""
    while (frame := await socket.receive()).type in (aiohttp.WSMsgType.TEXT, aiohttp.WSMsgType.BINARY):
        try:
            message = decode(kinds, frame.data)
        except ProtocolError as error:
            await close(socket, str(error))
            raise ConnectionError(str(error)) from None
        yield message
    reason = frame.data if frame.type == aiohttp.WSMsgType.ERROR else frame.extra
    raise ConnectionError(repr(str(reason)) if reason else "the connection was lost")


async def send(socket: Socket, message: BaseModel) -> None:
    await socket.send_frame(encode(message), aiohttp.WSMsgType.TEXT)


async def accept(request: web.Request) -> web.WebSocketResponse:
    socket = web.WebSocketResponse(heartbeat=PING_SECONDS, max_msg_size=MAX_MESSAGE_BYTES, compress=False, timeout=2)
    await socket.prepare(request)
    return socket


def handshake_error(kind: type[web.HTTPError], reason: str) -> web.HTTPError:
    """Return an error for a handshake. A header repeats the reason, because a WebSocket client gets no body."""
    return kind(text=reason, headers={REASON_HEADER: reason})


class NotAcceptedError(ConnectionError):
    """The peer answered the WebSocket handshake with an HTTP error."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


async def _no_redirect(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    response = await send(request)
    if 300 <= response.status < 400:
        response.close()
        raise aiohttp.ClientError("it redirects, and credentials follow no redirect")
    return response


def create_client_session() -> aiohttp.ClientSession:
    """Return a session for opening sockets. It follows no redirects, which could leak the token to another host."""
    connector = aiohttp.TCPConnector(limit=0, use_dns_cache=False)
    return aiohttp.ClientSession(connector=connector, middlewares=[_no_redirect])


async def dial(
    session: aiohttp.ClientSession, url: str, tls: ssl.SSLContext, headers: dict[str, str], proxy: str | None = None
) -> aiohttp.ClientWebSocketResponse:
    """Open a socket, or raise `ConnectionError` with a reason that is safe to log."""
    try:
        async with asyncio.timeout(15):
            return await session.ws_connect(
                url.rstrip("/") + PATH,
                ssl=tls,
                headers=headers,
                proxy=proxy,
                heartbeat=PING_SECONDS,
                max_msg_size=MAX_MESSAGE_BYTES,
                timeout=aiohttp.ClientWSTimeout(ws_close=2),
            )
    except aiohttp.ClientResponseError as error:  # This error's own text could show a proxy's password.
        reason = (error.headers and error.headers.get(REASON_HEADER)) or f"it answered {error.status}"
        raise NotAcceptedError(error.status, reason[:300]) from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise ConnectionError(re.sub(r" ssl:<[^>]*>| \[None\]", "", str(error)) or "timed out") from None


class ServerTls:
    """A server's TLS context, which reloads the certificate every minute so that a renewal needs no restart."""

    def __init__(self, certificate: Path, key: Path | None) -> None:
        self._files = certificate, key
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            self.context.load_cert_chain(*self._files)
        except OSError as error:
            raise SettingError(f"TLS_CERT_FILE, TLS_KEY_FILE: not a certificate and its key: {error}") from None

    async def reload_periodically(self) -> NoReturn:
        async def reload() -> None:
            # The files are tried on a spare context first. If only one of them is new yet, loading breaks the context.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*self._files)
            self.context.load_cert_chain(*self._files)

        await repeat(reload, 60)
