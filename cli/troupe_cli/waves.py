"""Prints the waves of a rollout, for `troupe get` of a Job or of a Launch."""

from typing import TYPE_CHECKING

from troupe_cli import render

if TYPE_CHECKING:
    from troupe_core.api.slices import Rollout


def rollout_fields(rollout: "Rollout") -> dict[str, object]:
    """Return the failure budget and the rollout's waits, as labelled fields to print."""
    failed, allowed = sum(wave.failed for wave in rollout.waves), rollout.max_failed_hosts
    return {
        "Failure budget": allowed and f"{failed} failed, {allowed} allowed",
        "Paused": render.format_time(rollout.pause_time),
        "Continued": render.format_time(rollout.continue_time),
        "Next wave": render.format_time(rollout.next_wave_time),
    }


def print_waves(rollout: "Rollout") -> None:
    rest = "the rest" if len(rollout.waves) > 1 else "all hosts"
    rows = (
        (f"canary {number}" if wave.canary else rest, render.format_phase(wave.phase), wave.hosts, wave.ok, wave.failed)
        for number, wave in enumerate(rollout.waves, 1)
    )
    render.print_table(("WAVE", "PHASE", "HOSTS", "OK", "FAILED"), rows)
