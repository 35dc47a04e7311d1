"""API handlers for the form that launches a Template.

The form has a field for each of the Template's parameters, and submitting it creates a Launch. It can start from an
earlier Launch, either to launch that again or to resume it at the steps that did not succeed.
"""

import asyncio
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from troupe_core.api.common import Model, ShortName
from troupe_core.api.launch import Launch
from troupe_core.api.parameter import Parameter
from troupe_core.api.resource import Body
from troupe_core.api.template import MAX_PARAMETERS, Template
from troupe_core.client import launches
from troupe_core.client.rerun import future_start
from troupe_core.kube.client import ApiError
from troupe_core.launching import parameters
from troupe_core.runtime.errors import DeclinedError
from troupe_core.values.uploads import MAX_FILES_BYTES
from troupe_web.context import RequestContext
from troupe_web.rows import build_row, identity_fields
from troupe_web.screens.form_fields import EnteredValue, field_json, find_errors, parse_values, state_json, to_entered
from troupe_web.screens.form_timing import Timing
from troupe_web.screens.launches import find_resuming_launch, may_launch, may_override
from troupe_web.viewer import ForbiddenError

Suffix = Annotated[str, Field(pattern="^[0-9a-f]{6}$")]
"""The random end of the new Launch's name, which the browser chooses."""


class FormOrigin(Model):
    """The earlier Launch that a form starts from, if any, and whether the form repeats or resumes it."""

    earlier: ShortName | None = None
    how: Literal["again", "resume"] = "again"


class FormQuery(FormOrigin):
    unanswered: Suffix | None = None
    """The suffix with which the browser last submitted this form, if it never got a reply."""


class FormBody(FormOrigin, Timing):
    values: Annotated[dict[str, EnteredValue], Field(max_length=MAX_PARAMETERS)]


class LaunchBody(FormBody):
    suffix: Suffix
    """The browser reuses the suffix until it gets a reply, so a form that is submitted twice creates one Launch."""
    failed_hosts_only: bool = False
    latest: bool = False


@dataclass(frozen=True)
class LaunchForm:
    """A Template's parameters, as they apply to a first Launch or to one that repeats or resumes an earlier one."""

    declared: dict[str, Parameter]
    earlier: Launch | None = None
    values: parameters.Values = field(default_factory=dict)
    """The parameter values of the earlier Launch."""
    locked: parameters.Values = field(default_factory=dict)
    """The values that the user cannot change when resuming."""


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


@parameters.pattern_budget()
def _resolve(template: Template, form: LaunchForm, values: parameters.Values) -> list[parameters.Field]:
    """Checks the values and the defaults.

    Defaults are never copied into the Launch, because an earlier step's output may replace a default but not a value
    that was given.
    """
    return [*parameters.resolve_fields(form.declared, values, template.found_choices)]


def _describe_fields(template: Template, form: LaunchForm) -> list[Body]:
    """Describes the fields as they are before the user enters anything."""
    if template.is_launchable:
        fields = _resolve(template, form, form.values)
    else:  # Its patterns or its dependencies may be invalid, so no value can be checked.
        fields = [
            parameters.Field(one, launches.choices_of(template, one), True, None, None)
            for one in form.declared.values()
        ]
    earlier = (form.earlier and form.earlier.status.parameters) or {}
    return [
        field_json(template, one)
        | {"isLocked": name in form.locked, "earlierFile": earlier.get(name) if one.parameter.type == "file" else None}
        for name, one in zip(form.declared, fields, strict=True)
    ]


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
        "fields": await asyncio.to_thread(_describe_fields, template, form),
        "earlierValues": {name: to_entered(value) for name, value in form.values.items() if name in form.declared},
        "earlierStart": future_start(form.earlier.body["spec"]) if form.earlier else {},
        "maxFileBytes": MAX_FILES_BYTES,
        "removed": sorted(form.values.keys() - form.declared.keys()),
        "hasFailedHosts": bool(resumed and any(step.has_failed and step.hosts for step in resumed.steps)),
        "hasBranchesLeft": bool(resumed and launches.has_branches_left(resumed)),
        "alreadyMade": created and identity_fields(created),
        "hasWindows": bool(template.status.windows),
        "canOverride": bool(template.status.windows) and await may_override(context.viewer),
        "isLaunchable": template.is_launchable,
        "canLaunch": await may_launch(context.viewer, template.name),
    }


async def _get_launchable_template(context: RequestContext) -> Template:
    """Checks the user's permission to launch, which the admission policy does not do for the console's account."""
    if not await may_launch(context.viewer, context.name):
        raise ForbiddenError(f"you may not launch the Template {context.name}")
    if not (template := await context.get_current(Template)).is_launchable:
        raise DeclinedError(f"the Template '{template.name}' cannot be launched: {template.state[1]}")
    return template


async def validate_form(context: RequestContext) -> object:
    """Checks the entered values without launching, so that the page can follow while the user fills it in.

    `dependent` has the present state of each field that depends on another, and `holds` the maintenance windows that
    would hold the Launch.
    """
    body, template = await context.parse_body(FormBody), await _get_launchable_template(context)
    form, values = await _build_form(context, template, body), parse_values(template, body.values)
    fields = await asyncio.to_thread(_resolve, template, form, values)
    start_at, start_error = body.check_start()
    dependent = {name for name, one in form.declared.items() if one.depends_on}
    is_covered = template.status.windows and not start_error
    holds = await asyncio.to_thread(body.describe_holds, template, values) if is_covered else []
    details = {
        "holds": holds,
        "dependent": {one.parameter.name: state_json(one) for one in fields if one.parameter.name in dependent},
        "startAt": start_at and start_at.isoformat(),
    }
    return {"errors": find_errors(fields, values) | start_error} | {name: one for name, one in details.items() if one}


def _require_same_values(created: Launch, template: Template, body: LaunchBody) -> Launch:
    """Returns the Launch that an earlier submission created, or raises if the user has changed the form since.

    Secrets are not compared, because the Launch holds them encrypted and a reload empties their fields. A file is
    compared by its digest, once the Launch's status has that.
    """
    encrypted = {name for name, one in template.parameters.items() if one.is_encrypted}
    before, now = created.spec.parameters or {}, parse_values(template, body.values)
    shown, resumes = created.status.parameters or {}, created.spec.resumes
    has_other_values = any(before.get(name) != now.get(name) for name in {*before, *now} - encrypted)
    has_other_file = any(shown[name] != now[name] for name in encrypted & shown.keys() & now.keys())
    how = (bool(resumes.failed_hosts_only), bool(resumes.latest)) if resumes else (False, False)
    if (
        has_other_values
        or has_other_file
        or how != (body.failed_hosts_only, body.latest)
        or not body.is_that_of(created)
    ):
        raise DeclinedError(f"this form was sent already, with other values, and made the Launch {created.name}")
    return created


async def launch_template(context: RequestContext) -> object:
    """Creates the Launch, or returns the form's errors. A repeated submission returns the first one's Launch."""
    body, template = await context.parse_body(LaunchBody), await _get_launchable_template(context)
    if created := await _find_submitted_launch(context, template, body.suffix):
        return {"launch": identity_fields(_require_same_values(created, template, body))}
    form, values = await _build_form(context, template, body), parse_values(template, body.values)
    fields = await asyncio.to_thread(_resolve, template, form, values)
    if errors := find_errors(fields, values) | body.check_start()[1]:
        return {"errors": errors}
    spec = body.to_spec()
    if earlier := form.earlier:
        spec["ttlSecondsAfterFinished"] = earlier.spec.ttl_seconds_after_finished
        if body.how == "resume":
            spec["resumes"] = launches.resumes_field(
                earlier, failed_hosts_only=body.failed_hosts_only, latest=body.latest
            )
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
