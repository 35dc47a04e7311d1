"""The secrets to mask in a run's output, kept in a file so that all of the run's processes can share them.

Secrets turn up during a run, for example when an Ansible worker decrypts a vault. A process appends a secret before
anything can print it. So a reader that checks the file just before it masks misses none. The file has one value on each
line, in base64.
"""

import base64
import os
from collections.abc import Iterable

from troupe_engine.masking import TooManySecretsError

FILE_NAME = "masks"
MAX_BYTES = 32 * 2**20


class SecretList:
    """One process's handle on the file in a run's workspace. It can both add values and read those of others."""

    def __init__(self, workspace: str) -> None:
        path = os.path.join(workspace, FILE_NAME)
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
        self._position, self._partial_line = 0, b""
        self._listed: set[bytes] = set()
        self._unread: list[bytes] = []

    def _read_appended(self) -> None:
        if (size := os.fstat(self._file).st_size) > MAX_BYTES:
            raise TooManySecretsError
        if size > self._position:
            self._position += len(added := os.pread(self._file, size - self._position, self._position))
            lines, _, self._partial_line = (self._partial_line + added).rpartition(b"\n")
            self._unread += (values := [*map(base64.b64decode, lines.split())])
            self._listed.update(values)

    def add(self, values: Iterable[bytes]) -> None:
        self._read_appended()  # Every Ansible worker decrypts the same vaults again, so skip what is already listed.
        lines = b"".join(base64.b64encode(value) + b"\n" for value in set(values) - self._listed)
        if lines and os.write(self._file, lines) < len(lines):
            raise OSError("the RTE's disk has no room to record a secret for masking")

    def read_new(self) -> list[bytes]:
        """Returns the values that any process has added since the last call."""
        self._read_appended()
        unread, self._unread = self._unread, []
        return unread

    def close(self) -> None:
        os.close(self._file)
