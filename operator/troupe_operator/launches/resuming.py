"""`spec.resumes`: what a Launch takes over from an earlier one."""

from troupe_core.api.launch import Launch, StepStatus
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
    """Every step keeps its result, but for gates, failures, and what ran only because of a failure."""
    before = {step.name: step for step in earlier.steps}
    commits = {step.repository: step.revision for step in earlier.steps if step.repository and step.revision}
    tolerated = {one.name for one in draft.planned if one.continue_on_failure}
    failed = {step.name for step in earlier.steps if step.has_failed and not (step.name in tolerated and step.uid)}
    handlers: set[str] = set()
    for place, step in enumerate(draft.steps):
        old = before.get(step.name, StepStatus(name=step.name))
        if old.phase != "Skipped" and any(
            edge.step in handlers or (edge.step in failed and edge.when in ("Failed", "Always"))
            for edge in step.after or []
        ):
            handlers.add(step.name)
        is_done = old.has_succeeded or (old.has_failed and step.name not in failed)
        if is_done and step.template and old.template == step.template and step.name not in handlers:
            update = {"after": step.after, "resumed_from": old.resumed_from or earlier.name}
            draft.steps[place], draft.specs[place] = old.model_copy(update=update), None
        elif step.repository:
            step.revision = step.revision or commits.get(step.repository)
