"""Adds the lines that the output of `troupe logs --host` and `--failed` needs in order to make sense.

Those filters drop Ansible's `TASK [name]` headings, which belong to no host. Some stdout callbacks also print nothing
for a result, so that a filtered log would be empty.
"""

from collections.abc import Iterator

from troupe_core.protocol.log_pages import HostRow, LoggedEvent
from troupe_core.protocol.task_results import format_result, is_result


def is_silent_failure(event: LoggedEvent) -> bool:
    """Whether Ansible printed nothing for this failure. The caller must then load the hosts' rows for its message."""
    return event["failed"] and is_result(event) and not event["stdout"].strip()


class FilteredLogAnnotator:
    """Inserts task headings and missing result lines into the filtered events of one Job."""

    def __init__(self, *, one_host: bool) -> None:
        # The caller fills in each host's result row, which has the message of the host's last failure.
        self.host_rows: dict[str | None, HostRow] = {}
        self._one_host = one_host
        self._last_heading: object = None
        self._follows_loop_item = False

    def annotate(self, events: list[LoggedEvent]) -> Iterator[LoggedEvent]:
        """Yields the events together with the added lines. Call it for each page of events, in order."""
        for event in events:
            # Ansible prints nothing for the result of a whole loop, since the items have had their own lines.
            if is_result(event) and not event["stdout"].strip() and not self._follows_loop_item:
                event = event | {"stdout": self._format_result_line(event)}
            heading = event["slice"], event["attempt"], event["task"]
            if event["task"] and event["stdout"] and heading != self._last_heading:
                self._last_heading = heading
                yield event | {"stdout": f"TASK [{event['task']}]\n"}
            yield event
            self._follows_loop_item = event["kind"].startswith("runner_item")
            if self._one_host and is_result(event):  # The next task needs a heading even if it has the same name.
                self._last_heading = None

    def _format_result_line(self, event: LoggedEvent) -> str:
        row = self.host_rows.get(event["host"]) if event["failed"] else None
        # The row's task may have a role's name in front, and its message is right only for that task.
        message = row["message"] if row and (row["task"] or "").endswith(event["task"] or "") else None
        return format_result(event) + (f": {message}\n" if message else "\n")
