"""How far the playbook is with each host of this run. The recap cannot tell: it shows no failure for a host whose
later plays never ran.
"""

import dataclasses
from collections.abc import Iterable
from typing import Any

from troupe_core.api.states import Result
from troupe_rte.engine.channel import Channel
from troupe_rte.engine.protocol import HostNote, Note, Place, Position

FAILED = (Result.FAILED, Result.UNREACHABLE)
ROWS_IN_A_NOTE = 500


@dataclasses.dataclass
class Row:
    result: Result = Result.PENDING
    busy: bool = False
    task: str | None = None
    message: str | None = None
    path: str | None = None
    place: Place | None = None
    """Where it stands in a play that it has not finished."""
    owed: Place | None = None
    """Where it stopped in an earlier run, until this one gets there."""
    missed_a_play: bool = False
    matched: bool = False


class Roster:
    def __init__(self, channel: Channel, stats: Any) -> None:
        self.rows: dict[str, Row] = {}
        self._channel, self._stats = channel, stats
        self._changed: dict[str, None] = {}
        self._is_listed = False
        self.position: Position | None = None
        """It goes along with the rows."""

    def edit(self, host: str) -> Row:
        self._changed[host] = None
        return self.rows.get(host) or self.rows.setdefault(host, Row())

    def having(self, *results: Result) -> list[str]:
        return [host for host, row in self.rows.items() if row.result in results]

    def drop(self, hosts: Iterable[str]) -> None:
        for host in list(hosts):
            del self.rows[host]
            self._changed.pop(host, None)
            self._channel.send(Note(unmatched=host))

    def _note(self, host: str) -> HostNote:
        row, counts = self.rows[host], self._stats.summarize(host)
        counts["failed"] = counts.pop("failures")
        return HostNote(
            host=host,
            result=row.result,
            busy=row.busy,
            counts=counts,
            task=row.task,
            message=row.message,
            path=row.path,
            place=row.owed or row.place,
        )

    def send(self, *, durably: bool = False) -> None:
        """With `durably`, it returns only when a kill of the RTE can no longer lose the news."""
        changed, self._changed = list(self._changed), {}
        for start in range(0, len(changed), ROWS_IN_A_NOTE):
            self._channel.send(
                Note(
                    hosts=[self._note(host) for host in changed[start : start + ROWS_IN_A_NOTE]], position=self.position
                )
            )
        if not self._is_listed:
            # Until this arrives no host counts as untouched, so there is no need to wait.
            self._channel.send(Note(listed=True))
            self._is_listed = True
        elif durably:
            self._channel.settle()
