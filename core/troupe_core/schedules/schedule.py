"""The questions that every schedule answers, whether it was written as a cron expression or as a recurrence rule."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from itertools import takewhile
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from troupe_core.api.states import Reason
from troupe_core.runtime.errors import NotUsableError


def find_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise NotUsableError(Reason.INVALID_TIME_ZONE, f"'{name[:64]}' is not in the time zone database") from None


class Schedule(ABC):
    """A series of times, at most one in each minute. Arguments need a time zone, and results are in UTC.

    A time that daylight saving skips moves to the end of the gap, and a time that it repeats counts only the first
    time. A schedule that names every hour keeps its pace instead.
    """

    zone: ZoneInfo

    @abstractmethod
    def after(self, moment: datetime) -> Iterator[datetime]:
        """Yields the times later than `moment`, in order."""

    @abstractmethod
    def last_until(self, moment: datetime) -> datetime | None:
        """Returns the latest time up to and including `moment`, or None if the schedule had not begun."""

    def next_after(self, moment: datetime) -> datetime | None:
        """Returns the first time later than `moment`, or None if the schedule has ended."""
        return next(self.after(moment), None)

    def between(self, start: datetime, end: datetime) -> Iterator[datetime]:
        """Yields the times later than `start`, up to and including `end`."""
        return takewhile(lambda time: time <= end, self.after(start))
