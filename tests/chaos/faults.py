"""The faults of a chaos test: killing, draining, freezing or disconnecting a program, and restoring the database.

Each fault is a context manager. Entering it starts the fault, and leaving it brings the program back.
"""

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
    """A program that can be hit. Its `role` is "operator", "RTE" (the program that runs Ansible) or "server"."""

    name: str
    role: str
    process: Process
    proxies: tuple = ()
    """The proxies that its connections go through. Closing them cuts it off."""
    wire: Balancer | None = None
    """The proxy of its own connection to the database, if it has one."""


@dataclass(frozen=True)
class Fault:
    """One planned fault: what happens to which part, and at which moment of its work."""

    verb: str
    part: Part
    context: Callable
    """Takes the part that is really hit, and returns the fault's context manager."""
    moment: str = "mid-run"
    alternatives: tuple = ()
    """The parts that may be hit instead, if the planned one has no work."""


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
    except RuntimeError:
        # The API server exits if its start takes too long, as it may under qemu. A kubelet would try again too.
        plane.server.start()
        plane.await_ready()


@contextlib.contextmanager
def restore(stack, losses):
    """Dump the database on entry, and restore that dump on exit while everything runs.

    Add the lost period to `losses`.
    """
    began = time.time()
    dump = dumps.dump_of(stack)
    yield
    dumps.restore(stack, dump)
    losses.append((began, time.time()))


def generate_faults(rng, servers, stack, programs, api_proxy, losses):
    """Yield faults for ever, in shuffled rounds of thirteen.

    A round has seven faults on RTEs, three on operators and two on servers. The last is a restore in every second
    round, and otherwise one more on a server.
    """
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

    def pick_fault(role, moment):
        part, *others = rng.sample(peers := [part for part in programs if part.role == role], len(peers))
        if (verb := rng.choice([kill, kill, drain, freeze, cut])) is cut:
            return Fault("cut off", part, lambda hit: cut(*hit.proxies), moment, tuple(others))
        return Fault(verb.__name__, part, lambda hit: verb(hit.process), moment, tuple(others))

    for number in itertools.count():
        batch = [pick_fault("RTE", MOMENTS[place % 4]) for place in range(number, number + 7)]
        batch += [pick_fault("operator", moment) for moment in MOMENTS[1:]]
        batch += rng.choices(on_servers, [3, 2, 3, 1, 2, 2], k=2 + number % 2)
        batch += [] if number % 2 else [Fault("restore", postgres, lambda _: restore(stack, losses))]
        yield from rng.sample(batch, len(batch))
