"""The Templates that the viewer may launch, and the form of one."""

import asyncio
import json
from typing import Annotated, Any, Literal

from pydantic import Field

from troupe_core.api.common import Model, ShortName
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body
from troupe_core.api.template import MAX_PARAMETERS, Parameter, Template
from troupe_core.client import launching
from troupe_core.kube.client import ApiError
from troupe_core.launching import parameters
from troupe_core.runtime.errors import DeclinedError
from troupe_web.rows import Row, naming, picked, row_of
from troupe_web.screens.launches import may_launch
from troupe_web.screens.listing import ListQuery, Search, by_name, page_of
from troupe_web.viewer import ForbiddenError
from troupe_web.visit import Visit

Entered = str | bool | list[str]
"""A number is text here, since a browser would round a large one."""
NAMED_SECONDS = 5


class Earlier(Model):
    earlier: ShortName | None = None
    how: Literal["again", "resume"] = "again"


class Filled(Earlier):
    values: Annotated[dict[str, Entered], Field(max_length=MAX_PARAMETERS)]


class Sent(Filled):
    suffix: Annotated[str, Field(pattern="^[0-9a-f]{6}$")]
    """The form draws it once, so that sending it twice makes one Launch."""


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


def _field(template: Template, parameter: Parameter, default: Any) -> Body:
    choices = launching.choices_of(template, parameter)
    return picked(parameter.wire(), "name", "title", "description", "type", "as") | {
        "default": _as_entered(default),
        "choices": choices and [*map(_as_entered, choices)],
        "isRequired": parameter.is_required,
        "bounds": parameters.bounds(parameter),
        "pattern": parameter.pattern,
    }


async def _earlier(visit: Visit, template: Template, asked: Earlier) -> Launch | None:
    if not asked.earlier:
        return None
    earlier = await visit.viewer.get(Launch, asked.earlier)
    if earlier.spec.template_ref.name != template.name:
        raise DeclinedError(f"the Launch '{earlier.name}' is of another Template")
    if asked.how == "resume" and (why := launching.why_not_resumable(earlier)):
        raise DeclinedError(f"the Launch '{earlier.name}' {why}")
    return earlier


async def form(visit: Visit) -> object:
    template, asked = await visit.current(Template), visit.query(Earlier)
    shown = row_of(template).shown | {"message": template.state[1], "steps": template.body["spec"].get("steps", [])}
    if template.spec_error:
        return shown | {"fields": [], "canLaunch": False}
    kept: parameters.Values = {}
    to_ask: set[str] = set()
    if earlier := await _earlier(visit, template, asked):
        kept, to_ask = launching.carried_over(template, earlier, resume=asked.how == "resume")
    # A resumed Launch runs with the earlier values, even where a default has changed since.
    defaults = (earlier.status.parameters or {}) if earlier and asked.how == "resume" else {}
    fields = [_field(template, one, defaults.get(name, one.default)) for name, one in template.parameters.items()]
    return shown | {
        "approval": template.body["spec"].get("approval"),
        "fields": [field | {"isRequired": field["isRequired"] or field["name"] in to_ask} for field in fields],
        "earlierValues": {name: _as_entered(value) for name, value in kept.items() if name in template.parameters},
        "isLaunchable": template.is_launchable,
        "canLaunch": await may_launch(visit.viewer, template.name),
    }


@parameters.pattern_budget()
def _judged(template: Template, entered: dict[str, Entered]) -> tuple[parameters.Values, dict[str, str]]:
    """The entered values in their types, and what is wrong with each.

    Defaults are checked and not returned, because a step's output may replace a default but never a given value.
    """
    parameters.check_names(template.parameters, entered)
    values = {name: parameters.fitted(template.parameters[name].type, value) for name, value in entered.items()}
    faults = {}
    for name, parameter in template.parameters.items():
        if (value := values.get(name, parameter.default)) is None:
            if parameter.is_required:
                faults[name] = "It is required."
        elif fault := parameters.fault(parameter, value, launching.choices_of(template, parameter)):
            faults[name] = f"It {fault}."
    return values, faults


async def _launchable(visit: Visit) -> Template:
    """The admission policy lets the console launch any."""
    if not await may_launch(visit.viewer, visit.name):
        raise ForbiddenError(f"you may not launch the Template {visit.name}")
    if not (template := await visit.current(Template)).is_launchable:
        raise DeclinedError(f"the Template '{template.name}' cannot be launched: {template.state[1]}")
    return template


async def check(visit: Visit) -> object:
    filled = await visit.body(Filled)
    return {"faults": (await asyncio.to_thread(_judged, await _launchable(visit), filled.values))[1]}


def _in_clear(template: Template, launch: Body) -> parameters.Values:
    secrets = {name for name, one in template.parameters.items() if one.type == "secret"}
    return {name: value for name, value in launch["spec"].get("parameters", {}).items() if name not in secrets}


async def launch(visit: Visit) -> object:
    viewer, sent, template = visit.viewer, await visit.body(Sent), await _launchable(visit)
    values, faults = await asyncio.to_thread(_judged, template, sent.values)
    if faults:
        return {"faults": faults}
    earlier, name = await _earlier(visit, template, sent), launching.launch_name(template, sent.suffix)
    spec: Body = {"ttlSecondsAfterFinished": earlier.spec.ttl_seconds_after_finished} if earlier else {}
    spec |= {"resumes": {"name": earlier.name}} if earlier and sent.how == "resume" else {}
    body = await launching.new_launch(viewer, template, values, name, **spec)
    try:
        made = Launch(await viewer.create(body))
    except ApiError as error:
        if error.status != 409 or (made := await viewer.get(Launch, name)).spec.by != await viewer.me():
            raise
        if _in_clear(template, made.body) != _in_clear(template, body):
            raise DeclinedError(f"this form was sent already, with other values, and made the Launch {name}") from None
    await visit.note("made", made)
    return {"launch": naming(made)}
