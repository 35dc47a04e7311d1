"""The Templates that the viewer may launch, and the form of one."""

import asyncio
import json
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from troupe_core.api.common import Model, ShortName
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body
from troupe_core.api.template import MAX_PARAMETERS, Parameter, Template
from troupe_core.client import launching
from troupe_core.kube.client import ApiError
from troupe_core.launching import mistakes, parameters
from troupe_core.runtime.errors import DeclinedError
from troupe_web.rows import Row, naming, picked, row_of
from troupe_web.screens.launches import may_launch, resuming_launch
from troupe_web.screens.listing import ListQuery, Search, by_name, page_of
from troupe_web.viewer import ForbiddenError
from troupe_web.visit import Visit

Entered = str | bool | list[str]
"""A number is text here, since a browser would round a large one."""
Suffix = Annotated[str, Field(pattern="^[0-9a-f]{6}$")]
NAMED_SECONDS = 5


class Earlier(Model):
    earlier: ShortName | None = None
    how: Literal["again", "resume"] = "again"


class Opened(Earlier):
    unanswered: Suffix | None = None
    """The suffix with which the form was last sent, if no reply came."""


class Filled(Earlier):
    values: Annotated[dict[str, Entered], Field(max_length=MAX_PARAMETERS)]


class Sent(Filled):
    suffix: Suffix
    """The form keeps it until it gets a reply, so that sending it twice makes one Launch."""
    failed_hosts_only: bool = False


@dataclass(frozen=True)
class Form:
    """A Template's parameters, as they apply to a first Launch or to one that repeats or resumes an earlier one."""

    declared: dict[str, Parameter]
    earlier: Launch | None = None
    values: parameters.Values = field(default_factory=dict)
    """Those of the earlier Launch."""
    locked: parameters.Values = field(default_factory=dict)
    """Those that a resume cannot change."""


async def _offered(visit: Visit, namespace: str) -> list[Row]:
    viewer = visit.viewer.within(namespace)
    if not await viewer.may("create", Launch.plural):
        return []
    if viewer.is_guest or await viewer.may("list", Template.plural):
        rows = await visit.rows_in(Template, namespace)
    else:
        named = await visit.remembered(NAMED_SECONDS, ("named", namespace), lambda: launching.named_in_roles(viewer))
        rows = [*map(row_of, named)]
    if await may_launch(viewer, ""):
        return rows
    allowed = await asyncio.gather(*(may_launch(viewer, row.shown["name"]) for row in rows))
    return [row for row, is_allowed in zip(rows, allowed, strict=True) if is_allowed]


async def overview(visit: Visit) -> object:
    asked = visit.query(ListQuery)
    offered = [row for namespace in await visit.chosen_namespaces() for row in await _offered(visit, namespace)]
    return page_of(by_name(Search(asked.search).among(offered)), asked.page, len(offered))


def _as_entered(value: Any) -> Any:
    return json.dumps(value) if type(value) in (int, float) else value


def _field(template: Template, parameter: Parameter, *, is_locked: bool) -> Body:
    choices = launching.choices_of(template, parameter)
    return picked(parameter.wire(), "name", "title", "description", "type", "patternMessage") | {
        "default": _as_entered(parameter.default),
        "choices": choices and [*map(_as_entered, choices)],
        "isRequired": parameter.is_required,
        "isLocked": is_locked,
        "choosesHosts": parameter.name in template.host_parameters,
        "bounds": parameters.bounds(parameter),
    }


async def _form_of(visit: Visit, template: Template, asked: Earlier) -> Form:
    declared, resume = template.parameters, asked.how == "resume"
    if not asked.earlier:
        return Form(declared)
    earlier = await visit.viewer.get(Launch, asked.earlier)
    if earlier.spec.template_ref.name != template.name:
        raise DeclinedError(f"the Launch '{earlier.name}' is of another Template")
    if resume and (why := launching.why_not_resumable(earlier)):
        raise DeclinedError(f"the Launch '{earlier.name}' {why}")
    values, required = launching.earlier_values(template, earlier, resume=resume)
    locked: parameters.Values = {}
    if resume and (removed := sorted(values.keys() - declared.keys())):
        why = f"the Template no longer has its parameter '{removed[0]}'; use Launch again"
        raise DeclinedError(f"the Launch '{earlier.name}' cannot be resumed, because {why}")
    if resume and template.is_launchable:  # Otherwise its choices may be unknown, or its patterns invalid.
        locked, required = await asyncio.to_thread(launching.carried_over, template, earlier, resume=True)
    # A resumed Launch runs with the earlier values, even where a default has changed since.
    for name in declared.keys() & (locked.keys() | required):
        declared[name] = declared[name].model_copy(update={"default": locked.get(name), "optional": False})
    return Form(declared, earlier, values, locked)


async def _sent_before(visit: Visit, template: Template, suffix: str) -> Launch | None:
    found = await visit.viewer.kube.find(Launch, template.namespace, launching.launch_name(template, suffix))
    return found if found and found.spec.by == await visit.viewer.me() else None


async def form(visit: Visit) -> object:
    template, asked = await visit.current(Template), visit.query(Opened)
    shown = row_of(template).shown | {"message": template.state[1], "steps": template.body["spec"].get("steps", [])}
    if template.spec_error:
        return shown | {"fields": [], "canLaunch": False, "earlierValues": {}, "removed": []}
    found = await _form_of(visit, template, asked)
    made = await _sent_before(visit, template, asked.unanswered) if asked.unanswered else None
    resumed = found.earlier if asked.how == "resume" else None
    if resumed and not made and (newer := await resuming_launch(visit, resumed)):
        raise DeclinedError(f"the Launch '{resumed.name}' has been resumed already, as {newer}")
    return shown | {
        "approval": template.body["spec"].get("approval"),
        "fields": [_field(template, one, is_locked=name in found.locked) for name, one in found.declared.items()],
        "earlierValues": {name: _as_entered(value) for name, value in found.values.items() if name in found.declared},
        "removed": sorted(found.values.keys() - found.declared.keys()),
        "hasFailedHosts": bool(resumed and any(step.has_failed and step.hosts for step in resumed.steps)),
        "alreadyMade": made and naming(made),
        "isLaunchable": template.is_launchable,
        "canLaunch": await may_launch(visit.viewer, template.name),
    }


def _typed(template: Template, entered: dict[str, Entered]) -> parameters.Values:
    parameters.check_names(template.parameters, entered)
    return {name: parameters.fitted(template.parameters[name].type, value) for name, value in entered.items()}


@parameters.pattern_budget()
def _faults(template: Template, found: Form, values: parameters.Values) -> dict[str, str]:
    """Defaults are checked but never sent, because a step's output may replace a default and never a given value."""
    faults = {}
    for name, parameter in found.declared.items():
        if (value := values.get(name, parameter.default)) is None:
            if parameter.is_required:
                faults[name] = "It is required."
        elif fault := parameters.fault(parameter, value, launching.choices_of(template, parameter)):
            faults[name] = mistakes.as_sentence(fault)
    return faults


async def _launchable(visit: Visit) -> Template:
    """The admission policy lets the console launch any."""
    if not await may_launch(visit.viewer, visit.name):
        raise ForbiddenError(f"you may not launch the Template {visit.name}")
    if not (template := await visit.current(Template)).is_launchable:
        raise DeclinedError(f"the Template '{template.name}' cannot be launched: {template.state[1]}")
    return template


async def check(visit: Visit) -> object:
    filled, template = await visit.body(Filled), await _launchable(visit)
    found = await _form_of(visit, template, filled)
    return {"faults": await asyncio.to_thread(_faults, template, found, _typed(template, filled.values))}


def _same_as_sent(made: Launch, template: Template, sent: Sent) -> Launch:
    """Secrets are not compared: they are encrypted, and a reload empties their fields."""
    secrets = {name for name, one in template.parameters.items() if one.type == "secret"}
    before, now = made.spec.parameters or {}, _typed(template, sent.values)
    is_limited = bool(made.spec.resumes and made.spec.resumes.failed_hosts_only)
    if is_limited != sent.failed_hosts_only or any(
        before.get(one) != now.get(one) for one in {*before, *now} - secrets
    ):
        raise DeclinedError(f"this form was sent already, with other values, and made the Launch {made.name}")
    return made


async def launch(visit: Visit) -> object:
    viewer, sent, template = visit.viewer, await visit.body(Sent), await _launchable(visit)
    if made := await _sent_before(visit, template, sent.suffix):
        return {"launch": naming(_same_as_sent(made, template, sent))}
    found, values = await _form_of(visit, template, sent), _typed(template, sent.values)
    if faults := await asyncio.to_thread(_faults, template, found, values):
        return {"faults": faults}
    spec: Body = {}
    if earlier := found.earlier:
        spec["ttlSecondsAfterFinished"] = earlier.spec.ttl_seconds_after_finished
        if sent.how == "resume":
            spec["resumes"] = {"name": earlier.name} | ({"failedHostsOnly": True} if sent.failed_hosts_only else {})
    body = await launching.new_launch(viewer, template, values, launching.launch_name(template, sent.suffix), **spec)
    try:
        made = Launch(await viewer.create(body))
    except ApiError as error:
        if error.status != 409 or not (made := await _sent_before(visit, template, sent.suffix)):
            raise
        _same_as_sent(made, template, sent)
    await visit.note("made", made)
    return {"launch": naming(made)}
