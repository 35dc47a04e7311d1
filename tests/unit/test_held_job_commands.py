"""Tests how the command and the console show a Job that a window or its start time holds, and the flags for both."""

from datetime import datetime

import yaml

from tests.support.commands import phase, rows, run
from tests.support.screens import add_job, ask
from troupe_core.values.local_time import format_local_time
from troupe_web.screens import jobs

LATER = "2199-03-06T21:00:00Z"
LOCAL = format_local_time(datetime.fromisoformat(LATER))
HELD = {"reason": "OutsideWindow", "message": "held", "hold": {"window": "freeze", "type": "Deny", "until": LATER}}


def test_get_and_the_console_name_the_window_and_the_time(cluster):
    add_job(cluster, "patch", "Pending", HELD, startAt=LATER)
    assert rows(run(cluster, "get").stdout)[1][-1] == f"held until {LOCAL} by the MaintenanceWindow 'freeze'"
    fields = {row[0]: row[-1] for row in rows(run(cluster, "get", "patch").stdout)}
    assert (fields["Held until:"], fields["Start at:"]) == (LOCAL, LOCAL)
    shown = ask(cluster, jobs.get_job, "patch")
    assert (shown["state"], shown["hold"], shown["startAt"]) == ("Held", HELD["hold"], LATER)


def test_a_followed_job_says_once_what_holds_it(cluster):
    held = {"status": {"phase": "Pending"} | HELD}
    cluster.updates = [held, held, {"status": phase("Succeeded")}]
    result = run(cluster, "adhoc", "localhost", "-m", "ping")
    assert result.stderr.count(": held; Ctrl-C stops following\n") == 1


def test_the_timing_flags_reach_the_job(cluster):
    flags = "--at", "2199-03-06 22:00 +01:00", "--starting-deadline", "1h", "--override-windows"
    spec = yaml.safe_load(run(cluster, "adhoc", "localhost", "-m", "ping", "--dry-run", *flags).stdout)["spec"]
    assert (spec["startAt"], spec["startingDeadlineSeconds"], spec["overrideWindows"]) == (LATER, 3600, True)
