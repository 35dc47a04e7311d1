"""The socket over which a playbook's process sends lines of JSON to the RTE, the service that started it."""

import json
import socket
import threading
from typing import TypedDict

from troupe_engine.protocol import PlaybookUpdate


class HeldRecord(TypedDict):
    """A checkpoint that the RTE keeps in memory, and stores only if it still has it when the playbook ends."""

    held: str
    """The record's key. A later record with the same key replaces it."""
    content: str | None
    """The record in base64, or None to drop the record with this key."""


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        # Ansible reports the items of a loop from a thread of its own.
        self._sending = threading.Lock()

    def send(self, update: PlaybookUpdate | HeldRecord) -> None:
        with self._sending:
            self._connection.sendall(json.dumps(update).encode() + b"\n")

    def wait_until_spooled(self) -> None:
        """Returns when the RTE has handled all that was sent, and written it to its spool on disk."""
        self.send(PlaybookUpdate(wants_ack=True))
        self._connection.recv(1)
