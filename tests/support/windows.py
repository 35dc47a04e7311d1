"""Specs of MaintenanceWindows that are open or closed whenever a test runs, and a way to store them without an operator."""

from datetime import UTC, datetime

from tests.support.database import resource
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.database import windows

OPEN = {"start": "2000-01-01 00:00", "end": "2150-01-01 00:00"}
CLOSED = {"start": "2140-01-01 00:00", "end": "2150-01-01 00:00"}


def window_spec(kind, times, **labels):
    return {"type": kind, **times} | ({"selector": {"matchLabels": labels}} if labels else {})


async def store_windows(db, **specs):
    """Makes these, by name, the only windows of the namespace `a`. No job is advanced."""
    listed = [resource(MaintenanceWindow, name, **spec) for name, spec in specs.items()]
    await windows.replace(db, await windows.list_stored(db, "a"), listed, datetime.now(UTC))
