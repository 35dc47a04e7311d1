"""The MaintenanceWindow resource, which says when the Jobs of its namespace may start, or when they may not."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field

from troupe_core.api.common import Model, Moment, Status, exactly_one, rules, validations
from troupe_core.api.cronjob import RecurrenceRule
from troupe_core.api.holds import WindowType
from troupe_core.api.notifier import Selector
from troupe_core.api.resource import Column, Resource

DURATION = r"^([0-9]{1,3}d)?([0-9]{1,4}h)?([0-9]{1,5}m)?([0-9]{1,7}s)?$"
LOCAL_TIME = r"^(19|2[01])[0-9]{2}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}(:[0-9]{2})?(Z|[-+][0-9]{2}:[0-9]{2})?$"

# These formats are CEL rules, because a refusal then shows an example in place of a regular expression.
IS_DURATION = validations(
    (f"self.matches('{DURATION}') && self.matches('[1-9]')", "it must be a duration such as 45m, 6h or 2d12h")
)
IS_LOCAL_TIME = validations(
    (f"self.matches('{LOCAL_TIME}')", "it must be a time such as '2027-12-20 18:00' or 2027-12-20T18:00:00+01:00")
)
LocalTime = Annotated[str, Field(max_length=32, json_schema_extra=IS_LOCAL_TIME)]


class MaintenanceWindowSpec(Model):
    model_config = rules(
        exactly_one("schedule", "rrule", "start"),
        ("has(self.start) == has(self.end)", "set start and end together"),
        ("has(self.start) != has(self.duration)", "schedule and rrule need a duration, and start and end take none"),
    )

    type: WindowType
    """Jobs that any `Allow` window selects start only while one of those is open. An open `Deny` window always wins."""
    schedule: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    """When the window opens, as five cron fields."""
    rrule: RecurrenceRule | None = None
    """When the window opens, as a recurrence rule (RFC 5545), in place of `schedule`."""
    duration: Annotated[str, Field(max_length=32, json_schema_extra=IS_DURATION)] | None = None
    """How long the window stays open each time, such as `45m`, `6h` or `2d12h`."""
    start: LocalTime | None = None
    """When a single window opens, such as `2027-12-20 18:00`. A time without an offset is in `timeZone`."""
    end: LocalTime | None = None
    """When a single window closes."""
    time_zone: Annotated[str, Field(min_length=1, max_length=64)] = "UTC"
    """A name from the time zone database, such as `Europe/Berlin`."""
    selector: Selector | None = None
    """Which Jobs the window covers, and which Launches, by their Templates' labels. Omitted: all in the namespace."""

    @property
    def match_labels(self) -> dict[str, str]:
        return (self.selector and self.selector.match_labels) or {}

    def selects(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items()


class MaintenanceWindowStatus(Status):
    open: bool | None = None
    """Whether the window is open now. An open `Allow` window lets Jobs start, and an open `Deny` window holds them."""
    next_open_time: Moment | None = None
    """When the window opens next."""
    next_close_time: Moment | None = None
    """When the window closes next."""


class MaintenanceWindow(Resource[MaintenanceWindowSpec, MaintenanceWindowStatus]):
    """A time in which the Jobs and Launches of its namespace may start, or may not."""

    spec_model, status_model = MaintenanceWindowSpec, MaintenanceWindowStatus
    spec_description = "When the window is open, and what it covers."
    short_name = "tmw"
    # The operator passes a Launch's `overrideWindows` on to the Jobs of its steps.
    operator_verbs = ("override",)
    is_editable = False
    columns = (
        Column("Type", ".spec.type"),
        Column("State", '.status.conditions[?(@.type=="Ready")].reason'),
        Column("Opens", ".status.nextOpenTime"),
        Column("Closes", ".status.nextCloseTime"),
        Column("Selector", ".spec.selector.matchLabels", wide=True),
        Column("Message", '.status.conditions[?(@.type=="Ready")].message', wide=True),
    )

    @property
    def effective_spec(self) -> MaintenanceWindowSpec:
        """The spec, or in place of one with a `spec_error`, an invalid spec that selects and so holds everything."""
        return MaintenanceWindowSpec(type=self.spec.type) if self.spec_error else self.spec
