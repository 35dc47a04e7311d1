"""What a run produces besides its events: its outputs, the slices that it plans, and how it ended."""

from typing import Annotated, Any
from uuid import UUID

from pydantic import AfterValidator, BaseModel, Field

from troupe_core import MAX_HOSTS
from troupe_core.api.slices import MAX_CANARY_WAVES
from troupe_core.protocol.link.fields import (
    MAX_CUT_OUTPUTS,
    MAX_OUTPUTS_BYTES,
    Base64,
    Count,
    FinalPhase,
    Message,
    Name,
    Tally,
)
from troupe_core.values.sizes import json_bytes


def _check_outputs_size(outputs: dict[str, Any]) -> dict[str, Any]:
    if json_bytes(outputs) > MAX_OUTPUTS_BYTES:
        raise ValueError("too large")
    return outputs


ShownOutputs = Annotated[dict[str, Any], AfterValidator(_check_outputs_size)]


class RunOutputs(BaseModel):
    """The values that a run has set with `set_stats`."""

    outputs: ShownOutputs = {}
    """The values as status shows them, with secrets masked and converted to JSON's types."""
    exact_outputs: Annotated[Base64, Field(max_length=8 * MAX_OUTPUTS_BYTES)] | None = None
    """The original values, encrypted. They are sent only if they differ from `outputs`."""
    not_aggregated: Annotated[list[str], Field(max_length=MAX_OUTPUTS_BYTES)] = []
    """The outputs that were set with `aggregate: false`."""
    cut_outputs: Annotated[list[Name], Field(max_length=MAX_CUT_OUTPUTS)] = []
    """The names of the outputs that were dropped for their size."""


class SlicePlacement(BaseModel):
    """How one slice fits into its Job."""

    first_play: Tally = 0
    """The index of the slice's first play. The run that planned the slices has run the plays before it."""
    alone: bool = False
    """Whether this is the only slice, in which case it also runs the hosts that its plays add."""
    waits: bool = False
    """Whether the slice starts only when all earlier slices have finished."""
    canary_wave: Annotated[int, Field(ge=0, le=MAX_CANARY_WAVES)] = 0
    """The number of the slice's wave in `slices.first`, from 1, or 0 if it is in none."""


class Slice(BaseModel):
    """A share of a Job's hosts, which gets a run of its own."""

    hosts: Annotated[list[Name], Field(min_length=1, max_length=MAX_HOSTS)]
    scope: SlicePlacement


class Outcome(RunOutputs):
    """How a run ended."""

    ending: FinalPhase
    """The run's final phase."""
    reason: Name
    message: Message
    hosts_known: bool = False
    """Whether all progress has been sent, so that a host that is still pending is known to be untouched."""
    slices: Annotated[list[Slice], Field(max_length=MAX_HOSTS)] | None = None
    """The slices that the first run of a sliced Job has planned."""
    playbook_stopped: bool = False
    """Whether a failure ended the whole playbook, as with `any_errors_fatal`. No failure budget covers that."""
    recorded_inputs: Annotated[Base64, Field(max_length=16 * 2**20)] | None = None
    """The encrypted `InputRecord`, if the run was asked to record a step's inputs for an approval."""
    left_out: Annotated[list[Name], Field(max_length=MAX_HOSTS)] = []
    """The hosts that the plays match now, but that were not targeted when the approval was requested."""
    outputs_if_retried: ShownOutputs = {}
    """The outputs to keep if the run is retried. Only a spool folder that the first release left on disk has these."""


class Finish(BaseModel):
    """A run's last call. `events` is how many events it has sent, which lets the database detect missing ones."""

    run: UUID
    incarnation: UUID
    events: Count
    outcome: Outcome
