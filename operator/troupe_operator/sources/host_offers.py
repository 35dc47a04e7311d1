"""Works out which hosts and groups a Template's parameters offer, and checks a Launch's values against them.

A Template on a single Inventory shares that Inventory's stored list, cut down to its own `limit` and `hosts`. Any other
Template has a list of its own. A list may be out of date, so no value is refused until it has been refreshed.
"""

import asyncio
from datetime import timedelta

from troupe_core.api.inventory import Inventory
from troupe_core.api.job import LogAccess
from troupe_core.api.launch import Launch
from troupe_core.api.parameter import Parameter
from troupe_core.api.resource import AnyResource
from troupe_core.api.states import Reason
from troupe_core.api.template import Template
from troupe_core.database import refreshes
from troupe_core.launching import parameters
from troupe_core.launching.definitions import inventory_names
from troupe_core.launching.parameters import Values
from troupe_core.launching.plan import Draft, PlannedStep
from troupe_core.protocol.host_lists import HostGroups
from troupe_core.runtime.errors import NotUsableError
from troupe_core.values import host_patterns
from troupe_operator.control.context import Component, Context
from troupe_operator.control.definitions import DefinitionReader
from troupe_operator.sources.refresher import Refresher


def access_for(context: Context, owner: AnyResource) -> LogAccess:
    """Returns the key for the resource's status. Whoever may read that status may read its hosts and refresh it."""
    return context.log_service.access(context.cipher.derive(f"host list {owner.uid}").hex())


def _narrow(listed: HostGroups, template: Template) -> HostGroups:
    job, kept = template.body["spec"]["job"], set(listed.hosts)
    kept.intersection_update(job.get("hosts", kept))
    for pattern in filter(None, (job.get("limit"), job.get("hostPattern"))):
        kept &= host_patterns.match(pattern, listed.hosts, listed.groups)
    groups = {name: [host for host in hosts if host in kept] for name, hosts in listed.groups.items()}
    return HostGroups(
        hosts=[host for host in listed.hosts if host in kept], groups={name: one for name, one in groups.items() if one}
    )


class HostOffers(Component):
    """Reads the stored lists of hosts on behalf of Templates."""

    async def find_owner(self, template: Template, chosen: str | None, *, cached: bool) -> Inventory | Template | None:
        """Returns the resource whose list has the Template's hosts, or None if no Inventory has been chosen.

        `chosen` is the checked value of the Template's `as: inventory` parameter.
        """
        if not template.offers_inventory_hosts:
            return template
        default = chooser.default if (chooser := template.inventory_parameter) else None
        names = [*filter(None, (chosen, default)), *inventory_names(template.body["spec"]["job"])][:1]
        found = await DefinitionReader(self.context).find_all(Inventory, template.namespace, names, cached=cached)
        return found[0] if found else None

    async def load(self, template: Template, owner: Inventory | Template) -> HostGroups:
        listed = await refreshes.load_hosts(self.db, owner)
        return listed if owner is template else await asyncio.to_thread(_narrow, listed, template)

    async def check_launch(self, launch: Launch, draft: Draft) -> None:
        """Raises unless each chosen host is on offer. It is a NotUsableError while a list is being refreshed."""
        for planned, runs in zip(draft.planned, draft.runs, strict=True):
            if runs:
                await self._check_step(launch, planned, *runs)

    async def _check_step(self, launch: Launch, planned: PlannedStep, template: Template, values: Values) -> None:
        pickers = {
            name: one for name, one in template.parameters.items() if one.offers_hosts and not one.takes_any_pattern
        }
        # An output that only narrows the hosts can do no harm, while one that sets a variable must be on offer.
        replaceable = [
            one for one in planned.replaceable if one.declared.name in pickers and not one.declared.narrows_hosts
        ]
        if not (replaceable or pickers.keys() & values.keys()):
            return
        chooser = template.inventory_parameter
        owner = await self.find_owner(template, values.get(chooser.name) if chooser else None, cached=False)
        if owner is None:
            raise parameters.invalid_parameters(f"the Template '{template.name}' offers hosts only from an Inventory")
        row = await refreshes.load(self.db, owner)
        problem: str | None = "its hosts are not known"
        if row and row.current and owner.is_seen:
            offered = await self.load(template, owner)
            for one in replaceable:
                one.choices = offered.hosts if one.choices is None else sorted({*offered.hosts} & {*one.choices})
            if not (problem := await asyncio.to_thread(_find_problem, pickers, values, offered)):
                return
        # Kubernetes rounds the creation time down.
        launched_at = launch.metadata.creation_timestamp + timedelta(seconds=1)
        whose = f"the {owner.kind} '{owner.name}'"
        if row and row.finished_at and row.started_at >= launched_at and owner.is_seen:
            failure = f"; the hosts of {whose} could not be listed, and its status says why" if row.reason else ""
            raise parameters.invalid_parameters(f"{problem}{failure}")
        await Refresher(self.context).request(owner, launched_at)
        state = "" if owner.state[0] == Reason.READY else f", whose state is {owner.state[0]}"
        raise NotUsableError(Reason.REFRESHING, f"waiting for a new list of the hosts of {whose}{state}")


@parameters.pattern_budget()
def _find_problem(pickers: dict[str, Parameter], values: Values, offered: HostGroups) -> str | None:
    for name in pickers.keys() & values.keys():
        if problem := parameters.find_problem(pickers[name], values[name], offered.hosts):
            return f"the parameter '{name}' {problem}"
    return None
