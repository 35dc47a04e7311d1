"""The earlier place of this function, until its callers import `troupe_core.database.recovery`."""

from troupe_core.database.recovery import merge_launch_progress

caught_up = merge_launch_progress
