"""The values to mask, as a file that every process of a run adds to, and that the RTE reads too.

A value is in it before anything can print that value, so a reader that looks before it masks misses none.
"""

import base64
import os
from collections.abc import Iterable

NAME = "masks"


class SecretList:
    def __init__(self, workspace: str) -> None:
        self._file = os.open(os.path.join(workspace, NAME), os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)
        self._position = 0
        self._listed: set[bytes] = set()
        self._unread: list[bytes] = []

    def _catch_up(self) -> None:
        if (size := os.fstat(self._file).st_size - self._position) > 0:
            whole_lines = os.pread(self._file, size, self._position).rpartition(b"\n")
            self._position += len(whole_lines[0]) + len(whole_lines[1])
            self._unread += (values := [*map(base64.b64decode, whole_lines[0].split())])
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
