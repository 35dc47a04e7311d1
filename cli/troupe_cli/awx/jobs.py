"""Builds a Job's spec from an AWX job template, with whatever a workflow or a schedule overrides on it."""

from troupe_cli.awx.credentials import MACHINE, VAULT, CredentialConverter, type_of
from troupe_cli.awx.inventories import InventoryConverter
from troupe_cli.awx.job_inputs import JobInputs
from troupe_cli.awx.objects import AwxObject, AwxRef, Fields, quoted
from troupe_cli.awx.output import ImportOutput, drop_empty, placeholder, slug
from troupe_cli.awx.projects import ProjectConverter
from troupe_cli.awx.surveys import prompted_fields
from troupe_cli.awx.template_use import TemplateUse
from troupe_cli.awx.yaml_io import Unsafe, dump
from troupe_core.api.resource import Body

# These instance groups and execution environments come with AWX, so they need no Runner or image of their own.
DEFAULT_GROUPS = ("default", "controlplane", "tower")
DEFAULT_IMAGES = ("AWX EE", "Default execution environment", "Control Plane Execution Environment")
REFERENCE_FIELDS = ("varsFrom", "envFrom", "filesFrom")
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
        self.projects = ProjectConverter(out, self.credentials)
        self.inventories = InventoryConverter(out, self.credentials)

    def build(self, use: TemplateUse, inputs: JobInputs, variables: Fields, defaults: Fields | None = None) -> Body:
        """Return the Job's spec for one use of a job template, and add its blockers to the use's notes.

        In a workflow, the outputs of earlier steps override `defaults`, but not `variables`.
        """
        template = use.template
        project, git = self._convert_source(use)
        self._add_credentials(use, inputs)
        inventory = self._add_inventory(use, inputs, project, git)
        inputs.env |= _ansible_settings(use)
        # The template's variables win over a credential's, as in AWX. As mere defaults they would lose.
        weak = {name: value for name, value in (defaults or {}).items() if name not in inputs.injected}
        over_injected = {name: value for name, value in (defaults or {}).items() if name not in weak}
        strong = inputs.variables | over_injected | variables
        spec = {
            "source": {"git": git},
            **_playbook_options(use),
            "factCache": template.flag("use_fact_cache") and inventory and slug(inventory.name),
            "locks": not template.flag("allow_simultaneous") and [self.template_name(template)],
            # In AWX, a play without hosts does not fail a workflow.
            "allowNoHosts": bool(use.workflow),
            "runnerRef": self._choose_runner(use, project),
            "credentials": inputs.credentials,
            **{name: [one for field, one in inputs.references if field == name] for name in REFERENCE_FIELDS},
            "env": [{"name": name, "value": value} for name, value in inputs.env.items()],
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
        return self._out.name("Template", self._out.namespace_of(template), template.key, template.name)

    def _require(self, use: TemplateUse, found: AwxObject | str) -> AwxObject | None:
        """Return the object that a lookup found. If the lookup gave a message instead, make that a blocker."""
        if isinstance(found, str):
            use.notes.add_blocker(found)
            return None
        return found

    def _block_on_errors(self, use: TemplateUse, item: AwxObject | None) -> None:
        if item and item.errors:
            use.notes.add_blocker(f"{item.title} was not imported")

    def _convert_source(self, use: TemplateUse) -> tuple[AwxObject | None, Body]:
        """Return the job template's project, and the Job's `source.git`."""
        ref, template = use.template.ref("project"), use.template
        project = self._require(use, self._out.catalog.find("project", ref, template) if ref else "it has no project")
        git = dict(self.projects.convert(project, use.namespace)) if project else {"url": placeholder("URL")}
        self._block_on_errors(use, project)
        if branch := use.owner_of("scm_branch").text("scm_branch"):
            if not project or project.flag("allow_override"):
                git["ref"] = branch
            else:
                use.notes.warn("as in AWX, `scm_branch` has no effect, since the project allows no other branch")
        return project, git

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

    def _add_inventory(
        self, use: TemplateUse, inputs: JobInputs, project: AwxObject | None, git: Body
    ) -> AwxRef | None:
        """Add the inventory's files and credentials to `inputs`, and return the reference to the inventory."""
        ref = (owner := use.owner_of("inventory")).ref("inventory")
        is_asked = "inventory" in prompted_fields(use.template)
        message = "it has no inventory" + (", and one cannot be chosen at launch" if is_asked else "")
        if not (item := self._require(use, self._out.catalog.find("inventory", ref, owner) if ref else message)):
            inputs.env["ANSIBLE_INVENTORY"] = placeholder("a path in the project")
            return ref
        inventory = self.inventories.convert(item, use.namespace)
        self._block_on_errors(use, item)
        for other in inventory.projects if project else ():
            other_git = self.projects.convert(other, use.namespace)
            if (other_git["url"], other_git.get("ref")) != (git["url"], git.get("ref")):
                use.notes.add_blocker(
                    f"its inventory is in {other.title}, but a Job has one source; use a git submodule"
                )
        for name, credential in inventory.inputs.env_owners.items():
            if (owner := inputs.env_owners.get(name, credential)) is not credential:
                use.notes.add_blocker(f"{owner.title} sets variables that its inventory's credential sets too")
        inputs.add(inventory.inputs)
        inputs.env["ANSIBLE_INVENTORY"] = ",".join(inventory.paths)
        return ref

    def _choose_runner(self, use: TemplateUse, project: AwxObject | None) -> Body | None:
        """Return the `runnerRef` for the job's instance group, and note a custom execution environment.

        As in AWX, a template that sets neither inherits them from its inventory, project or organisation.
        """
        template, catalog = use.template, self._out.catalog
        inherited_from = catalog.referenced("inventory", use.owner_of("inventory"))
        inherited_from += catalog.candidates(
            ["organization"], AwxRef(self._out.organization_of(template) or ""), template
        )
        images = [use.owner_of("execution_environment").ref("execution_environment")]
        images += [one.ref("default_environment") for one in (project, *inherited_from) if one]
        if (image := next(filter(None, images), None)) and not image.name.startswith(DEFAULT_IMAGES):
            use.notes.add_todo(f"what it needs of the execution environment {quoted(image.name)}, in the pool's image")
        groups = [one.ref("instance_groups") for one in (use.owner_of("instance_groups"), *inherited_from)]
        if not (group := next(filter(None, groups), None)) or group.name in DEFAULT_GROUPS:
            return None
        name = slug(group.name, 24)
        use.notes.add_todo(f"a Runner `{name}` in its namespace, for the instance group {quoted(group.name)}")
        return {"name": name}
