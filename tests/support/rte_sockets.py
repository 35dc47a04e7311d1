"""Lets a test open Troupe's WebSockets itself, as an RTE or an operator would."""

import asyncio
import contextlib
import ssl

from hack.processes import until
from tests.support.stack import TOKEN
from troupe_core.kube.client import path
from troupe_core.protocol import wire
from troupe_core.security import join_tokens

UNKNOWN_RUNNER = "no Outbound Runner has this name and token"


@contextlib.asynccontextmanager
async def open_socket(url, ca_file, headers):
    async with wire.create_client_session() as session:
        yield await wire.dial(session, url, ssl.create_default_context(cafile=ca_file), headers)


def open_as_rte(stack, name, token=TOKEN, join=None):
    """Dials the stack's operator as the outbound RTE of the Runner `name`, optionally with a join token."""
    headers = {"Authorization": f"Bearer {token}", wire.RUNNER_HEADER: name}
    return open_socket(stack.app_url, stack.certificate, headers | ({wire.JOIN_HEADER: join} if join else {}))


def try_to_connect(stack, name, token=TOKEN, join=None):
    """Returns "connected", or the operator's reason for refusing. Like a real RTE, it dials again after a 503."""

    async def dial():
        try:
            async with open_as_rte(stack, name, token, join) as socket:
                await socket.close()
        except wire.NotAcceptedError as refusal:
            return None if refusal.status == 503 else str(refusal)
        return "connected"

    return until(lambda: asyncio.run(dial()), "an answer")


def create_join_token(stack, expiration=None):
    token, secret = join_tokens.new_token(stack.namespace, expiration, None)
    stack.api.call("POST", path("secrets", stack.namespace), secret)
    return token
