"""Works out which approvals cover which steps.

A step's inputs are recorded once, just before the first approval that covers it is requested. Take this workflow:

    first approval -> push -> sync (with refresh) -> second approval -> deploy

The first approval covers all of `push`. It covers `sync` only in part, because its commit does not exist yet.
`deploy` runs that same commit, so its record waits for the second approval, which can cover all of it.
"""

from typing import NamedTuple

from troupe_core.api.launch import StepStatus
from troupe_core.launching.plan import Plan, ancestors_of


class Coverage(NamedTuple):
    approvals: frozenset[str]
    """The steps whose approval needs this step's inputs to be recorded first."""
    is_partial: bool
    """Its source may not be read that early, so only its ConfigMaps and Secrets are recorded."""


def coverage_of(plan: Plan, steps: list[StepStatus]) -> dict[str, Coverage]:
    """By step, for those that run a Job behind an approval."""
    gates = {step.name for step in steps if not step.template}
    # For each step, the approvals that lie on some way to it, and those that lie on every way.
    on_some_way: dict[str, set[str]] = {}
    on_every_way: dict[str, set[str]] = {}
    covered = {}
    for step, planned in zip(steps, plan.steps if plan.records_inputs else (), strict=False):
        # The approval of a step that a resumed Launch takes over is not requested again.
        own = {step.name} if planned.approval and not step.resumed_from else set()
        edges = step.after or []
        rejected = {edge.step for edge in edges if edge.when == "Failed"} & gates
        certain = [on_every_way[edge.step] - rejected for edge in edges] or [set()]
        approvals = on_some_way[step.name] = own.union(*(on_some_way[edge.step] - rejected for edge in edges))
        on_every_way[step.name] = own | (set.intersection(*certain) if planned.join == "Any" else set.union(*certain))
        if not (step.template and approvals):
            continue
        informed = {name for name in approvals if _knows_commit_of(step, name, steps)}
        is_known = informed == approvals or bool(informed & on_every_way[step.name])
        covered[step.name] = Coverage(
            frozenset(informed if is_known else approvals), is_partial=planned.runs_chosen_code or not is_known
        )
    return covered


def _knows_commit_of(step: StepStatus, approval: str, steps: list[StepStatus]) -> bool:
    """Whether the step with `refresh` that finds its commit, if there is one, comes before that approval."""
    if step.refreshed_by in (None, approval):
        return True
    asking = next(one for one in steps if one.name == approval)
    earlier = (*ancestors_of(asking, steps), *(one for one in steps if one.resumed_from))
    return any(one.name == step.refreshed_by for one in earlier)
