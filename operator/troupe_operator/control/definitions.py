"""Reads the Projects and Inventories that specs refer to, and tells those who wait for one when it changes."""

import asyncio
from collections.abc import Callable
from typing import Any

from troupe_core.api.inventory import Inventory
from troupe_core.api.job import Job
from troupe_core.api.project import Project
from troupe_core.api.resource import Body, ResourceT
from troupe_core.api.states import Reason
from troupe_core.database import definitions
from troupe_core.launching.definitions import Definitions, has_references, inventory_names, project_names
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_operator.control.context import Component
from troupe_operator.control.store import Change, Stores

MISSING_REASONS = {Project.kind: Reason.PROJECT_MISSING, Inventory.kind: Reason.INVENTORY_MISSING}


def on_definition_change(stores: Stores, wake: Callable[[str], None]) -> None:
    """Calls `wake` with the namespace whenever a Project or an Inventory is created, edited or deleted."""

    def listen(change: Change[Any]) -> None:
        if change.is_new_intent or change.is_deletion:
            wake(change.resource.namespace)

    stores[Project].listeners.append(listen)
    stores[Inventory].listeners.append(listen)


class DefinitionReader(Component):
    """Collects the `Definitions` with which specs are resolved."""

    async def read(
        self, namespace: str, specs: list[Body], known: Definitions | None = None, *, cached: bool = False
    ) -> Definitions:
        """Returns `known` together with whatever else the specs name, or raises NotUsableError if one is missing.

        Whatever decides what runs must not use `cached`: a Job that is applied right after an edit must see it.
        """
        known, found = known or Definitions(), Definitions()
        names = [name for name in inventory_names(*specs) if name not in known.inventories]
        wanted = [name for name in project_names(specs) if name not in known.projects]
        # If both kinds are missing, the message must not depend on which read ends first.
        inventories, projects = await asyncio.gather(
            self.find_all(Inventory, namespace, names, cached=cached),
            self.find_all(Project, namespace, wanted, cached=cached),
            return_exceptions=True,
        )
        if isinstance(inventories, BaseException):
            raise inventories
        if isinstance(projects, BaseException):
            raise projects
        of_inventories = project_names(one.body["spec"] for one in inventories)
        more = [name for name in of_inventories if name not in wanted and name not in known.projects]
        projects += await self.find_all(Project, namespace, more, cached=cached)
        found.projects = {one.name: one.body["spec"]["source"] for one in projects} | known.projects
        for inventory in inventories:
            found.add_inventory(inventory)
        found.inventories |= known.inventories
        return found

    async def find_all(
        self, kind: type[ResourceT], namespace: str, names: list[str], *, cached: bool
    ) -> list[ResourceT]:
        async def find(name: str) -> ResourceT:
            store = self.stores[kind]
            if (found := await (store.get if cached else store.read)(f"{namespace}/{name}")) is None:
                raise NotUsableError(MISSING_REASONS[kind.kind], f"waiting for the {kind.kind} '{name}'")
            if found.spec_error:
                raise PermanentError(Reason.INVALID_SPEC, f"in the {kind.kind} '{name}', {found.spec_error}")
            return found

        return [await find(name) for name in names]

    async def load_for(self, job: Job) -> Definitions | None:
        """Returns the definitions with which the Job was queued. Its status has them even after a restore."""
        if job.status.definitions:
            return Definitions(**job.status.definitions)
        return await definitions.load(self.db, job.uid) if has_references(job.body["spec"]) else None
