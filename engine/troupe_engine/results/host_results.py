"""Keeps one row for each host of a run, and sends the rows that have changed to the RTE, the service that runs Ansible.

Ansible's own recap is not enough: it comes only at the end, and it shows no failure for a host whose later plays never
ran.
"""

import dataclasses
from typing import Any

from troupe_core.api.states import Result
from troupe_engine.channel import Channel
from troupe_engine.protocol import HostUpdate, PlaybookUpdate, ResumePoint, TaskProgress

FAILURES = (Result.FAILED, Result.UNREACHABLE)
ROWS_PER_MESSAGE = 500


@dataclasses.dataclass
class TrackedHost:
    result: Result = Result.PENDING
    is_in_task: bool = False
    task: str | None = None
    message: str | None = None
    path: str | None = None
    """The file and line of the task that failed."""
    position: ResumePoint | None = None
    """Where the host is in a play that it has not finished."""
    resume_point: ResumePoint | None = None
    """In a retry or a rerun: where the host stopped in the earlier run, until this run has got there."""
    missed_a_play: bool = False
    """A play left the host out because it had failed before."""
    matched: bool = False
    """A play has really matched the host. Until then the row rests on a forecast."""


class HostResults:
    def __init__(self, channel: Channel, stats: Any) -> None:
        """`stats` is Ansible's `AggregateStats`, which has the counts of the recap."""
        self.rows: dict[str, TrackedHost] = {}
        self.progress: TaskProgress | None = None
        """How many hosts have ended the current task. It is sent along with the rows."""
        self._channel, self._stats = channel, stats
        self._changed: dict[str, None] = {}
        self._has_sent_all_hosts = False

    def edit(self, host: str) -> TrackedHost:
        """Returns the host's row, creating it if necessary, and marks it to be sent."""
        self._changed[host] = None
        return self.rows.get(host) or self.rows.setdefault(host, TrackedHost())

    def hosts_with(self, *results: Result) -> list[str]:
        return [host for host, row in self.rows.items() if row.result in results]

    def remove(self, host: str) -> None:
        del self.rows[host]
        self._changed.pop(host, None)
        self._channel.send(PlaybookUpdate(unmatched=host))

    def _to_update(self, host: str) -> HostUpdate:
        row, counts = self.rows[host], self._stats.summarize(host)
        counts["failed"] = counts.pop("failures")
        return HostUpdate(
            host=host,
            result=row.result,
            is_in_task=row.is_in_task,
            counts=counts,
            task=row.task,
            message=row.message,
            path=row.path,
            resume_point=row.resume_point or row.position,
        )

    def send(self, *, durably: bool = False) -> None:
        """With `durably`, this returns only when the rows are on the RTE's disk, where they survive a kill."""
        changed, self._changed = list(self._changed), {}
        for start in range(0, len(changed), ROWS_PER_MESSAGE):
            updates = [self._to_update(host) for host in changed[start : start + ROWS_PER_MESSAGE]]
            self._channel.send(PlaybookUpdate(hosts=updates, progress=self.progress))
        if not self._has_sent_all_hosts:
            # No host is reported as untouched until this message has arrived, so the first batch need not wait.
            self._channel.send(PlaybookUpdate(listed=True))
            self._has_sent_all_hosts = True
        elif durably:
            self._channel.wait_until_spooled()
