"""The Notifier resource, which sends messages to chat, mail or a webhook when Jobs and Launches fail, end or wait."""

import re
from enum import StrEnum
from typing import Annotated

from pydantic import Field, field_validator

from troupe_core import GROUP
from troupe_core.api.common import Labels, Model, Moment, Ref, Status
from troupe_core.api.resource import Column, Resource

# `troupe notify test` sets this annotation to a random id. The operator sends a test message, writes the result into
# status and removes the annotation.
TEST_ANNOTATION = f"{GROUP}/test"


class EventType(StrEnum):
    """An event type. One result may be of several types, and its message is named after the first in this list."""

    FAILED = "Failed"
    ABORTED = "Aborted"
    CHANGED = "Changed"
    RECOVERED = "Recovered"
    SUCCEEDED = "Succeeded"
    STARTED = "Started"
    APPROVAL_NEEDED = "ApprovalNeeded"
    SCHEDULE_MISSED = "ScheduleMissed"
    RUNNER_DOWN = "RunnerDown"


class Selector(Model):
    match_labels: Labels | None = None
    """Labels that an object must all have."""

    @field_validator("match_labels")
    @classmethod
    def _check_label_syntax(cls, labels: dict[str, str] | None) -> dict[str, str] | None:
        for key, value in (labels or {}).items():
            is_key = re.fullmatch(r"([-a-z0-9.]+/)?[-\w.]+", key, re.ASCII)
            if not (is_key and re.fullmatch(r"[-\w.]*", value, re.ASCII)):
                raise ValueError(f"{key!a:.80} with its value is no label")
        return labels


class NotifierSpec(Model):
    when: Annotated[list[EventType], Field(min_length=1, max_length=16)] = [EventType.FAILED, EventType.RECOVERED]  # noqa: RUF012
    """The events to send a message for. `Failed` includes `Abandoned`."""
    selector: Selector | None = None
    """Which Jobs, Launches, CronJobs and Runners to report on.

    A Launch also has its Template's labels. Omitted: all.
    """
    secret_ref: Ref
    """A Secret labelled `troupe.run/use: notify`, with the destinations in `url`, and optionally a `signing-key`."""
    title: Annotated[str, Field(max_length=1000)] | None = None
    """A Jinja template for the title of each message. If it fails or prints nothing, the standard title is sent."""
    body: Annotated[str, Field(max_length=8000)] | None = None
    """A Jinja template for the text of each message. If it fails or prints nothing, the standard text is sent."""


class TestResult(Model):
    destination: str
    """The destination's position in `url`, and its service."""
    problem: str | None = None
    """Why the test message did not arrive."""


class SampleMessage(Model):
    event: str
    """The event that the message is about."""
    title: str
    """The title that would be sent."""
    body: str
    """The text that would be sent."""
    problem: str | None = None
    """Why the templates failed. `title` and `body` are then the standard ones."""


class NotifierTest(Model):
    id: str
    """The random id with which `troupe notify test` asked for this test."""
    results: list[TestResult]
    """One result for each destination."""
    samples: list[SampleMessage] | None = None
    """If the Notifier has templates, what they make of sample values for each event in `when`."""


class NotifierStatus(Status):
    last_delivery_time: Moment | None = None
    """When a destination last accepted a message."""
    pending: int | None = None
    """The number of messages that at least one destination has yet to accept."""
    test: NotifierTest | None = None
    """The result of the latest `troupe notify test`."""


class Notifier(Resource[NotifierSpec, NotifierStatus]):
    """Sends messages about its namespace's Jobs and Launches."""

    spec_model, status_model = NotifierSpec, NotifierStatus
    spec_description = "Which events to report, and where to send the messages."
    operator_verbs = ("patch",)
    columns = (
        Column("State", '.status.conditions[?(@.type=="Ready")].reason'),
        Column("When", ".spec.when"),
        Column("Pending", ".status.pending", "integer"),
        Column("Last", ".status.lastDeliveryTime", "date"),
        Column("Message", '.status.conditions[?(@.type=="Ready")].message', wide=True),
    )
