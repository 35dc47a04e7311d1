"""The part of a launch form that says when the Launch may start: its start time, its deadline and an override."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from troupe_core.api.common import INT32, Model
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body
from troupe_core.client.start_times import check_not_past, parse_start_time
from troupe_core.runtime.errors import DeclinedError

# The form's errors are by parameter. No parameter may have a name that starts with `troupe_`.
START_ERROR = "troupe_start"


class EnteredStart(Model):
    time: Annotated[str, Field(max_length=40)]
    """The value of a `datetime-local` input, which is empty until it is complete."""
    zone: Annotated[str, Field(max_length=100)]
    deadline_seconds: Annotated[int, Field(ge=1, le=INT32)] | None = None

    def parse(self) -> datetime:
        if not self.time:
            raise DeclinedError("enter the date and the time")
        # Without a zone the server's own would apply, which the user does not know.
        if not self.zone.strip():
            raise DeclinedError("enter a time zone such as Europe/Berlin, or an offset such as +01:00")
        return parse_start_time(f"{self.time} {self.zone.strip().replace(' ', '_')}")


class Timing(Model):
    start: EnteredStart | None = None
    override_windows: bool = False

    def check_start(self) -> tuple[datetime | None, dict[str, str]]:
        """Returns the start time, if a valid one is entered, and the form's error if not."""
        try:
            if start_at := self.start and self.start.parse():
                check_not_past(start_at, datetime.now(UTC))
        except DeclinedError as error:
            return None, {START_ERROR: str(error)}
        return start_at, {}

    def to_spec(self) -> Body:
        """Returns the fields of the Launch's spec. Those that are not set are None."""
        return {
            "startAt": self.start and f"{self.start.parse():%Y-%m-%dT%H:%M:%SZ}",
            "startingDeadlineSeconds": self.start and self.start.deadline_seconds,
            "overrideWindows": self.override_windows or None,
        }

    def is_that_of(self, launch: Launch) -> bool:
        return all(launch.body["spec"].get(name) == value for name, value in self.to_spec().items())
