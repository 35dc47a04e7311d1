"""The Notifier resource."""

import re
from enum import StrEnum
from typing import Annotated

from pydantic import Field, field_validator

from troupe_core import GROUP
from troupe_core.api.common import Labels, Model, Moment, Ref, Status
from troupe_core.api.resource import Column, Resource

# `troupe notify test` sets it to a random word, and the operator takes it away with its answer.
TEST_ANNOTATION = f"{GROUP}/test"


class Occasion(StrEnum):
    """One ending may be several of these. Its message is named after the first."""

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
    """Labels that must all be there."""

    @field_validator("match_labels")
    @classmethod
    def _could_match(cls, labels: dict[str, str] | None) -> dict[str, str] | None:
        for key, value in (labels or {}).items():
            if not (
                re.fullmatch(r"([-a-z0-9.]+/)?[-\w.]+", key, re.ASCII) and re.fullmatch(r"[-\w.]*", value, re.ASCII)
            ):
                raise ValueError(f"{key!a:.80} with its value is no label")
        return labels


class NotifierSpec(Model):
    when: Annotated[list[Occasion], Field(min_length=1, max_length=16)] = [Occasion.FAILED, Occasion.RECOVERED]  # noqa: RUF012
    """What to tell of. `Failed` covers `Abandoned`."""
    selector: Selector | None = None
    """Which Jobs, Launches, CronJobs and Runners. A Launch also has its Template's labels. Omitted: all."""
    secret_ref: Ref
    """A Secret labelled `troupe.run/use: notify`, with the destinations in `url`, and optionally a `signing-key`."""


class TestResult(Model):
    destination: str
    """Its place in `url`, and its service."""
    problem: str | None = None
    """Why the sample did not arrive."""


class Test(Model):
    id: str
    """The word that asked for it."""
    results: list[TestResult]
    """One for each destination."""


class NotifierStatus(Status):
    last_delivery_time: Moment | None = None
    """When a destination last took a message."""
    pending: int | None = None
    """Messages that some destination has yet to take."""
    test: Test | None = None
    """The latest `troupe notify test`."""


class Notifier(Resource[NotifierSpec, NotifierStatus]):
    """Sends messages about its namespace's Jobs and Launches."""

    spec_model, status_model = NotifierSpec, NotifierStatus
    spec_description = "What to tell, and where."
    operator_verbs = ("patch",)
    columns = (
        Column("State", '.status.conditions[?(@.type=="Ready")].reason'),
        Column("When", ".spec.when"),
        Column("Pending", ".status.pending", "integer"),
        Column("Last", ".status.lastDeliveryTime", "date"),
        Column("Message", '.status.conditions[?(@.type=="Ready")].message', wide=True),
    )
