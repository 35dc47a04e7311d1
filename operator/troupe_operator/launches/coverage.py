"""Works out which approvals cover which steps.

A step's inputs are recorded once, just before the first approval that covers it is requested.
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
    by_name = {step.name: step for step in steps}
    behind: dict[str, frozenset[str]] = {}
    covered = {}
    for step, planned in zip(steps, plan.steps, strict=True):
        # The approval of a step that a resumed Launch takes over is not requested again.
        approvals = {step.name} if planned.approval and not step.resumed_from else set()
        for edge in step.after or []:
            follows_rejection = edge.when == "Failed" and not by_name[edge.step].template
            approvals |= behind[edge.step] - ({edge.step} if follows_rejection else set())
        behind[step.name] = frozenset(approvals)
        if not (step.template and approvals):
            continue
        after_refresh = {name for name in approvals if _is_known_at(by_name[name], step.refreshed_by, steps)}
        is_partial = planned.runs_chosen_code or not after_refresh
        covered[step.name] = Coverage(frozenset(after_refresh or approvals), is_partial)
    return covered


def _is_known_at(approval: StepStatus, refreshed_by: str | None, steps: list[StepStatus]) -> bool:
    """Whether the step with `refresh`, if there is one, has had its turn when that approval is requested."""
    if refreshed_by in (None, approval.name):
        return True
    earlier = (*ancestors_of(approval, steps), *(step for step in steps if step.resumed_from))
    return any(step.name == refreshed_by for step in earlier)
