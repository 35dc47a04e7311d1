"""Roles become RBAC: one Role and one binding for each team or user in each namespace."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from troupe_cli.awx.items import Item, Ref, quoted
from troupe_cli.awx.templates import Templates
from troupe_core import GROUP
from troupe_core.api.resource import Body

Rights = Mapping[str, Sequence[str]]
RBAC = "rbac.authorization.k8s.io"
READ = ("get", "list", "watch")
LAUNCHING = {"launches": [*READ, "create", "patch"]}
APPROVING = {"launches": [*READ, "patch"]}
EDITABLE = ("templates", "launches", "jobs", "cronjobs", "notifiers")
VIEWING = dict.fromkeys((*EDITABLE, "histories"), READ)
EDITING = {plural: [*READ, "create", "update", "patch", "delete"] for plural in EDITABLE}
# For each role on a template: the verbs on it, and the rights on the namespace's Launches.
ON_A_TEMPLATE = {
    "read": (["get"], {}),
    "execute": (["get", "launch"], LAUNCHING),
    "approval": (["get", "approve"], APPROVING),
    "admin": (["get", "launch", "approve"], LAUNCHING),
}
ON_AN_ORGANIZATION: dict[str, Rights] = {
    "auditor": VIEWING,
    "admin": VIEWING | EDITING | {"templates": [*EDITING["templates"], "launch", "approve"]},
}
# The collection's fields for what a role is on.
TARGETS = {"job_template": "job_template", "workflow": "workflow_job_template", "organization": "organization"}
TARGETS |= {name: name for name in ("project", "inventory", "credential", "instance_group")} | {"target_team": "team"}


class Grant(NamedTuple):
    holder: Item
    role: str
    kind: str
    target: Ref


def _plural(field: str) -> str:
    return "inventories" if field == "inventory" else f"{field}s"


class Roles:
    def __init__(self, templates: Templates, group_prefix: str) -> None:
        self._templates, self._out, self._group_prefix = templates, templates.out, group_prefix
        self._rules: defaultdict[tuple[Item, str], dict[tuple[str, tuple[str, ...]], set[str]]] = defaultdict(dict)
        self._shares_namespace = cache(self._out.shares_namespace)
        self._strangers: dict[tuple[str, str], Item] = {}

    def convert(self) -> None:
        for grant in [*self._grants()]:
            self._take(grant)
        for (holder, namespace), rules in self._rules.items():
            if subject := self._subject(holder):
                self._write(holder, namespace, subject, rules)

    def _holder(self, kind: str, ref: Ref, near: Item) -> Item:
        if found := self._out.catalog.candidates([kind], ref, near):
            if len(found) > 1:
                near.fault(f"the {kind} {quoted(ref.name)} may be any of {len(found)}; give it a `lookup_organization`")
            return found[0]
        if (kind, ref.name) not in self._strangers:
            self._strangers[kind, ref.name] = Item(kind, ref.name, None, {})
            self._out.catalog.items.append(self._strangers[kind, ref.name])
        return self._strangers[kind, ref.name]

    def _grants(self) -> Iterator[Grant]:
        for holder in self._out.catalog.each("team", "user"):
            if holder.flag("is_superuser") or holder.flag("is_system_auditor"):
                holder.notes.differ("its rights over all of AWX are not given; that is for the cluster's admin")
            for role in holder.parts("role", "roles"):
                target = role.ref("content_object") or Ref("AWX")
                yield Grant(holder, role.name, target.kind or "system", target)
        for entry in [*self._out.catalog.each("role")]:
            organization = (entry.ref("lookup_organization") or Ref("")).name or None
            holders = [
                self._holder(kind, ref._replace(organization=ref.organization or organization), entry)
                for kind in ("team", "user")
                for ref in (*entry.refs(kind), *entry.refs(f"{kind}s"))
            ]
            targets = [
                (kind, ref)
                for field, kind in TARGETS.items()
                for ref in (*entry.refs(field), *entry.refs(_plural(field)))
            ]
            roles = [*entry.words("role"), *entry.words("roles")]
            if not (holders and targets and roles):
                entry.fault("it lacks a role, who has it, or what it is on")
            entry.is_listed = bool(entry.faults)
            for holder in holders if not entry.faults else ():
                yield from (
                    Grant(holder, role, kind, ref._replace(organization=ref.organization or organization))
                    for role in roles
                    for kind, ref in targets
                )

    def _allow(self, holder: Item, namespace: str, rights: Rights, name: str = "") -> None:
        for plural, verbs in rights.items():
            self._rules[holder, namespace].setdefault((plural, tuple(verbs)), set()).add(name)

    def _allow_on(self, holder: Item, template: Item, role: str) -> None:
        (verbs, more), namespace = ON_A_TEMPLATE[role], self._out.namespace_of(template)
        self._allow(holder, namespace, {"templates": verbs}, self._templates.name_for(template, None))
        for name in self._templates.scheduled[template] if "approve" in verbs else ():
            self._allow(holder, namespace, {"templates": ON_A_TEMPLATE["approval"][0]}, name)
        self._allow(holder, namespace, more)
        if more:
            holder.notes.differ(f"it can read the Launches of all Templates in `{namespace}`, with their output")
        if role == "admin":
            holder.notes.differ("it cannot edit the Templates that it was admin of, since that would open all Secrets")

    def _take(self, grant: Grant) -> None:
        holder, kind, target = grant.holder, grant.kind, grant.target
        role = grant.role.lower().removesuffix("_role").replace("approve", "approval")
        what = f"{quoted(grant.role)} on the {kind.replace('_', ' ')} {quoted(target.name)}"
        if kind == "organization" and role in ("execute", "approval"):
            # By name, or it could launch the Template of a step, and so get round an approval before it.
            for one in self._out.catalog.each("job_template", "workflow_job_template"):
                if self._out.organization_of(one) == target.name:
                    self._allow_on(holder, one, role)
            holder.notes.differ(f"{what} covers the Templates of this import, and no later ones")
        elif kind == "organization" and role in ON_AN_ORGANIZATION:
            if self._shares_namespace(target.name):
                return holder.notes.differ(
                    f"it has no {what}, since its namespace also has what is not that organisation's"
                )
            self._allow(holder, self._out.namespace_for(target.name), ON_AN_ORGANIZATION[role])
        elif kind in ("job_template", "workflow_job_template") and role in ON_A_TEMPLATE:
            if isinstance(found := self._out.catalog.find(kind, target, holder), str):
                return holder.notes.differ(f"it has no {what}, since {found}")
            self._allow_on(holder, found, role)
        elif kind == "team":
            holder.notes.ask(f"its place in the group of the team {quoted(target.name)}, at your provider")
        else:
            holder.notes.differ(f"{what} has no counterpart")
        return None

    def _subject(self, holder: Item) -> Body | None:
        if holder.kind == "team":
            kind, name = "Group", self._group_prefix + holder.name
            if len(self._out.catalog.candidates(["team"], Ref(holder.name, kind="team"), holder)) > 1:
                name = f"{self._group_prefix}{holder.organization}/{holder.name}"
        else:
            kind, name = "User", holder.text("email")
        if not name or name.startswith("system:") or "{{" in name:
            holder.notes.block("it has no name that the cluster could know it by, such as an email address")
            return None
        holder.notes.ask(
            f"the {kind.lower()}'s name in the bindings, if the cluster does not know it as {quoted(name)}"
        )
        return {"apiGroup": RBAC, "kind": kind, "name": name}

    def _write(
        self, holder: Item, namespace: str, subject: Body, rules: dict[tuple[str, tuple[str, ...]], set[str]]
    ) -> None:
        name = self._out.name("Role", namespace, holder.key, f"awx {holder.kind} {holder.name}")
        listed = [
            {"apiGroups": [GROUP], "resources": [plural], "verbs": [*verbs]}
            | ({} if "" in names else {"resourceNames": sorted(names)})
            for (plural, verbs), names in sorted(rules.items(), key=lambda rule: rule[0])
        ]
        self._out.add("Role", namespace, name, holder, holder.notes, rules=listed)
        reference = {"apiGroup": RBAC, "kind": "Role", "name": name}
        self._out.add("RoleBinding", namespace, name, holder, holder.notes, roleRef=reference, subjects=[subject])
