"""Formats a length of time for people.

The page does the same in `format.js`. The cases in `tests/unit/page/durations.json` test both.
"""

from itertools import pairwise

UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def format_duration(seconds: float) -> str:
    """Rounds down to the two largest units, as in `45s`, `12m30s` and `3h`. A negative time counts as zero."""
    whole = max(int(seconds), 0)
    for (unit, size), (smaller_unit, smaller_size) in pairwise(UNITS):
        if whole >= size:
            rest = whole % size // smaller_size
            return f"{whole // size}{unit}" + (f"{rest}{smaller_unit}" if rest else "")
    return f"{whole}s"
