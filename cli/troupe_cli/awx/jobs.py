"""Builds a Job's spec from an AWX job template, with whatever a workflow or a schedule overrides on it."""

from troupe_cli.awx.credentials import MACHINE, VAULT, CredentialConverter, type_of
from troupe_cli.awx.inventories import InventoryConverter
from troupe_cli.awx.job_inputs import JobInputs
from troupe_cli.awx.objects import AwxObject, AwxRef, Fields, quoted
from troupe_cli.awx.output import ImportOutput, drop_empty, note_if_missing, placeholder, slug
from troupe_cli.awx.pools import PoolChooser
from troupe_cli.awx.projects import ProjectConverter
from troupe_cli.awx.surveys import prompted_fields
from troupe_cli.awx.template_use import TemplateUse
from troupe_cli.awx.yaml_io import Unsafe, dump
from troupe_core.api.resource import Body

# `troupe_by` is the user who launched, or starts with `cronjob:` or `webhook:`.
LAUNCH_TYPE = "{{ {'cronjob:': 'scheduled', 'webhook:': 'webhook'}.get(troupe_by[:8], 'manual') }}"


def _numeric_id(name: str) -> str:
    """Return Jinja that hashes the variable `name` into a number. AWX's ids are numbers, and playbooks rely on that."""
    return f"{{{{ ((troupe_namespace ~ '/' ~ {name}) | hash('sha1'))[:12] | int(base=16) }}}}"


def _awx_variables(template: AwxObject, inventory: AwxRef | None, workflow: AwxObject | None) -> Fields:
    """Return the `awx_*` variables that AWX gives to every playbook, and their older `tower_*` aliases."""
    known = {
        "job_id": _numeric_id("troupe_job"),
        "job_launch_type": "workflow" if workflow else LAUNCH_TYPE,
        "job_template_name": Unsafe(template.name),
        "user_name": "{{ troupe_by }}",
        "user_email": "{{ troupe_by if '@' in troupe_by else '' }}",
        "project_revision": "{{ troupe_revision }}",
    }
    known |= {"inventory_name": Unsafe(inventory.name)} if inventory else {}
    if workflow:
        known |= {"workflow_job_id": _numeric_id("troupe_launch"), "workflow_job_name": Unsafe(workflow.name)}
    aliases = {f"tower_{name}": f"{{{{ awx_{name} }}}}" for name in known}
    return {f"awx_{name}": value for name, value in known.items()} | aliases


def _ansible_settings(use: TemplateUse) -> dict[str, str]:
    """Return the environment variables for the settings that a Job has no field for."""
    flags = {"ANSIBLE_BECOME": "become_enabled", "ANSIBLE_FORCE_HANDLERS": "force_handlers"}
    env = {key: "true" for key, name in flags.items() if use.template.flag(name)}
    # AWX keeps facts for ever, while Ansible's default is a day.
    env |= {"ANSIBLE_CACHE_PLUGIN_TIMEOUT": "0"} if use.template.flag("use_fact_cache") else {}
    # A workflow's steps may match no host. Without this, an inventory that does not parse would pass as empty.
    return env | ({"ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true"} if use.workflow else {})


def _playbook_options(use: TemplateUse) -> Body:
    """Return the fields of the spec that correspond to ansible-playbook's arguments."""
    owner = use.owner_of
    if (mode := owner("job_type").text("job_type") or "run") not in ("run", "check"):
        use.notes.add_blocker(f"its job type is {quoted(mode)}")
    if not (playbook := use.template.text("playbook")):
        use.notes.add_blocker("it has no playbook")
    return {
        "playbook": {"path": playbook or placeholder("playbook")},
        "limit": owner("limit").text("limit").strip(" ,:\t\r\n"),
        "tags": owner("job_tags").words("job_tags"),
        "skipTags": owner("skip_tags").words("skip_tags"),
        "startAtTask": use.template.text("start_at_task"),
        "check": mode == "check",
        "diff": owner("diff_mode").flag("diff_mode"),
        "verbosity": min(owner("verbosity").number("verbosity"), 5),
        "forks": owner("forks").number("forks"),
        "timeoutSeconds": max(owner("timeout").number("timeout"), 0),
    }


class JobSpecBuilder:
    """Builds Job specs, and converts the projects, credentials and inventories that they use."""

    def __init__(self, out: ImportOutput) -> None:
        self._out, self.credentials = out, CredentialConverter(out)
        self.projects, self.pools = ProjectConverter(out, self.credentials), PoolChooser(out)
        self.inventories = InventoryConverter(out, self.credentials, self.projects, self.pools)

    def build(self, use: TemplateUse, inputs: JobInputs, variables: Fields, defaults: Fields | None = None) -> Body:
        """Return the Job's spec for one use of a job template, and add its blockers to the use's notes.

        In a workflow, the outputs of earlier steps override `defaults`, but not `variables`.
        """
        template = use.template
        self._add_credentials(use, inputs)
        # If the launcher chooses the inventory, neither its name nor the fact cache that goes with it is known here.
        inventory = None if use.has_inventory_parameter else use.owner_of("inventory").ref("inventory")
        if use.has_inventory_parameter:
            facts = " and no cached facts" * template.flag("use_fact_cache")
            use.notes.warn(f"since its inventory is chosen at launch, it gets no `awx_inventory_name`{facts}")
        inputs.env |= _ansible_settings(use)
        # The template's variables win over a credential's, as in AWX. As mere defaults they would lose.
        weak = {name: value for name, value in (defaults or {}).items() if name not in inputs.injected}
        over_injected = {name: value for name, value in (defaults or {}).items() if name not in weak}
        strong = inputs.variables | over_injected | variables
        spec = {
            "projectRef": self._convert_project(use),
            "inventory": self._convert_inventory(use),
            **_playbook_options(use),
            "factCache": template.flag("use_fact_cache") and inventory and slug(inventory.name),
            "locks": not template.flag("allow_simultaneous") and [self.template_name(template)],
            # In AWX, a play without hosts does not fail a workflow.
            "allowNoHosts": bool(use.workflow),
            "runnerRef": self.pools.choose_for_job(use),
            "credentials": inputs.credentials,
            **inputs.to_fields(),
            "templateVars": True,
            "defaultsYaml": weak and dump(weak),
            "varsYaml": dump(strong | _awx_variables(template, inventory, use.workflow)),
        }
        if (slices := use.owner_of("job_slice_count").number("job_slice_count")) > 1:
            use.notes.warn(f"it is not split into {slices} slices; set `slices`, which takes the size of a slice")
        for item in (template, *use.overrides):
            prefix = "" if item.notes is use.notes else f"{item.title}: "
            use.notes.blockers |= {prefix + error: None for error in item.errors}
        return drop_empty(spec)

    def template_name(self, template: AwxObject) -> str:
        """Return the name of the Template that a job template or a workflow becomes."""
        return self._out.name_of("Template", self._out.namespace_of(template), template)

    def _require(self, use: TemplateUse, found: AwxObject | str) -> AwxObject | None:
        """Return the object that a lookup found. If the lookup gave a message instead, make that a blocker."""
        if isinstance(found, str):
            use.notes.add_blocker(found)
            return None
        return found

    def _block_on_errors(self, use: TemplateUse, item: AwxObject | None) -> None:
        if item and item.errors:
            use.notes.add_blocker(f"{item.title} was not imported")

    def _convert_project(self, use: TemplateUse) -> Body:
        """Return the Job's `projectRef`."""
        ref, branch = use.template.ref("project"), use.owner_of("scm_branch").text("scm_branch")
        found = self._out.catalog.find_by_name("project", ref, use.template) if ref else "it has no project"
        if not (project := self._require(use, found)):
            return {"name": placeholder("a Project")}
        project_ref = self.projects.reference(project, use.namespace, branch, use.notes)
        self._block_on_errors(use, project)
        return project_ref

    def _add_credentials(self, use: TemplateUse, inputs: JobInputs) -> None:
        chosen: dict[tuple[str, object], AwxObject] = {}
        for item in (use.template, *(one for one in use.overrides if "credentials" in prompted_fields(use.template))):
            for ref in (*item.refs("credentials"), *item.refs("credential"), *item.refs("vault_credential")):
                if found := self._require(use, self.credentials.find(ref, item)):
                    # As in AWX, a later credential replaces an earlier one of its type, or of its vault id.
                    vault_id = type_of(found) == VAULT and str(found.mapping("inputs").get("vault_id"))
                    chosen[type_of(found), vault_id] = found
        for credential in chosen.values():
            inputs.add(self.credentials.convert(credential, use.namespace))
            self._block_on_errors(use, credential)
        # Without a machine credential, AWX logs in as root.
        if (MACHINE, False) not in chosen:
            inputs.env["ANSIBLE_REMOTE_USER"] = "root"
            if "credentials" in prompted_fields(use.template) and not use.overrides:
                use.notes.add_todo("`credentials.sshSecretRef`, if users chose a machine credential at launch in AWX")

    def _convert_inventory(self, use: TemplateUse) -> Body | None:
        """Return the Job's `inventory`, or None if it has none but the one that the launcher must choose."""
        owner = use.owner_of("inventory")
        if not (ref := owner.ref("inventory")) and use.has_inventory_parameter:
            return None
        found = self._out.catalog.find_by_name("inventory", ref, owner) if ref else "it has no inventory"
        if not (item := self._require(use, found)):
            return {"refs": [{"name": placeholder("an Inventory")}]}
        names = self.inventories.convert(item, use.namespace)
        note_if_missing(use.notes, item, f"the Inventory `{names[-1]}`", use.namespace)
        self._block_on_errors(use, item)
        return {"refs": [{"name": name} for name in names]}
