"""Says how to start the engine's modules and Ansible's programs with a given Python."""

import os
import shutil
import sys

import troupe_core


def module_command(python: str = sys.executable) -> list[str]:
    """Returns a command that takes a module's name and arguments, and calls that module's `main` with them."""
    return [python, os.path.join(os.path.dirname(__file__), "bootstrap.py"), troupe_core.__path__[0]]


def ansible_playbook_path() -> str:
    """Returns the path of this Python's ansible-playbook. Ansible looks for its other programs beside it."""
    beside = os.path.join(os.path.dirname(sys.executable), "ansible-playbook")
    return beside if os.path.exists(beside) else shutil.which("ansible-playbook") or beside
