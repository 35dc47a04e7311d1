"""Compares a step's inputs with the record that was made before its approval was requested.

The operator compares ConfigMaps and Secrets, the RTE compares files, and the engine compares hosts. All three use this
function. The engine runs inside Ansible's own process, so this module imports no third-party library.
"""

from collections.abc import Mapping

from troupe_core.api.states import Reason
from troupe_core.runtime.errors import PermanentError
from troupe_core.values.phrases import some_of

MAX_NAMES = 5


def check_unchanged(recorded: Mapping[str, str], present: Mapping[str, str]) -> None:
    """Raises PermanentError if an input differs. Both arguments map an input's name, for messages, to its digest."""
    changed = [
        name + ("" if name in present else " (removed)") + ("" if name in recorded else " (added)")
        for name in dict.fromkeys([*recorded, *present])
        if recorded.get(name) != present.get(name)
    ]
    if changed:
        message = f"these inputs have changed since the approval was requested: {some_of(changed, MAX_NAMES)}"
        raise PermanentError(Reason.PREVIEW_OUTDATED, message)
