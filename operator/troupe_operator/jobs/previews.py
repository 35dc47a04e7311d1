"""Keeps what is on the hosts out of a preview's status, which people who may not approve can read."""

from troupe_core.api.states import Reason
from troupe_core.database.rows import JobView
from troupe_core.values.wording import and_more

# The messages for these reasons quote a task's result, or an error that may contain one.
QUOTING = {
    Reason.TASK_FAILED: "a task failed",
    Reason.HOST_UNREACHABLE: "a host is unreachable",
    Reason.PLAYBOOK_ERROR: "the playbook failed",
    Reason.SYNTAX_ERROR: "Ansible cannot load the playbook, or a file that it includes",
}


def without_host_data(row: JobView) -> JobView:
    """Leaves the rows of other Jobs as they are."""
    if row.mode != "preview" or not row.launch:
        return row
    message = row.message
    if cause := next((text for reason, text in QUOTING.items() if reason == row.reason), None):
        count = row.hosts_failed + row.hosts_unreachable
        where = f" ({and_more(row.failed_hosts[0], count)})" if row.failed_hosts else ""
        message = f"{cause}{where}; those who may approve can read why in the preview's output"
    return row.model_copy(update={"message": message, "outputs": []})
