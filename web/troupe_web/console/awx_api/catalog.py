"""Keeps the Templates and Inventories in memory, under the names and ids by which AWX's clients know them.

Two resources may have the same id or name. A lookup therefore chooses only among those that the caller may see, so that
nobody can take over or block another team's template by copying its id.
"""

import hashlib
import re
from collections import defaultdict
from typing import Generic

from troupe_core.api import awx
from troupe_core.api.common import INT32
from troupe_core.api.inventory import Inventory
from troupe_core.api.parameter import Parameter
from troupe_core.api.resource import AnyResource, ResourceT
from troupe_core.api.template import Template
from troupe_core.kube.client import Kube
from troupe_web.console.awx_api import job_ids
from troupe_web.console.awx_api.mirror_set import MirrorSet
from troupe_web.console.awx_api.models import Named

# Derived ids start here, far above the ids that come from AWX.
FIRST_DERIVED_ID = 2**30


def derive_id(text: str) -> int:
    return FIRST_DERIVED_ID + int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) % FIRST_DERIVED_ID


def _name_of(namespace: str, name: str, resource: AnyResource | None) -> Named:
    pinned = resource.metadata.annotations.get(awx.ID_ANNOTATION, "") if resource else ""
    is_pinned = re.fullmatch(r"[1-9][0-9]{0,9}", pinned) and int(pinned) <= INT32
    shown = resource and resource.printable_annotation(awx.NAME_ANNOTATION)
    return Named(id=int(pinned) if is_pinned else derive_id(f"{namespace}/{name}"), name=shown or name)


class Entry(Generic[ResourceT]):
    """A Template or an Inventory, with its id, name and organization in the API."""

    def __init__(self, resource: ResourceT) -> None:
        resource.body["metadata"].pop("managedFields", None)
        # The state is read now, because the mirror replaces a status that cannot be parsed only while it builds a row.
        self.resource, self.state = resource, resource.state
        self.named = _name_of(resource.namespace, resource.name, resource)
        organization = resource.printable_annotation(awx.ORGANIZATION_ANNOTATION) or resource.namespace
        self.organization = Named(id=derive_id(organization), name=organization)
        self.is_workflow = "steps" in resource.body["spec"]

    def is_called(self, reference: str) -> bool:
        """Whether the part of a URL is this entry's id or `NAME++ORGANIZATION`, where AWX writes a + as [+]."""
        return reference.replace("[+]", "+") in (str(self.named.id), f"{self.named.name}++{self.organization.name}")


class Catalog:
    """All Templates and Inventories of the served namespaces. Callers must check who may see them."""

    def __init__(self, kube: Kube, scopes: list[str | None]) -> None:
        self.templates: MirrorSet[Entry[Template]] = MirrorSet(kube, Template, scopes, None, Entry)
        self.inventories: MirrorSet[Entry[Inventory]] = MirrorSet(kube, Inventory, scopes, None, Entry)

    async def name_template(self, namespace: str, name: str) -> Named:
        """Returns the id and the name of a Template, which may have been deleted."""
        entry = await self.templates.find(namespace, name)
        return entry.named if entry else _name_of(namespace, name, None)

    async def name_inventory(self, namespace: str, name: str) -> Named:
        entry = await self.inventories.find(namespace, name)
        return entry.named if entry else _name_of(namespace, name, None)

    async def parameters_by_use(self, template: Template) -> dict[str, Parameter]:
        """Maps each value of `as` but `var` to the one parameter that has it.

        A workflow only passes values on, so its parameters have the `as` that its steps' Templates give them.
        """
        declared = template.parameters
        jobs = await self._passed_to_steps(template) if template.spec.steps else [declared]
        names: defaultdict[str, set[str]] = defaultdict(set)
        for taken in jobs:
            for name, one in taken.items():
                if one.use != "var":
                    names[one.use].add(name)
        # A step that does not take the check mode would change its hosts in what the caller meant as a dry run.
        if not all(any(one.use == "check" for one in taken.values()) for taken in jobs):
            names.pop("check", None)
        return {use: declared[min(found)] for use, found in names.items() if len(found) == 1}

    async def _passed_to_steps(self, workflow: Template) -> list[dict[str, Parameter]]:
        """Returns for each step that runs a Job those of its Template's parameters that get the launcher's values.

        That includes the steps of nested workflows, to which a value passes only if each workflow on the way takes it.
        """
        passed: list[dict[str, Parameter]] = []
        unread = [(workflow, frozenset(workflow.parameters))]
        for _ in range(job_ids.BLOCK):
            outer, given = unread.pop()
            for step in outer.spec.steps or ():
                if step.template_ref:
                    entry = await self.templates.find(workflow.namespace, step.template_ref.name)
                    offered = entry.resource.parameters if entry else {}
                    names = frozenset(
                        name for name in given & offered.keys() if (step.parameters or {}).get(name) is None
                    )
                    if entry and entry.is_workflow:
                        unread.append((entry.resource, names))
                    else:
                        passed.append({name: offered[name] for name in names})
            if not unread:
                return passed
        return [{}]  # The workflows contain each other, or have too many steps to be launched.
