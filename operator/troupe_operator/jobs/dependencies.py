"""`spec.dependsOn`."""

import json
import re
from dataclasses import dataclass
from typing import Any

from troupe_core import MASK
from troupe_core.api.job import Job
from troupe_core.api.states import Phase, Reason
from troupe_core.database import jobs
from troupe_core.database.connection import Database
from troupe_core.protocol.inputs import Inputs
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_core.security.encryption import Cipher, RunCipher
from troupe_operator.control.store import Store
from troupe_operator.control.workqueue import Waiters
from troupe_operator.jobs import outputs


def _keys(job: Job) -> list[str]:
    return [f"{job.namespace}/{other.name}" for other in job.spec.depends_on or []]


def _failed(message: str) -> PermanentError:
    return PermanentError(Reason.DEPENDENCY_FAILED, message)


@dataclass(frozen=True)
class Dependencies:
    db: Database
    cipher: Cipher
    store: Store[Job]
    waiters: Waiters

    def is_awaited(self, job: Job) -> bool:
        """Whether an unfinished Job may still need this one's result."""
        return not self.store.is_listed or any(job.key in _keys(other) for other in self.store.held.values())

    async def inherited(self, job: Job) -> Inputs:
        """The outputs of all its dependencies, later ones winning, once they have all succeeded."""
        values: dict[str, Any] = {}
        masks: list[str] = []
        awaited = []
        for key in _keys(job):
            self.waiters.add(key, job.key)
            other = await self.store.get(key)
            if other is None or not other.is_final:
                awaited.append(f"'{key.partition('/')[2]}'" + ("" if other else " (which does not exist)"))
                continue
            self.waiters.discard(key, job.key)
            its_values, its_masks = await self._outputs_of(other)
            values, masks = values | its_values, masks + its_masks
        if awaited and (cycle := self._cycle(job)):
            raise PermanentError(Reason.DEPENDENCY_CYCLE, f"dependsOn forms a cycle: {' -> '.join(cycle)}")
        if awaited:
            raise NotUsableError(Reason.WAITING_FOR_JOB, f"waiting for the Job {', '.join(awaited)} to succeed")
        if earlier := job.spec.inherits_from:
            if (kept := await jobs.inherited_by(self.db, self.cipher, job.namespace, earlier.uid)) is None:
                raise _failed(f"the outputs that the Job '{earlier.name}' got are not kept")
            values, masks = values | kept.inherited_values(), masks + (kept.inherited.masks if kept.inherited else [])
        return outputs.as_inputs(values, masks)

    async def _outputs_of(self, job: Job) -> tuple[dict[str, Any], list[str]]:
        if job.status.phase != Phase.SUCCEEDED:
            raise _failed(f"it depends on the Job '{job.name}', which ended {job.status.phase}")
        if "outputs" in (job.status.truncated or []):
            raise _failed(f"the outputs of the Job '{job.name}' are too large to pass on")
        if (shown := job.status.outputs) is None:
            return {}, []
        row = await jobs.view(self.db, job.uid)
        if row and row.outputs and row.phase == Phase.SUCCEEDED:
            if found := outputs.exact(row.outputs, RunCipher(self.cipher.key_for(job.namespace))):
                return found.values, found.masks
        elif not re.search(rf"{re.escape(MASK)}|\d", json.dumps(shown)):
            # The database has lost them. Status has masks, and has numbers, dates and keys as JSON has made them.
            return shown, []
        cause = "are no longer kept as they were, and its status may show them masked or rounded; run it again"
        raise _failed(f"the outputs of the Job '{job.name}' {cause}")

    def _cycle(self, job: Job) -> list[str]:
        """The shortest way from the Job back to itself. The last Job of a cycle to be seen finds it."""
        reached_from: dict[str, str] = {}
        frontier = [job.key]
        for key in frontier:
            for following in _keys(self.store.held[key]) if key in self.store.held else []:
                if following not in reached_from:
                    reached_from[following] = key
                    frontier.append(following)
        if job.key not in reached_from:
            return []
        way = [job.key, reached_from[job.key]]
        while way[-1] != job.key:
            way.append(reached_from[way[-1]])
        return [key.partition("/")[2] for key in reversed(way)]
