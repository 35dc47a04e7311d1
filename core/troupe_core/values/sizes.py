"""Sizes: as Kubernetes writes them, and of JSON values."""

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import TypeVar

Key = TypeVar("Key")

MEMORY_UNITS = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
MEMORY_PATTERN = rf"^([0-9]{{1,6}}(?:\.[0-9]{{1,3}})?)({'|'.join(MEMORY_UNITS)})$"


def memory_bytes(quantity: str) -> int:
    if not (match := re.match(MEMORY_PATTERN, quantity)):
        raise ValueError("must be a size such as 512Mi or 2Gi")
    return int(Decimal(match[1]) * MEMORY_UNITS[match[2]])


def memory_text(size: int) -> str:
    """In the unit that a person would write. Below 10Gi, Mi keeps two similar sizes apart."""
    for unit in ("Ti", "Gi"):
        if (amount := size / MEMORY_UNITS[unit]) >= 10 or (amount and amount.is_integer()):
            return f"{round(amount, 2):g}{unit}"
    return f"{size / 2**20:.0f}Mi"


def json_bytes(value: object) -> int:
    """The size of a value as JSON in UTF-8."""
    return len(json.dumps(value, ensure_ascii=False, allow_nan=False).encode(errors="replace"))


def too_large_to_keep(sizes: Mapping[Key, int], limit: int) -> list[Key]:
    """The largest entries, as few as it takes for the others to fit within the limit."""
    excess, dropped = sum(sizes.values()) - limit, []
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess <= 0:
            break
        excess -= sizes[key]
        dropped.append(key)
    return dropped
