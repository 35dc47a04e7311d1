"""Works out which approvals cover which steps.

A step's inputs are recorded once, just before the first approval that covers it is requested. Take this workflow:

    first approval -> push -> sync (with refresh) -> second approval -> deploy

The first approval covers all of `push`. It covers `sync` only in part, because its commit does not exist yet.
`deploy` runs that same commit, so its record waits for the second approval, which can cover all of it.
"""

from typing import NamedTuple

from troupe_core.api.launch import StepStatus
from troupe_core.launching.plan import Plan
from troupe_core.launching.step_graph import ancestors_of, parents_of


class Coverage(NamedTuple):
    """How one step is covered by approvals."""

    approvals: frozenset[str]
    """The steps that may request their approval only after this step's inputs are recorded."""
    is_partial: bool
    """Whether only ConfigMaps and Secrets are recorded, because the step's commit is unknown or must not run yet."""


def compute_coverage(plan: Plan, steps: list[StepStatus]) -> dict[str, Coverage]:
    """Returns the coverage of each step that runs a Job and needs an approval, by the step's name."""
    approval_steps = {step.name for step in steps if step.is_approval}
    # For each step, these hold the approvals on at least one path that leads to it, and those on every path.
    on_some_path: dict[str, set[str]] = {}
    on_every_path: dict[str, set[str]] = {}
    # For a nested workflow, `on_some_path` also gains the approvals within it, while its own steps start from this.
    before_workflow: dict[str | None, set[str]] = {None: set()}
    covered = {}
    for step, planned in zip(steps, plan.steps if plan.records_inputs else (), strict=False):
        # A step whose result is kept from a resumed Launch is not approved again.
        own = {step.name} if planned.approval and not (step.resumed_from or step.pause_of) else set()
        edges = step.after or []
        # A step that follows an approval step's failure runs because that approval was refused, so it is not covered by
        # it.
        rejected = {edge.step for edge in edges if edge.when == "Failed"} & approval_steps
        certain = [on_every_path[edge.step] - rejected for edge in edges] or [
            on_every_path.get(step.parent or "", set())
        ]
        approvals = own.union(before_workflow[step.parent], *(on_some_path[edge.step] - rejected for edge in edges))
        on_some_path[step.name] = before_workflow[step.name] = approvals
        for parent in parents_of(step, steps):
            on_some_path[parent.name] = on_some_path[parent.name] | approvals
        on_every_path[step.name] = own | (set.intersection(*certain) if planned.join == "Any" else set.union(*certain))
        if not (step.template and approvals):
            continue
        after_refresh = {name for name in approvals if _knows_commit_of(step, name, steps)}
        is_known = after_refresh == approvals or bool(after_refresh & on_every_path[step.name])
        covered[step.name] = Coverage(
            frozenset(after_refresh if is_known else approvals), is_partial=planned.runs_chosen_code or not is_known
        )
    return covered


def _knows_commit_of(step: StepStatus, approval: str, steps: list[StepStatus]) -> bool:
    """Whether the step's commits are known when that approval is requested: no `refresh` that finds one comes later."""
    if not (finders := {one.refreshed_by for one in step.checkouts} - {None, approval}):
        return True
    approval_step = next(one for one in steps if one.name == approval)
    kept = (one for one in steps if one.resumed_from)
    earlier = (*ancestors_of(approval_step, steps), *parents_of(approval_step, steps), *kept)
    return finders <= {one.name for one in earlier}
