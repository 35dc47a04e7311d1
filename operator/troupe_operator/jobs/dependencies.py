"""`spec.dependsOn`."""

import json
import re
from typing import Any

from troupe_core import MASK
from troupe_core.kube.client import Body, is_final
from troupe_core.ledger import jobs
from troupe_core.protocol.inputs import Inputs
from troupe_core.runtime.errors import ReasonedError
from troupe_core.security.sealing import RunSeal
from troupe_operator.context import Operator
from troupe_operator.control.store import NotUsableError, key_of
from troupe_operator.jobs import outputs


class HopelessError(ReasonedError):
    """The Job can never run."""


def _keys(job: Body) -> list[str]:
    return [f"{job['metadata']['namespace']}/{other['name']}" for other in job["spec"].get("dependsOn", [])]


async def inherited(op: Operator, job: Body) -> Inputs:
    """The outputs of all its dependencies, later ones winning, once they have all succeeded."""
    values: dict[str, Any] = {}
    masks: list[str] = []
    awaited = []
    for key in _keys(job):
        name = key.partition("/")[2]
        op.waiters[key].add(key_of(job))
        other = await op.jobs.get(key)
        if other is None or not is_final(other):
            awaited.append(f"'{name}'" + ("" if other else " (which does not exist)"))
            continue
        op.waiters[key].discard(key_of(job))
        status = other["status"]
        if status["phase"] != "Succeeded":
            raise HopelessError("DependencyFailed", f"it depends on the Job '{name}', which ended {status['phase']}")
        if "outputs" in status.get("truncated", []):
            raise HopelessError("DependencyFailed", f"the outputs of the Job '{name}' are too large to pass on")
        if "outputs" in status:
            its_values, its_masks = await _outputs_of(op, other)
            values, masks = values | its_values, masks + its_masks
    if awaited and (cycle := _cycle(op, job)):
        raise HopelessError("DependencyCycle", f"dependsOn forms a cycle: {' -> '.join(cycle)}")
    if awaited:
        raise NotUsableError("WaitingForJob", f"waiting for the Job {', '.join(awaited)} to succeed")
    if earlier := job["spec"].get("inheritsFrom"):
        if (kept := await jobs.inherited_by(op.db, op.seal, job["metadata"]["namespace"], earlier["uid"])) is None:
            raise HopelessError("DependencyFailed", f"the outputs that the Job '{earlier['name']}' got are not kept")
        values, masks = values | kept.inherited_values(), masks + (kept.inherited.masks if kept.inherited else [])
    return outputs.as_inputs(values, masks)


async def _outputs_of(op: Operator, job: Body) -> tuple[dict[str, Any], list[str]]:
    metadata, shown = job["metadata"], job["status"]["outputs"]
    row = await jobs.view(op.db, metadata["uid"])
    if row and row.outputs and row.phase == "Succeeded":
        if found := outputs.exact(row, RunSeal(op.seal.key_for(metadata["namespace"]))):
            return found
    elif not re.search(rf"{re.escape(MASK)}|\d", json.dumps(shown)):
        # The database has lost them. Status has masks, and has numbers, dates and keys as JSON has made them.
        return shown, []
    cause = "are no longer kept as they were, and its status may show them masked or rounded; run it again"
    raise HopelessError("DependencyFailed", f"the outputs of the Job '{metadata['name']}' {cause}")


def _cycle(op: Operator, job: Body) -> list[str]:
    """The shortest way from the Job back to itself. The last Job of a cycle to be seen finds it."""
    start = key_of(job)
    reached_from: dict[str, str] = {}
    frontier = [start]
    for key in frontier:
        for following in _keys(op.jobs.held[key]) if key in op.jobs.held else []:
            if following not in reached_from:
                reached_from[following] = key
                frontier.append(following)
    if start not in reached_from:
        return []
    way = [start, reached_from[start]]
    while way[-1] != start:
        way.append(reached_from[way[-1]])
    return [key.partition("/")[2] for key in reversed(way)]


def is_awaited(op: Operator, job: Body) -> bool:
    """Whether an unfinished Job may still need this one's result."""
    return not op.has_listed_jobs or any(key_of(job) in _keys(other) for other in op.jobs.held.values())
