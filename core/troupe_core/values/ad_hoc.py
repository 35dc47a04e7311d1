"""Recognises the playbook of an ad hoc command, so that lists and history can show the command in place of "inline".

`troupe adhoc` writes the command as a comment in the playbook's first line. So a rerun keeps it too.
"""

COMMENT = "# adhoc "
MAX_COMMAND_CHARS = 500


def ad_hoc_comment(playbook: str) -> str | None:
    """Returns the first line of an inline playbook if it describes an ad hoc command."""
    line = playbook[: len(COMMENT) + MAX_COMMAND_CHARS].partition("\n")[0]
    return line if line.startswith(COMMENT) and line.isprintable() else None
