"""Builds a host's error message from the result of a failed task."""

import re
from collections.abc import Mapping
from typing import Any

# With their colours, grep and gcc send "erase to the end of the line", and tput sends "use ASCII".
STYLING = re.compile(r"\x1b(?:\[[0-9;:]*m|\[0?K|\(B)")
ERRORS = ("msg", "message", "stderr", "module_stderr", "reason", "censored")
OUTPUTS = ("stdout", "module_stdout")
OUTPUT_CHARS = 500


def _text(value: object) -> str:
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value or "")
    return STYLING.sub("", text).strip()


def _last_lines(text: str) -> str:
    """A script reports its error last. Only whole lines are dropped, since half a secret would not be masked."""
    if len(text) <= OUTPUT_CHARS:
        return text
    cut = text.find("\n", -OUTPUT_CHARS - 1)
    cut = cut if cut >= 0 else text.rfind("\n")
    return text if cut < 0 else f"[cut] {text[cut + 1 :]}"


def failure_message(result: Mapping[str, Any]) -> str:
    """`no_log` must have been applied to the result. Over SSH, a script's stderr also arrives as stdout."""
    parts: list[str] = []
    for key in (*ERRORS, *OUTPUTS):
        text = _text(result.get(key))
        if text and not any(text in part for part in parts):
            parts.append(_last_lines(text) if key.endswith(("stdout", "stderr")) else text)
    return ": ".join(parts)
