"""The supervisor is a process that starts one run's process, and makes sure that none of its descendants outlive it.

It kills them all when the run's process exits, when the deadline passes, when the lease expires, or when the RTE (the
program that requested the run) closes the control socket or dies. The lease is the time until which the database lets
this RTE own the run. Over the control socket, the RTE sends the request as a line of JSON and then a line for each new
lease. The supervisor answers with one `Exit`.

Ansible's workers leave their process group, so the supervisor is a subreaper: orphans become its children.
"""

import contextlib
import json
import os
import resource
import select
import signal
import socket
import sys
from typing import Literal, NoReturn

from troupe_engine.process import linux, sandbox
from troupe_engine.protocol import Exit, Request, now

# The playbook's process sends its per-host results to the RTE on this file descriptor.
REPORT_FD = 3


def supervise(control: socket.socket, output: int, report: int) -> Request:
    """Reads the request and forks. Returns only in the sandboxed child, which is to execute the request."""
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    received = b""
    while b"\n" not in received:
        if not (more := control.recv(2**20)):
            os._exit(0)
        received += more
    line, _, received = received.partition(b"\n")
    request: Request = json.loads(line)
    if expired := _expired_limit(request):
        _report_and_exit(control, Exit(cause=expired, code=0))

    children = linux.ChildSignal()
    if not (child := os.fork()):
        children.close()
        control.close()
        _set_up_child(request, output, report)
        return request
    os.close(output)
    os.close(report)
    exit_status = _wait_for_end(child, request, control, children, received)
    linux.kill_process_tree(children)
    _report_and_exit(control, exit_status)


def _expired_limit(request: Request) -> Literal["deadline", "lease"] | None:
    """Returns which time limit has passed, if any."""
    if (deadline := request.get("deadline")) and deadline <= now():
        return "deadline"
    return "lease" if (lease := request.get("lease")) and lease <= now() else None


def _wait_for_end(
    child: int, request: Request, control: socket.socket, children: linux.ChildSignal, received: bytes
) -> Exit:
    """Waits until the run must end, and returns why. `received` is what has already been read from `control`."""
    while True:
        *leases, received = received.split(b"\n")
        if leases:
            request["lease"] = float(leases[-1])
        children.clear()
        if (code := linux.reap().get(child)) is not None:
            return Exit(cause="exited", code=code)
        if expired := _expired_limit(request):
            return Exit(cause=expired, code=0)
        limits = [limit for limit in (request.get("deadline"), request.get("lease")) if limit]
        # Wake at least once a second, because select's timeout does not count time while the machine is suspended.
        timeout = min(max(min(limits) - now(), 0), 1) if limits else None
        if control.fileno() in select.select([control.fileno(), children.fileno()], [], [], timeout)[0]:
            more = b""
            with contextlib.suppress(ConnectionError):
                more = control.recv(4096)
            if not more:
                return Exit(cause="stopped", code=0)
            received += more


def _report_and_exit(control: socket.socket, exit_status: Exit) -> NoReturn:
    with contextlib.suppress(OSError):
        control.sendall(json.dumps(exit_status).encode() + b"\n")
    os._exit(0)


def _set_up_child(request: Request, output: int, report: int) -> None:
    """Sets up the forked child: its session, signals, file descriptors, limits and sandbox."""
    os.setsid()  # A new session has no terminal, so no program can prompt for input.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.dup2(report, REPORT_FD, inheritable=False)
    os.closerange(REPORT_FD + 1, 256)
    linux.prctl(linux.PR_SET_DUMPABLE, 1)
    if limit := request.get("max_file_bytes"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    os.chdir(request["cwd"])
    sandbox.confine(request["confinement"])


def execute(argv: list[str], env: dict[str, str]) -> NoReturn:
    """Replaces this process with the program."""
    # Python ignores these two signals, and the new program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        sys.exit(f"cannot start {argv[0]}: {error.strerror}")
