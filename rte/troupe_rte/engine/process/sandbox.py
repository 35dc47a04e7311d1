"""Confines a process with Landlock, which needs no privileges."""

import contextlib
import ctypes
import os
import stat
import struct
from collections.abc import Iterator

from troupe_rte.engine.process.linux import PR_SET_NO_NEW_PRIVS, checked, libc, prctl
from troupe_rte.engine.protocol import Confinement

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
ASK_VERSION = RULE_PATH_BENEATH = 1
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 2, 4, 8
TRUNCATE, IOCTL_DEVICE, CONNECT_UNIX = 1 << 14, 1 << 15, 1 << 16
READ = EXECUTE | READ_FILE | READ_DIR
FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEVICE | CONNECT_UNIX
SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 3
# ABI 1 forbids every move between folders, which Ansible cannot do without.
LEAST_ABI = 2
# Ansible hands SSH passwords over in shared memory, under a random name that must not be listed.
SHARED_MEMORY = "/dev/shm"
CAPABILITY_VERSION = 0x20080522
# With these, root reads other processes despite Landlock: SYS_MODULE, SYS_RAWIO, SYS_PTRACE, SYS_ADMIN, PERFMON, BPF.
WAYS_OUT = sum(1 << capability for capability in (16, 17, 19, 21, 38, 39))


def abi() -> int:
    version: int = libc.syscall(CREATE_RULESET, None, ctypes.c_size_t(0), ASK_VERSION)
    return version if version >= LEAST_ABI else 0


def _all_but(excluded: list[str], folder: str = "/") -> Iterator[str]:
    """Landlock can only allow, so leaving a path out means allowing all that stands beside it and its parents."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.path in excluded or entry.is_symlink():
                continue
            if any(path.startswith(entry.path + "/") for path in excluded):
                yield from _all_but(excluded, entry.path)
            else:
                yield entry.path


def _drop_capabilities() -> None:
    header = ctypes.create_string_buffer(struct.pack("Ii", CAPABILITY_VERSION, 0))
    sets = (ctypes.c_uint32 * 6)()  # Effective, permitted and inheritable: the low halves, then the high.
    checked(libc.capget(header, sets))
    for place in range(6):
        sets[place] &= ~(WAYS_OUT >> 32 * (place // 3))
    checked(libc.capset(header, sets))


def confine(confinement: Confinement) -> None:
    if not (version := abi()):
        return
    handled = (TRUNCATE - 1) | (TRUNCATE if version >= 3 else 0) | (CONNECT_UNIX if version >= 9 else 0)
    attributes = struct.pack("QQQ", handled, 0, SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if version >= 6 else 0)
    ruleset = checked(libc.syscall(CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0))

    def allow(path: str, rights: int) -> None:
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except (FileNotFoundError, PermissionError):
            return
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            rights &= FILE_RIGHTS
        checked(libc.syscall(ADD_RULE, ruleset, RULE_PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0))
        os.close(descriptor)

    hidden = [*confinement["hidden"], SHARED_MEMORY]
    for path in (*_all_but(hidden + confinement["read_only"]), *confinement["own"]):
        allow(path, handled)
    for path in confinement["read_only"] + confinement["shared"]:
        allow(path, READ)
    allow(SHARED_MEMORY, handled & ~READ_DIR)
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    _drop_capabilities()
    checked(libc.syscall(RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)
