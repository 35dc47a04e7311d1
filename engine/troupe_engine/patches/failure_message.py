"""Builds the short error message that a Job's status shows for a failed host, from the result of the failed task."""

import re
from collections.abc import Mapping
from typing import Any

from troupe_engine.versions.errors import without_excerpt

# This matches colour codes, and two codes that come with them: "erase to end of line" from grep and gcc, and "use
# ASCII" from tput.
STYLING = re.compile(r"\x1b(?:\[[0-9;:]*m|\[0?K|\(B)")
ERROR_KEYS = ("msg", "message", "stderr", "module_stderr", "reason", "censored")
OUTPUT_KEYS = ("stdout", "module_stdout")
MAX_OUTPUT_CHARS = 500


def _plain_text(value: object) -> str:
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value or "")
    return STYLING.sub("", text).strip()


def _last_lines(text: str) -> str:
    """Keeps the end of long output, where scripts report errors. It cuts between lines so as not to split a secret."""
    if len(text) <= MAX_OUTPUT_CHARS:
        return text
    cut = text.find("\n", -MAX_OUTPUT_CHARS - 1)
    cut = cut if cut >= 0 else text.rfind("\n")
    return text if cut < 0 else f"[cut] {text[cut + 1 :]}"


def failure_message(result: Mapping[str, Any]) -> str:
    """Joins the result's error fields and output. The caller must have applied `no_log` to the result.

    Repeated text is left out, because over SSH a script's stderr also arrives as stdout.
    """
    parts: list[str] = []
    for key in (*ERROR_KEYS, *OUTPUT_KEYS):
        text = _plain_text(result.get(key))
        text = without_excerpt(text) if key in ("msg", "reason") else text
        if text and not any(text in part for part in parts):
            parts.append(_last_lines(text) if key.endswith(("stdout", "stderr")) else text)
    return ": ".join(parts)
