"""Linux process controls for supervising playbooks, which Python's standard library lacks."""

import contextlib
import ctypes
import os
import select
import signal
from collections.abc import Collection
from pathlib import Path

PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38

libc = ctypes.CDLL(None, use_errno=True)


def check_errno(result: int) -> int:
    """Returns the result of a libc call, or raises OSError if the call failed."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prctl(option: int, value: int) -> None:
    check_errno(libc.prctl(option, *(ctypes.c_ulong(argument) for argument in (value, 0, 0, 0))))


def reap() -> dict[int, int]:
    """Collects the children that have ended, without waiting, and returns their exit codes by pid."""
    codes = {}
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes


def kill_descendants(spare: Collection[int] = ()) -> bool:
    """Kills this process's descendants, except the children in `spare` and theirs. Returns whether it found any.

    Parents are killed first, so that none starts another task when its child dies. A process that is forked during the
    scan can be missed, so a caller that must be sure repeats the call.
    """
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:
            children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(name))
    descendants = [pid for pid in children.get(os.getpid(), []) if pid not in spare]
    for pid in descendants:
        descendants.extend(children.get(pid, []))
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)
    return bool(descendants)


class ChildSignal:
    """Turns SIGCHLD into a readable file descriptor, so that `select` can wait for sockets and children at once."""

    def __init__(self) -> None:
        self._read, self._write = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._write, warn_on_full_buffer=False)

    def fileno(self) -> int:
        return self._read

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._read, 65536)

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.close(self._read)
        os.close(self._write)


def kill_process_tree(children: ChildSignal) -> None:
    """Kills descendants until none is left."""
    with contextlib.suppress(ChildProcessError):
        while True:
            children.clear()
            reap()
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # This raises once no child is left.
            kill_descendants()
            select.select([children], [], [], 0.1)


def memory_limit() -> int:
    """Returns the machine's memory, or the cgroup's limit if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    group = Path("/proc/self/cgroup").read_text().splitlines()[-1].rpartition(":")[2]
    for name in (f"{group}/memory.max", "memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(f"/sys/fs/cgroup/{name}").read_text()))
    return min(limits)
