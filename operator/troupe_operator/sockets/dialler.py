"""Opens WebSockets to inbound RTEs: those that run Ansible in a network from which they cannot reach the cluster.

Every operator connects, not only the leader, so that an RTE still has a socket when one operator stops.
"""

import asyncio
import contextlib
import ssl
from collections.abc import Callable
from uuid import uuid4

from cryptography.exceptions import InvalidTag

from troupe_core.api.runner import Runner
from troupe_core.database import runners
from troupe_core.database.rows import Pool
from troupe_core.protocol import wire
from troupe_core.runtime.errors import NotUsableError, UnavailableError
from troupe_core.runtime.tasks import in_background
from troupe_operator.control.context import Component, Context
from troupe_operator.control.references import data_of, read_secret
from troupe_operator.sockets.hub import SocketHub

# A replica answers with this HTTP status if it already has a socket to the operator that dials.
ALREADY_CONNECTED = 409
REDIAL_SECONDS = 1
# A pooled Runner has several replicas behind one address. The only way to discover a new one is to dial this often,
# until the load balancer happens to pick it.
DISCOVERY_SECONDS = 5


class InboundDialler(Component):
    """Keeps a socket open to each replica of each inbound Runner, and hands the sockets to the hub."""

    def __init__(self, context: Context, hub: SocketHub, on_closed: Callable[[], None]) -> None:
        super().__init__(context)
        self._hub, self._on_closed, self._operator_id = hub, on_closed, str(uuid4())
        self.session = wire.create_client_session()
        self._dialling: set[int] = set()

    def dial_missing(self, pools: list[Pool]) -> None:
        """Starts one dial for each inbound Runner that may have a replica without a socket to this operator."""
        for pool in pools:
            # While the only known replica is draining, its successor may already be behind the same address.
            needs_socket = self._hub.count(pool.id) < max(len(pool.members), 1) or not pool.ready_replicas
            is_diallable = pool.mode == "Inbound" and pool.approved and pool.fingerprint and not self._hub.is_full(pool)
            if is_diallable and (needs_socket or pool.pooled) and pool.id not in self._dialling:
                self._dialling.add(pool.id)
                in_background(self._connect(pool, REDIAL_SECONDS if needs_socket else DISCOVERY_SECONDS))

    async def _connect(self, pool: Pool, pause: float) -> None:
        """Dials once, and serves the socket until it closes. After a failure, `pause` delays the next dial."""
        socket = None
        try:
            with contextlib.suppress(UnavailableError):
                socket = await self._dial(pool)
            if socket is None:
                await asyncio.sleep(pause)
        finally:
            self._dialling.discard(pool.id)
        if socket is not None:
            await self._hub.serve(socket, pool)
            self._on_closed()

    async def _dial(self, pool: Pool) -> wire.Socket | None:
        """Returns None if no socket was opened, and records the cause unless the runner works nonetheless."""
        runner = self.stores[Runner].cached.get(pool.key)
        if not runner or not pool.url or not (reference := runner.spec.token_secret_ref):
            return None
        try:
            secret = await read_secret(self.kube, pool.namespace, reference.name, "runner")
            authority = data_of(secret).get("ca.crt")
            tls = ssl.create_default_context(cadata=authority.decode("utf-8-sig") if authority else None)
            headers = {
                "Authorization": f"Bearer {runners.decrypt_token(pool, self.cipher)}",
                wire.OPERATOR_HEADER: self._operator_id,
            }
            # The load balancer may pick a replica that is connected already, so each known one earns an extra try.
            for _ in pool.members if pool.pooled else ():
                with contextlib.suppress(wire.NotAcceptedError):
                    return await wire.dial(self.session, pool.url, tls, headers)
            return await wire.dial(self.session, pool.url, tls, headers)
        except (OSError, ValueError, InvalidTag, NotUsableError) as error:
            is_duplicate = isinstance(error, wire.NotAcceptedError) and error.status == ALREADY_CONNECTED
            if not is_duplicate and (pool.connection_error or not pool.ready_replicas):
                await runners.set_connection_error(self.db, pool.id, f"cannot dial {pool.url}: {error}")
            return None
