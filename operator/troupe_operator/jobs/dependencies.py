"""Implements `spec.dependsOn`: makes a Job wait for other Jobs, and passes their outputs to it as variables."""

import json
import re
from dataclasses import dataclass
from typing import Any

from troupe_core import MASK
from troupe_core.api.job import Job
from troupe_core.api.states import Phase, Reason
from troupe_core.database import jobs
from troupe_core.protocol.inputs import Inputs
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_core.security.encryption import RunCipher
from troupe_operator.control.context import Component
from troupe_operator.control.workqueue import Waiters
from troupe_operator.jobs import outputs


def _dependency_keys(job: Job) -> list[str]:
    return [f"{job.namespace}/{other.name}" for other in job.spec.depends_on or []]


def _dependency_error(message: str) -> PermanentError:
    return PermanentError(Reason.DEPENDENCY_FAILED, message)


@dataclass
class Dependencies(Component):
    """Looks up the Jobs that a Job depends on, and registers it to be woken when they end."""

    waiters: Waiters

    def is_awaited(self, job: Job) -> bool:
        """Whether an unfinished Job may still need this one's result."""
        store = self.stores[Job]
        return not store.is_listed or any(job.key in _dependency_keys(other) for other in store.cached.values())

    async def collect_outputs(self, job: Job) -> Inputs:
        """Returns the outputs of all the Job's dependencies, of which later ones override earlier ones.

        Raises NotUsableError while one is unfinished, and PermanentError if one did not succeed or they form a cycle.
        """
        values: dict[str, Any] = {}
        masks: list[str] = []
        awaited = []
        for key in _dependency_keys(job):
            self.waiters.add(key, job.key)
            other = await self.stores[Job].get(key)
            if other is None or not other.is_final:
                awaited.append(f"'{key.partition('/')[2]}'" + ("" if other else " (which does not exist)"))
                continue
            self.waiters.discard(key, job.key)
            other_values, other_masks = await self._read_outputs(other)
            values, masks = values | other_values, masks + other_masks
        if awaited and (cycle := self._find_cycle(job)):
            raise PermanentError(Reason.DEPENDENCY_CYCLE, f"dependsOn forms a cycle: {' -> '.join(cycle)}")
        if awaited:
            raise NotUsableError(Reason.WAITING_FOR_JOB, f"waiting for the Job {', '.join(awaited)} to succeed")
        if earlier := job.spec.inherits_from:
            if (kept := await jobs.load_inherited_outputs(self.db, self.cipher, job.namespace, earlier.uid)) is None:
                raise _dependency_error(f"the outputs that the Job '{earlier.name}' got are not kept")
            values, masks = values | kept.inherited_values(), masks + (kept.inherited.masks if kept.inherited else [])
        return outputs.as_inputs(values, masks)

    async def _read_outputs(self, job: Job) -> tuple[dict[str, Any], list[str]]:
        """Returns a finished Job's exact outputs, and the strings in them that must be masked."""
        if job.status.phase != Phase.SUCCEEDED:
            raise _dependency_error(f"it depends on the Job '{job.name}', which ended {job.status.phase}")
        if "outputs" in (job.status.truncated or []):
            raise _dependency_error(f"the outputs of the Job '{job.name}' are too large to pass on")
        if (in_status := job.status.outputs) is None:
            return {}, []
        row = await jobs.load_view(self.db, job.uid)
        if row and row.outputs and row.phase == Phase.SUCCEEDED:
            if found := outputs.merge_exact(row.outputs, RunCipher(self.cipher.key_for(job.namespace))):
                return found.values, found.masks
        elif not re.search(rf"{re.escape(MASK)}|\d", json.dumps(in_status)):
            # The database has lost the outputs, so only the copy in status is left. That copy is exact only if it has
            # no mask and no digit, because JSON may have changed numbers, dates and numeric keys.
            return in_status, []
        cause = "are no longer kept as they were, and its status may show them masked or rounded; run it again"
        raise _dependency_error(f"the outputs of the Job '{job.name}' {cause}")

    def _find_cycle(self, job: Job) -> list[str]:
        """Returns the names on the shortest chain of `dependsOn` from the Job back to itself, or an empty list."""
        reached_from: dict[str, str] = {}
        frontier, cached = [job.key], self.stores[Job].cached
        for key in frontier:
            for dependency in _dependency_keys(cached[key]) if key in cached else []:
                if dependency not in reached_from:
                    reached_from[dependency] = key
                    frontier.append(dependency)
        if job.key not in reached_from:
            return []
        chain = [job.key, reached_from[job.key]]
        while chain[-1] != job.key:
            chain.append(reached_from[chain[-1]])
        return [key.partition("/")[2] for key in reversed(chain)]
