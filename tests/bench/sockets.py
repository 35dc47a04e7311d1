"""Measures the socket modes, in which an RTE (the program that runs Ansible) talks to the operator over a WebSocket.

It compares a Job's start with that on an RTE that uses the database, and loads one operator with 200 sockets.
"""

import asyncio
import ssl
import threading

from hack.processes import until
from tests.bench.report import Result, in_turns
from tests.bench.start import ROUNDS, SHIPPED_POLL, troupe_first_task
from tests.bench.usage import percent_of_a_core, resident
from tests.support.database import Replica
from tests.support.stack import TOKEN, Stack
from troupe_core.protocol import wire

FLEET = 200
RUNNERS = ("outbound", "inbound", "localhost")


async def simulate_rtes(stack, stop):
    """Keep FLEET simulated RTEs connected and sending heartbeats, until `stop` is set."""

    async def rte(number):
        # Spread the heartbeats evenly over their period of 20 seconds.
        await asyncio.sleep(number / 10)
        headers = {"Authorization": f"Bearer {TOKEN}", wire.RUNNER_HEADER: f"simulated-{number}"}
        socket = await wire.dial(session, stack.app_url, tls, headers)
        identity = Replica(None, f"rte-{number}", 10, 1000, {}).identity

        async def listen():
            async for _ in socket:
                pass

        listening = asyncio.create_task(listen())
        while not listening.done():
            await wire.send(socket, wire.HeartbeatCall(id=0, body=identity))
            await asyncio.sleep(20)

    tls = ssl.create_default_context(cafile=stack.certificate)
    async with wire.create_client_session() as session:
        fleet = asyncio.gather(*map(rte, range(FLEET)), return_exceptions=True)
        await asyncio.to_thread(stop.wait)
        fleet.cancel()
        await asyncio.wait([fleet])
        fleet.exception()


def measure(servers):
    with Stack.open(servers) as stack:
        for mode in RUNNERS[:2]:
            stack.declare_socket_runner(mode, default=False)
        stack.add_outbound()
        stack.add_inbound()
        stack.start(operator=SHIPPED_POLL)
        for name in RUNNERS:
            stack.await_replicas(1, name)
        *sockets, database = in_turns(
            ROUNDS,
            *(lambda name=name: troupe_first_task(stack, runnerRef={"name": name}) for name in RUNNERS),
            warm_up=3,
        )
        for mode, seconds in zip(RUNNERS, sockets, strict=False):
            yield Result(f"Create to first task, {mode}", "s", seconds, database, "database mode", at_most=1.25)

        for number in range(FLEET):
            stack.create(
                "Runner", f"simulated-{number}", spec={"mode": "Outbound", "tokenSecretRef": {"name": "outbound-token"}}
            )
        stack.wait(f"simulated-{FLEET - 1}", "runners", fingerprint=bool)
        stop = threading.Event()
        (fleet := threading.Thread(target=asyncio.run, args=(simulate_rtes(stack, stop),))).start()
        try:
            until(lambda: stack.operator.metrics()["troupe_sockets"] == FLEET + 2, "the sockets", pause=1)
            stack.await_replicas(1, f"simulated-{FLEET - 1}")
            (busy,) = percent_of_a_core([stack.operator.pid], 60)
            yield Result(f"Operator with {FLEET} sockets: memory", "MiB", resident(stack.operator.pid))
            yield Result(f"Operator with {FLEET} sockets: CPU", "% of a core", busy)
        finally:
            stop.set()
            fleet.join()
