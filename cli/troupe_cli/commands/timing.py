"""The flags that say when a Launch or a Job may start: `--at`, `--starting-deadline` and `--override-windows`."""

from typing import Any

import click

from troupe_cli.options import Command, Duration
from troupe_cli.terminal import print_stderr

AT_HELP = 'Start at this time, as in "2027-03-06 22:00". It is local time, unless Europe/Berlin or +01:00 follows it.'
DEADLINE_HELP = "With --at: fail if it has not started this long after that time, as in 30m."
OVERRIDE_HELP = "Start although a maintenance window would hold it. This needs the right to override."


def timing_flags(command: Command) -> Command:
    at = click.option("--at", metavar="TIME", help=AT_HELP)
    deadline = click.option("--starting-deadline", type=Duration(), help=DEADLINE_HELP)
    return at(deadline(click.option("--override-windows", is_flag=True, help=OVERRIDE_HELP)(command)))


def timing_spec(flags: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of the spec that the timing flags set, and says on stderr how `--at` was understood."""
    from troupe_core.client.start_times import check_start_time, parse_start_time, split_zone
    from troupe_core.values.local_time import format_local_time

    spec: dict[str, Any] = {"overrideWindows": True} if flags["override_windows"] else {}
    if (deadline := flags["starting_deadline"]) is not None:
        if flags["at"] is None or not deadline:
            raise click.UsageError("--starting-deadline needs --at, and must be at least 1s")
        spec["startingDeadlineSeconds"] = int(deadline)
    if flags["at"] is None:
        return spec
    check_start_time(start_at := parse_start_time(flags["at"]))
    clock, zone = split_zone(flags["at"])
    given = f"{clock} {zone}, which is " if zone else ""
    print_stderr(f"the start time is {given}{format_local_time(start_at)} in this machine's time zone")
    return spec | {"startAt": f"{start_at:%Y-%m-%dT%H:%M:%SZ}"}
