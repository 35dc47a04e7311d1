"""Counts failed sign-ins, so that a flood of them can be refused cheaply."""

import time
from collections import Counter
from collections.abc import Hashable

WINDOW_SECONDS = 60


class FailureLimit:
    """Allows `most` failures for each key in a minute. All counts start again together, which bounds their memory."""

    def __init__(self, most: int) -> None:
        self.most = most
        self._counts: Counter[Hashable] = Counter()
        self._window_ends = 0.0

    def is_reached(self, key: Hashable = None) -> bool:
        if (now := time.monotonic()) > self._window_ends:
            self._counts, self._window_ends = Counter(), now + WINDOW_SECONDS
        return self._counts[key] >= self.most

    def count(self, key: Hashable = None, failures: int = 1) -> None:
        self._counts[key] += failures
