"""The values to mask, as a file that every process of a run adds to, and that the RTE reads too.

A value is in it before anything can print that value, so a reader that looks before it masks misses none.
"""

import base64
import os
from collections.abc import Iterable

from troupe_rte.engine.masking import TooManySecretsError

NAME = "masks"
MAX_BYTES = 32 * 2**20


class SecretList:
    def __init__(self, workspace: str) -> None:
        self._file = os.open(os.path.join(workspace, NAME), os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
        self._position, self._half_line = 0, b""
        self._listed: set[bytes] = set()
        self._unread: list[bytes] = []

    def _catch_up(self) -> None:
        if (size := os.fstat(self._file).st_size) > MAX_BYTES:
            raise TooManySecretsError
        if size > self._position:
            self._position += len(added := os.pread(self._file, size - self._position, self._position))
            lines, _, self._half_line = (self._half_line + added).rpartition(b"\n")
            self._unread += (values := [*map(base64.b64decode, lines.split())])
            self._listed.update(values)

    def add(self, values: Iterable[bytes]) -> None:
        self._catch_up()  # Each worker decrypts anew what the last one did.
        lines = b"".join(base64.b64encode(value) + b"\n" for value in set(values) - self._listed)
        if lines and os.write(self._file, lines) < len(lines):
            raise OSError("the RTE's disk has no room to note a secret")

    def news(self) -> list[bytes]:
        self._catch_up()
        unread, self._unread = self._unread, []
        return unread

    def close(self) -> None:
        os.close(self._file)
