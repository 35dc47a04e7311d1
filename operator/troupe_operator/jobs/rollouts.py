"""Builds the part of a Job's status that describes its rollout, and passes a request to continue on to the database."""

from troupe_core import CONTINUED_BY
from troupe_core.api.job import Job
from troupe_core.api.slices import Rollout, Wave, WavePhase
from troupe_core.api.states import Reason
from troupe_core.database.connection import Database
from troupe_core.database.rollouts import WaveRow, continue_rollout
from troupe_core.database.rows import JobRecord, JobView

BLOCKERS = (Reason.ROLLOUT_PAUSED, Reason.WAITING_FOR_NEXT_WAVE)


async def continue_if_asked(db: Database, job: Job, row: JobRecord) -> None:
    """Applies `spec.continueRollout`. The step of a Launch ignores it, because only an approval may continue that."""
    if job.spec.continue_rollout and not row.launch:
        await continue_rollout(db, job.uid, job.spec.continue_rollout, job.printable_annotation(CONTINUED_BY))


def _phase_of(wave: WaveRow, *, job_is_ending: bool) -> WavePhase:
    if not wave.has_started:
        return "NotStarted" if job_is_ending else "Pending"
    if not wave.has_ended:
        return "Running"
    if wave.failed:
        return "Failed"
    return "Succeeded" if wave.ok == wave.hosts else "Stopped"


def build_rollout(row: JobView) -> Rollout | None:
    if not (rollout := row.rollout):
        return None
    waves = [
        Wave(
            canary=wave.number <= rollout.canary_waves,
            phase=_phase_of(wave, job_is_ending=row.ending is not None),
            hosts=wave.hosts,
            ok=wave.ok,
            failed=wave.failed,
        )
        for wave in rollout.waves
    ]
    return Rollout(
        waves=waves,
        max_failed_hosts=rollout.max_failed_hosts,
        paused=row.blocker == Reason.ROLLOUT_PAUSED,
        pause_time=rollout.paused_at,
        continue_time=rollout.continued_at,
        next_wave_time=rollout.next_wave_at if row.blocker == Reason.WAITING_FOR_NEXT_WAVE else None,
    )


def explain_wait(row: JobView) -> str:
    """Returns the message of a Job whose blocker is one of `BLOCKERS`."""
    assert row.rollout
    done, total = sum(wave.ok for wave in row.rollout.waves), sum(wave.hosts for wave in row.rollout.waves)
    progress = f"{done} of {total} hosts succeeded"
    if row.blocker == Reason.WAITING_FOR_NEXT_WAVE:
        return f"{progress}; waiting between waves (intervalSeconds)"
    how = "an approval of its Launch" if row.launch else "troupe resume"
    return f"paused after the canary waves, in which {progress}; waiting for {how}"
