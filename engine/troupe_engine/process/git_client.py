"""Stands in for git in the engine's container, whose image may have none. The RTE runs the real git in its own.

ansible-galaxy calls this to fetch roles and collections. The other end is `troupe_rte.prepare.git_bridge`.
"""

import json
import os
import socket
import sys

KEY_VARIABLE = "TROUPE_GIT_KEY"


def main(address: str, *arguments: str) -> None:
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
        connection.connect(address)
        connection.sendall(f"{os.environ[KEY_VARIABLE]}\n{json.dumps([os.getcwd(), *arguments])}\n".encode())
        succeeded, output = json.load(replies)
    if not succeeded:
        sys.exit(output)
    sys.stdout.write(output)
