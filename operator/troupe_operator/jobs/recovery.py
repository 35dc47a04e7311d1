"""The earlier place of these functions, until their callers import `troupe_core.database.recovery`."""

from troupe_core.database.recovery import reconcile_with_status, recover_host_results

recover_results = recover_host_results
__all__ = ["reconcile_with_status", "recover_results"]
