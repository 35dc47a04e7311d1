"""When a schedule comes round."""

from datetime import datetime

import pytest

from troupe_core.api.cronjob import CronJobSpec
from troupe_operator.cronjobs.ticks import ticks_around


@pytest.mark.parametrize(
    ("schedule", "now", "latest", "following"),
    [
        ("30 2 * * *", "2026-03-29T00:59Z", "2026-03-28T01:30Z", "2026-03-29T01:00Z"),  # 2:30 is skipped: run at 3:00.
        ("30 2 * * *", "2026-03-29T01:00Z", "2026-03-29T01:00Z", "2026-03-30T00:30Z"),
        ("30 2 * * *", "2026-10-25T00:45Z", "2026-10-25T00:30Z", "2026-10-26T01:30Z"),  # 2:30 comes twice: run once.
        ("30 2 * * *", "2026-10-25T01:45Z", "2026-10-25T00:30Z", "2026-10-26T01:30Z"),
        ("@hourly", "2026-10-25T00:10Z", "2026-10-25T00:00Z", "2026-10-25T01:00Z"),
        ("@hourly", "2026-10-25T01:10Z", "2026-10-25T01:00Z", "2026-10-25T02:00Z"),
    ],
)
def test_daylight_saving(schedule, now, latest, following):
    spec = CronJobSpec(
        schedule=schedule, timeZone="Europe/Berlin", jobTemplate={"spec": {"playbook": {"inline": "[]"}}}
    )
    assert ticks_around(spec, datetime.fromisoformat(now)) == (
        datetime.fromisoformat(latest),
        datetime.fromisoformat(following),
    )
