"""Reads who has which role in AWX, and answers which inventories the launchers of a template may use there."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from troupe_cli.awx.objects import AwxObject, AwxRef, quoted
from troupe_cli.awx.output import ImportOutput

# These fields of a role in config as code name the role's target, an object of this kind.
TARGETS = {"job_template": "job_template", "workflow": "workflow_job_template", "organization": "organization"}
TARGETS |= {name: name for name in ("project", "inventory", "credential", "instance_group")} | {"target_team": "team"}


class AwxRole(NamedTuple):
    """One AWX role: the team or user `holder` has `role` on `target`, which is an object of this `kind`."""

    holder: AwxObject
    role: str
    kind: str
    target: AwxRef

    @property
    def name(self) -> str:
        """The role's name in one spelling, since exports and config as code each have several."""
        return self.role.lower().removesuffix("_role").replace("approve", "approval").replace(" ", "_")


def _find_refs(entry: AwxObject, field: str, organization: str | None) -> list[AwxRef]:
    """Return a role's references under `field` and its plural. `organization` applies to those that name none."""
    refs = entry.refs(field) + entry.refs("inventories" if field == "inventory" else f"{field}s")
    return [ref._replace(organization=ref.organization or organization) for ref in refs]


class Grants:
    """All the roles in the input."""

    def __init__(self, out: ImportOutput) -> None:
        self._out = out
        self._made_up_holders: dict[tuple[str, str], AwxObject] = {}
        self.roles = [*self._find_roles()]
        self._by_target: defaultdict[tuple[str, str | None], list[AwxRole]] = defaultdict(list)
        for role in self.roles:
            self._by_target[role.kind, role.target.name].append(role)

    def may_all_launchers_use(self, template: AwxObject, inventory: AwxObject) -> bool:
        """Return whether everyone who may launch the template may also choose this inventory in AWX."""
        launchers = self._holders(template, {"execute", "admin"}, {"execute"})
        return launchers <= self._holders(inventory, {"use", "adhoc", "ad_hoc", "admin"}, {"inventory_admin", "admin"})

    def _holders(self, item: AwxObject, on_item: set[str], on_organization: set[str]) -> set[AwxObject]:
        """Return the teams and users that have one of these roles on the object, or on its organisation."""
        organization = self._out.organization_of(item)
        inherited = (one for one in self._by_target["organization", organization] if one.name in on_organization)
        own = (
            one
            for one in self._by_target[item.kind, item.name]
            if one.name in on_item and self._out.catalog.candidates([item.kind], one.target, one.holder) == [item]
        )
        return {one.holder for one in (*own, *inherited)}

    def _find_holder(self, kind: str, ref: AwxRef, referrer: AwxObject) -> AwxObject:
        """Return the team or user that a role names.

        One that is not in the files is made up, since its name is enough.
        """
        if found := self._out.catalog.candidates([kind], ref, referrer):
            if len(found) > 1:
                referrer.add_error(f"the {kind} {quoted(ref.name)} is ambiguous; give the role a `lookup_organization`")
            return found[0]
        if (kind, ref.name) not in self._made_up_holders:
            self._made_up_holders[kind, ref.name] = AwxObject(kind, ref.name, None, {})
            self._out.catalog.items.append(self._made_up_holders[kind, ref.name])
        return self._made_up_holders[kind, ref.name]

    def _find_roles(self) -> Iterator[AwxRole]:
        """Yield all roles. An export lists them under each team and user, and config as code in a list of their own."""
        for holder in self._out.catalog.each("team", "user"):
            if holder.flag("is_superuser") or holder.flag("is_system_auditor"):
                holder.notes.warn("its system-wide rights are not imported; a cluster admin must grant those")
            for role in holder.nested_objects("role", "roles"):
                target = role.ref("content_object") or AwxRef("AWX")
                yield AwxRole(holder, role.name, target.kind or "system", target)
        for entry in [*self._out.catalog.each("role")]:
            organization = (entry.ref("lookup_organization") or AwxRef("")).name or None
            named = [(kind, ref) for kind in ("team", "user") for ref in _find_refs(entry, kind, organization)]
            holders = [self._find_holder(kind, ref, entry) for kind, ref in named]
            targets = [(kind, ref) for field, kind in TARGETS.items() for ref in _find_refs(entry, field, organization)]
            roles = [*entry.words("role"), *entry.words("roles")]
            if not (holders and targets and roles):
                entry.add_error("it must name a role, a team or user, and a target")
            entry.has_report_entry = bool(entry.errors)
            for holder in holders if not entry.errors else ():
                yield from (AwxRole(holder, role, kind, ref) for role in roles for kind, ref in targets)
