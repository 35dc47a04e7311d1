"""Finds the nodes of a workflow that see, in AWX, what an earlier node has pushed or provisioned.

A Launch runs one commit throughout, and reads an inventory before an approval, unless a step has `refresh`.
"""

import re
from typing import NamedTuple

from troupe_cli.awx.catalog import Catalog
from troupe_cli.awx.items import Item, quoted
from troupe_cli.awx.order import Order


class Reads(NamedTuple):
    """What the job of one node reads."""

    repository: tuple[str, str | None]
    synced: list[Item]
    """The projects and inventory sources that a sync node can update."""
    at_launch: str | None
    """Why AWX updates one of them whenever the job starts."""

    @classmethod
    def of(cls, order: Order, git: dict[str, str], catalog: Catalog) -> "Reads":
        def named(kind: str, field: str, owner: Item) -> list[Item]:
            return catalog.candidates([kind], ref, owner) if (ref := owner.ref(field)) else []

        is_fixed = bool(re.fullmatch("[0-9a-f]{40}", git.get("ref", "")))
        projects = [] if is_fixed else named("project", "project", order.template)
        inventories = named("inventory", "inventory", order.setter("inventory"))
        sources = [one for inventory in inventories for one in catalog.children("inventory_source").get(inventory, [])]
        reasons = [f"{one.title} has `scm_update_on_launch`" for one in projects if one.flag("scm_update_on_launch")]
        reasons += [f"{one.title} has `update_on_launch`" for one in sources if one.flag("update_on_launch")]
        if any(one.text("scm_branch") != git.get("ref", "") for one in projects):
            reasons.append("AWX fetches another branch than the project's for each job")
        projects += (
            [] if is_fixed else [one for source in sources for one in named("project", "source_project", source)]
        )
        return cls((git["url"], git.get("ref")), [*projects, *sources], next(iter(reasons), None))

    def follows(self, sync: Item) -> bool:
        """A sync whose object is not in the files is known only by its name."""
        return sync in self.synced or (not sync.fields and (sync.kind, sync.name) in self._names())

    def _names(self) -> set[tuple[str, str]]:
        return {(one.kind, one.name) for one in self.synced}


def refreshing(ancestors: dict[str, set[str]], jobs: dict[str, Reads], syncs: dict[str, Item]) -> dict[str, str]:
    """The nodes that need `refresh`, each with the reason. `ancestors` has every node after those that lead to it."""
    found: dict[str, str] = {}
    for key in (key for key in ancestors if key in jobs and ancestors[key] & jobs.keys()):
        reads = jobs[key]
        if reads.at_launch:
            found[key] = reads.at_launch
            continue
        # A second refresh after one sync would take in what was pushed since, which AWX does not.
        refreshed = [one for one in ancestors[key] if one in found and jobs[one].repository == reads.repository]
        for sync in sorted(ancestors[key] & syncs.keys()):
            is_taken_in = any(sync in ancestors[one] for one in refreshed)
            if reads.follows(syncs[sync]) and ancestors[sync] & jobs.keys() and not is_taken_in:
                found[key] = f"it comes after the sync {quoted(sync)}"
    return found
