"""The warm server: a program that loads Ansible once and then forks for each run, so that runs start quickly.

The RTE, which claims the runs, starts this program and keeps a socket to it. For each run it sends three file
descriptors, and the server forks a supervisor for them. Only that supervisor reads the request, so no run's secrets are
in the memory that later runs inherit.
"""

import contextlib
import gc
import json
import os
import select
import shutil
import signal
import socket
import sys
import time
from collections.abc import Iterator
from typing import NoReturn

from troupe_engine.commands import module_command
from troupe_engine.greeting import MAX_GREETING_BYTES, UNUSABLE, Greeting
from troupe_engine.process import linux, sandbox, startup
from troupe_engine.process.supervisor import execute, supervise
from troupe_engine.protocol import Request

# Precomputing module payloads is put off this long, because a new RTE usually has queued runs to start first.
PRECOMPUTE_AFTER_SECONDS = 10


def start_up(*, loads_ansible: bool, wants_speedups: bool) -> tuple[bytes, list[str]]:
    """Prepares this process to serve, and returns its greeting and the speed-ups in use. It exits if it cannot."""
    # A service manager may signal all of the RTE's processes. Only the RTE may react, so that it can drain.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    env = dict(os.environ)
    try:
        ansible, speedups = startup.prepare(wants_speedups=wants_speedups) if loads_ansible else ("", [])
    except startup.UnsupportedAnsibleError as error:
        _give_up(str(error))
    greeting = Greeting(
        python=startup.PYTHON_VERSION,
        ansible=ansible,
        sandbox=f"landlock-{sandbox.abi()}" if sandbox.abi() else "none",
        memory=linux.memory_limit(),
        command=module_command(),
        env=env,
        programs={name: shutil.which(name) for name in ("ssh", "sshpass")},
    )
    if len(message := json.dumps(greeting).encode()) > MAX_GREETING_BYTES:
        _give_up(f"found {len(message)} bytes of environment variables, but Troupe allows {MAX_GREETING_BYTES}")
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    # Playbooks share this uid, and must not be able to read or change the server's memory.
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    # The garbage collector skips frozen objects, so forks neither scan nor copy their memory pages.
    if "collector" in speedups:
        gc.freeze()
    return message, speedups


def _give_up(reason: str) -> NoReturn:
    print(reason, flush=True)
    sys.exit(UNUSABLE)


def serve(channel: socket.socket, greeting: bytes, speedups: list[str]) -> None:
    """Serves one RTE, and returns when that has closed the socket. The forks that execute requests never return."""
    with contextlib.suppress(ConnectionError):
        channel.send(greeting)
    if not (request := _fork_for_requests(channel, precomputes="payloads" in speedups)):
        return
    # From here on, this is the sandboxed child. A request without playbook options is for a helper such as git.
    if "playbook" not in request:
        execute(request["argv"], request["env"])
    from troupe_engine.process import launch  # `startup` has loaded this, unless the server only runs helpers.

    launch.start(request, speedups)


def _precompute_payloads() -> Iterator[object]:
    from troupe_engine.speedups import payloads

    yield from payloads.precompute_imports()


def _fork_for_requests(channel: socket.socket, *, precomputes: bool) -> Request | None:
    """Forks a supervisor for each request. With `precomputes`, idle time is used to prepare module payloads.

    In the server, this returns None when the RTE has closed the socket. In a supervisor's sandboxed child, it returns
    the request that the child is to execute.
    """
    children = linux.ChildSignal()
    supervisors: set[int] = set()
    precompute_steps = _precompute_payloads()
    precompute_from = time.monotonic() + PRECOMPUTE_AFTER_SECONDS
    while True:
        pause = max(precompute_from - time.monotonic(), 0) if precomputes else None
        readable = select.select([channel.fileno(), children.fileno()], [], [], pause)[0]
        if not readable and next(precompute_steps, False) is False:
            precomputes = False
            gc.freeze()
        children.clear()
        ended = linux.reap()
        # If a supervisor was killed, this process has inherited its descendants and must kill them.
        if any(code != 0 or pid not in supervisors for pid, code in ended.items()):
            linux.kill_descendants(spare=supervisors)
        supervisors -= ended.keys()
        if channel.fileno() not in readable:
            continue
        descriptors: list[int] = []
        with contextlib.suppress(ConnectionError):
            _, descriptors, _, _ = socket.recv_fds(channel, 1, 3)
        # An empty message means that the RTE has closed the socket.
        if not descriptors:
            children.close()
            return None
        if not (supervisor := os.fork()):
            children.close()
            channel.close()
            control, output, report = descriptors
            return supervise(socket.socket(fileno=control), output, report)
        supervisors.add(supervisor)
        for descriptor in descriptors:
            os.close(descriptor)


def main(descriptor: str, *options: str) -> None:
    channel = socket.socket(fileno=int(descriptor))
    ready = start_up(loads_ansible="--only-helpers" not in options, wants_speedups="--no-speedups" not in options)
    serve(channel, *ready)
    os._exit(0)
