"""Checks and resolves JSON Pointers (RFC 6901), with which a webhook picks values out of a request's body."""

import re
from collections.abc import Mapping
from typing import Any


def is_pointer(text: str) -> bool:
    return bool(re.fullmatch(r"(/([^/~]|~[01])*)+", text))


def resolve(document: Any, pointer: str) -> Any:
    """Returns the value at the pointer, or None if there is none."""
    for step in pointer.split("/")[1:]:
        if isinstance(document, Mapping):
            document = document.get(step.replace("~1", "/").replace("~0", "~"))
        elif isinstance(document, list) and re.fullmatch("0|[1-9][0-9]{0,8}", step) and int(step) < len(document):
            document = document[int(step)]
        else:
            return None
    return document
