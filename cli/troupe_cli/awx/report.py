"""Builds the report.md of an AWX import, and a file of stubs for the objects that the input refers to but lacks.

The report counts the objects, says what to do next, and then gives each object's notes. Objects that were not imported
come first, since they need the user's attention.
"""

from collections import Counter

from troupe_cli.awx.catalog import LISTS
from troupe_cli.awx.objects import AwxObject, Fields, quoted
from troupe_cli.awx.output import ImportOutput
from troupe_cli.awx.yaml_io import dump
from troupe_core import FILL_IN
from troupe_core.values.phrases import some_of

MISSING_FILE = "drafts/missing.yml.draft"
# kubectl would take a file that ends in .yaml for a manifest.
VALUES_FILE = "pools.values"
STATES = IMPORTED, LEFT_OUT, NOT_IMPORTED = "Imported", "Left out", "Not imported"
# For each kind of missing object: its list in config as code, and the fields that the user must fill in.
STUBS: dict[str, tuple[str, Fields]] = {
    "project": ("controller_projects", {"scm_type": "git", "scm_url": "", "scm_branch": ""}),
    "inventory": ("controller_inventories", {"hosts": [{"name": "{{ a_host }}"}]}),
    "credential": ("controller_credentials", {"credential_type": "", "inputs": {}}),
    "credential_type": ("controller_credential_types", {"injectors": "{{ its_injectors }}"}),
    "execution_environment": ("controller_execution_environments", {"image": ""}),
    "notification_template": ("controller_notifications", {"notification_type": "", "notification_configuration": {}}),
}
INTRODUCTION = f"""\
## What to do

1. Fix what is listed under "Not imported". Each file in `drafts/` says why it is not ready. kubectl skips those files.
2. Give a pool to each of the namespaces {{namespaces}}, with the chart's value `runners.NAME.namespace`.
   If there is a `{VALUES_FILE}`, pass it to Helm too, after step 3. It has the execution environments' pools.
3. `kubectl apply --server-side -R -f manifests/`
4. Replace each `{FILL_IN}(…)` in `secrets/`, or delete a key that is not used, and apply those. Keep them out of git.
   A Job waits while one of its Secrets is not filled in.
5. Turn each schedule off in AWX, and then set `suspend: false` on its CronJob.

## General differences from AWX

- Host keys are checked, so each SSH Secret has a `known_hosts`.
- Nobody can approve their own Launch. The answer to a password question needs 4 characters or more.
- Outside a workflow, a playbook that matches no host fails. In a workflow it succeeds, as in AWX, and also when the
  limit has no host of the step's inventory, where AWX fails.
- A workflow's steps all run the same commit, until a step with `refresh` fetches the latest one. An approval pins the
  commit and the inventory of the steps after it, up to the next step with `refresh`.
- Playbooks get `awx_job_id`, `awx_job_launch_type`, `awx_job_template_name`, `awx_user_name`, `awx_user_email`,
  `awx_project_revision`, `awx_inventory_name`, in a workflow `awx_workflow_job_id` and `awx_workflow_job_name`, and
  their `tower_` aliases. Ids are unique but not sequential. AWX's other variables, and its `JOB_ID`, are not set.
- A scheduled run that is over five minutes late is skipped.
- An export holds no instance groups, facts or job history.
- Plain-text secrets are recognised only by their field, name or format. Read the manifests before you commit them.
"""


def state_of(item: AwxObject) -> str:
    """Return the report's section for an object. One that needs no manifest, such as a label, is "Left out"."""
    return NOT_IMPORTED if item.notes.blockers else IMPORTED if item.notes.results else LEFT_OUT


def listed_objects(out: ImportOutput) -> list[AwxObject]:
    """Return the objects that have an entry in the report, in the report's order."""
    order = {kind: place for place, kind in enumerate(("workflow_job_template", "job_template", "schedule", *LISTS))}
    shown = (item for item in out.catalog.items if item.has_report_entry)
    return sorted(shown, key=lambda item: (order.get(item.kind, len(order)), item.key))


def _format_kind(item: AwxObject) -> str:
    return item.kind.replace("_", " ").capitalize()


def _format_entry(item: AwxObject) -> list[str]:
    """Return the lines of one object's entry."""
    owner, notes = item.parent.name if item.parent else item.organization, item.notes
    lines = ["", f"### {_format_kind(item)} {quoted(item.name)}" + (f" of {quoted(owner)}" if owner else ""), ""]
    parts = {"Why not": notes.blockers, "Became": notes.results, "Fill in": notes.todos, "Differs": notes.differences}
    if state_of(item) == LEFT_OUT:
        parts = {"Why": notes.differences, "Fill in": notes.todos}
    return lines + [f"- **{label}:** {' '.join(text.split())}" for label, texts in parts.items() for text in texts]


def build_report(out: ImportOutput) -> str:
    items = listed_objects(out)
    counts = Counter((_format_kind(item), state_of(item)) for item in items)
    lines = ["# Import from AWX", "", f"| In AWX | {' | '.join(STATES)} |", "|---|--:|--:|--:|"]
    for kind in dict.fromkeys(map(_format_kind, items)):
        lines.append(f"| {kind} | {' | '.join(str(counts[kind, state] or '') for state in STATES)} |")
    namespaces = ", ".join(map(quoted, sorted({namespace for _, namespace, _ in out.manifests if namespace})))
    if build_stubs(out):
        missing = dict.fromkeys(f"{kind.replace('_', ' ')} {quoted(ref.name)}" for kind, ref in out.catalog.missing)
        advice = f"Import those too, from their own files or from a filled-in copy of `{MISSING_FILE}`."
        lines += [
            "",
            f"Jobs need these objects, which the files lack: {some_of([*missing], 10)}. {advice}",
        ]
    lines += ["", INTRODUCTION.replace("{namespaces}", namespaces or "that you will use").rstrip()]
    for state in (NOT_IMPORTED, IMPORTED, LEFT_OUT):
        if in_state := [item for item in items if state_of(item) == state]:
            lines += ["", f"## {state}", *(line for item in in_state for line in _format_entry(item))]
    return out.detector.mask("\n".join(lines)) + "\n"


def build_stubs(out: ImportOutput) -> str | None:
    """Return config as code with a stub for each object that is referred to but missing, or None if there is none."""
    lists: dict[str, dict[tuple[str, str], Fields]] = {}
    for kind, ref in out.catalog.missing:
        if kind in STUBS:
            identity = {"name": ref.name} | ({"organization": ref.organization} if ref.organization else {})
            lists.setdefault(STUBS[kind][0], {})[ref.name, ref.organization or ""] = identity | STUBS[kind][1]
    text = dump({name: [stubs[key] for key in sorted(stubs)] for name, stubs in sorted(lists.items())})
    heading = "# Stubs for the objects that the input lacks. Fill in a copy, and import it along with the input.\n"
    return heading + out.detector.mask(text) if lists else None
