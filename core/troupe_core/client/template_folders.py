"""The labels by which the command and the console arrange their lists of Templates."""

from collections.abc import Mapping

from troupe_core import GROUP

FOLDER_LABEL = f"{GROUP}/folder"
# This label only shortens the lists. Whether a user may launch the Template is still up to RBAC.
HIDDEN_LABEL = f"{GROUP}/hidden"


def folder_of(labels: Mapping[str, str]) -> str:
    """Returns the Template's folder, which is empty if it has none."""
    return labels.get(FOLDER_LABEL, "")


def is_hidden(labels: Mapping[str, str]) -> bool:
    return labels.get(HIDDEN_LABEL) == "true"


def folder_order(folder: str) -> tuple[bool, str, str]:
    """Returns a sort key that puts the folders in alphabetical order, and the Templates without one last."""
    return not folder, folder.lower(), folder
