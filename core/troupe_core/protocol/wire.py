"""The WebSocket protocol between an operator and a socket RTE. It is the same whichever of them dialled.

The RTE makes the calls of `Link`, each with a number, and the operator replies. The operator sends only hints.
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

from troupe_core.protocol.link import (
    PROTOCOL,
    Assignment,
    Batch,
    Claim,
    Count,
    FactChanges,
    FactQuery,
    Finish,
    Heartbeat,
    HeartbeatReply,
)
from troupe_core.protocol.relay import News, Step
from troupe_core.runtime.errors import RefusedError, SettingError
from troupe_core.runtime.tasks import repeat

VERSION = PROTOCOL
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


class HeartbeatCall(RteMessage):
    """The RTE's health report."""

    type: Literal["heartbeat"] = "heartbeat"
    id: Count
    body: Heartbeat


class ClaimCall(RteMessage):
    type: Literal["claim"] = "claim"
    id: Count
    body: Claim


class AppendCall(RteMessage):
    type: Literal["append"] = "append"
    id: Count
    body: Batch


class FinishCall(RteMessage):
    type: Literal["finish"] = "finish"
    id: Count
    body: Finish


class RelayCall(RteMessage):
    type: Literal["relay"] = "relay"
    id: Count
    body: Step


class FactsCall(RteMessage):
    type: Literal["facts"] = "facts"
    id: Count
    body: FactQuery


class Refused(RteMessage):
    """The answer to an offer from an RTE that is full or stopping."""

    type: Literal["refused"] = "refused"


class Reply(BaseModel):
    type: Literal["reply"] = "reply"
    id: Count
    unavailable: str | None = None
    refused: str | None = None
    orders: HeartbeatReply | None = None
    assignment: Assignment | None = None
    news: News | None = None
    facts: FactChanges | None = None


class Hint(BaseModel):
    type: Literal["offer", "check"]
    """`offer`: there is a run to claim. `check`: send a heartbeat now, since a run is to stop or an errand has news."""


Call = HeartbeatCall | ClaimCall | AppendCall | FinishCall | RelayCall | FactsCall
FROM_RTE: TypeAdapter[Call | Refused] = TypeAdapter(Annotated[Call | Refused, Field(discriminator="type")])
FROM_OPERATOR: TypeAdapter[Reply | Hint] = TypeAdapter(Annotated[Reply | Hint, Field(discriminator="type")])
T = TypeVar("T")


class ProtocolError(Exception):
    """The peer broke the protocol. The message quotes nothing that it sent."""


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
    """What the peer would close the socket on must not be sent, since it would be sent again on the next one."""
    if len(data := message.model_dump_json().encode()) >= MAX_MESSAGE_BYTES:
        raise RefusedError(f"it is larger than the {MAX_MESSAGE_BYTES // 2**20}Mi that a socket carries")
    return data


async def close(socket: Socket, reason: str, code: int = aiohttp.WSCloseCode.POLICY_VIOLATION) -> None:
    await socket.close(code=code, message=reason.encode("ascii", "replace")[:123])


async def messages(socket: Socket, kinds: TypeAdapter[T]) -> AsyncIterator[T]:
    """Ends by raising ConnectionError, with the reason."""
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


def refusal(kind: type[web.HTTPError], reason: str) -> web.HTTPError:
    """In a header too, because a WebSocket client does not get the body."""
    return kind(text=reason, headers={REASON_HEADER: reason})


class NotAcceptedError(ConnectionError):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


async def _no_redirect(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    response = await send(request)
    if 300 <= response.status < 400:
        response.close()
        raise aiohttp.ClientError("it redirects, and credentials follow no redirect")
    return response


def dialler() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, use_dns_cache=False), middlewares=[_no_redirect]
    )


async def dial(
    session: aiohttp.ClientSession, url: str, tls: ssl.SSLContext, headers: dict[str, str], proxy: str | None = None
) -> aiohttp.ClientWebSocketResponse:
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
    except aiohttp.ClientResponseError as error:  # Its own text would show a proxy's password.
        reason = (error.headers and error.headers.get(REASON_HEADER)) or f"it answered {error.status}"
        raise NotAcceptedError(error.status, reason[:300]) from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise ConnectionError(re.sub(r" ssl:<[^>]*>| \[None\]", "", str(error)) or "timed out") from None


class ServerTls:
    def __init__(self, certificate: Path, key: Path | None) -> None:
        self._files = certificate, key
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            self.context.load_cert_chain(*self._files)
        except OSError as error:
            raise SettingError(f"TLS_CERT_FILE, TLS_KEY_FILE: not a certificate and its key: {error}") from None

    async def follow_renewals(self) -> NoReturn:
        async def reload() -> None:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
                *self._files
            )  # Half a pair would spoil the real one.
            self.context.load_cert_chain(*self._files)

        await repeat(reload, 60)
