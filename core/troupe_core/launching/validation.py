"""Finds what is wrong with a Template, before anyone launches it."""

import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from troupe_core.api.launch import MAX_DECISIONS
from troupe_core.api.states import Reason
from troupe_core.api.template import Parameter, Step, Template, Webhook
from troupe_core.launching import parameters
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_core.values.nesting import TOO_DEEP, is_too_deep
from troupe_core.values.pointers import is_pointer

TYPES_FOR = {"hosts": ("string", "list"), "tags": ("string", "list"), "check": ("boolean",), "ref": ("string",)}
Others = Mapping[str, Template | None]
"""The Templates that steps name."""


@parameters.pattern_budget()
def check(template: Template, others: Others) -> None:
    if problem := next(_problems(template, others), None):
        raise PermanentError(Reason.INVALID_TEMPLATE, problem)


def host_parameters(workflow: Template, of_steps: list[Template]) -> list[str]:
    """A launcher may have no right to read the steps' Templates, so the workflow's status carries these names."""
    declared = {one.name: one.parameters for one in of_steps}
    found = {
        name
        for step in (workflow.spec.steps or [] if of_steps else [])
        if step.template_ref
        for name, one in declared[step.template_ref.name].items()
        if one.use == "hosts" and one.default is None and (step.parameters or {}).get(name) is None
    }
    return sorted(name for name in found if name in workflow.parameters)


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _problems(template: Template, others: Others) -> Iterator[str]:
    """Only the first counts, so each check may rely on those before it."""
    if template.spec_error:
        yield template.spec_error
    spec = template.spec
    declared = spec.parameters or []
    yield from (f"two parameters are named '{name}'" for name in _repeated(one.name for one in declared))
    yield from (f"two parameters have as: {use}" for use in _repeated(one.use for one in declared if one.use != "var"))
    for one in declared:
        yield from (f"the parameter '{one.name}' {problem}" for problem in _of_parameter(one))
        yield from (f"the parameter '{one.name}' {problem}" for problem in _of_use(one, template))
    if spec.job and is_too_deep([spec.job.vars, spec.job.parameters]):
        yield f"its variables are {TOO_DEEP}"
    if spec.approval and spec.approval.preview and not spec.job:
        yield "a preview needs a job; give the Templates of the steps their own approval"
    if spec.steps:
        yield from _of_steps(template, spec.steps, others)
    hooks = spec.webhooks or []
    yield from (f"two webhooks are named '{name}'" for name in _repeated(hook.name for hook in hooks))
    for hook in hooks:
        yield from (f"the webhook '{hook.name}' {problem}" for problem in _of_webhook(hook, template))


def _of_webhook(hook: Webhook, template: Template) -> Iterator[str]:
    match, taken = hook.match or {}, hook.parameters or {}
    for text in (*(key for key in match if key != "event"), *taken.values()):
        if not is_pointer(text):
            yield f"has {text!r:.80}, which is no JSON Pointer, such as /repository/name"
    if "event" in match and hook.type == "Token":
        yield "matches an event, which a Token sender has none of; match a pointer into its body"
    for key, values in match.items():
        if not values or any(isinstance(value, dict | list) or value is None for value in values):
            yield f"must list texts, numbers or booleans for {key!r:.80}"
    yield from (f"sets '{name[:63]}', and there is no such parameter" for name in taken.keys() - template.parameters)
    for name, one in template.parameters.items():
        if one.is_required and name not in taken:
            yield f"gives no value to the parameter '{name}', which has no default"


def _of_parameter(one: Parameter) -> Iterator[str]:
    if one.name.lower().startswith("troupe_"):
        yield "has a name that is kept for Troupe's own variables"
    if one.choices and one.choices_from:
        yield "has both choices and choicesFrom"
    if one.type == "secret" and (one.default is not None or one.choices or one.choices_from):
        yield "is a secret, so it takes no default and no choices, which would stand in clear"
    if one.type == "boolean" and (one.choices or one.choices_from or parameters.bounds(one)):
        yield "is a boolean, which takes no choices, min or max"
    if one.min is not None and one.max is not None and one.min > one.max:
        yield "has a min above its max"
    if one.pattern_message and not one.pattern:
        yield "has a patternMessage but no pattern"
    if one.pattern:
        if one.type in (*parameters.NUMBERS, "boolean"):
            yield "takes no pattern, since it is no text"
        try:
            parameters.compiled(one.pattern)
        except ValueError as error:
            yield f"has a pattern that RE2 does not take: {error}"
    kind = parameters.item_type(one)
    if wrong := [choice for choice in one.choices or [] if not parameters.has_type(kind, choice)]:
        yield f"has the choice {wrong[0]!r:.80}, which is not {parameters.KINDS[kind]}; YAML may need quotes round it"
    if one.default is not None and (fault := parameters.fault(one, one.default, one.choices)):
        yield f"has a default that is not allowed: it {fault}"


def _of_use(one: Parameter, template: Template) -> Iterator[str]:
    job, approval = template.spec.job, template.spec.approval
    is_bounded = one.choices or one.choices_from or one.pattern
    if one.choices_from and one.choices_from.hosts and not (job and one.type in TYPES_FOR["hosts"]):
        yield "offers hosts, which needs a Template with a job, and the type string or list"
    if (
        one.name.startswith("ansible_")
        and one.use == "var"
        and one.type in ("string", "text", "list")
        and not is_bounded
    ):
        yield "steers Ansible itself, which can run any command, so it needs choices or a pattern"
    if one.use == "var":
        return
    if not job:
        yield f"has as: {one.use}, which belongs in the Template of a step; here it is only handed on"
    elif one.type not in TYPES_FOR[one.use]:
        yield f"has as: {one.use}, which needs the type {' or '.join(TYPES_FOR[one.use])}"
    elif one.use == "ref" and not (job.source and job.source.git):
        yield "has as: ref, which needs a git source"
    elif one.use == "ref" and not is_bounded:
        yield "lets the launcher choose the code, so it needs choices or a pattern"
    elif one.use == "ref" and approval and approval.preview:
        yield "lets the launcher choose the code, which a preview would run before anyone has approved it"


def _of_steps(template: Template, steps: list[Step], others: Others) -> Iterator[str]:
    names = [step.name for step in steps]
    yield from (f"two steps are named '{name}'" for name in _repeated(names))
    if template.spec.approval and template.name in names:
        yield f"a step is named '{template.name}', which is the name of the Template's own approval"
    for step in steps:
        unknown = (edge.step for edge in step.after or [] if edge.step not in names)
        yield from (f"the step '{step.name}' comes after '{name}', and there is no such step" for name in unknown)
    try:
        graphlib.TopologicalSorter({step.name: [edge.step for edge in step.after or []] for step in steps}).prepare()
    except graphlib.CycleError as cycle:
        yield f"the steps form a cycle: {' -> '.join(cycle.args[1])}"
    gates = [template.spec.approval, *(step.approval for step in steps)]
    sound: set[str] = set()
    for step in steps:
        if not step.template_ref:
            yield from [f"the step '{step.name}' is a gate, which takes no parameters"] if step.parameters else []
            yield from [f"the step '{step.name}' is an approval, which has nothing to refresh"] if step.refresh else []
            continue
        runs = f"the step '{step.name}' runs the Template '{step.template_ref.name}'"
        if (other := others[step.template_ref.name]) is None:
            raise NotUsableError(Reason.TEMPLATE_MISSING, f"{runs}, which does not exist")
        if "steps" in other.body["spec"]:
            yield f"{runs}, which has steps of its own"
        if not other.spec_error and other.spec.exclusive:
            yield f"{runs}, which is exclusive, and a step would not wait its turn; give its job `locks` instead"
        if other.name not in sound:
            yield from (f"{runs}, in which {problem}" for problem in _problems(other, {}))
            sound.add(other.name)
        yield from (f"{runs}, {problem}" for problem in _of_handing_on(template, step, other))
        gates.append(other.spec.approval)
    yield from _of_uptake(template, steps, others)
    if sum(gate.count for gate in gates if gate) > MAX_DECISIONS:
        yield f"its gates need more than {MAX_DECISIONS} approvals in all"


def _of_uptake(template: Template, steps: list[Step], others: Others) -> Iterator[str]:
    """A value that is dropped would let a step run on more hosts than were asked for, or for real."""
    taking = {
        one.name: other.parameters for one in steps if one.template_ref and (other := others[one.template_ref.name])
    }
    for name in template.parameters:
        uses = {declared[name].use for declared in taking.values() if name in declared}
        if not uses:
            yield f"no step's Template has the parameter '{name}'"
        if "check" in uses:
            ignoring = (step for step, declared in taking.items() if name not in declared)
            yield from (
                f"the parameter '{name}' asks for check mode, and the step '{step}' would ignore it"
                for step in ignoring
            )


def _of_handing_on(template: Template, step: Step, other: Template) -> Iterator[str]:
    fixed, offered, wanted = step.parameters or {}, template.parameters, other.parameters
    yield from (f"which has no parameter '{name[:63]}'" for name in fixed if name not in wanted)
    for name, one in wanted.items():
        whose = f"whose parameter '{name}'"
        if fixed.get(name) is not None:
            if one.type == "secret":
                yield f"{whose} is a secret, and cannot stand in a step"
            if fault := parameters.fault(one, fixed[name], one.choices):
                yield f"{whose} {fault}"
        elif name in offered:
            if offered[name].type != one.type:
                yield f"{whose} has the type {one.type}, and not {offered[name].type} as here"
        elif one.is_required:
            yield f"{whose} gets no value; give one in the step, or declare it here"
