"""Turns the date, time and zone that a user has typed into the `startAt` of a Launch or a Job."""

import re
from datetime import UTC, datetime, tzinfo

from troupe_core.api.holds import why_start_time_is_wrong
from troupe_core.runtime.errors import DeclinedError, NotUsableError
from troupe_core.schedules.schedule import find_zone

TIME_AND_ZONE = re.compile(r"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d)?) *(\S*)", re.ASCII)
OFFSET = re.compile(r"(?:UTC)?([-+](?:[01]\d|2[0-3])(?::?[0-5]\d)?)|Z", re.ASCII)
FORMAT = (
    "write the time as 2027-03-06 22:00, perhaps followed by a zone such as Europe/Berlin or an offset such as +01:00"
)


def split_zone(text: str) -> tuple[str, str]:
    """Returns the time on the clock and the zone. The zone is empty if none is given."""
    if not (match := TIME_AND_ZONE.fullmatch(text.strip())):
        raise DeclinedError(FORMAT)
    return match[1], match[2]


def _parse_zone(name: str) -> tzinfo | None:
    if not name:
        return None
    if offset := OFFSET.fullmatch(name):
        return datetime.fromisoformat(f"2000-01-01T00:00{offset[1] or 'Z'}").tzinfo
    # An abbreviation such as CET or EST is in the database, but not always with the offset that its user means.
    if name != "UTC" and "/" not in name:
        raise DeclinedError(f"'{name[:64]}' is not a zone such as Europe/Berlin or UTC, nor an offset such as +01:00")
    try:
        return find_zone(name)
    except NotUsableError as error:
        raise DeclinedError(str(error)) from None


def parse_start_time(text: str) -> datetime:
    """Returns the moment in UTC, or raises DeclinedError. Without a zone, that of this machine applies.

    A time that daylight saving skips or repeats is refused, since either guess could be an hour off.
    """
    clock, name = split_zone(text)
    zone, where = _parse_zone(name), name or "this machine's time zone"
    try:
        wall = datetime.fromisoformat(clock)
        stamps = sorted({wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)})
        moments = [datetime.fromtimestamp(stamp, UTC).astimezone(zone) for stamp in stamps]
    except (ValueError, OverflowError, OSError) as error:
        raise DeclinedError(f"{clock} is not a time: {error}") from None
    if moments[0].replace(tzinfo=None) != wall:
        raise DeclinedError(f"{clock} does not exist in {where}, because the clocks skip it; choose another time")
    if len(moments) > 1:
        first, second = (moment.isoformat()[-6:] for moment in moments)
        advice = f"give {first} as its zone for the first, or {second} for the second"
        raise DeclinedError(f"{clock} occurs twice in {where}, because the clocks go back; {advice}")
    return moments[0].astimezone(UTC)


def check_start_time(start_at: datetime) -> None:
    """Refuses a time that the API server or the operator would refuse, since it is probably a mistyped date."""
    if start_at.year >= 2200:
        raise DeclinedError("the start time must be before the year 2200")
    if why_start_time_is_wrong(start_at, datetime.now(UTC)):
        raise DeclinedError("the start time is in the past; check its date and its time zone")
