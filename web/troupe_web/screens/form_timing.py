"""The part of a launch form that says when the Launch may start: its start time, its deadline and an override."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from troupe_core.api.common import INT32, Model
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body
from troupe_core.api.template import Template
from troupe_core.client.launch_holds import expect_holds
from troupe_core.client.start_times import check_start_time, parse_start_time
from troupe_core.launching.parameters import Values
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
        if not self.start:
            return None, {}
        try:
            check_start_time(start_at := self.start.parse())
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

    def describe_holds(self, template: Template, values: Values) -> list[Body]:
        """Says which maintenance windows would hold the Launch. The browser writes the times in its own zone."""
        return [
            one.hold.wire() | {"subject": one.subject, "missesDeadline": one.misses_deadline}
            for one in expect_holds(template, values, self.to_spec())
        ]

    def is_that_of(self, launch: Launch) -> bool:
        return all(launch.body["spec"].get(name) == value for name, value in self.to_spec().items())
