"""Finds the steps of an imported workflow that need `refresh`.

In AWX, a node sees what an earlier node has pushed to git or provisioned, if the project or inventory source is synced
in between. A Launch instead runs one commit throughout, and pins the inventory at an approval. Only a step with
`refresh` reads both again.
"""

import re
from typing import NamedTuple

from troupe_cli.awx.catalog import Catalog
from troupe_cli.awx.objects import AwxObject, quoted
from troupe_cli.awx.template_use import TemplateUse


class NodeSources(NamedTuple):
    """The repository and inventory sources that the job of one workflow node reads."""

    repository: tuple[str, str]
    """The Project's name and the git ref."""
    synced: list[AwxObject]
    """The projects and inventory sources whose sync would change what the job reads."""
    sync_on_launch_reason: str | None
    """The reason why AWX syncs one of them whenever the job starts, or None if it does not."""

    @classmethod
    def of(cls, use: TemplateUse, project_ref: dict[str, str], catalog: Catalog) -> "NodeSources":
        projects = catalog.referenced("project", use.template)
        ref = project_ref.get("ref") or "".join(one.text("scm_branch") for one in projects)
        # No sync can change a ref that is a commit id.
        projects = [] if re.fullmatch("[0-9a-f]{40}", ref) else projects
        inventories = catalog.referenced("inventory", use.owner_of("inventory"))
        for constructed in [*inventories]:
            refs = constructed.refs("input_inventories")
            inventories += [one for ref in refs for one in catalog.candidates(["inventory"], ref, constructed)]
        sources = [one for inventory in inventories for one in catalog.children("inventory_source").get(inventory, [])]
        reasons = [f"{one.title} has `scm_update_on_launch`" for one in projects if one.flag("scm_update_on_launch")]
        reasons += [f"{one.title} has `update_on_launch`" for one in sources if one.flag("update_on_launch")]
        if any(one.text("scm_branch") != ref for one in projects):
            reasons.append("AWX fetches for each job a branch that is not the project's")
        projects += [one for source in sources for one in catalog.referenced("project", source, "source_project")]
        return cls((project_ref["name"], ref), [*projects, *sources], next(iter(reasons), None))

    def is_affected_by(self, sync: AwxObject) -> bool:
        """Return whether a sync of this object affects the job. One that is not in the files is matched by its name."""
        names = {(one.kind, one.name) for one in self.synced}
        return sync in self.synced or (not sync.fields and (sync.kind, sync.name) in names)


def find_refresh_nodes(
    ancestors: dict[str, set[str]], jobs: dict[str, NodeSources], syncs: dict[str, AwxObject]
) -> dict[str, str]:
    """Map each node that needs `refresh` to the reason. Only a node that comes after another job can need it.

    All three arguments are keyed by the node's identifier, and `ancestors` lists each node after those that lead to it.
    """
    found: dict[str, str] = {}
    for key in (key for key in ancestors if key in jobs and ancestors[key] & jobs.keys()):
        sources_read = jobs[key]
        if sources_read.sync_on_launch_reason:
            found[key] = sources_read.sync_on_launch_reason
            continue
        # Only the first job after a sync refreshes. A second refresh would get commits pushed since, unlike AWX.
        refreshed = [one for one in ancestors[key] if one in found and jobs[one].repository == sources_read.repository]
        for sync in sorted(ancestors[key] & syncs.keys()):
            is_already_refreshed = any(sync in ancestors[one] for one in refreshed)
            if sources_read.is_affected_by(syncs[sync]) and ancestors[sync] & jobs.keys() and not is_already_refreshed:
                found[key] = f"it comes after the sync {quoted(sync)}"
    return found
