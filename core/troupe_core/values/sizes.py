"""Parses and formats Kubernetes quantities such as `512Mi`, and measures JSON values against size limits."""

import json
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import TypeVar

Key = TypeVar("Key")

MEMORY_UNITS = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
MEMORY_PATTERN = rf"^([0-9]{{1,6}}(?:\.[0-9]{{1,3}})?)({'|'.join(MEMORY_UNITS)})$"


def parse_quantity(quantity: str) -> int:
    if not (match := re.match(MEMORY_PATTERN, quantity)):
        raise ValueError("must be a size such as 512Mi or 2Gi")
    return int(Decimal(match[1]) * MEMORY_UNITS[match[2]])


def format_quantity(size: int) -> str:
    """Formats bytes as a quantity. Below 10Gi an uneven size is given in Mi, so that similar sizes look different."""
    for unit in ("Ti", "Gi"):
        if (amount := size / MEMORY_UNITS[unit]) >= 10 or (amount and amount.is_integer()):
            return f"{round(amount, 2):g}{unit}"
    return f"{size / 2**20:.0f}Mi"


def json_bytes(value: object) -> int:
    """Returns the size of a value as JSON in UTF-8."""
    return len(json.dumps(value, ensure_ascii=False, allow_nan=False).encode(errors="replace"))


def too_large_to_keep(sizes: Mapping[Key, int], limit: int) -> list[Key]:
    """Returns the keys to drop so that the rest fit the limit: the largest entries, and as few as possible."""
    excess, dropped = sum(sizes.values()) - limit, []
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess <= 0:
            break
        excess -= sizes[key]
        dropped.append(key)
    return dropped
