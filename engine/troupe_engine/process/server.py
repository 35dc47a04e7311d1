"""The warm server: a program that loads Ansible once and then forks for each run, so that runs start quickly.

The RTE, which claims the runs, starts this program and keeps a socket to it. For each run it sends three file
descriptors, and the server forks a supervisor for them. Only that supervisor reads the request, so no run's secrets are
in the memory that later runs inherit.
"""

import gc
import os
import select
import signal
import socket
import sys
import time

from troupe_engine.process import launch, linux, startup
from troupe_engine.process.supervisor import execute, supervise
from troupe_engine.protocol import READY, Request
from troupe_engine.speedups import payloads

# Precomputing module payloads is put off this long, because a new RTE usually has queued runs to start first.
PRECOMPUTE_AFTER_SECONDS = 10


def serve(channel: socket.socket, *, precomputes: bool) -> Request:
    """Forks a supervisor for each request. With `precomputes`, idle time is used to prepare module payloads.

    The server itself never returns from this function. It returns only in a supervisor's sandboxed child, with the
    request that the child is to execute.
    """
    children = linux.ChildSignal()
    supervisors: set[int] = set()
    precompute_steps = payloads.precompute_imports()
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
        _, descriptors, _, _ = socket.recv_fds(channel, 1, 3)
        # An empty message means that the RTE has closed the socket.
        if not descriptors:
            os._exit(0)
        if not (supervisor := os.fork()):
            children.close()
            channel.close()
            control, output, report = descriptors
            return supervise(socket.socket(fileno=control), output, report)
        supervisors.add(supervisor)
        for descriptor in descriptors:
            os.close(descriptor)


def main() -> None:
    # A service manager may signal all of the RTE's processes. Only the RTE may react, so that it can drain.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    channel = socket.socket(fileno=int(sys.argv[1]))
    try:
        speedups = startup.prepare(wants_speedups="--no-speedups" not in sys.argv)
    except startup.UnsupportedAnsibleError as error:
        channel.send(str(error).encode())
        return
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    # Playbooks share this uid, and must not be able to read or change the server's memory.
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    # The garbage collector skips frozen objects, so forks neither scan nor copy their memory pages.
    if "collector" in speedups:
        gc.freeze()
    channel.send(READY)
    request = serve(channel, precomputes="payloads" in speedups)
    # From here on, this is the sandboxed child. A request without playbook options is for a helper such as git.
    if "playbook" not in request:
        execute(request["argv"], request["env"])
    launch.start(request, speedups)


if __name__ == "__main__":
    main()
