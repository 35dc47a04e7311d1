"""Resolves a Job's `projectRef` and `inventory.refs` into a spec that spells everything out, and pins its commits.

The operator reads the Projects and Inventories once, as `Definitions`, and stores those. Only resolved specs reach the
database's queue, the RTEs, the Jobs of a Launch and reruns, so a later edit changes none of them.
"""

from collections.abc import Iterable, Mapping

from pydantic import BaseModel

from troupe_core.api.inventory import Inventory
from troupe_core.api.job import Job
from troupe_core.api.resource import Body
from troupe_core.api.sources import MAX_INVENTORIES, InventoryContent
from troupe_core.api.states import Reason
from troupe_core.runtime.errors import PermanentError

CONTENT_FIELDS = {field.alias for field in InventoryContent.model_fields.values()}


class Definitions(BaseModel):
    """Copies of Projects and Inventories, by name."""

    projects: dict[str, Body] = {}
    """The `source` of each Project."""
    inventories: dict[str, Body] = {}
    """Each Inventory as an entry of `inventory.resolved`."""

    def add_inventory(self, inventory: Inventory) -> None:
        """Copies an Inventory. Its Project, if it has one, must have been added before."""
        spec = self._resolve_project(inventory.body["spec"])
        content = {name: value for name, value in spec.items() if name in CONTENT_FIELDS}
        self.inventories[inventory.name] = {"name": inventory.name} | content

    def resolve(self, spec: Body) -> Body:
        """Returns the Job's spec without references. A spec that has none is returned as it is."""
        spec = self._resolve_project(spec)
        if not (names := inventory_names(spec)):
            return spec
        inventory = {name: value for name, value in spec["inventory"].items() if name != "refs"}
        resolved = [*inventory.get("resolved", []), *(self.inventories[name] for name in names)]
        if len(resolved) > MAX_INVENTORIES:
            raise PermanentError(Reason.INVALID_SPEC, f"a Job takes at most {MAX_INVENTORIES} Inventories")
        return spec | {"inventory": inventory | {"resolved": resolved}}

    def _resolve_project(self, spec: Body) -> Body:
        if not (wanted := spec.get("projectRef")):
            return spec
        source = self.projects[wanted["name"]] | ({"directory": wanted["directory"]} if "directory" in wanted else {})
        if "ref" in wanted and "git" not in source:
            message = f"the Project '{wanted['name']}' is not a git repository, so no ref can be chosen for it"
            raise PermanentError(Reason.INVALID_SPEC, message)
        resolved = {name: value for name, value in spec.items() if name != "projectRef"} | {"source": source}
        return with_ref(resolved, wanted["ref"]) if "ref" in wanted else resolved


def project_names(specs: Iterable[Body]) -> list[str]:
    """Returns the Projects that these specs of Jobs or Inventories name."""
    return list(dict.fromkeys(spec["projectRef"]["name"] for spec in specs if "projectRef" in spec))


def inventory_names(*specs: Body) -> list[str]:
    inventories = (spec.get("inventory") or {} for spec in specs)
    return list(dict.fromkeys(ref["name"] for inventory in inventories for ref in inventory.get("refs") or ()))


def has_references(spec: Body) -> bool:
    return bool("projectRef" in spec or inventory_names(spec))


def resolved_job(job: Job, definitions: Definitions | None = None) -> Job:
    """Returns a copy of the Job with a resolved spec, by default from the definitions in its status if it has any."""
    if not (has_references(job.body["spec"]) and (definitions or job.status.definitions)):
        return job
    definitions = definitions or Definitions.model_validate(job.status.definitions)
    return Job(job.body | {"spec": definitions.resolve(job.body["spec"])})


def with_ref(spec: Body, ref: str) -> Body:
    """Returns the spec of a Job, or an entry of its `inventory.resolved`, with another git ref."""
    if "projectRef" in spec:
        return spec | {"projectRef": spec["projectRef"] | {"ref": ref}}
    return spec | {"source": spec["source"] | {"git": spec["source"]["git"] | {"ref": ref}}}


def with_commits(spec: Body, revision: str | None, by_inventory: Mapping[str, str | None]) -> Body:
    """Returns a resolved spec in which the playbook's source and each Inventory are pinned to their known commits."""

    def pin(holder: Body, commit: str | None) -> Body:
        return with_ref(holder, commit) if commit and "git" in holder.get("source", {}) else holder

    spec = pin(spec, revision)
    if not (resolved := spec.get("inventory", {}).get("resolved")):
        return spec
    pinned = [pin(one, by_inventory.get(one["name"])) for one in resolved]
    return spec | {"inventory": spec["inventory"] | {"resolved": pinned}}
