"""Writes a time that a user has chosen, or must plan for, with its time zone."""

from datetime import datetime, tzinfo


def format_local_time(when: datetime, time_zone: tzinfo | None = None) -> str:
    """Returns a text such as `2027-03-06 22:00 CET (UTC+01:00)`, by default in this computer's time zone.

    The offset is there because zones share names.
    """
    local = when.astimezone(time_zone)
    offset = f"{local:%z}"
    zone = "UTC" if local.tzname() == "UTC" else f"{local:%Z} (UTC{offset[:3]}:{offset[3:5]})"
    return f"{local:%Y-%m-%d %H:%M:%S} {zone}" if local.second else f"{local:%Y-%m-%d %H:%M} {zone}"
