"""What can be done to each part. A fault is a context: on leaving it, the part is back."""

import contextlib
import itertools
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from hack.balancer import Balancer
from hack.processes import Process, until
from tests.support import dumps

MOMENTS = ("mid-run", "mid-run", "mid-claim", "mid-finish")


@dataclass(frozen=True)
class Part:
    name: str
    role: str
    process: Process
    proxies: tuple = ()
    """What it depends on."""
    wire: Balancer | None = None
    """Its own way to the ledger."""


@dataclass(frozen=True)
class Fault:
    verb: str
    part: Part
    context: Callable
    """Takes the part that is hit."""
    moment: str = "mid-run"
    stand_ins: tuple = ()
    """Parts that may be hit in its place, if it has no work."""


@contextlib.contextmanager
def kill(process, number=signal.SIGKILL):
    process.stop(number)
    yield
    process.start()


@contextlib.contextmanager
def drain(process):
    process.send(signal.SIGTERM)
    yield
    until(lambda: not process.alive, f"{process.log.stem} to drain", 120)
    process.start()


@contextlib.contextmanager
def freeze(process, with_children=False):
    frozen = [root := psutil.Process(process.pid)]
    root.suspend()
    frozen += root.children() if with_children else []
    try:
        for one in frozen:
            with contextlib.suppress(psutil.NoSuchProcess):
                one.suspend()
        yield
    finally:
        for one in frozen:
            with contextlib.suppress(psutil.NoSuchProcess):
                one.resume()


@contextlib.contextmanager
def cut(*proxies):
    for proxy in proxies:
        proxy.close()
    yield
    for proxy in proxies:
        proxy.listen()


@contextlib.contextmanager
def restart_api_server(plane):
    with kill(plane.server):
        yield
    try:
        plane.await_ready()
    except RuntimeError:  # It ends itself if its start takes too long, as it may under qemu. A kubelet would try again.
        plane.server.start()
        plane.await_ready()


@contextlib.contextmanager
def restore(stack, losses):
    """Dumps at the start, and at the end restores that dump while everything runs."""
    began = time.time()
    dump = dumps.dump_of(stack)
    yield
    dumps.restore(stack, dump)
    losses.append((began, time.time()))


def deck(chance, servers, stack, programs, api_proxy, losses):
    """Faults without end. Each thirteen are seven on RTEs, three on operators, two on servers and a restore or a third."""
    postgres, api = (
        Part("PostgreSQL", "server", servers.postgres.server),
        Part("the API server", "server", servers.plane.server),
    )
    on_servers = [
        Fault("kill", postgres, lambda _: kill(postgres.process, signal.SIGQUIT)),
        Fault("stop", postgres, lambda _: kill(postgres.process, signal.SIGINT)),
        Fault("freeze", postgres, lambda _: freeze(postgres.process, with_children=True)),
        Fault("kill", api, lambda _: restart_api_server(servers.plane)),
        Fault("freeze", api, lambda _: freeze(api.process)),
        Fault("cut off", api, lambda _: cut(api_proxy)),
    ]

    def on(role, moment):
        part, *others = chance.sample(peers := [part for part in programs if part.role == role], len(peers))
        if (verb := chance.choice([kill, kill, drain, freeze, cut])) is cut:
            return Fault("cut off", part, lambda hit: cut(*hit.proxies), moment, tuple(others))
        return Fault(verb.__name__, part, lambda hit: verb(hit.process), moment, tuple(others))

    for number in itertools.count():
        hand = [on("RTE", MOMENTS[place % 4]) for place in range(number, number + 7)]
        hand += [on("operator", moment) for moment in MOMENTS[1:]]
        hand += chance.choices(on_servers, [3, 2, 3, 1, 2, 2], k=2 + number % 2)
        hand += [] if number % 2 else [Fault("restore", postgres, lambda _: restore(stack, losses))]
        yield from chance.sample(hand, len(hand))
