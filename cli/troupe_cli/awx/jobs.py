"""A job template, with what a workflow or a schedule sets on it, becomes a Job's spec."""

from troupe_cli.awx.credentials import MACHINE, VAULT, Credentials, type_of
from troupe_cli.awx.documents import Unsafe, dump
from troupe_cli.awx.inventories import Inventories
from troupe_cli.awx.items import Fields, Item, Ref, quoted
from troupe_cli.awx.order import Order
from troupe_cli.awx.outcome import Outcome, slug, to_fill
from troupe_cli.awx.projects import Projects
from troupe_cli.awx.surveys import asked_fields
from troupe_cli.awx.wiring import Wiring
from troupe_core.api.resource import Body

USUAL_GROUPS = ("default", "controlplane", "tower")
USUAL_IMAGES = ("AWX EE", "Default execution environment", "Control Plane Execution Environment")
LAUNCH_TYPE = "{{ {'cronjob:': 'scheduled', 'webhook:': 'webhook'}.get(troupe_by[:8], 'manual') }}"


def _number_for(name: str) -> str:
    """AWX's ids are numbers, and playbooks count on that."""
    return f"{{{{ ((troupe_namespace ~ '/' ~ {name}) | hash('sha1'))[:12] | int(base=16) }}}}"


def _awx_variables(template: Item, inventory: Ref | None, workflow: Item | None) -> Fields:
    known = {
        "job_id": _number_for("troupe_job"),
        "job_launch_type": "workflow" if workflow else LAUNCH_TYPE,
        "job_template_name": Unsafe(template.name),
        "user_name": "{{ troupe_by }}",
        "user_email": "{{ troupe_by if '@' in troupe_by else '' }}",
        "project_revision": "{{ troupe_revision }}",
    }
    known |= {"inventory_name": Unsafe(inventory.name)} if inventory else {}
    if workflow:
        known |= {"workflow_job_id": _number_for("troupe_launch"), "workflow_job_name": Unsafe(workflow.name)}
    older = {f"tower_{name}": f"{{{{ awx_{name} }}}}" for name in known}
    return {f"awx_{name}": value for name, value in known.items()} | older


class Jobs:
    def __init__(self, out: Outcome) -> None:
        self._out, self.credentials = out, Credentials(out)
        self.projects, self.inventories = Projects(out, self.credentials), Inventories(out, self.credentials)

    def spec(self, order: Order, wiring: Wiring, variables: Fields, defaults: Fields | None = None) -> Body:
        """`defaults` are the variables that the outputs of earlier steps win over."""
        template, of = order.template, order.setter
        project, git = self._source(order)
        self._add_credentials(order, wiring)
        inventory = self._add_inventory(order, wiring, project, git)
        flags = {"ANSIBLE_BECOME": "become_enabled", "ANSIBLE_FORCE_HANDLERS": "force_handlers"}
        wiring.env |= {key: "true" for key, name in flags.items() if template.flag(name)}
        # AWX keeps facts for ever, and Ansible's default is a day.
        wiring.env |= {"ANSIBLE_CACHE_PLUGIN_TIMEOUT": "0"} if template.flag("use_fact_cache") else {}
        # In AWX, a play without hosts fails no workflow, and an inventory that does not parse does.
        wiring.env |= {"ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true"} if order.workflow else {}
        weak = {name: value for name, value in (defaults or {}).items() if name not in wiring.injected}
        over_injected = {name: value for name, value in (defaults or {}).items() if name not in weak}
        strong = wiring.variables | over_injected | variables
        if (mode := of("job_type").text("job_type") or "run") not in ("run", "check"):
            order.notes.block(f"its job type is {quoted(mode)}")
        if not (playbook := template.text("playbook")):
            order.notes.block("it has no playbook")
        spec = {
            "source": {"git": git},
            "playbook": {"path": playbook or to_fill("playbook")},
            "limit": of("limit").text("limit").strip(" ,:\t\r\n"),
            "tags": of("job_tags").words("job_tags"),
            "skipTags": of("skip_tags").words("skip_tags"),
            "startAtTask": template.text("start_at_task"),
            "check": mode == "check",
            "diff": of("diff_mode").flag("diff_mode"),
            "verbosity": min(of("verbosity").number("verbosity"), 5),
            "forks": of("forks").number("forks"),
            "timeoutSeconds": max(of("timeout").number("timeout"), 0),
            "factCache": template.flag("use_fact_cache") and inventory and slug(inventory.name),
            "locks": not template.flag("allow_simultaneous") and [self.name_of(template)],
            "allowNoHosts": bool(order.workflow),
            "runnerRef": self._runner(order, project),
            "credentials": wiring.credentials,
            **{
                name: [one for kind, one in wiring.references if kind == name]
                for name in ("varsFrom", "envFrom", "filesFrom")
            },
            "env": [{"name": name, "value": value} for name, value in wiring.env.items()],
            "templateVars": True,
            "defaultsYaml": weak and dump(weak),
            "varsYaml": dump(strong | _awx_variables(template, inventory, order.workflow)),
        }
        if (slices := of("job_slice_count").number("job_slice_count")) > 1:
            order.notes.differ(
                f"it runs all hosts in one piece, and not in {slices}; `slices` takes a number of hosts for each"
            )
        for item in (template, *order.layers):
            order.notes.obstacles |= {
                fault if item.notes is order.notes else f"{item.title}: {fault}": None for fault in item.faults
            }
        return {name: value for name, value in spec.items() if value}

    def name_of(self, template: Item) -> str:
        return self._out.name("Template", self._out.namespace_of(template), template.key, template.name)

    def _needed(self, order: Order, found: Item | str) -> Item | None:
        if isinstance(found, str):
            order.notes.block(found)
            return None
        return found

    def _check(self, order: Order, item: Item) -> None:
        if item.faults:
            order.notes.block(f"{item.title} has not come over")

    def _source(self, order: Order) -> tuple[Item | None, Body]:
        ref, template = order.template.ref("project"), order.template
        project = self._needed(order, self._out.catalog.find("project", ref, template) if ref else "it has no project")
        git = dict(self.projects.git(project, order.namespace)) if project else {"url": to_fill("URL")}
        if project:
            self._check(order, project)
        if branch := order.setter("scm_branch").text("scm_branch"):
            if not project or project.flag("allow_override"):
                git["ref"] = branch
            else:
                order.notes.differ("as in AWX, `scm_branch` has no effect, since the project allows no other branch")
        return project, git

    def _add_credentials(self, order: Order, wiring: Wiring) -> None:
        chosen: dict[tuple[str, object], Item] = {}
        for item in (order.template, *(one for one in order.layers if "credentials" in asked_fields(order.template))):
            for ref in (*item.refs("credentials"), *item.refs("credential"), *item.refs("vault_credential")):
                if found := self._needed(order, self.credentials.find(ref, item)):
                    # One of a type takes the place of an earlier one.
                    vault_id = type_of(found) == VAULT and str(found.mapping("inputs").get("vault_id"))
                    chosen[type_of(found), vault_id] = found
        for credential in chosen.values():
            wiring.add(self.credentials.wiring(credential, order.namespace))
            self._check(order, credential)
        if (MACHINE, False) not in chosen:
            wiring.env["ANSIBLE_REMOTE_USER"] = "root"
            if "credentials" in asked_fields(order.template) and not order.layers:
                order.notes.ask("`credentials.sshSecretRef`, if launchers chose a machine credential in AWX")

    def _add_inventory(self, order: Order, wiring: Wiring, project: Item | None, git: Body) -> Ref | None:
        ref = (setter := order.setter("inventory")).ref("inventory")
        is_asked = "inventory" in asked_fields(order.template)
        none = "it has no inventory" + (", and a launcher cannot choose one" if is_asked else "")
        if not (item := self._needed(order, self._out.catalog.find("inventory", ref, setter) if ref else none)):
            wiring.env["ANSIBLE_INVENTORY"] = to_fill("a path in the project")
            return ref
        inventory = self.inventories.convert(item, order.namespace)
        self._check(order, item)
        for other in inventory.projects if project else ():
            theirs = self.projects.git(other, order.namespace)
            if (theirs["url"], theirs.get("ref")) != (git["url"], git.get("ref")):
                order.notes.block(
                    f"its inventory is in {other.title}, and a Job has one source; make that a git submodule"
                )
        for name, credential in inventory.wiring.env_owners.items():
            if wiring.env_owners.get(name, credential) is not credential:
                order.notes.block(
                    f"{wiring.env_owners[name].title} sets variables that its inventory's credential sets too"
                )
        wiring.add(inventory.wiring)
        wiring.env["ANSIBLE_INVENTORY"] = ",".join(inventory.paths)
        return ref

    def _runner(self, order: Order, project: Item | None) -> Body | None:
        template, catalog = order.template, self._out.catalog
        inventory = (setter := order.setter("inventory")).ref("inventory")
        above = [
            *(catalog.candidates(["inventory"], inventory, setter) if inventory else ()),
            *catalog.candidates(["organization"], Ref(self._out.organization_of(template) or ""), template),
        ]
        images = [order.setter("execution_environment").ref("execution_environment")]
        images += [one.ref("default_environment") for one in (project, *above) if one]
        if (image := next(filter(None, images), None)) and not image.name.startswith(USUAL_IMAGES):
            order.notes.ask(f"what it needs of the execution environment {quoted(image.name)}, in the pool's image")
        groups = [one.ref("instance_groups") for one in (order.setter("instance_groups"), *above)]
        if not (group := next(filter(None, groups), None)) or group.name in USUAL_GROUPS:
            return None
        order.notes.ask(
            f"a Runner `{slug(group.name, 24)}` in its namespace, for the instance group {quoted(group.name)}"
        )
        return {"name": slug(group.name, 24)}
