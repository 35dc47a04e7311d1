"""Checks a Template's parameters, steps and webhooks, so that its author learns of a mistake before any launch."""

import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from troupe_core.api.launch import MAX_DECISIONS
from troupe_core.api.states import Reason
from troupe_core.api.template import Step, Template, Webhook
from troupe_core.launching import parameters
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_core.values.nesting import TOO_DEEP, is_too_deep
from troupe_core.values.pointers import is_pointer

StepTemplates = Mapping[str, Template | None]
"""The Templates that a workflow's steps run, by name. The value is None for one that does not exist."""


@parameters.pattern_budget()
def check(template: Template, step_templates: StepTemplates) -> None:
    """Raises PermanentError for the Template's first problem, or NotUsableError if a step's Template is missing."""
    if problem := next(_find_problems(template, step_templates), None):
        raise PermanentError(Reason.INVALID_TEMPLATE, problem)


def host_parameters(workflow: Template, step_templates: list[Template]) -> list[str]:
    """Returns the workflow's parameters that choose a step's hosts, and without which it runs on all of them.

    A launcher may have no right to read the steps' Templates, so the workflow's status carries these names.
    """
    declared = {one.name: one.parameters for one in step_templates}
    found = {
        name
        for step in (workflow.spec.steps or [] if step_templates else [])
        if step.template_ref
        for name, one in declared[step.template_ref.name].items()
        if one.narrows_hosts and one.default is None and (step.parameters or {}).get(name) is None
    }
    return sorted(name for name in found if name in workflow.parameters)


def _find_duplicates(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _find_problems(template: Template, step_templates: StepTemplates) -> Iterator[str]:
    """Yields the Template's problems.

    The caller stops at the first, so each check may assume the earlier ones passed.
    """
    if template.spec_error:
        yield template.spec_error
    spec = template.spec
    declared = spec.parameters or []
    yield from (f"two parameters are named '{name}'" for name in _find_duplicates(one.name for one in declared))
    for use in _find_duplicates(one.use for one in declared if one.use != "var"):
        yield f"two parameters have as: {use}"
    yield from parameters.find_declaration_problems(template)
    if spec.job and is_too_deep([spec.job.vars, spec.job.parameters]):
        yield f"its variables are {TOO_DEEP}"
    if spec.approval and spec.approval.preview and not spec.job:
        yield "a preview needs a job; give the Templates of the steps their own approval"
    if spec.steps:
        yield from _find_workflow_problems(template, spec.steps, step_templates)
    hooks = spec.webhooks or []
    yield from (f"two webhooks are named '{name}'" for name in _find_duplicates(hook.name for hook in hooks))
    for hook in hooks:
        yield from (f"the webhook '{hook.name}' {problem}" for problem in _find_webhook_problems(hook, template))


def _find_webhook_problems(hook: Webhook, template: Template) -> Iterator[str]:
    match, pointers = hook.match or {}, hook.parameters or {}
    for text in (*(key for key in match if key != "event"), *pointers.values()):
        if not is_pointer(text):
            yield f"has {text!r:.80}, which is no JSON Pointer, such as /repository/name"
    if "event" in match and hook.type == "Token":
        yield "matches `event`, but a Token sender has no event types; match a JSON Pointer into the body"
    for key, values in match.items():
        if not values or any(isinstance(value, dict | list) or value is None for value in values):
            yield f"must list texts, numbers or booleans for {key!r:.80}"
    yield from (f"sets '{name[:63]}', and there is no such parameter" for name in pointers.keys() - template.parameters)
    for name in (declared := template.parameters):
        if name not in pointers and parameters.is_always_required(declared, name):
            yield f"gives no value to the parameter '{name}', which has no default"


def _find_workflow_problems(template: Template, steps: list[Step], step_templates: StepTemplates) -> Iterator[str]:
    names = [step.name for step in steps]
    yield from (f"two steps are named '{name}'" for name in _find_duplicates(names))
    if template.spec.approval and template.name in names:
        yield f"a step is named '{template.name}', which is the name of the Template's own approval"
    for step in steps:
        unknown = (edge.step for edge in step.after or [] if edge.step not in names)
        yield from (f"the step '{step.name}' comes after '{name}', and there is no such step" for name in unknown)
    try:
        graphlib.TopologicalSorter({step.name: [edge.step for edge in step.after or []] for step in steps}).prepare()
    except graphlib.CycleError as cycle:
        yield f"the steps form a cycle: {' -> '.join(cycle.args[1])}"
    approvals = [template.spec.approval, *(step.approval for step in steps)]
    checked: set[str] = set()
    for step in steps:
        if not step.template_ref:
            if step.parameters:
                yield f"the step '{step.name}' is an approval, which takes no parameters"
            if step.refresh:
                yield f"the step '{step.name}' is an approval, which has nothing to refresh"
            continue
        runs = f"the step '{step.name}' runs the Template '{step.template_ref.name}'"
        if (other := step_templates[step.template_ref.name]) is None:
            raise NotUsableError(Reason.TEMPLATE_MISSING, f"{runs}, which does not exist")
        if "steps" in other.body["spec"]:
            yield f"{runs}, which has steps of its own"
        if not other.spec_error and other.spec.exclusive:
            yield f"{runs}, which is exclusive, and a step would not wait its turn; give its job `locks` instead"
        if other.name not in checked:
            yield from (f"{runs}, in which {problem}" for problem in _find_problems(other, {}))
            checked.add(other.name)
        yield from (f"{runs}, {problem}" for problem in _find_step_parameter_problems(template, step, other))
        approvals.append(other.spec.approval)
    yield from _find_ignored_parameters(template, steps, step_templates)
    if sum(approval.count for approval in approvals if approval) > MAX_DECISIONS:
        yield f"its steps need more than {MAX_DECISIONS} approvals in all"


def _find_ignored_parameters(template: Template, steps: list[Step], step_templates: StepTemplates) -> Iterator[str]:
    """Finds parameters that steps would ignore. A step could then run on too many hosts, or outside check mode."""
    declared_by_step = {
        one.name: other.parameters
        for one in steps
        if one.template_ref and (other := step_templates[one.template_ref.name])
    }
    for name in template.parameters:
        uses = {declared[name].use for declared in declared_by_step.values() if name in declared}
        if not uses:
            yield f"no step's Template has the parameter '{name}'"
        for step, declared in declared_by_step.items():
            if "check" in uses and name not in declared:
                yield f"the parameter '{name}' asks for check mode, and the step '{step}' would ignore it"


def _find_step_parameter_problems(template: Template, step: Step, other: Template) -> Iterator[str]:
    """Checks that each parameter of a step's Template gets a valid value, from the step or from the workflow."""
    fixed, offered, wanted = step.parameters or {}, template.parameters, other.parameters
    yield from (f"which has no parameter '{name[:63]}'" for name in fixed if name not in wanted)
    for name, one in wanted.items():
        whose = f"whose parameter '{name}'"
        if fixed.get(name) is not None:
            if one.is_encrypted:
                yield f"{whose} is a {one.type}, so a step cannot set it"
            if problem := parameters.find_problem(one, fixed[name], one.listed_choices):
                yield f"{whose} {problem}"
        elif name in offered:
            if offered[name].type != one.type:
                yield f"{whose} has the type {one.type}, and not {offered[name].type} as here"
        elif parameters.is_always_required(wanted, name):
            yield f"{whose} gets no value; give one in the step, or declare it here"
    for name, problem in parameters.find_combination_problems(wanted, fixed, offered):
        yield f"whose parameter '{name}' {problem}"
