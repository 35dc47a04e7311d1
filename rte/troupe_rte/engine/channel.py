"""A playbook's process tells the RTE how it goes, as lines of JSON."""

import json
import socket

from troupe_rte.engine.protocol import Note


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def send(self, note: Note) -> None:
        self._connection.sendall(json.dumps(note).encode() + b"\n")

    def settle(self) -> None:
        """Returns when the RTE has spooled all that was sent."""
        self.send(Note(settle=True))
        self._connection.recv(1)
