"""Says which ansible-core is installed, and whether Troupe supports it."""

import importlib
import re
import sys

OLDEST, NEWEST_TESTED = (2, 15), (2, 22)

try:
    RELEASE: str = importlib.import_module("ansible.release").__version__
except ImportError:
    RELEASE = ""

VERSION = tuple(map(int, re.findall(r"\d+", RELEASE)[:2]))
"""The major and minor version, such as (2, 16). It is empty if this Python has no Ansible."""

# 2.19 replaced the templating engine. From then on a string is a template only if it is tagged as trusted, where before
# every string was one unless it was marked as unsafe. Errors, task results and the fact cache changed with it.
HAS_DATA_TAGGING = VERSION >= (2, 19)
# From 2.22 on, Ansible keeps a list of secrets, and masks those in what it prints.
ANSIBLE_MASKS_SECRETS = VERSION >= (2, 22)


def why_unsupported() -> str | None:
    """Names what was found and what is needed. A version newer than NEWEST_TESTED is left to the signature checks."""
    needed = "Troupe needs ansible-core {}.{} or newer".format(*OLDEST)
    if not VERSION:
        return f"{sys.executable} has no Ansible, and {needed}"
    return f"{sys.executable} has ansible-core {RELEASE}, and {needed}" if VERSION < OLDEST else None


def mark_as_controller() -> None:
    """Tells Ansible's modules that they are on a controller. Call this before importing any of them."""
    if HAS_DATA_TAGGING:
        importlib.import_module("ansible._internal")
