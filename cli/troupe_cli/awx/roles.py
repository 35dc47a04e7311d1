"""Converts AWX roles into Kubernetes RBAC: a Role and a RoleBinding for each team or user in each namespace.

Nobody may get more rights than they had in AWX. A role that RBAC cannot express that narrowly is left out, and the
report says so. `launch` and `approve` are Troupe's own verbs on a Template, which its admission policy checks.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from troupe_cli.awx.grants import AwxRole
from troupe_cli.awx.objects import AwxObject, AwxRef, quoted
from troupe_cli.awx.templates import TemplateConverter
from troupe_core import GROUP
from troupe_core.api.resource import Body

# The verbs that are allowed on each resource, by its plural.
Rights = Mapping[str, Sequence[str]]
# For each (plural, verbs), the names of the resources that the rule covers. The name "" stands for all.
Rules = dict[tuple[str, tuple[str, ...]], set[str]]
RBAC = "rbac.authorization.k8s.io"
READ = ("get", "list", "watch")
LAUNCHING = {"launches": [*READ, "create", "patch"]}
APPROVING = {"launches": [*READ, "patch"]}
EDITABLE = ("templates", "launches", "jobs", "cronjobs", "projects", "inventories", "notifiers")
VIEWING = dict.fromkeys((*EDITABLE, "histories"), READ)
EDITING = {plural: [*READ, "create", "update", "patch", "delete"] for plural in EDITABLE}
# For each AWX role on a template: the verbs on that Template, and the rights on all of the namespace's Launches.
TEMPLATE_ROLES = {
    "read": (["get"], {}),
    "execute": (["get", "launch"], LAUNCHING),
    "approval": (["get", "approve"], APPROVING),
    "admin": (["get", "launch", "approve"], LAUNCHING),
}
ORGANIZATION_ROLES: dict[str, Rights] = {
    "auditor": VIEWING,
    "admin": VIEWING | EDITING | {"templates": [*EDITING["templates"], "launch", "approve"]},
}


class RoleConverter:
    """Collects the rules of every team and user, and then adds their Roles and RoleBindings."""

    def __init__(self, templates: TemplateConverter, group_prefix: str) -> None:
        self._templates, self._out, self._group_prefix = templates, templates.out, group_prefix
        self._rules: defaultdict[tuple[AwxObject, str], Rules] = defaultdict(dict)
        self._shares_namespace = cache(self._out.shares_namespace)

    def convert(self) -> None:
        for grant in self._templates.grants.roles:
            self._add_grant(grant)
        for (holder, namespace), rules in self._rules.items():
            if subject := self._subject(holder):
                self._add_manifests(holder, namespace, subject, rules)

    def _allow(self, holder: AwxObject, namespace: str, rights: Rights, name: str = "") -> None:
        """Add rules for the resource `name`, or without a name for all in the namespace."""
        for plural, verbs in rights.items():
            self._rules[holder, namespace].setdefault((plural, tuple(verbs)), set()).add(name)

    def _allow_template(self, holder: AwxObject, template: AwxObject, role: str) -> None:
        """Add the rules for a role on one template. An approver may also approve its copies."""
        (verbs, launch_rights), namespace = TEMPLATE_ROLES[role], self._out.namespace_of(template)
        self._allow(holder, namespace, {"templates": verbs}, self._templates.name_for(template, None))
        for name in self._templates.copies[template] if "approve" in verbs else ():
            self._allow(holder, namespace, {"templates": TEMPLATE_ROLES["approval"][0]}, name)
        self._allow(holder, namespace, launch_rights)
        if launch_rights:
            holder.notes.warn(f"it can read the Launches of all Templates in `{namespace}`, with their output")
        if role == "admin":
            holder.notes.warn("it cannot edit the Templates that it was admin of: an editor can use any Secret")

    def _add_grant(self, grant: AwxRole) -> None:
        """Add the rules for one role, or note why it has none."""
        holder, role, kind, target = grant.holder, grant.name, grant.kind, grant.target
        what = f"{quoted(grant.role)} on the {kind.replace('_', ' ')} {quoted(target.name)}"
        if kind == "organization" and role in ("execute", "approval"):
            # Name each Template. With a right on all of them, the holder could launch a workflow step's own Template,
            # and so skip the approval before that step.
            for one in self._out.catalog.each("job_template", "workflow_job_template"):
                if self._out.organization_of(one) == target.name:
                    self._allow_template(holder, one, role)
            holder.notes.warn(f"{what} covers the Templates of this import, and no later ones")
        elif kind == "organization" and role in ORGANIZATION_ROLES:
            if self._shares_namespace(target.name):
                return holder.notes.warn(f"it has no {what}, since that namespace also holds others' objects")
            self._allow(holder, self._out.namespace_for(target.name), ORGANIZATION_ROLES[role])
        elif kind in ("job_template", "workflow_job_template") and role in TEMPLATE_ROLES:
            if isinstance(found := self._out.catalog.find(kind, target, holder), str):
                return holder.notes.warn(f"it has no {what}, since {found}")
            self._allow_template(holder, found, role)
        elif kind == "inventory" and role == "use":
            holder.notes.warn(f"{what} only decides which Inventories a Template offers at launch")
        elif kind == "team":
            holder.notes.add_todo(f"its membership in the team {quoted(target.name)}, at your identity provider")
        else:
            holder.notes.warn(f"{what} has no counterpart")
        return None

    def _subject(self, holder: AwxObject) -> Body | None:
        """Return the RBAC subject: a Group for a team, and a User named by email address for a user.

        A name that starts with `system:` is refused, since Kubernetes gives those to its own groups and accounts.
        """
        if holder.kind == "team":
            kind, name = "Group", self._group_prefix + holder.name
            if len(self._out.catalog.candidates(["team"], AwxRef(holder.name, kind="team"), holder)) > 1:
                name = f"{self._group_prefix}{holder.organization}/{holder.name}"
        else:
            kind, name = "User", holder.text("email")
        if not name or name.startswith("system:") or "{{" in name:
            holder.notes.add_blocker("it has no name that the cluster could know it by, such as an email address")
            return None
        holder.notes.add_todo(
            f"the {kind.lower()}'s name in the bindings, if the cluster does not know it as {quoted(name)}"
        )
        return {"apiGroup": RBAC, "kind": kind, "name": name}

    def _add_manifests(self, holder: AwxObject, namespace: str, subject: Body, rules: Rules) -> None:
        name = self._out.name("Role", namespace, holder.key, f"awx {holder.kind} {holder.name}")
        listed = [
            {"apiGroups": [GROUP], "resources": [plural], "verbs": [*verbs]}
            | ({} if "" in names else {"resourceNames": sorted(names)})
            for (plural, verbs), names in sorted(rules.items(), key=lambda rule: rule[0])
        ]
        self._out.add("Role", namespace, name, holder, holder.notes, rules=listed)
        reference = {"apiGroup": RBAC, "kind": "Role", "name": name}
        self._out.add("RoleBinding", namespace, name, holder, holder.notes, roleRef=reference, subjects=[subject])
