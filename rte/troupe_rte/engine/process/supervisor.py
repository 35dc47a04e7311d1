"""Owns one process tree, and ends it when it is told to, when its time is up, and when the RTE dies.

Ansible's workers leave their process group, so only a subreaper can find them all.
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

from troupe_rte.engine.process import linux, sandbox
from troupe_rte.engine.protocol import Exit, Request, now

REPORT_FD = 3


def supervise(control: socket.socket, output: int, report: int) -> Request:
    """Returns only in the confined child, which is to carry out the request."""
    linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
    received = b""
    while b"\n" not in received:
        if not (more := control.recv(2**20)):
            os._exit(0)
        received += more
    line, _, received = received.partition(b"\n")
    request: Request = json.loads(line)
    if overdue := _overdue(request):
        _leave(control, Exit(cause=overdue, code=0))

    children = linux.ChildSignal()
    if not (child := os.fork()):
        children.close()
        control.close()
        _enter(request, output, report)
        return request
    os.close(output)
    os.close(report)
    ending = _watch(child, request, control, children, received)
    _end_tree(children)
    _leave(control, ending)


def _overdue(request: Request) -> Literal["deadline", "lease"] | None:
    if (deadline := request.get("deadline")) and deadline <= now():
        return "deadline"
    return "lease" if (lease := request.get("lease")) and lease <= now() else None


def _watch(child: int, request: Request, control: socket.socket, children: linux.ChildSignal, received: bytes) -> Exit:
    while True:
        *leases, received = received.split(b"\n")
        if leases:
            request["lease"] = float(leases[-1])
        children.clear()
        if (code := linux.reap().get(child)) is not None:
            return Exit(cause="exited", code=code)
        if overdue := _overdue(request):
            return Exit(cause=overdue, code=0)
        limits = [limit for limit in (request.get("deadline"), request.get("lease")) if limit]
        # In short steps, because select's own clock stands still while the machine is suspended.
        timeout = min(max(min(limits) - now(), 0), 1) if limits else None
        if control.fileno() in select.select([control.fileno(), children.fileno()], [], [], timeout)[0]:
            more = b""
            with contextlib.suppress(ConnectionError):
                more = control.recv(4096)
            if not more:
                return Exit(cause="stopped", code=0)
            received += more


def _end_tree(children: linux.ChildSignal) -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            children.clear()
            linux.reap()
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # Raises once no child is left.
            linux.kill_descendants()
            select.select([children], [], [], 0.1)


def _leave(control: socket.socket, ending: Exit) -> NoReturn:
    with contextlib.suppress(OSError):
        control.sendall(json.dumps(ending).encode() + b"\n")
    os._exit(0)


def _enter(request: Request, output: int, report: int) -> None:
    os.setsid()  # Without a terminal, nothing can prompt.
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
    # Python ignores these two, and a program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        sys.exit(f"cannot start {argv[0]}: {error.strerror}")
