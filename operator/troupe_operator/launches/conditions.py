"""Evaluates the conditions in a step's `after`: how an earlier step has ended, and what its outputs are."""

import json
from typing import Any

from troupe_core.api.launch_steps import SKIPPED, StepStatus
from troupe_core.api.states import Reason
from troupe_core.api.template import After
from troupe_core.launching.parameters import parse_value
from troupe_core.launching.step_graph import steps_within
from troupe_core.values.phrases import some_of
from troupe_operator.launches.approvals import NOT_APPROVED_REASONS

# These reasons stop a step before its first task, or at the start of a later slice or attempt.
HELD_BACK_REASONS = (
    *NOT_APPROVED_REASONS,
    *(Reason.PREVIEW_FAILED, Reason.PREVIEW_OUTDATED, Reason.HOST_NOT_MATCHED, Reason.START_TIME_MISSED),
)
VERBS = {"Succeeded": "succeeds", "Failed": "fails", "Changed": "changes a host", "Always": "runs"}


def list_met_conditions(step: StepStatus, steps: list[StepStatus]) -> set[str]:
    """Returns the values of `when` that this finished step meets.

    A skipped step meets none. Neither does one that an approval or a check stopped before it touched a host, since it
    has left nothing to roll back. Results that a nested workflow keeps from a resumed Launch do not change that, or its
    rollback would run the very commit that has just been rejected.
    """
    parts = step, *steps_within(step, steps)
    own_parts = (one for one in parts if one is step or not one.resumed_from)
    has_touched_hosts = any(one.hosts and one.hosts.total > (one.hosts.untouched or 0) for one in own_parts)
    was_held_back = not step.is_approval and step.reason in HELD_BACK_REASONS and not has_touched_hosts
    if step.phase == SKIPPED or was_held_back:
        return set()
    if step.has_failed:
        return {"Always", "Failed"}
    has_changed = any(one.changed_before or (one.hosts and one.hosts.changed) for one in parts)
    return {"Always", "Succeeded", "Changed"} if has_changed else {"Always", "Succeeded"}


def output_equals(output: Any, wanted: Any) -> bool:
    """Whether an output has a value that a condition lists, allowing for the ways in which Ansible changes types.

    Before ansible-core 2.19 a template gives a number as text. And `set_stats` adds up the values of all hosts, which
    turns booleans into the number of hosts that said true.
    """
    if isinstance(wanted, str):
        return output == wanted or (type(output) in (int, float) and str(output) == wanted)
    if isinstance(output, str):
        output = parse_value("boolean" if isinstance(wanted, bool) else "number", output)
    if isinstance(wanted, bool):
        return isinstance(output, int) and bool(output) == wanted
    return type(output) in (int, float) and output == wanted


def explain_skip(unmet: list[After], join: str) -> str:
    """Returns the message for a step that is skipped because these conditions are not met."""

    def describe(edge: After) -> str:
        values = [json.dumps(value, ensure_ascii=False) for value in edge.output.values] if edge.output else []
        wanted = values[0] if len(values) == 1 else f"one of {some_of(values)}"
        return f"'{edge.step}' {VERBS[edge.when]}" + (f" with {edge.output.key} set to {wanted}" if edge.output else "")

    return f"it runs only if {(' or ' if join == 'Any' else ' and ').join(map(describe, unmet))}"
