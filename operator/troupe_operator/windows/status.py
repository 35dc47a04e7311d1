"""Builds a MaintenanceWindow's status for a given time. It does no I/O."""

from datetime import datetime
from zoneinfo import ZoneInfo

from troupe_core.api.maintenance_window import MaintenanceWindow, MaintenanceWindowStatus
from troupe_core.api.states import Reason
from troupe_core.schedules.windows import Timetable, build_timetable
from troupe_core.values.local_time import format_local_time
from troupe_operator.control.conditions import conditions


def build_status(window: MaintenanceWindow, now: datetime) -> MaintenanceWindowStatus:
    timetable = build_timetable(window.effective_spec, now)
    status = MaintenanceWindowStatus(observed_generation=window.metadata.generation)
    if window.spec_error:
        reason, message = Reason.INVALID_SPEC, f"{window.spec_error}; it holds every Job until that is corrected"
    elif error := timetable.error:
        reason, message = error.reason, f"{error}; it holds the Jobs that it selects until that is corrected"
    else:
        status.open = timetable.is_open(now)
        status.next_open_time = next((start for start, _ in timetable.periods if start > now), None)
        # A period that lasts until the end of what is known may go on after that.
        is_known = (period := timetable.current_or_next(now)) and (
            period.end < timetable.known_until or period.start > now
        )
        status.next_close_time = period.end if period and is_known else None
        reason, message = _explain(window, status, timetable)
    types = {"Ready": False, "Stalled": True} if timetable.error else {"Ready": True}
    status.conditions = conditions(window.status, types, reason, message, now)
    return status


def _explain(window: MaintenanceWindow, status: MaintenanceWindowStatus, timetable: Timetable) -> tuple[Reason, str]:
    allows, next_change = window.spec.type == "Allow", status.next_close_time if status.open else status.next_open_time
    until = f" until {format_local_time(next_change, ZoneInfo(timetable.time_zone))}" if next_change else ""
    if status.open:
        return Reason.OPEN, f"open{until}; it {'allows' if allows else 'holds'} the Jobs that it selects"
    effect = "it holds the Jobs that it selects, unless another Allow window is open" if allows else "it holds nothing"
    if next_change:
        return Reason.CLOSED, f"closed{until}; {effect}"
    return Reason.SCHEDULE_ENDED, f"it never opens again; {effect}"
