"""What holds a Job back until a later time, which is its `startAt` or a MaintenanceWindow, and the labels that count.

Windows select a Job by its own labels and by those that it inherits: from its CronJob, from the Job that it runs
again, or from the Templates of its Launch. `schedules/windows.py` works out when a window holds such labels.
"""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import Field, TypeAdapter, ValidationError

from troupe_core import GROUP
from troupe_core.api.common import Model, Moment, validations
from troupe_core.values.local_time import format_local_time

# On a Job, this annotation holds the inherited labels, as a JSON list with one object for each source.
INHERITED_LABELS = f"{GROUP}/inherited-labels"
# A `startAt` may be this far in the past, to allow for slow typing and clocks that differ. job-policy.yaml repeats it.
START_TOLERANCE = timedelta(minutes=5)

BEFORE_2200 = validations(("self < timestamp('2200-01-01T00:00:00Z')", "it must be before the year 2200"))
StartTime = Annotated[Moment, Field(json_schema_extra=BEFORE_2200)]
WindowType = Literal["Allow", "Deny"]
LabelSources = Sequence[Mapping[str, str]]
"""The labels of each resource that a Job comes from, the outermost first, such as a workflow and a step's Template."""

_LabelText = Annotated[str, Field(pattern=r"^[-A-Za-z0-9_./]*$")]
_INHERITED = TypeAdapter[list[dict[str, str]]](Annotated[list[dict[_LabelText, _LabelText]], Field(max_length=8)])


class Hold(Model):
    window: str | None = None
    """The MaintenanceWindow that holds it. Omitted while it waits for `startAt`."""
    type: WindowType | None = None
    """The type of that window."""
    invalid: bool | None = None
    """True if that window has a mistake, and so holds everything that it selects."""
    until: Moment | None = None
    """When it may start. Omitted if the windows allow no time that is known."""
    time_zone: str | None = None
    """The time zone of that window."""

    def describe(self) -> str:
        """Returns a clause that says what holds a Job or Launch, and until when."""
        until = self.until and format_local_time(self.until, ZoneInfo(self.time_zone or "UTC"))
        if not self.window:
            return f"waiting for its start time, {until}"
        if self.invalid:
            return f"held until the MaintenanceWindow '{self.window}' is corrected; its status names the mistake"
        cause = f"held by the MaintenanceWindow '{self.window}' ({self.type})"
        return f"{cause} until {until}" if until else f"{cause}, and no later time is known at which it may start"


def label_sets(sources: LabelSources) -> list[dict[str, str]]:
    """Returns the sets of labels that must each be allowed to start.

    Usually that is one set, with the labels of all sources. Where sources give one label different values, each of them
    gets a set with its own values, so that no source can hide another's label from a window.
    """
    merged = {key: value for source in sources for key, value in source.items()}
    distinct: list[dict[str, str]] = []
    for labels in (merged | dict(source) for source in sources):
        distinct += [] if labels in distinct else [labels]
    return distinct


def inherit_labels(sources: LabelSources, own: Mapping[str, str]) -> dict[str, str]:
    """Returns the annotation for a new Job with the labels `own`, or nothing if the sources add no label to those."""
    adding = [dict(source) for source in sources if not source.items() <= own.items()]
    return {INHERITED_LABELS: json.dumps(adding)} if adding else {}


def read_inherited_labels(annotations: Mapping[str, str]) -> list[dict[str, str]]:
    """Returns what `inherit_labels` has written. Whoever creates a Job chooses its labels, so other text is ignored."""
    try:
        return _INHERITED.validate_json(annotations.get(INHERITED_LABELS, "[]"))
    except ValidationError:
        return []


def why_start_time_is_wrong(start_at: datetime | None, now: datetime) -> str | None:
    """Returns a message if `startAt` is so far before `now` that it is probably a mistyped date."""
    if start_at and start_at < now - START_TOLERANCE:
        return f"startAt is in the past: {format_local_time(start_at, UTC)}; check the date and the zone"
    return None
