"""The report, and the list of what the files refer to and lack."""

from collections import Counter

from troupe_cli.awx.catalog import LISTS
from troupe_cli.awx.documents import dump
from troupe_cli.awx.items import Fields, Item, quoted
from troupe_cli.awx.outcome import Outcome
from troupe_core import FILL_IN

MISSING_FILE = "drafts/missing.yml.draft"
STATES = CAME, LEFT, HELD = "Came over", "Left out", "Did not come over"
STUBS: dict[str, tuple[str, Fields]] = {
    "project": ("controller_projects", {"scm_type": "git", "scm_url": "", "scm_branch": ""}),
    "inventory": ("controller_inventories", {"hosts": [{"name": "{{ a_host }}"}]}),
    "credential": ("controller_credentials", {"credential_type": "", "inputs": {}}),
    "credential_type": ("controller_credential_types", {"injectors": "{{ its_injectors }}"}),
    "notification_template": ("controller_notifications", {"notification_type": "", "notification_configuration": {}}),
}
INTRODUCTION = f"""\
## What to do

1. Mend what is under "Did not come over". Each file in `drafts/` says what holds it back, and kubectl does not read it.
2. Have Troupe serve the namespaces {{namespaces}}: the chart's `runners.NAME.namespace` gives each a pool.
3. `kubectl apply --server-side -R -f manifests/`
4. Replace each `{FILL_IN}(…)` in `secrets/`, or delete a key that is not used, and apply those. Keep them out of git.
   A Job waits while one of its Secrets is not filled in.
5. Turn each schedule off in AWX, and then set `suspend: false` on its CronJob.

## What differs for all

- Host keys are checked, so each SSH Secret has a `known_hosts`.
- Nobody approves their own Launch. A secret answer needs 4 characters or more.
- Outside a workflow, a playbook that matches no host fails. In a workflow it succeeds, as in AWX, and also when the
  limit has no host of the step's inventory, where AWX fails.
- A workflow's steps run the commit that the first of them finds, until a step with `refresh` finds the next. An
  approval holds the steps after it to their commit and inventory, except from a step with `refresh` on.
- Playbooks get `awx_job_id`, `awx_job_launch_type`, `awx_job_template_name`, `awx_user_name`, `awx_user_email`,
  `awx_project_revision`, `awx_inventory_name`, in a workflow `awx_workflow_job_id` and `awx_workflow_job_name`, and
  their `tower_` twins. An id is unique, and does not count up. AWX's other variables, and its `JOB_ID`, are not set.
- A run that is over five minutes late is skipped.
- An export holds no instance groups, facts or job history.
- A secret in clear is told by its field, its variable's name or its look. Read the manifests before you commit them.
"""


def state_of(item: Item) -> str:
    return HELD if item.notes.obstacles else CAME if item.notes.became else LEFT


def listed(out: Outcome) -> list[Item]:
    order = {kind: place for place, kind in enumerate(("workflow_job_template", "job_template", "schedule", *LISTS))}
    shown = (item for item in out.catalog.items if item.is_listed)
    return sorted(shown, key=lambda item: (order.get(item.kind, len(order)), item.key))


def _kind(item: Item) -> str:
    return item.kind.replace("_", " ").capitalize()


def _entry(item: Item) -> list[str]:
    holder = item.parent.name if item.parent else item.organization
    notes, lines = (
        item.notes,
        ["", f"### {_kind(item)} {quoted(item.name)}" + (f" of {quoted(holder)}" if holder else ""), ""],
    )
    parts = {"Why not": notes.obstacles, "Became": notes.became, "Fill in": notes.to_fill, "Differs": notes.differences}
    if state_of(item) == LEFT:
        parts = {"Why": notes.differences, "Fill in": notes.to_fill}
    return lines + [f"- **{label}:** {' '.join(text.split())}" for label, texts in parts.items() for text in texts]


def report(out: Outcome) -> str:
    items = listed(out)
    counts = Counter((_kind(item), state_of(item)) for item in items)
    lines = ["# Import from AWX", "", f"| In AWX | {' | '.join(STATES)} |", "|---|--:|--:|--:|"]
    for kind in dict.fromkeys(map(_kind, items)):
        lines.append(f"| {kind} | {' | '.join(str(counts[kind, state] or '') for state in STATES)} |")
    namespaces = ", ".join(
        f"`{name}`" for name in sorted({namespace for _, namespace, _ in out.manifests if namespace})
    )
    lines += ["", INTRODUCTION.replace("{namespaces}", namespaces or "that you will use").rstrip()]
    if missing(out):
        lines += [
            "",
            f"The files refer to objects that they lack. Export those too, or fill in a copy of `{MISSING_FILE}`.",
        ]
    for state in (HELD, CAME, LEFT):
        if some := [item for item in items if state_of(item) == state]:
            lines += ["", f"## {state}", *(line for item in some for line in _entry(item))]
    return out.hider.scrubbed("\n".join(lines)) + "\n"


def missing(out: Outcome) -> str | None:
    lists: dict[str, dict[tuple[str, str], Fields]] = {}
    for kind, ref in out.catalog.missing:
        if kind in STUBS:
            naming = {"name": ref.name} | ({"organization": ref.organization} if ref.organization else {})
            lists.setdefault(STUBS[kind][0], {})[ref.name, ref.organization or ""] = naming | STUBS[kind][1]
    text = dump({name: [stubs[key] for key in sorted(stubs)] for name, stubs in sorted(lists.items())})
    heading = "# What the files refer to and lack, as config as code. Fill in a copy, and import it along with them.\n"
    return heading + out.hider.scrubbed(text) if lists else None
