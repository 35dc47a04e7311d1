"""Removes data that comes from the hosts from the status of a preview.

A preview is the check-mode run that approvers see before they approve a step. Only they may read its full output, but
anyone who may read Jobs can read its status.
"""

from troupe_core.api.states import Reason
from troupe_core.database.rows import JobView
from troupe_core.values.phrases import and_more

# The usual messages for these reasons quote a task's result or an error, so these texts replace them.
SAFE_MESSAGES = {
    Reason.TASK_FAILED: "a task failed",
    Reason.HOST_UNREACHABLE: "a host is unreachable",
    Reason.PLAYBOOK_ERROR: "the playbook failed",
    Reason.SYNTAX_ERROR: "Ansible cannot load the playbook, or a file that it includes",
}


def without_host_data(row: JobView) -> JobView:
    """Returns a preview's row without outputs or quoted errors. The row of any other Job is returned unchanged."""
    if row.mode != "preview" or not row.launch:
        return row
    message = row.message
    if cause := next((text for reason, text in SAFE_MESSAGES.items() if reason == row.reason), None):
        count = row.hosts_failed + row.hosts_unreachable
        where = f" ({and_more(row.failed_hosts[0], count)})" if row.failed_hosts else ""
        message = f"{cause}{where}; those who may approve can read why in the preview's output"
    return row.model_copy(update={"message": message, "outputs": []})
