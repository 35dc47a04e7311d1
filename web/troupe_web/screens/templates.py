"""API handlers for the Templates screen and for the form that launches a Template.

The form has a field for each of the Template's parameters, and submitting it creates a Launch. It can start from an
earlier Launch, either to launch that again or to resume it at the steps that did not succeed.
"""

import asyncio
import json
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import Field

from troupe_core.api.common import Model, ShortName
from troupe_core.api.job_spec import MAX_VERBOSITY
from troupe_core.api.launch import Launch
from troupe_core.api.resource import Body
from troupe_core.api.template import MAX_PARAMETERS, Parameter, Template
from troupe_core.client import launches
from troupe_core.kube.client import ApiError
from troupe_core.launching import mistakes, parameters
from troupe_core.runtime.errors import DeclinedError
from troupe_web.context import RequestContext
from troupe_web.rows import ListRow, build_row, identity_fields, pick_fields
from troupe_web.screens.launches import find_resuming_launch, may_launch
from troupe_web.screens.listing import ListQuery, Search, paginate, sorted_by_name
from troupe_web.viewer import ForbiddenError

EnteredValue = str | bool | list[str]
"""A field's value. Numbers travel as text, because JavaScript would round a large one."""
Suffix = Annotated[str, Field(pattern="^[0-9a-f]{6}$")]
"""The random end of the new Launch's name, which the browser chooses."""
ROLE_CACHE_SECONDS = 5


class FormOrigin(Model):
    """The earlier Launch that a form starts from, if any, and whether the form repeats or resumes it."""

    earlier: ShortName | None = None
    how: Literal["again", "resume"] = "again"


class FormQuery(FormOrigin):
    unanswered: Suffix | None = None
    """The suffix with which the browser last submitted this form, if it never got a reply."""


class FormBody(FormOrigin):
    values: Annotated[dict[str, EnteredValue], Field(max_length=MAX_PARAMETERS)]


class LaunchBody(FormBody):
    suffix: Suffix
    """The browser reuses the suffix until it gets a reply, so a form that is submitted twice creates one Launch."""
    failed_hosts_only: bool = False


@dataclass(frozen=True)
class LaunchForm:
    """A Template's parameters, as they apply to a first Launch or to one that repeats or resumes an earlier one."""

    declared: dict[str, Parameter]
    earlier: Launch | None = None
    values: parameters.Values = field(default_factory=dict)
    """The parameter values of the earlier Launch."""
    locked: parameters.Values = field(default_factory=dict)
    """The values that the user cannot change when resuming."""


async def _launchable_rows(context: RequestContext, namespace: str) -> list[ListRow]:
    """Returns the list rows of the Templates that the user may launch in one namespace."""
    viewer = context.viewer.in_namespace(namespace)
    if not await viewer.may("create", Launch.plural):
        return []
    if viewer.is_console_user or await viewer.may("list", Template.plural):
        rows = await context.cluster.rows_in(Template, namespace)
    else:
        # Under `troupe ui` the server has only the user's credentials. If those cannot list Templates, the Templates
        # that the user's roles name are read one by one.
        load = partial(launches.find_templates_named_in_roles, viewer)
        rows = [*map(build_row, await context.cached_for_user(ROLE_CACHE_SECONDS, ("named", namespace), load))]
    if await may_launch(viewer, ""):
        return rows
    allowed = await asyncio.gather(*(may_launch(viewer, row.shown["name"]) for row in rows))
    return [row for row, is_allowed in zip(rows, allowed, strict=True) if is_allowed]


async def list_templates(context: RequestContext) -> object:
    query = context.parse_query(ListQuery)
    offered = [row for ns in await context.selected_namespaces() for row in await _launchable_rows(context, ns)]
    return paginate(sorted_by_name(Search(query.search).filter(offered)), query.page, len(offered))


def _to_entered(value: Any) -> Any:
    return json.dumps(value) if type(value) in (int, float) else value


def _field_json(template: Template, parameter: Parameter, *, is_locked: bool) -> Body:
    """Describes one parameter, so that the browser can choose a control for it."""
    choices = launches.choices_of(template, parameter)
    if parameter.use == "verbosity" and choices is None:
        choices = [level for level in range(MAX_VERBOSITY + 1) if not parameters.find_problem(parameter, level, None)]
    return pick_fields(parameter.wire(), "name", "title", "description", "type", "patternMessage") | {
        "default": _to_entered(parameter.default),
        "choices": choices and [*map(_to_entered, choices)],
        "isRequired": parameter.is_required,
        "isLocked": is_locked,
        "choosesHosts": parameter.name in template.host_parameters,
        "use": parameter.use,
        "offersHosts": parameter.offers_hosts,
        "isRefreshable": bool(parameter.choices_from),
        "bounds": parameters.describe_bounds(parameter),
    }


async def _build_form(context: RequestContext, template: Template, origin: FormOrigin) -> LaunchForm:
    declared, resume = template.parameters, origin.how == "resume"
    if not origin.earlier:
        return LaunchForm(declared)
    earlier = await context.viewer.get(Launch, origin.earlier)
    if earlier.spec.template_ref.name != template.name:
        raise DeclinedError(f"the Launch '{earlier.name}' is of another Template")
    if resume and (why := launches.why_not_resumable(earlier)):
        raise DeclinedError(f"the Launch '{earlier.name}' {why}")
    values, required = launches.earlier_values(template, earlier, resume=resume)
    locked: parameters.Values = {}
    if resume and (removed := sorted(values.keys() - declared.keys())):
        why = f"the Template no longer has its parameter '{removed[0]}'; use Launch again"
        raise DeclinedError(f"the Launch '{earlier.name}' cannot be resumed, because {why}")
    # A Template that is not launchable may have unknown choices or invalid patterns, so no value can be checked.
    if resume and template.is_launchable:
        locked, required = await asyncio.to_thread(launches.reusable_values, template, earlier, resume=True)
    # A resumed Launch must run with the earlier values, so those replace the defaults, which may have changed since.
    for name in declared.keys() & (locked.keys() | required):
        declared[name] = declared[name].model_copy(update={"default": locked.get(name), "optional": False})
    return LaunchForm(declared, earlier, values, locked)


async def _find_submitted_launch(context: RequestContext, template: Template, suffix: str) -> Launch | None:
    """Returns the Launch that this user has already created by submitting the form with this suffix, if any."""
    found = await context.viewer.kube.find(Launch, template.namespace, launches.launch_name(template, suffix))
    return found if found and found.spec.by == await context.viewer.get_username() else None


async def get_form(context: RequestContext) -> object:
    """Returns the form's fields, their starting values, and whether the user can submit it."""
    template, origin = await context.get_current(Template), context.parse_query(FormQuery)
    shown = build_row(template).shown | {"message": template.state[1], "steps": template.body["spec"].get("steps", [])}
    if template.spec_error:
        return shown | {"fields": [], "canLaunch": False, "earlierValues": {}, "removed": []}
    form = await _build_form(context, template, origin)
    created = await _find_submitted_launch(context, template, origin.unanswered) if origin.unanswered else None
    resumed = form.earlier if origin.how == "resume" else None
    if resumed and not created and (newer := await find_resuming_launch(context, resumed)):
        raise DeclinedError(f"the Launch '{resumed.name}' has been resumed already, as {newer}")
    return shown | {
        "approval": template.body["spec"].get("approval"),
        "fields": [_field_json(template, one, is_locked=name in form.locked) for name, one in form.declared.items()],
        "earlierValues": {name: _to_entered(value) for name, value in form.values.items() if name in form.declared},
        "removed": sorted(form.values.keys() - form.declared.keys()),
        "hasFailedHosts": bool(resumed and any(step.has_failed and step.hosts for step in resumed.steps)),
        "alreadyMade": created and identity_fields(created),
        "isLaunchable": template.is_launchable,
        "canLaunch": await may_launch(context.viewer, template.name),
    }


def _parse_values(template: Template, entered: dict[str, EnteredValue]) -> parameters.Values:
    """Converts what the user entered to the types of the parameters."""
    parameters.check_names(template.parameters, entered)
    return {name: parameters.convert_value(template.parameters[name].type, value) for name, value in entered.items()}


@parameters.pattern_budget()
def _validate_values(template: Template, form: LaunchForm, values: parameters.Values) -> dict[str, str]:
    """Returns an error message for each parameter whose value, or else whose default, is missing or invalid.

    Defaults are checked here but never copied into the Launch, because an earlier step's output may replace a default
    but not a value that was given.
    """
    errors = {}
    for name, parameter in form.declared.items():
        if (value := values.get(name, parameter.default)) is None:
            if parameter.is_required:
                errors[name] = "It is required."
        elif problem := parameters.find_problem(parameter, value, launches.choices_of(template, parameter)):
            errors[name] = mistakes.as_sentence(problem)
    if len(json.dumps(values)) > parameters.MAX_VALUES_BYTES:
        largest = max(values, key=lambda name: len(json.dumps(values[name])))
        errors.setdefault(largest, f"It is too long: all values must fit in {parameters.MAX_VALUES_BYTES // 1024} KiB.")
    return errors


async def _get_launchable_template(context: RequestContext) -> Template:
    """Checks the user's permission to launch, which the admission policy does not do for the console's account."""
    if not await may_launch(context.viewer, context.name):
        raise ForbiddenError(f"you may not launch the Template {context.name}")
    if not (template := await context.get_current(Template)).is_launchable:
        raise DeclinedError(f"the Template '{template.name}' cannot be launched: {template.state[1]}")
    return template


async def validate_form(context: RequestContext) -> object:
    """Checks the entered values without launching, so that the page can show errors while the user fills it in."""
    body, template = await context.parse_body(FormBody), await _get_launchable_template(context)
    form = await _build_form(context, template, body)
    return {"errors": await asyncio.to_thread(_validate_values, template, form, _parse_values(template, body.values))}


def _require_same_values(created: Launch, template: Template, body: LaunchBody) -> Launch:
    """Returns the Launch that an earlier submission created, or raises if the user has changed the form since.

    Secret parameters are not compared, because the Launch holds them encrypted and a reload empties their fields.
    """
    secrets = {name for name, one in template.parameters.items() if one.type == "secret"}
    before, now = created.spec.parameters or {}, _parse_values(template, body.values)
    is_limited = bool(created.spec.resumes and created.spec.resumes.failed_hosts_only)
    has_other_values = any(before.get(name) != now.get(name) for name in {*before, *now} - secrets)
    if has_other_values or is_limited != body.failed_hosts_only:
        raise DeclinedError(f"this form was sent already, with other values, and made the Launch {created.name}")
    return created


async def launch_template(context: RequestContext) -> object:
    """Creates the Launch, or returns the form's errors. A repeated submission returns the first one's Launch."""
    body, template = await context.parse_body(LaunchBody), await _get_launchable_template(context)
    if created := await _find_submitted_launch(context, template, body.suffix):
        return {"launch": identity_fields(_require_same_values(created, template, body))}
    form, values = await _build_form(context, template, body), _parse_values(template, body.values)
    if errors := await asyncio.to_thread(_validate_values, template, form, values):
        return {"errors": errors}
    spec: Body = {}
    if earlier := form.earlier:
        spec["ttlSecondsAfterFinished"] = earlier.spec.ttl_seconds_after_finished
        if body.how == "resume":
            spec["resumes"] = {"name": earlier.name} | ({"failedHostsOnly": True} if body.failed_hosts_only else {})
    name = launches.launch_name(template, body.suffix)
    manifest = await launches.new_launch(context.viewer, template, values, name, **spec)
    try:
        created = Launch(await context.viewer.create(manifest))
    except ApiError as error:
        # A conflict may mean that a concurrent submission of the same form has just created the Launch.
        if error.status != 409 or not (created := await _find_submitted_launch(context, template, body.suffix)):
            raise
        _require_same_values(created, template, body)
    await context.record_change("made", created)
    return {"launch": identity_fields(created)}
