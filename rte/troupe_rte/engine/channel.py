"""A playbook's process tells the RTE how it goes, as lines of JSON."""

import json
import socket
import threading
from typing import TypedDict

from troupe_rte.engine.protocol import Note


class HeldRecord(TypedDict):
    """A record that the RTE keeps in memory, and stores only if it still has it when the playbook's process ends."""

    held: str
    """Its key. A later record with the same key replaces it."""
    content: str | None
    """In base64. None drops the record."""


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        # Ansible reports the items of a loop from a thread of its own.
        self._sending = threading.Lock()

    def send(self, note: Note | HeldRecord) -> None:
        with self._sending:
            self._connection.sendall(json.dumps(note).encode() + b"\n")

    def settle(self) -> None:
        """Returns when the RTE has spooled all that was sent."""
        self.send(Note(settle=True))
        self._connection.recv(1)
