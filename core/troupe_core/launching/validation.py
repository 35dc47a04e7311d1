"""Checks a Template's parameters, steps and webhooks, so that its author learns of a mistake before any launch."""

import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator

from troupe_core.api.states import Reason
from troupe_core.api.template import Step, Template, Webhook
from troupe_core.launching import nesting, parameters
from troupe_core.launching.nesting import StepTemplates
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_core.values.nesting import TOO_DEEP, is_too_deep
from troupe_core.values.pointers import is_pointer


@parameters.pattern_budget()
def check(template: Template, step_templates: StepTemplates) -> None:
    """Raises PermanentError for the Template's first problem, or NotUsableError if a step's Template is missing."""
    if problem := next(_find_all_problems(template, step_templates), None):
        raise PermanentError(Reason.INVALID_TEMPLATE, problem)


def host_parameters(workflow: Template, step_templates: list[Template]) -> list[str]:
    """Returns the workflow's parameters that choose a step's hosts, and without which it runs on all of them.

    A launcher may have no right to read the steps' Templates, so the workflow's status carries these names.
    """
    by_name = {one.name: one for one in step_templates}
    uses = ((name, use) for name in workflow.parameters for use in nesting.follow_parameter(workflow, name, by_name))
    return sorted({name for name, use in uses if use.declared and use.declared.narrows_hosts and not use.has_fallback})


def has_nested_approval(step_templates: list[Template]) -> bool:
    """Whether one of the Templates that a workflow runs has an approval, of its own or as a step."""
    return any(one.spec.approval or any(step.approval for step in one.spec.steps or []) for one in step_templates)


def _find_duplicates(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _find_all_problems(template: Template, step_templates: StepTemplates) -> Iterator[str]:
    """Yields the problems of the Template, and of those that it runs.

    The caller stops at the first, so each check may assume the earlier ones passed.
    """
    if template.spec.steps:
        yield from nesting.find_size_problems(template, step_templates)
    yield from _find_problems(template, step_templates, checked=set())
    if template.spec.steps:
        yield from nesting.find_expansion_problems(template, step_templates)


def _find_problems(template: Template, step_templates: StepTemplates, checked: set[str]) -> Iterator[str]:
    """`checked` collects the Templates that have been seen, so that one which many steps run is checked once."""
    checked.add(template.name)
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
        yield from _find_order_problems(template, spec.steps)
        yield from _find_step_problems(template, spec.steps, step_templates, checked)
        yield from _find_ignored_parameters(template, step_templates)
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


def _find_order_problems(template: Template, steps: list[Step]) -> Iterator[str]:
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
    approval_steps = {step.name for step in steps if step.approval}
    tests = [(step.name, edge.step, edge.output) for step in steps for edge in step.after or [] if edge.output]
    for name, earlier, output in tests:
        if earlier in approval_steps:
            yield f"the step '{name}' tests an output of '{earlier}', which is an approval and has none"
        if any(isinstance(value, dict | list) or value is None for value in output.values):
            yield f"the step '{name}' must list texts, numbers or booleans for the output {output.key!r:.80}"


def _find_step_problems(
    template: Template, steps: list[Step], step_templates: StepTemplates, checked: set[str]
) -> Iterator[str]:
    for step in steps:
        if not step.template_ref:
            if step.parameters:
                yield f"the step '{step.name}' is an approval, which takes no parameters"
            if step.refresh:
                yield f"the step '{step.name}' is an approval, which has nothing to refresh"
            continue
        runs = f"the step '{step.name}' runs the Template '{step.template_ref.name}'"
        if (other := step_templates.get(step.template_ref.name)) is None:
            raise NotUsableError(Reason.TEMPLATE_MISSING, f"{runs}, which does not exist")
        try:
            problems = [] if other.name in checked else _find_problems(other, step_templates, checked)
            yield from (f"{runs}, in which {problem}" for problem in problems)
        except NotUsableError as missing:
            raise NotUsableError(missing.reason, f"{runs}, in which {missing}") from None
        yield from (f"{runs}, {problem}" for problem in _find_step_parameter_problems(template, step, other))


def _find_ignored_parameters(template: Template, step_templates: StepTemplates) -> Iterator[str]:
    """Finds parameters that steps would ignore. A step could then run on too many hosts, or outside check mode."""
    used = {name for one in template.parameters.values() for name in one.depends_on}
    # A nested workflow has passed this check already, so it uses each parameter that it declares.
    used |= {name for other in map(step_templates.get, template.step_templates) if other for name in other.parameters}
    for name in template.parameters:
        if name not in used:
            yield f"no step's Template has the parameter '{name}'; declare it in one of them, or remove it"
        uses = list(nesting.follow_parameter(template, name, step_templates))
        if any(use.declared and use.declared.use == "check" for use in uses):
            for step in (use.step for use in uses if not use.declared):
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
