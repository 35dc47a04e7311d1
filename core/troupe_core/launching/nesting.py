"""Reads a workflow together with the workflows that its steps run, and checks the limits that apply to the whole."""

import asyncio
import graphlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import NamedTuple

from troupe_core.api.launch import MAX_DECISIONS
from troupe_core.api.parameter import Parameter
from troupe_core.api.states import Reason
from troupe_core.api.template import MAX_DEPTH, MAX_TOTAL_STEPS, Approval, JobApproval, Template
from troupe_core.runtime.errors import PermanentError

MAX_STEP_NAME_CHARS = 253
TOO_MANY_STEPS = f"it has more than {MAX_TOTAL_STEPS} steps, counting approvals and the steps of nested workflows"
StepTemplates = Mapping[str, Template | None]
"""The Templates that a workflow's steps run at any depth, by name. The value is None for one that does not exist."""


class ExpandedStep(NamedTuple):
    """One entry that a Launch would have in its steps."""

    name: str
    approval: Approval | None
    path: tuple[str, ...]
    """The workflows to which the step belongs, outermost first."""


class ParameterUse(NamedTuple):
    """What becomes of a workflow's parameter in one step that runs a Job."""

    step: str
    declared: Parameter | None
    """The parameter in the step's Template, or None if the value does not get there."""
    has_fallback: bool
    """Whether a step or a default gives it a value when the launcher gives none."""


def nested_name(parent: str | None, name: str) -> str:
    return f"{parent}.{name}" if parent else name


def pause_step_name(step: str) -> str:
    """Returns the name of the approval step that continues this step's rollout."""
    return nested_name(step, "continue")


def pause_approval(template: Template) -> JobApproval | None:
    """Returns the approval that continues the Template's rollout after its canary waves, if it pauses there."""
    if not ((job := template.spec.job) and job.slices and job.slices.pause_after_first):
        return None
    return (template.spec.approval or JobApproval()).model_copy(update={"preview": False})


async def load_step_templates(
    template: Template, find: Callable[[str], Awaitable[Template | None]]
) -> dict[str, Template | None]:
    """Reads the Templates of the steps at every depth, each once. Raises PermanentError if there are too many."""
    found: dict[str, Template | None] = {}
    latest: list[Template | None] = [template]
    while names := [*dict.fromkeys(name for one in latest if one for name in one.step_templates if name not in found)]:
        if len(found) + len(names) > MAX_TOTAL_STEPS:
            raise PermanentError(Reason.INVALID_TEMPLATE, TOO_MANY_STEPS)
        latest = await asyncio.gather(*map(find, names))
        found.update(zip(names, latest, strict=True))
    return found


def _expand(
    template: Template, step_templates: StepTemplates, parent: str | None = None, path: tuple[str, ...] = ()
) -> Iterator[ExpandedStep]:
    """Yields the workflow's steps, each followed by those within it. A Template that is unusable adds none."""
    path = (*path, template.name)
    if template.spec.approval:
        yield ExpandedStep(nested_name(parent, template.name), template.spec.approval, path)
    for step in template.spec.steps or []:
        name = nested_name(parent, step.name)
        if not (step.template_ref and (other := step_templates.get(step.template_ref.name))) or other.spec_error:
            yield ExpandedStep(name, step.approval, path)
        elif other.spec.steps:
            yield ExpandedStep(name, None, path)
            yield from _expand(other, step_templates, name, path)
        else:
            yield ExpandedStep(name, other.spec.approval, path)
            if approval := pause_approval(other):
                yield ExpandedStep(pause_step_name(name), approval, path)


def find_size_problems(workflow: Template, step_templates: StepTemplates) -> Iterator[str]:
    """Finds a cycle of Templates, and too many steps or levels. It stops counting at the limit, so it is quick."""
    runs: dict[str, list[str]] = {}
    unseen = [workflow]
    while unseen:
        if (one := unseen.pop()).name not in runs:
            runs[one.name] = one.step_templates
            unseen += filter(None, map(step_templates.get, runs[one.name]))
    try:
        graphlib.TopologicalSorter(runs).prepare()
    except graphlib.CycleError as cycle:
        yield f"the Templates run each other in a cycle: {' -> '.join(reversed(cycle.args[1]))}"
    for count, step in enumerate(_expand(workflow, step_templates), 1):
        if len(step.path) > MAX_DEPTH:
            yield f"its workflows are nested more than {MAX_DEPTH} deep: {' -> '.join(step.path)}"
        if count > MAX_TOTAL_STEPS:
            yield TOO_MANY_STEPS


def find_expansion_problems(workflow: Template, step_templates: StepTemplates) -> Iterator[str]:
    """Checks the names and the approvals of all steps together. The workflow must have no size problem."""
    steps = list(_expand(workflow, step_templates))
    for name, count in Counter(step.name for step in steps).items():
        if count > 1:
            yield f"two steps would be named '{name}', since a step within another is named after both; rename one"
        if len(name) > MAX_STEP_NAME_CHARS:
            yield f"the name of the nested step '{name}' is longer than {MAX_STEP_NAME_CHARS} characters"
    if sum(step.approval.count for step in steps if step.approval) > MAX_DECISIONS:
        yield f"its steps need more than {MAX_DECISIONS} approvals in all"


def follow_parameter(workflow: Template, name: str, step_templates: StepTemplates) -> Iterator[ParameterUse]:
    """Yields what becomes of the workflow's parameter in each step that runs a Job, at any depth."""
    for step in workflow.spec.steps or []:
        if not (other := step.template_ref and step_templates.get(step.template_ref.name)):
            continue
        declared = other.parameters.get(name)
        has_fallback = (step.parameters or {}).get(name) is not None or bool(declared and declared.default is not None)
        if not (declared and other.spec.steps):
            yield ParameterUse(step.name, declared, has_fallback)
            continue
        for use in follow_parameter(other, name, step_templates):
            yield ParameterUse(nested_name(step.name, use.step), use.declared, has_fallback or use.has_fallback)
