"""Checks a Template's parameters, steps and webhooks, so that its author learns of a mistake before any launch."""

import graphlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from troupe_core.api.launch import MAX_DECISIONS
from troupe_core.api.states import Reason
from troupe_core.api.template import Parameter, Step, Template, Webhook
from troupe_core.launching import parameters
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_core.values.nesting import TOO_DEEP, is_too_deep
from troupe_core.values.pointers import is_pointer

TYPES_BY_USE: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("hosts", "limit", "inventory", "tags", "skipTags"), ("string", "list")),
    **dict.fromkeys(("check", "diff"), ("boolean",)),
    "verbosity": ("integer",),
    "ref": ("string",),
}
RESOURCE_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")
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
    for one in declared:
        for found in (_find_parameter_problems(one), _find_use_problems(one, template), _find_default_problems(one)):
            yield from (f"the parameter '{one.name}' {problem}" for problem in found)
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
    for name, one in template.parameters.items():
        if one.is_required and name not in pointers:
            yield f"gives no value to the parameter '{name}', which has no default"


def _find_parameter_problems(one: Parameter) -> Iterator[str]:
    if one.name.lower().startswith("troupe_"):
        yield "has a name that is reserved for Troupe's own variables"
    if one.choices and one.choices_from:
        yield "has both choices and choicesFrom"
    if one.type == "secret" and (one.default is not None or one.choices or one.choices_from):
        yield "is a secret, so it takes no default and no choices, which would be stored unencrypted"
    if one.type == "boolean" and (one.choices or one.choices_from or parameters.describe_bounds(one)):
        yield "is a boolean, which takes no choices, min or max"
    if one.min is not None and one.max is not None and one.min > one.max:
        yield "has a min above its max"
    if one.pattern_message and not one.pattern:
        yield "has a patternMessage but no pattern"
    if one.pattern:
        if one.type in (*parameters.NUMBERS, "boolean"):
            yield "takes no pattern, since it is not text"
        try:
            parameters.compile_pattern(one.pattern)
        except ValueError as error:
            yield f"has a pattern that RE2 does not take: {error}"
    kind = parameters.item_type(one)
    if wrong := [choice for choice in one.choices or [] if not parameters.has_type(kind, choice)]:
        expected = parameters.TYPE_DESCRIPTIONS[kind]
        yield f"has the choice {wrong[0]!r:.80}, which is not {expected}; YAML may need quotes round it"


def _find_default_problems(one: Parameter) -> Iterator[str]:
    if one.default is not None and (problem := parameters.find_problem(one, one.default, one.choices)):
        yield f"has a default that is not allowed: it {problem}"


def _find_use_problems(one: Parameter, template: Template) -> Iterator[str]:
    """Checks what a parameter sets (its `as`), and that it gives the launcher no way to run code of their own."""
    job, approval = template.spec.job, template.spec.approval
    is_bounded = one.choices or one.choices_from or one.pattern
    if one.offers_hosts and not (job and one.type in TYPES_BY_USE["hosts"]):
        yield "offers hosts, which needs a Template with a job, and the type string or list"
    if one.offers_hosts and template.inventory_parameter and not template.offers_inventory_hosts:
        yield "offers the hosts of a chosen Inventory, so the job may have no other, and only names and globs as limit"
    is_text_variable = one.use == "var" and one.type in ("string", "text", "list")
    if one.name.startswith("ansible_") and is_text_variable and not is_bounded:
        yield "configures Ansible itself and could make it run any command, so it needs choices or a pattern"
    if one.use == "var":
        return
    if not job:
        yield f"has as: {one.use}, which belongs in the Template of a step; a workflow only passes values on"
    elif one.type not in TYPES_BY_USE[one.use]:
        yield f"has as: {one.use}, which needs the type {' or '.join(TYPES_BY_USE[one.use])}"
    elif one.use == "limit" and job.host_pattern:
        yield "has as: limit, which would replace the job's hostPattern; put that pattern in the job's limit"
    elif one.use == "inventory" and not one.choices:
        yield "lets the launcher choose the hosts and their credentials, so it needs choices"
    elif one.use == "inventory" and not all(map(RESOURCE_NAME.fullmatch, one.choices or [])):
        yield "has as: inventory, so each of its choices must be the name of an Inventory"
    elif one.use == "ref" and not (job.project_ref or (job.source and job.source.git)):
        yield "has as: ref, which needs a git source"
    elif one.use == "ref" and not is_bounded:
        yield "lets the launcher choose the code, so it needs choices or a pattern"
    elif one.use == "ref" and approval and approval.preview:
        yield "lets the launcher choose the code, which a preview would run before anyone has approved it"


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
            if one.type == "secret":
                yield f"{whose} is a secret, so a step cannot set it"
            if problem := parameters.find_problem(one, fixed[name], one.choices):
                yield f"{whose} {problem}"
        elif name in offered:
            if offered[name].type != one.type:
                yield f"{whose} has the type {one.type}, and not {offered[name].type} as here"
        elif one.is_required:
            yield f"{whose} gets no value; give one in the step, or declare it here"
