"""The calls that find templates and launch them, and that look up the organizations and inventories they name."""

import asyncio

from troupe_core.api.template import Template
from troupe_core.launching import parameters
from troupe_web.console.awx_api.bodies import read_json
from troupe_web.console.awx_api.call import Call
from troupe_web.console.awx_api.catalog import Entry
from troupe_web.console.awx_api.descriptions import describe_launch
from troupe_web.console.awx_api.launcher import create_launch
from troupe_web.console.awx_api.listing import Fields, ListQuery, Values
from troupe_web.console.awx_api.models import V2, Job, JobTemplate, LaunchRequirements, Named, Page, WorkflowJob
from troupe_web.console.awx_api.prompts import LaunchBody, TemplatePrompts
from troupe_web.screens.launches import may_launch
from troupe_web.viewer import ForbiddenError

NAMED_FIELDS: Fields = {"id": int, "name": str}
TEMPLATE_FIELDS: Fields = {**NAMED_FIELDS, "type": str, "organization": int, "organization__name": str}


def _filter_values(entry: Entry[Template]) -> Values:
    kind, organization = "workflow_job_template" if entry.is_workflow else "job_template", entry.organization
    return vars(entry.named) | {"type": kind, "organization": organization.id, "organization__name": organization.name}


async def _describe(call: Call, entry: Entry[Template]) -> JobTemplate:
    values, jobs = _filter_values(entry), "workflow_jobs" if entry.is_workflow else "jobs"
    url = f"{V2}/{values['type']}s/{entry.named.id}/"
    return JobTemplate(
        **values,
        **(await TemplatePrompts.load(call.backend.catalog, entry.resource)).flags(),
        url=url,
        description=entry.resource.spec.description or "",
        related={"launch": f"{url}launch/", jobs: f"{V2}/{jobs}/?unified_job_template={entry.named.id}"},
        summary_fields={"organization": entry.organization},
    )


async def _list(call: Call, entries: list[Entry[Template]]) -> Page[JobTemplate]:
    query = ListQuery(call.request, TEMPLATE_FIELDS)
    found = await call.listed_templates(query.select((_filter_values(entry), entry) for entry in entries))
    return query.answer([await _describe(call, entry) for entry in query.cut(found)], len(found))


async def list_templates(call: Call) -> Page[JobTemplate]:
    """Lists the templates that the token may see."""
    entries = await call.backend.catalog.templates.all()
    return await _list(call, [entry for entry in entries if entry.is_workflow == call.is_for_workflow])


async def list_unified_templates(call: Call) -> Page[JobTemplate]:
    """Lists the job templates and workflow job templates together."""
    return await _list(call, await call.backend.catalog.templates.all())


async def get_template(call: Call) -> JobTemplate:
    """Gets a template by its id, or by `NAME++ORGANIZATION`."""
    return await _describe(call, await call.get_template())


@parameters.pattern_budget()
def _find_needed_variables(template: Template) -> list[str]:
    """Returns the parameters that lack a value if the caller gives none. Their values may make others necessary."""
    if not template.is_launchable:  # Its dependencies and patterns may be invalid, so they cannot be evaluated.
        return [name for name, one in template.parameters.items() if one.is_required]
    fields = parameters.resolve_fields(template.parameters, {}, template.found_choices)
    return [field.parameter.name for field in fields if field.is_missing]


async def get_requirements(call: Call) -> LaunchRequirements:
    """Says what a launch of the template may set, and what it must."""
    template = (await call.get_template()).resource
    needed = await asyncio.to_thread(_find_needed_variables, template)
    flags = (await TemplatePrompts.load(call.backend.catalog, template)).flags()
    return LaunchRequirements(**flags, variables_needed_to_start=needed, can_start_without_user_input=not needed)


async def launch(call: Call) -> Job | WorkflowJob:
    """Launches the template in the name of the token's ServiceAccount."""
    entry, catalog = await call.get_template(), call.backend.catalog
    viewer = call.viewer.in_namespace(entry.resource.namespace)
    # The admission policy trusts the console's account, so it does not make this check.
    if not await may_launch(viewer, entry.resource.name):
        raise ForbiddenError(f"this token may not launch the Template {entry.resource.name}")
    body = LaunchBody.model_validate(await read_json(call.request))
    values, ignored = (await TemplatePrompts.load(catalog, entry.resource)).translate(body)
    job = await describe_launch(catalog, await create_launch(call.backend, viewer, entry, values))
    job.ignored_fields = ignored
    return job


def _list_named(call: Call, found: list[Named]) -> Page[Named]:
    distinct = {(one.id, one.name): one for one in found}
    return ListQuery(call.request, NAMED_FIELDS).answer_from((vars(one), one) for one in distinct.values())


async def list_organizations(call: Call) -> Page[Named]:
    """Lists the organizations of the templates that the token may see."""
    entries = await call.listed_templates(await call.backend.catalog.templates.all())
    return _list_named(call, [entry.organization for entry in entries])


async def list_inventories(call: Call) -> Page[Named]:
    """Lists the inventories that those templates use or offer."""
    entries = await call.listed_templates(await call.backend.catalog.templates.all())
    prompts = [await TemplatePrompts.load(call.backend.catalog, entry.resource) for entry in entries]
    return _list_named(call, [inventory for one in prompts for inventory in one.inventories.values()])
