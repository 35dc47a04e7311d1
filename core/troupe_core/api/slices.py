"""How a Job's hosts are divided into slices and canary waves, and how far such a rollout has got.

A slice is a share of the hosts that gets a run of its own. A wave is a series of slices that all end before the next
wave starts. The canary waves come first, and all other slices form the last wave.
"""

from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from troupe_core.api import common
from troupe_core.api.common import INT32, Model, Moment

MAX_CANARY_WAVES = 20
MAX_INTERVAL_SECONDS = 7 * 86400
# These match a percentage with up to two decimals, which is above zero in the first.
POSITIVE_PERCENTAGE = r"^(100|[1-9][0-9]?(\.[0-9]{1,2})?|0\.([1-9][0-9]?|0[1-9]))%$"
PERCENTAGE = r"^(100|[1-9]?[0-9](\.[0-9]{1,2})?)%$"


def _count_or_percentage(minimum: int, pattern: str) -> WithJsonSchema:
    """The API server applies the bounds to a number, and the pattern to a string."""
    limits: dict[str, Any] = {"minimum": minimum, "maximum": INT32, "maxLength": 6, "pattern": pattern}
    return WithJsonSchema({"x-kubernetes-int-or-string": True, **limits})


WaveSize = Annotated[
    Annotated[int, Field(ge=1, le=INT32)] | Annotated[str, Field(pattern=POSITIVE_PERCENTAGE)],
    _count_or_percentage(1, POSITIVE_PERCENTAGE),
]
FailureBudget = Annotated[
    Annotated[int, Field(ge=0, le=INT32)] | Annotated[str, Field(pattern=PERCENTAGE)],
    _count_or_percentage(0, PERCENTAGE),
]

WavePhase = Literal["Pending", "Running", "Succeeded", "Failed", "Stopped", "NotStarted"]


class Slices(Model):
    model_config = common.rules(
        ("has(self.first) || !has(self.pauseAfterFirst) || !self.pauseAfterFirst", "pauseAfterFirst needs first"),
        ("has(self.first) || !has(self.intervalSeconds) || self.intervalSeconds == 0", "intervalSeconds needs first"),
    )

    size: Annotated[int, Field(ge=1, le=INT32)]
    """Hosts per run."""
    parallel: Annotated[int, Field(ge=1, le=1000)] = 1
    """How many slices may run at once."""
    first: Annotated[list[WaveSize], Field(min_length=1, max_length=MAX_CANARY_WAVES)] | None = None
    """Canary waves, each a number of hosts or a percentage such as `5%`. A failure in one stops the rollout."""
    pause_after_first: bool | None = None
    """After the last canary wave, wait for `troupe resume`, or in a Launch for an approval."""
    interval_seconds: Annotated[int, Field(ge=0, le=MAX_INTERVAL_SECONDS)] | None = None
    """The wait after each canary wave."""
    max_failed_hosts: FailureBudget | None = None
    """Further slices start until more than this many hosts have failed: a number, or a percentage. Omitted: 0."""

    @property
    def is_rollout(self) -> bool:
        return bool(self.first or self.max_failed_hosts)


class Wave(Model):
    """A canary wave, or all the slices that follow the canary waves."""

    canary: bool
    """Whether this is one of the waves in `slices.first`."""
    phase: WavePhase
    """`Failed` if a host of it failed. Else `Stopped` or `NotStarted` if the Job ended during or before the wave."""
    hosts: int
    """Hosts in the wave."""
    ok: int
    """Hosts that succeeded, in the slices that have ended."""
    failed: int
    """Hosts that failed or were unreachable, in the slices that have ended."""


class Rollout(Model):
    """The progress of a Job that has canary waves or a failure budget."""

    waves: list[Wave]
    """The canary waves, and then one wave for all other hosts."""
    max_failed_hosts: int
    """`slices.maxFailedHosts` as a number of hosts."""
    paused: bool = False
    """Whether the canary waves have succeeded, and the rollout now waits for a person."""
    pause_time: Moment | None = None
    """When the rollout paused. Copy it to `spec.continueRollout` to continue."""
    continue_time: Moment | None = None
    """When the rollout was continued."""
    next_wave_time: Moment | None = None
    """Set while `intervalSeconds` delays the next wave: when that wait ends."""
