"""Chooses the Python whose ansible-core the tests use, both for Troupe's Jobs and for plain Ansible beside them.

TROUPE_TEST_ANSIBLE_PYTHON names it. Without that variable, it is the Python that runs the tests.
"""

import os
import sys
from pathlib import Path

_CHOSEN = os.environ.get("TROUPE_TEST_ANSIBLE_PYTHON")
ANSIBLE_PYTHON = os.path.abspath(_CHOSEN or sys.executable)
ANSIBLE_PROGRAMS = Path(ANSIBLE_PYTHON).parent
RTE_SETTINGS = {"RTE_ANSIBLE_PYTHON": ANSIBLE_PYTHON} if _CHOSEN else {}
