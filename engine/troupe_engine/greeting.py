"""How the engine's server tells the RTE that it is ready, or why it cannot run Ansible.

A server that is ready sends a `Greeting` as its first message. One that cannot run Ansible prints the reason to its
standard output, and exits with the code `UNUSABLE`.
"""

from typing import TypedDict

UNUSABLE = 3
# A greeting is one message on a Unix socket, and must fit into the socket's buffer.
MAX_GREETING_BYTES = 200_000
# These are the files in the folder that an engine in another container shares with the RTE.
SOCKET_FILE, KEY_FILE, PROBLEM_FILE = "socket", "key", "problem"


class Greeting(TypedDict):
    """Describes the Python, the Ansible and the container in which playbooks run."""

    python: str
    ansible: str
    """The version of ansible-core. It is empty if the server only runs helpers such as git."""
    sandbox: str
    memory: int
    """The limit in bytes that all playbooks share."""
    command: list[str]
    """The result of `commands.module_command` there."""
    env: dict[str, str]
    """The environment that playbooks start from."""
    programs: dict[str, str | None]
    """The paths of ssh and sshpass, or None for one that is not installed."""
