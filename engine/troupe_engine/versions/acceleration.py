"""Says whether the installed ansible-core and Mitogen can serve a Job's `accelerate` option."""

import importlib

from troupe_engine.versions.installed import HAS_DATA_TAGGING, RELEASE

OLDEST_MITOGEN, FIRST_UNTESTED_MITOGEN = (0, 3, 54), (0, 4)


def why_not_accelerated() -> str | None:
    # The hosts' fork servers unpack module payloads in the format that came with 2.19.
    if not HAS_DATA_TAGGING:
        return f"this RTE has ansible-core {RELEASE}, and needs 2.19 or later for this"
    try:
        found = importlib.import_module("mitogen").__version__[:3]
    except ImportError:
        return "this RTE lacks Mitogen"
    if not OLDEST_MITOGEN <= found < FIRST_UNTESTED_MITOGEN:
        return "this RTE has Mitogen {}.{}.{}, and needs {}.{}.{} or a later 0.3".format(*found, *OLDEST_MITOGEN)
    return None
