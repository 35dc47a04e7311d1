"""What the operator stores and reads for a rollout, which is a sliced Job with canary waves or a failure budget.

`sql/rollouts.sql` decides how a rollout goes on.
"""

from datetime import datetime
from typing import TYPE_CHECKING

from pydantic import BaseModel

from troupe_core.api.job_spec import JobSpec

if TYPE_CHECKING:  # connection.py imports rows.py, which imports this module.
    from troupe_core.database.connection import Database


class WaveRow(BaseModel):
    """The hosts of one wave. `ok` and `failed` count only those in slices that have ended."""

    number: int
    hosts: int
    ok: int
    failed: int
    has_started: bool
    has_ended: bool
    """Whether none of the wave's runs is left, which is also so once the job has ended."""


class RolloutRow(BaseModel):
    """How far a rollout has got, once its slices are planned."""

    waves: list[WaveRow]
    canary_waves: int
    max_failed_hosts: int
    next_wave_at: datetime | None
    paused_at: datetime | None
    continued_at: datetime | None


def rollout_settings(spec: JobSpec) -> dict[str, object] | None:
    """Return the value of the job's `rollout` column. Check mode changes nothing, so it never waits between waves."""
    if not (spec.slices and spec.slices.is_rollout):
        return None
    return {
        "pauses": bool(spec.slices.pause_after_first) and not spec.check,
        "interval_seconds": 0 if spec.check else spec.slices.interval_seconds or 0,
        "max_failed_hosts": spec.slices.max_failed_hosts or 0,
    }


async def continue_rollout(db: "Database", uid: str, pause_time: datetime, by: str | None) -> None:
    """End the Job's pause, if `pause_time` is its `status.rollout.pauseTime`. Repeating the call changes nothing."""
    query = "SELECT troupe_continue_rollout(id, :pause_time, :by) FROM job WHERE uid = :uid"
    await db.rows(query, uid=uid, pause_time=pause_time, by=by)
