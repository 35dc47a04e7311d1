"""The warm server: it loads Ansible once, then forks a supervisor for each request.

It never reads a request, so no run's secrets are in the memory that later runs inherit.
"""

import gc
import os
import select
import signal
import socket
import sys
import time

from troupe_rte.engine.process import launch, linux, startup
from troupe_rte.engine.process.supervisor import execute, supervise
from troupe_rte.engine.protocol import READY, Request
from troupe_rte.engine.speedups import payloads

# A replica that has just started usually has a queue to work off first.
LEARN_AFTER_SECONDS = 10


def serve(channel: socket.socket, *, learning: bool) -> Request:
    """Returns only in a confined grandchild."""
    children = linux.ChildSignal()
    supervisors: set[int] = set()
    lessons = payloads.learn()
    learn_from = time.monotonic() + LEARN_AFTER_SECONDS
    while True:
        pause = max(learn_from - time.monotonic(), 0) if learning else None
        readable = select.select([channel.fileno(), children.fileno()], [], [], pause)[0]
        if not readable and next(lessons, False) is False:
            learning = False
            gc.freeze()
        children.clear()
        ended = linux.reap()
        # A supervisor that was killed leaves its tree to this process.
        if any(code != 0 or pid not in supervisors for pid, code in ended.items()):
            linux.kill_descendants(spare=supervisors)
        supervisors -= ended.keys()
        if channel.fileno() not in readable:
            continue
        _, descriptors, _, _ = socket.recv_fds(channel, 1, 3)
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
    # The RTE decides when runs end, even if a service manager signals all its processes.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    channel = socket.socket(fileno=int(sys.argv[1]))
    try:
        speedups = startup.prepare(wants_speedups="--no-speedups" not in sys.argv)
    except startup.UnfitAnsibleError as error:
        channel.send(str(error).encode())
        return
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    if "collector" in speedups:
        gc.freeze()
    channel.send(READY)
    request = serve(channel, learning="payloads" in speedups)
    if "playbook" not in request:
        execute(request["argv"], request["env"])
    launch.start(request, speedups)


if __name__ == "__main__":
    main()
