"""Finds out which ansible-core another Python has, such as the one that the tests run Jobs on."""

import functools
import subprocess

from tests.support.ansible_python import ANSIBLE_PYTHON


@functools.cache
def ansible_release(python=ANSIBLE_PYTHON):
    """Returns a text such as "2.16.14"."""
    argv = [python, "-c", "from ansible.release import __version__; print(__version__)"]
    return subprocess.check_output(argv, text=True).strip()


def ansible_version(python=ANSIBLE_PYTHON):
    """Returns a tuple such as (2, 16)."""
    return tuple(map(int, ansible_release(python).split(".")[:2]))
