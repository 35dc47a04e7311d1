"""Goes through all objects, so that each has something said of it."""

from troupe_cli.awx import schedules
from troupe_cli.awx.catalog import Catalog, is_absent
from troupe_cli.awx.items import Item, Notes
from troupe_cli.awx.outcome import Outcome
from troupe_cli.awx.resolving import Unresolved
from troupe_cli.awx.roles import Roles
from troupe_cli.awx.templates import Templates
from troupe_cli.awx.workflows import Workflow

WITHOUT_MANIFEST = {
    "execution_environment": "a pool has one image; derive yours from Troupe's, with these collections and libraries",
    "instance_group": "a Runner stands for it, and the chart's `runners` makes one",
    "application": "programs use Kubernetes' own accounts, or a Template's `Token` webhook",
    "credential_input_source": "the field that it looks up is to be filled in",
    "credential_type": "no credential in the files has this type",
    "label": "Templates that have it get it as a label",
    "user": "it has no role to bring over; people sign in at your provider",
    "team": "it has no role to bring over",
}
OF_SYNCS = {"timeout", "verbosity", "execution_environment", "default_environment"}


def convert(catalog: Catalog, namespace: str | None, group_prefix: str) -> Outcome:
    out = Outcome(catalog, namespace)
    templates = Templates(out)
    # Before any Template that is derived from them, so that these get the plain names.
    launchable = [*catalog.each("job_template", "workflow_job_template")]
    for item in launchable:
        templates.name_for(item, None)
    for item in launchable:
        templates.convert(item) if item.kind == "job_template" else Workflow(templates, item).convert()
    for target, some in catalog.children("schedule").items():
        # An export lists a schedule by itself, and again under its template.
        last = {schedule.name: schedule for schedule in some}
        for schedule in some:
            schedule.is_listed = schedule is last[schedule.name]
            if schedule.is_listed:
                schedules.convert(templates, schedule, target)
    _convert_unused(templates)
    Roles(templates, group_prefix).convert()
    _add_namespaces(out, is_chosen=namespace is not None)
    for kind in ("host", "group", "inventory_source"):
        catalog.children(kind)  # Those without an inventory get their fault.
    for item in catalog.items:
        _complete(item)
    return out


def _convert_unused(templates: Templates) -> None:
    out, jobs = templates.out, templates.jobs
    for kind in ("project", "inventory", "credential", "notification_template"):
        for item in [one for one in out.catalog.each(kind) if not (one.notes.became or one.faults)]:
            namespace = out.namespace_of(item)
            if kind == "project":
                jobs.projects.git(item, namespace)
            elif kind == "inventory":
                jobs.inventories.convert(item, namespace)
            elif kind == "credential":
                jobs.credentials.wiring(item, namespace)
            elif label := templates.notifications.notifier(item, namespace, ("Failed", "Aborted")):
                item.notes.ask(
                    f'the label `{label}: "true"` on the Templates that it is to tell of; none in the files uses it'
                )


def _add_namespaces(out: Outcome, *, is_chosen: bool) -> None:
    known = {item.name: item for item in out.catalog.each("organization")}
    used = {namespace for _, namespace, _ in out.manifests}
    for name in sorted({*known, *filter(None, (item.organization for item in out.catalog.items))}):
        item, namespace = known.get(name) or Item("organization", name, None, {}), out.namespace_for(name)
        if is_chosen or namespace == "default":
            item.notes.say(f"the namespace `{namespace}`")
        elif namespace in used or name in known:
            out.add("Namespace", "", namespace, item, item.notes)
        if item.raw("galaxy_credentials"):
            item.notes.differ("its Galaxy servers are not used; name them in each project's `ansible.cfg`")
        if name not in known and item.notes.became:
            out.catalog.items.append(item)


def _complete(item: Item) -> None:
    notes = item.notes
    if is_absent(item):
        item.notes = Notes(differences={"its state is `absent`, so it is left out": None})
        return
    notes.obstacles |= item.faults
    if isinstance(item.name, Unresolved):
        notes.differ("its name has Jinja that the files do not resolve; `-e NAME=VALUE` gives a variable")
    if notes == Notes() and item.kind in WITHOUT_MANIFEST:
        notes.differ(WITHOUT_MANIFEST[item.kind])
    elif item.kind not in ("list", "role") and not notes.obstacles:
        item.note_unread(OF_SYNCS if item.kind in ("project", "inventory_source") else set())
