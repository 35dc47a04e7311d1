"""Keeps each Project and Inventory refreshed, and writes into its status whether it works and what it holds."""

import asyncio
import time
from datetime import UTC, datetime
from functools import partial
from typing import Any

from troupe_core.api.common import Condition
from troupe_core.api.inventory import Inventory, InventoryStatus
from troupe_core.api.job import Job
from troupe_core.api.project import Project, ProjectStatus
from troupe_core.api.resource import Body
from troupe_core.api.states import Reason
from troupe_core.api.template import Template
from troupe_core.database import refreshes
from troupe_core.database.refreshes import Found, Refresh
from troupe_core.runtime.errors import ErrorWithReason, NotUsableError, PermanentError
from troupe_core.values.phrases import some_of
from troupe_operator.control.conditions import conditions
from troupe_operator.control.context import Component, Context
from troupe_operator.control.definitions import DefinitionReader, on_definition_change
from troupe_operator.control.store import Change
from troupe_operator.control.workqueue import WorkQueue
from troupe_operator.jobs.status_writer import AT_ONCE
from troupe_operator.sources.host_offers import access_for
from troupe_operator.sources.refresher import RESYNC_SECONDS, Refresher, RefreshState

LISTING = {"playbook": {"inline": "- {hosts: all, gather_facts: false}"}, "listHosts": True}
# By this time after its start, the operator's watches have reported every resource.
WATCHES_COMPLETE_SECONDS = 600
Owner = Project | Inventory
# These are the conditions that hold, with the reason and the message that they share.
State = tuple[dict[str, bool], str, str]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _explain_unmatched(found: Found) -> str:
    return f"no host matches {some_of([*map(repr, found.unmatched_patterns)])} in credentials"


def _describe(owner: Owner, state: RefreshState) -> State:
    """While a refresh of an unchanged resource runs, the last result stands, so that the status does not flap."""
    row = state.row
    if state.obstacle:
        return {"Ready": False, "Reconciling": True}, *state.obstacle
    if row.reason:
        return {"Ready": False, "Stalled": True}, row.reason, row.message or ""
    if not (found := row.current):
        return {"Ready": False, "Reconciling": True}, Reason.REFRESHING, f"the Job '{row.job}' is reading it"
    if isinstance(owner, Project):
        return {"Ready": True}, Reason.READY, f"it has {_count(len(found.playbooks), 'playbook')}"
    but = f", but {_explain_unmatched(found)}" if found.unmatched_patterns else ""
    return {"Ready": True}, Reason.READY, f"it has {_count(found.host_count, 'host')}{but}"


def _credentials_condition(inventory: Inventory, found: Found | None) -> list[Condition]:
    if not (found and inventory.spec.credentials):
        return []
    state = Reason.READY, "each pattern in credentials matches a host"
    if found.unmatched_patterns:
        state = Reason.CREDENTIALS_UNMATCHED, _explain_unmatched(found)
    holding = {"CredentialsMatched": not found.unmatched_patterns}
    return conditions(inventory.status, holding, *state, datetime.now(UTC))


class SourceController(Component):
    """Reconciles a Project or an Inventory when it, its Project or the Job of its refresh changes."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._refresher, self._definitions = Refresher(context), DefinitionReader(context)
        self._started_at = time.monotonic()
        self._queues: dict[type[Any], WorkQueue] = {}
        for kind in (Project, Inventory):
            self._queues[kind] = WorkQueue(partial(self.reconcile, kind), workers=2)
            self.stores[kind].request_reconcile = self._queues[kind].add
        self.stores[Project].listeners.append(self._on_change)
        self.stores[Inventory].listeners.append(self._on_change)
        self.stores[Job].listeners.append(self._on_job_change)
        on_definition_change(self.stores, self._wake_inventories_in_projects)

    async def run(self) -> None:
        await asyncio.gather(*(queue.run() for queue in self._queues.values()))

    async def expire(self) -> None:
        """Deletes what is stored for resources that no longer exist."""
        if time.monotonic() - self._started_at > WATCHES_COMPLETE_SECONDS:
            stores = self.stores[Project], self.stores[Inventory], self.stores[Template]
            owners = [one.uid for store in stores for one in store.cached.values()]
            for namespace in self.scope.namespaces:
                await refreshes.keep_only(self.db, namespace, owners)

    def _on_change(self, change: Change[Any]) -> None:
        if change.is_new_intent and not change.is_deletion:
            self._queues[type(change.resource)].add(change.resource.key)

    def _on_job_change(self, change: Change[Job]) -> None:
        for kind, queue in self._queues.items():
            if owner := change.resource.owner(kind.kind):
                queue.add_after(f"{change.resource.namespace}/{owner.name}", 0.1)

    def _wake_inventories_in_projects(self, namespace: str) -> None:
        for inventory in self.stores[Inventory].cached.values():
            if inventory.namespace == namespace and "projectRef" in inventory.body["spec"]:
                self._queues[Inventory].add_after(inventory.key, 0.1)

    async def reconcile(self, kind: type[Any], key: str) -> float | None:
        """Updates one resource's status. Returns the seconds after which to do that again."""
        # The resource is read afresh, since a deletion that the watch has missed must not go on causing Jobs.
        if (owner := await self.stores[kind].read(key)) is None:
            return None
        try:
            spec = await self._build_job_spec(owner)
        except ErrorWithReason as error:
            holding = {"Ready": False, "Reconciling" if isinstance(error, NotUsableError) else "Stalled": True}
            row, seconds = await refreshes.load(self.db, owner), float(RESYNC_SECONDS)
            state: State = holding, error.reason, str(error)
        else:
            if (refresh := await self._refresher.advance(owner, spec, owner.spec.refresh_seconds)) is None:
                return AT_ONCE
            row, seconds, state = refresh.row, refresh.seconds, _describe(owner, refresh)
        return seconds if await self.stores[kind].set_status(owner, self._build_status(owner, row, state)) else AT_ONCE

    async def _build_job_spec(self, owner: Owner) -> Body:
        if owner.spec_error:
            raise PermanentError(Reason.INVALID_SPEC, owner.spec_error)
        given = owner.body["spec"]
        spec: Body = LISTING | ({"runnerRef": given["runnerRef"]} if "runnerRef" in given else {})
        if isinstance(owner, Project):
            return spec | {"source": given["source"], "listPlaybooks": True}
        spec |= {"inventory": {"refs": [{"name": owner.name}]}}
        return (await self._definitions.read(owner.namespace, [spec], cached=True)).resolve(spec)

    def _build_status(self, owner: Owner, row: Refresh | None, state: State) -> ProjectStatus | InventoryStatus:
        found = row.found if row else None
        shown = conditions(owner.status, *state, datetime.now(UTC))
        common: Body = {"observed_generation": owner.metadata.generation, "log": access_for(self.context, owner)}
        common["revision"] = found.revision if found else None
        if isinstance(owner, Project):
            checked_at = (row.finished_at if row else None) or owner.status.last_check_time
            playbooks = (found.playbooks if found else None) or None
            return ProjectStatus(**common, conditions=shown, playbooks=playbooks, last_check_time=checked_at)
        if found:
            common |= {"host_count": found.host_count, "group_count": found.group_count, "last_refresh_time": found.at}
        return InventoryStatus(**common, conditions=shown + _credentials_condition(owner, row.current if row else None))
