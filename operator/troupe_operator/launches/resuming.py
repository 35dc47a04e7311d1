"""`spec.resumes`: what a Launch takes over from an earlier one."""

from troupe_core.api.launch import SKIPPED, Launch, StepStatus
from troupe_core.api.states import Phase, Reason
from troupe_core.launching.parameters import Values
from troupe_core.launching.plan import Draft
from troupe_core.runtime.errors import HopelessError


def refused(name: str, why: str) -> HopelessError:
    return HopelessError(Reason.NOT_RESUMABLE, f"cannot resume the Launch '{name}': {why}")


def check(earlier: Launch, launch: Launch) -> None:
    if earlier.spec.template_ref != launch.spec.template_ref:
        raise refused(earlier.name, f"it ran the Template '{earlier.spec.template_ref.name}'")
    if not earlier.is_final:
        raise refused(earlier.name, "it has not ended")
    if earlier.status.phase == Phase.SUCCEEDED:
        raise refused(earlier.name, "it has succeeded")
    if not earlier.steps:
        raise refused(earlier.name, "it never began")


def same_values(earlier: Launch, given: Values, secrets: Values) -> Values:
    """The earlier values stand, even where a default has changed since. Secrets are given anew."""
    before = earlier.status.parameters or {}
    if changed := [name for name in given if name not in secrets and given[name] != before.get(name)]:
        raise refused(earlier.name, f"it had another value for the parameter {changed[0][:63]!r}")
    return before | secrets


def take_over(earlier: Launch, draft: Draft) -> None:
    """A step keeps its result, but for gates, failures, and what answers a step that is still to run."""
    before = {step.name: step for step in earlier.steps}
    commits = {step.repository: step.revision for step in earlier.steps if step.repository and step.revision}
    undecided: set[str] = set()
    rescuers: set[str] = set()
    for place, (step, planned) in enumerate(zip(draft.steps, draft.planned, strict=True)):
        old = before.get(step.name) if step.name in before and before[step.name].template == step.template else None
        conditions = {edge.when for edge in step.after or [] if edge.step in undecided}
        if old and old.phase != SKIPPED and _answers_failure(step, before, undecided, rescuers):
            rescuers.add(step.name)
        if old and old.phase == SKIPPED:
            stands = old.reason == Reason.SKIPPED and not old.message and not conditions
        else:
            is_done = old and (old.has_succeeded or (old.phase == "Failed" and old.uid and planned.continue_on_failure))
            stands = bool(is_done) and step.name not in rescuers and not conditions & {"Changed", "Always"}
        if not stands:
            undecided.add(step.name)
        if old and stands and step.template and old.phase != SKIPPED:
            update = {"after": step.after, "resumed_from": old.resumed_from or earlier.name}
            draft.steps[place], draft.specs[place] = old.model_copy(update=update), None
        elif step.repository:
            step.revision = step.revision or commits.get(step.repository)


def _answers_failure(step: StepStatus, before: dict[str, StepStatus], undecided: set[str], rescuers: set[str]) -> bool:
    failed = {name for name in undecided & before.keys() if before[name].has_failed}
    return any(edge.step in rescuers or (edge.when == "Failed" and edge.step in failed) for edge in step.after or [])
