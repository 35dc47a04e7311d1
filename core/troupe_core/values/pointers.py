"""JSON Pointers, as RFC 6901 has them."""

import re
from collections.abc import Mapping
from typing import Any


def is_pointer(text: str) -> bool:
    return bool(re.fullmatch(r"(/([^/~]|~[01])*)+", text))


def resolve(document: Any, pointer: str) -> Any:
    """None if nothing is there."""
    for step in pointer.split("/")[1:]:
        if isinstance(document, Mapping):
            document = document.get(step.replace("~1", "/").replace("~0", "~"))
        elif isinstance(document, list) and re.fullmatch("0|[1-9][0-9]{0,8}", step) and int(step) < len(document):
            document = document[int(step)]
        else:
            return None
    return document
