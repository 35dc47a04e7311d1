"""Reads and checks the text of a recurrence rule: its DTSTART, RRULE, EXRULE, RDATE and EXDATE lines."""

import re
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from dateutil import rrule

from troupe_core.api.cronjob import MAX_RRULE_CHARS
from troupe_core.api.states import Reason
from troupe_core.runtime.errors import NotUsableError
from troupe_core.schedules.rrule import DAY_MINUTES, FREQUENCIES, Rule
from troupe_core.schedules.schedule import find_zone

MAX_RULES = 20
# A COUNT has to be followed through every year since the start, which takes far longer than any other part. AWX's
# form can give one to each of six rules and six exceptions.
MAX_COUNTS = 12
YEARS = range(1970, 2200)
# A rule without DTSTART starts here. It is accepted only if the day makes no difference.
DEFAULT_START = datetime.combine(date(2000, 1, 1), time())
WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
# These parts list numbers, from the lowest to the highest given here. Where the lowest is negative, 0 is not allowed.
NUMBER_LISTS = {
    "BYSECOND": (0, 59),
    "BYMINUTE": (0, 59),
    "BYHOUR": (0, 23),
    "BYMONTHDAY": (-31, 31),
    "BYYEARDAY": (-366, 366),
    "BYWEEKNO": (-53, 53),
    "BYMONTH": (1, 12),
    "BYSETPOS": (-366, 366),
}
PARTS = {"FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYDAY", *NUMBER_LISTS}
NAMES = ("DTSTART", "RRULE", "EXRULE", "RDATE", "EXDATE")
# iCalendar files continue a long line on the next one, after a space.
FOLD = re.compile(rf"\r?\n[ \t](?![ \t]*(?:{'|'.join(NAMES)})[:;])", re.IGNORECASE)
TIME = re.compile(r"[0-9]{8}(T[0-9]{6}Z?)?")
EXAMPLE_START = "DTSTART:20270105T220000"


def invalid(problem: str) -> NotUsableError:
    return NotUsableError(Reason.INVALID_SCHEDULE, f"the rrule is not valid: {problem}")


@dataclass
class RuleSet:
    """What the lines of a recurrence rule say. Times are local to `zone`, and have no time zone of their own."""

    zone: ZoneInfo
    rules: list[Rule] = field(default_factory=list)
    excluding_rules: list[Rule] = field(default_factory=list)
    times: list[datetime] = field(default_factory=list)
    excluded_times: list[datetime] = field(default_factory=list)
    excluded_days: list[date] = field(default_factory=list)


class _Line(NamedTuple):
    name: str
    zone: ZoneInfo | None
    value: str


def read_rule_set(text: str, zone: ZoneInfo) -> RuleSet:
    """Reads lines that are separated by line breaks or, as in AWX, by spaces. Raises NotUsableError."""
    if len(text) > MAX_RRULE_CHARS:
        raise invalid(f"it has more than {MAX_RRULE_CHARS} characters")
    lines = [_read_line(word) for word in FOLD.sub("", text.removeprefix("\ufeff")).replace("\\n", " ").split()]
    if sum(line.name.endswith("RULE") for line in lines) > MAX_RULES:
        raise invalid(f"it has more than {MAX_RULES} RRULE and EXRULE lines")
    if sum("COUNT=" in line.value for line in lines) > MAX_COUNTS:
        raise invalid(f"it has more than {MAX_COUNTS} lines with a COUNT; use UNTIL")
    start, zone = _read_start([line for line in lines if line.name == "DTSTART"], zone)
    found = RuleSet(zone)
    for line in lines:
        if line.name.endswith("RULE"):
            (found.rules if line.name == "RRULE" else found.excluding_rules).append(_read_rule(line.value, start, zone))
        elif line.name.endswith("DATE"):
            _add_dates(found, line, start or DEFAULT_START)
    if not (found.rules or found.times):
        if start is None:
            raise invalid("it needs an RRULE, such as RRULE:FREQ=MONTHLY;BYDAY=2TU")
        found.times.append(start)
    return found


def _read_line(word: str) -> _Line:
    head, _, value = word.partition(":") if ":" in word or "=" not in word else ("RRULE", "", word)
    name, *parameters = head.split(";")
    if name.upper() not in NAMES or not value:
        raise invalid(f"'{word[:40]}' is not a line such as RRULE:FREQ=DAILY. The lines are {', '.join(NAMES)}")
    zone = None
    for parameter in parameters:
        if parameter.upper().startswith("TZID="):
            zone = find_zone(parameter[len("TZID=") :].strip('"'))
        elif parameter.upper() not in ("VALUE=DATE", "VALUE=DATE-TIME"):
            raise invalid(f"{name} does not take '{parameter[:40]}'")
    return _Line(name.upper(), zone, value.upper())


def _read_start(lines: list[_Line], zone: ZoneInfo) -> tuple[datetime | None, ZoneInfo]:
    """Returns DTSTART and the zone of the whole rule. A resource's zone is UTC by default, so DTSTART overrides UTC."""
    if not lines:
        return None, zone
    if len(lines) > 1:
        raise invalid("it has more than one DTSTART")
    own = ZoneInfo("UTC") if lines[0].value.endswith("Z") else lines[0].zone or zone
    if zone.key not in ("UTC", own.key):
        message = f"the rrule's DTSTART is in {own.key}, but timeZone is {zone.key}: give only one of them"
        raise NotUsableError(Reason.INVALID_TIME_ZONE, message)
    return _read_time("DTSTART", lines[0].value, lines[0].zone, own), own


def _read_time(name: str, text: str, given: ZoneInfo | None, zone: ZoneInfo) -> datetime:
    """Returns a date or a time as a local time in `zone`. `given` is the line's TZID."""
    try:
        read = datetime.fromisoformat(text) if TIME.fullmatch(text) else None
    except ValueError:
        read = None
    if read is None:
        raise invalid(f"{name} '{text[:40]}' is not a date such as 20270105 or a time such as 20270105T220000")
    if name == "UNTIL" and read.year > YEARS[-1]:  # Some calendars write the year 9999 for a rule without an end.
        return datetime.combine(date(YEARS.stop, 1, 1), time())
    if read.year not in YEARS:
        raise invalid(f"{name} must be in the years {YEARS[0]} to {YEARS[-1]}")
    if read.tzinfo and given and given.key != "UTC":
        raise invalid(f"{name} has both a TZID and a Z, which means UTC")
    if "T" not in text or (read.tzinfo or given or zone) == zone:
        return read
    return read.replace(tzinfo=UTC if read.tzinfo else given).astimezone(zone).replace(tzinfo=None)


def _add_dates(found: RuleSet, line: _Line, start: datetime) -> None:
    for text in line.value.split(","):
        local, has_time = _read_time(line.name, text, line.zone, found.zone), "T" in text
        if line.name == "RDATE":
            found.times.append(local if has_time else datetime.combine(local, start.time()))
        elif has_time:
            found.excluded_times.append(local)
        else:
            found.excluded_days.append(local.date())


def _read_number(name: str, text: str, lowest: int, highest: int) -> int:
    if not (re.fullmatch(r"[+-]?[0-9]{1,9}", text) and lowest <= int(text) <= highest and (int(text) or not lowest)):
        but = ", but not 0" if lowest < 0 else ""
        raise invalid(f"{name} takes numbers from {lowest} to {highest}{but}, and has '{text[:20]}'")
    return int(text)


def _read_weekday(name: str, text: str, highest: int) -> rrule.weekday:
    """Reads a weekday such as TU, or one with a position up to `highest`, such as 2TU."""
    position, day = text[:-2], text[-2:]
    if day not in WEEKDAYS:
        with_position = ", or one of them with a position, such as 2TU or -1FR" if highest else ""
        raise invalid(f"{name} takes {', '.join(WEEKDAYS)}{with_position}, and has '{text[:20]}'")
    if position and not highest:
        raise invalid(f"a position such as '{text[:20]}' needs BYDAY with FREQ=MONTHLY or FREQ=YEARLY")
    return rrule.weekday(WEEKDAYS.index(day), _read_number(name, position, -highest, highest) if position else None)


def _split_parts(text: str) -> dict[str, str]:
    parts: dict[str, str] = {}
    for name, _, value in (part.partition("=") for part in text.split(";") if part):
        if name not in PARTS:
            raise invalid(f"'{name[:20]}' is not a part of a rule")
        if name in parts:
            raise invalid(f"a rule has {name} twice")
        parts[name] = value
    if parts.get("FREQ") == "SECONDLY" or "," in parts.get("BYSECOND", ""):
        raise invalid("a schedule can have at most one time in each minute")
    if parts.get("FREQ") not in FREQUENCIES:
        raise invalid(f"each rule needs a FREQ, which is one of {', '.join(FREQUENCIES)}")
    if "COUNT" in parts and "UNTIL" in parts:
        raise invalid("a rule can have COUNT or UNTIL, but not both")
    return parts


def _read_rule(text: str, start: datetime | None, zone: ZoneInfo) -> Rule:
    parts = _split_parts(text)
    rule = Rule(parts["FREQ"], start or DEFAULT_START)
    rule.interval = _read_number("INTERVAL", parts.get("INTERVAL", "1"), 1, 1_000_000)
    rule.week_start = _read_weekday("WKST", parts.get("WKST", "MO"), 0).weekday
    for name in parts.keys() & NUMBER_LISTS:
        rule.by[name] = sorted({_read_number(name, one, *NUMBER_LISTS[name]) for one in parts[name].split(",")})
    if "BYDAY" in parts:
        highest = {"MONTHLY": 5, "YEARLY": 5 if "BYMONTH" in parts else 53}.get(rule.frequency, 0)
        rule.weekdays = [_read_weekday("BYDAY", one, highest) for one in set(parts["BYDAY"].split(","))]
    if "COUNT" in parts:
        rule.count = _read_number("COUNT", parts["COUNT"], 1, 1_000_000)
    if "UNTIL" in parts:
        rule.until = _read_time("UNTIL", parts["UNTIL"], None, zone)
        if "T" not in parts["UNTIL"]:
            rule.until += timedelta(days=1, seconds=-1)
    if start is None and _depends_on_start(rule):
        raise invalid(f"it counts from its first day, so it needs a line such as {EXAMPLE_START}")
    return rule


def _depends_on_start(rule: Rule) -> bool:
    if rule.count:
        return True
    if rule.step_minutes:
        return DAY_MINUTES % rule.step_minutes > 0
    return rule.interval > 1 or not (rule.names_days or rule.frequency == "DAILY")
