"""Sandboxes a playbook's process with Landlock, a Linux security module that needs no privileges.

All runs on a machine share one uid, so file permissions cannot keep them apart. The sandbox hides other runs' folders
and the state of the RTE (the program that starts the runs). The rest of the file system stays as accessible as it was.
Without Landlock in the kernel, nothing is confined.
"""

import contextlib
import ctypes
import os
import stat
import struct
from collections.abc import Iterator

from troupe_engine.process.linux import PR_SET_NO_NEW_PRIVS, check_errno, libc, prctl
from troupe_engine.protocol import SandboxRules

# These are the system call numbers and constants of <linux/landlock.h>.
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
ASK_VERSION = RULE_PATH_BENEATH = 1
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 2, 4, 8
TRUNCATE, IOCTL_DEVICE, CONNECT_UNIX = 1 << 14, 1 << 15, 1 << 16
READ = EXECUTE | READ_FILE | READ_DIR
FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEVICE | CONNECT_UNIX
SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 3
# Version 1 of Landlock forbids moving files between folders, which Ansible needs to do.
MIN_ABI = 2
# Ansible passes SSH passwords through shared memory under a random name. So a run may use this folder, but not list it.
SHARED_MEMORY = "/dev/shm"
CAPABILITY_VERSION = 0x20080522
# These capabilities would let root read other processes despite Landlock: SYS_MODULE, SYS_RAWIO, SYS_PTRACE, SYS_ADMIN,
# PERFMON and BPF.
DANGEROUS_CAPABILITIES = sum(1 << capability for capability in (16, 17, 19, 21, 38, 39))


def abi() -> int:
    """Returns the kernel's Landlock version, or 0 if Landlock is missing or too old."""
    version: int = libc.syscall(CREATE_RULESET, None, ctypes.c_size_t(0), ASK_VERSION)
    return version if version >= MIN_ABI else 0


def _paths_except(excluded: list[str], folder: str = "/") -> Iterator[str]:
    """Yields paths that together cover the whole file system except `excluded`.

    Landlock has no deny rules. Denying a path means allowing its siblings, and the siblings of each of its parents.
    """
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.path in excluded or entry.is_symlink():
                continue
            if any(path.startswith(entry.path + "/") for path in excluded):
                yield from _paths_except(excluded, entry.path)
            else:
                yield entry.path


def _drop_capabilities() -> None:
    header = ctypes.create_string_buffer(struct.pack("Ii", CAPABILITY_VERSION, 0))
    # The array holds the low 32 bits of the effective, permitted and inheritable sets, and then their high 32 bits.
    sets = (ctypes.c_uint32 * 6)()
    check_errno(libc.capget(header, sets))
    for index in range(6):
        sets[index] &= ~(DANGEROUS_CAPABILITIES >> 32 * (index // 3))
    check_errno(libc.capset(header, sets))


def confine(confinement: SandboxRules) -> None:
    """Restricts this process and all its future children. The restriction cannot be undone."""
    if not (version := abi()):
        return
    # Only the rights listed here are restricted, and the kernel rejects any that its version does not know.
    handled = (TRUNCATE - 1) | (TRUNCATE if version >= 3 else 0) | (CONNECT_UNIX if version >= 9 else 0)
    attributes = struct.pack("QQQ", handled, 0, SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if version >= 6 else 0)
    ruleset = check_errno(libc.syscall(CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0))

    def allow(path: str, rights: int) -> None:
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except (FileNotFoundError, PermissionError):
            return
        if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
            rights &= FILE_RIGHTS
        check_errno(libc.syscall(ADD_RULE, ruleset, RULE_PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0))
        os.close(descriptor)

    hidden = [*confinement["hidden"], SHARED_MEMORY]
    for path in (*_paths_except(hidden + confinement["read_only"]), *confinement["own"]):
        allow(path, handled)
    for path in confinement["read_only"] + confinement["shared"]:
        allow(path, READ)
    allow(SHARED_MEMORY, handled & ~READ_DIR)
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    _drop_capabilities()
    check_errno(libc.syscall(RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)
