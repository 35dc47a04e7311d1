"""Sizes as Kubernetes writes them."""

import re
from decimal import Decimal

MEMORY_UNITS = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
MEMORY_PATTERN = rf"^([0-9]{{1,6}}(?:\.[0-9]{{1,3}})?)({'|'.join(MEMORY_UNITS)})$"


def memory_bytes(quantity: str) -> int:
    if not (match := re.match(MEMORY_PATTERN, quantity)):
        raise ValueError("must be a size such as 512Mi or 2Gi")
    return int(Decimal(match[1]) * MEMORY_UNITS[match[2]])


def memory_text(size: int) -> str:
    return f"{size / 2**20:.0f}Mi"
