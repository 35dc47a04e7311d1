"""Runs an AWX import: converts every object in the catalog, and makes sure that the report says something of each."""

from troupe_cli.awx import schedules
from troupe_cli.awx.catalog import Catalog, is_absent
from troupe_cli.awx.jinja import Unresolved
from troupe_cli.awx.objects import AwxObject, ReportNotes
from troupe_cli.awx.output import ImportOutput
from troupe_cli.awx.pools import CONTROL_PLANE, DEFAULT_ENVIRONMENTS
from troupe_cli.awx.roles import RoleConverter
from troupe_cli.awx.templates import TemplateConverter
from troupe_cli.awx.workflows import WorkflowConverter

# The report gives these reasons for objects that got neither a manifest nor any other note.
WITHOUT_MANIFEST = {
    "execution_environment": "no pool has its image: it comes with AWX, and no template needs a pool for it",
    "instance_group": "its equivalent is a Runner, which the chart's value `runners` creates",
    "application": "programs use Kubernetes' own accounts, or a Template's `Token` webhook",
    "credential_input_source": "the field that it looks up has a placeholder in the credential's Secret",
    "credential_type": "no credential in the files has this type",
    "label": "Templates that have it get it as a label",
    "user": "it has no role to import; people sign in at your identity provider",
    "team": "it has no role to import",
}
# On a project or an inventory source, these fields only tune AWX's sync jobs, which Troupe does not have.
SYNC_JOB_FIELDS = {"timeout", "verbosity", "execution_environment", "default_environment"}


def convert(catalog: Catalog, namespace: str | None, group_prefix: str) -> ImportOutput:
    """Convert the whole catalog. With a `namespace`, everything goes there, and else into one for each organisation."""
    out = ImportOutput(catalog, namespace)
    templates = TemplateConverter(out)
    # Reserve these names first. On a clash, a Template for a step or a copy in another namespace then gets the suffix.
    launchable = [*catalog.each("job_template", "workflow_job_template")]
    for item in launchable:
        templates.name_for(item, None)
    for item in catalog.each("project", "inventory"):
        out.name_of(item.kind.capitalize(), out.namespace_of(item), item)
    for item in launchable:
        templates.convert(item) if item.kind == "job_template" else WorkflowConverter(templates, item).convert()
    for target, its_schedules in catalog.children("schedule").items():
        # An export lists a schedule by itself, and again under its template. Convert it only once.
        last = {schedule.name: schedule for schedule in its_schedules}
        for schedule in its_schedules:
            schedule.has_report_entry = schedule is last[schedule.name]
            if schedule.has_report_entry:
                schedules.convert(templates, schedule, target)
    _convert_unused(templates)
    RoleConverter(templates, group_prefix).convert()
    _add_namespaces(out, is_chosen=namespace is not None)
    for kind in ("host", "group", "inventory_source"):
        # This gives an error to each one whose inventory is missing.
        catalog.children(kind)
    for item in catalog.items:
        _complete_notes(item)
    return out


def _convert_unused(templates: TemplateConverter) -> None:
    """Convert the objects that no template uses. The others have been converted along with their templates."""
    out, jobs = templates.out, templates.jobs
    for kind in ("project", "inventory", "credential", "execution_environment", "notification_template"):
        for item in [one for one in out.catalog.each(kind) if not (one.notes.results or one.errors)]:
            namespace = out.namespace_of(item)
            if kind == "project":
                jobs.projects.convert(item, namespace)
            elif kind == "inventory":
                jobs.inventories.convert(item, namespace)
            elif kind == "credential":
                jobs.credentials.convert(item, namespace)
            elif kind == "execution_environment":
                if not item.name.startswith((*DEFAULT_ENVIRONMENTS, CONTROL_PLANE)):
                    jobs.pools.convert(item, namespace)
            elif label := templates.notifications.convert(item, namespace, ("Failed", "Aborted")):
                item.notes.add_todo(f'the label `{label}: "true"` on the Templates to notify about; none uses it yet')


def _add_namespaces(out: ImportOutput, *, is_chosen: bool) -> None:
    """Add a Namespace for each organisation, unless it goes to `default` or to the namespace that the user chose."""
    known = {item.name: item for item in out.catalog.each("organization")}
    used = {namespace for _, namespace, _ in out.manifests} | {pool["namespace"] for pool in out.pools.values()}
    for name in sorted({*known, *filter(None, (item.organization for item in out.catalog.items))}):
        item, namespace = known.get(name) or AwxObject("organization", name, None, {}), out.namespace_for(name)
        if is_chosen or namespace == "default":
            item.notes.add_result(f"the namespace `{namespace}`")
        elif namespace in used or name in known:
            out.add("Namespace", "", namespace, item, item.notes)
        if item.raw("galaxy_credentials"):
            item.notes.warn("its Galaxy servers are not used; name them in each project's `ansible.cfg`")
        if name not in known and item.notes.results:
            out.catalog.items.append(item)


def _complete_notes(item: AwxObject) -> None:
    """Complete an object's notes with its errors, and with the fields that no converter has used."""
    notes = item.notes
    if is_absent(item):
        item.notes = ReportNotes(differences={"its state is `absent`, so it is left out": None})
        return
    notes.blockers |= item.errors
    if isinstance(item.name, Unresolved):
        notes.warn("its name has Jinja that the files do not resolve; set variables with `-e NAME=VALUE`")
    if notes == ReportNotes() and item.kind in WITHOUT_MANIFEST:
        notes.warn(WITHOUT_MANIFEST[item.kind])
    elif item.kind not in ("list", "role") and not notes.blockers:
        item.report_unused(SYNC_JOB_FIELDS if item.kind in ("project", "inventory_source") else set())
