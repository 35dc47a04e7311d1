"""Writes a time that a user has chosen, or must plan for, in the time zone of their own computer."""

from datetime import datetime


def format_local_time(when: datetime) -> str:
    """Returns a text such as `2027-03-06 22:00 CET (UTC+01:00)`. The offset is there because zones share names."""
    local = when.astimezone()
    offset = f"{local:%z}"
    zone = "UTC" if local.tzname() == "UTC" else f"{local:%Z} (UTC{offset[:3]}:{offset[3:5]})"
    return f"{local:%Y-%m-%d %H:%M:%S} {zone}" if local.second else f"{local:%Y-%m-%d %H:%M} {zone}"
