"""Converts an AWX inventory into a ConfigMap of inventory files, which all the Templates that use it share.

One file has the static hosts and groups, and each cloud source becomes the configuration file of an inventory plugin.
AWX syncs a source ahead of time and stores the hosts. In Troupe, every Job runs the plugin itself.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from troupe_cli.awx.credentials import CredentialConverter
from troupe_cli.awx.job_inputs import JobInputs, SecretExtractor, files_path
from troupe_cli.awx.objects import AwxObject, Fields, quoted
from troupe_cli.awx.output import ImportOutput, drop_empty, placeholder, slug
from troupe_cli.awx.yaml_io import dump
from troupe_core import FILL_IN
from troupe_core.values.phrases import counted

# This is the inventory plugin for each kind of AWX source.
PLUGINS = {
    "ec2": "amazon.aws.aws_ec2",
    "gce": "google.cloud.gcp_compute",
    "azure_rm": "azure.azcollection.azure_rm",
    "vmware": "community.vmware.vmware_vm_inventory",
    "satellite6": "theforeman.foreman.foreman",
    "openstack": "openstack.cloud.openstack",
    "rhv": "ovirt.ovirt.ovirt",
    "insights": "redhatinsights.insights.insights",
    "terraform": "cloud.terraform.terraform_state",
    "openshift_virtualization": "kubevirt.core.kubevirt",
}
HOSTS_FILE = "hosts.yml"
# AWX gives this description to every host that a source has imported.
IMPORTED_DESCRIPTION = "imported"


@dataclass
class ConvertedInventory:
    """What a Job needs in order to use a converted inventory."""

    inputs: JobInputs = field(default_factory=JobInputs)
    paths: list[str] = field(default_factory=list)
    """The inventory's files, for ANSIBLE_INVENTORY."""
    projects: list[AwxObject] = field(default_factory=list)
    """The AWX projects that hold some of those files."""


class InventoryConverter:
    """Converts each inventory once for every namespace that uses it."""

    def __init__(self, out: ImportOutput, credentials: CredentialConverter) -> None:
        self._out, self._credentials = out, credentials
        self.convert = cache(self._convert)

    def _children(self, kind: str, inventory: AwxObject) -> list[AwxObject]:
        return self._out.catalog.children(kind).get(inventory, [])

    def _convert(self, item: AwxObject, namespace: str) -> ConvertedInventory:
        result, sources = ConvertedInventory(), self._children("inventory_source", item)
        if kind := item.text("kind"):
            item.used_fields |= {"host_filter", "input_inventories", "source_vars", "limit"}
            item.add_error(
                f"it is a {kind} inventory, which AWX computes from others; use groups and a Template's `limit`"
            )
        extractor = SecretExtractor(self._out, item, namespace)
        static = dump({"all": self._build_static(item, extractor, has_sources=bool(sources))})
        result.inputs.add(extractor.finish())
        files: dict[str, str] = {}
        for source in sources:
            self._add_source(source, namespace, result, files)
            if source.errors:
                item.add_error(f"its source {quoted(source.name)} was not imported")
        suffix = "" if "inventory" in slug(item.name) else "inventory"
        config_map = self._out.add_config_map(namespace, item, suffix, {HOSTS_FILE: static} | files)
        result.inputs.references.append(("filesFrom", {"configMapRef": config_map}))
        result.paths[:0] = [files_path(config_map["name"], key) for key in (HOSTS_FILE, *files)]
        return result

    def _build_static(self, item: AwxObject, extractor: SecretExtractor, *, has_sources: bool) -> Fields:
        """Return the group `all` of a YAML inventory, with the hosts and groups that AWX has stored."""
        hosts, groups = self._children("host", item), self._children("group", item)
        live = _select_hosts(item, hosts, has_sources=has_sources)
        members: dict[str, dict[str, None]] = {group.name: {} for group in groups}
        for host in live:
            for ref in host.refs("groups"):
                members.setdefault(ref.name, {})[host.name] = None
        known, entries = {one.name for one in hosts}, dict[str, Fields]()
        selected = {one.name for one in live}
        for group in groups:
            for ref in group.refs("hosts"):
                if ref.name in selected:
                    members[group.name][ref.name] = None
                elif ref.name not in known and not has_sources:
                    item.add_error(f"the host {quoted(ref.name)} of its group {quoted(group.name)} is not in the files")
            children = dict.fromkeys(ref.name for ref in group.refs("children"))
            variables = extractor.extract(group.mapping("variables"), (group.name,))
            entries[group.name] = {"vars": variables, "children": children}
        group_all = {
            "vars": extractor.extract(item.mapping("variables")) | entries.pop("all", {}).get("vars", {}),
            "hosts": {host.name: extractor.extract(host.mapping("variables"), (host.name,)) or None for host in live},
            "children": {
                name: drop_empty(entries.get(name, {}) | {"hosts": its_hosts}) or None
                for name, its_hosts in members.items()
                if name != "all"
            },
        }
        # Hosts and groups have no entries of their own in the report, so their errors go to the inventory's.
        for part in (*hosts, *groups):
            part.has_report_entry = False
            part.report_unresolved("name", part.name)
            if "[" in part.name:
                part.add_error("Ansible would read its name as a range of hosts")
            item.errors |= {f"{part.title}: {error}": None for error in part.errors}
        item.notes.add_result(f"{counted(len(live), 'host')} and {counted(len(groups), 'group')}")
        return drop_empty(group_all)

    def _add_source(self, source: AwxObject, namespace: str, result: ConvertedInventory, files: dict[str, str]) -> None:
        """Add an inventory source to `result`.

        A plugin's file goes into `files`, or into a Secret if it has a secret.
        """
        kind, settings = source.text("source") or "scm", source.mapping("source_vars")
        for name in ("host_filter", "enabled_var", "limit"):
            if source.text(name):
                source.used_fields.add("enabled_value")
                source.add_error(f"AWX filters its hosts by `{name}`; use the plugin's own filters instead")
        if ref := source.ref("credential"):
            if isinstance(credential := self._credentials.find(ref, source), str) or credential.errors:
                source.add_error(credential if isinstance(credential, str) else f"{credential.title} was not imported")
            else:
                inputs = self._credentials.convert(credential, namespace)
                owners = {one for name, one in result.inputs.env_owners.items() if name in inputs.env_owners}
                if clash := owners - {credential}:
                    source.add_error(f"its credential and {clash.pop().title} of another source set the same variables")
                result.inputs.add(inputs)
                source.notes.warn("playbooks that use the inventory can read its credential")
        how = "at the commit that the Job runs" if kind == "scm" else "itself"
        source.notes.warn(f"each Job reads it {how}, and keeps nothing from an earlier sync")
        if kind == "scm":
            self._add_project_source(source, settings, result)
        elif kind not in PLUGINS:
            source.add_error(f"there is no inventory plugin for its kind, {quoted(kind)}")
        else:
            plugin = str(settings.get("plugin") or PLUGINS[kind])
            # A plugin only accepts a file whose name ends in the plugin's own, as in `prod.aws_ec2.yml`.
            key = f"{slug(source.name)}.{slug(plugin.rpartition('.')[2]).replace('-', '_')}.yml"
            key = key if key not in files else f"{len(files)}-{key}"
            text = dump({"plugin": plugin} | self._replace_secrets(source, settings))
            if FILL_IN in text:
                secret = self._out.add_secret(namespace, source, "source", {key: text})
                result.inputs.references.append(("filesFrom", {"secretRef": secret}))
                result.paths.append(files_path(secret["name"], key))
            else:
                files[key] = text
                source.notes.add_result(f"the file `{key}` of its inventory's ConfigMap")
            collection = quoted(plugin.rpartition(".")[0])
            source.notes.add_todo(f"the collection {collection} and its libraries, in the pool's image")

    def _replace_secrets(self, source: AwxObject, value: Any, name: str = "") -> Any:
        """Return a source's settings with a placeholder for each secret.

        A plugin's file cannot refer to Ansible variables, so the secrets cannot be moved out of it.
        """
        if isinstance(value, dict):
            return {key: self._replace_secrets(source, one, str(key)) for key, one in value.items()}
        if isinstance(value, list):
            return [self._replace_secrets(source, one, name) for one in value]
        if self._out.detector.is_secret(name, value):
            return placeholder(name)
        source.report_unresolved("source_vars", value)
        return value

    def _add_project_source(self, source: AwxObject, settings: Fields, result: ConvertedInventory) -> None:
        """Add a source of the kind `scm`, which is an inventory file in a git project."""
        ref, path = source.ref("source_project"), source.text("source_path").strip("/") or "."
        project = self._out.catalog.find("project", ref, source) if ref else "it names no project"
        if isinstance(project, str):
            source.add_error(project)
            return
        if source.text("scm_branch") not in ("", project.text("scm_branch")) or "," in path:
            source.add_error("it has a branch of its own, or a comma in its path")
        result.projects.append(project)
        result.paths.append(path)
        # For this kind of source, AWX passes `source_vars` as environment variables.
        settings = self._replace_secrets(source, settings)
        env = {str(name): str(value) for name, value in settings.items() if not isinstance(value, list | dict)}
        if any(FILL_IN in value for value in env.values()):
            source.add_error(
                "its `source_vars` hold a secret; give it a credential in AWX, or the Templates an `envFrom`"
            )
        result.inputs.env |= env
        source.notes.add_result(f"the path {quoted(path)} in the source of the Templates that use its inventory")


def _select_hosts(inventory: AwxObject, hosts: list[AwxObject], *, has_sources: bool) -> list[AwxObject]:
    """Return the hosts that belong in the static file, and note in the report why the others do not.

    Disabled hosts are left out. So are those that a source once imported, since every Job asks the sources again.
    """
    imported = {one.name for one in hosts if one.free_text("description") == IMPORTED_DESCRIPTION}
    disabled = {one.name for one in hosts if not one.flag("enabled", True)}
    stale, notes = imported if has_sources else set(), inventory.notes
    live = [one for one in hosts if one.name not in stale and one.name not in disabled]
    if not (live or has_sources):
        notes.add_todo("its hosts, or the sources that find them: the files have neither")
    if not has_sources and imported - disabled:
        notes.warn("some of its hosts come from a source that is not in the files, so they will not be updated")
    if stale:
        notes.warn(f"{counted(len(stale), 'host')} will come from its sources, without the edits made to them in AWX")
    if disabled:
        warning = "; if a source finds one, Jobs run on it" * has_sources
        notes.warn(f"{counted(len(disabled), 'disabled host')} left out{warning}")
    if disabled & stale:
        inventory.add_error(
            "its sources find hosts that are disabled in AWX, and Jobs would run on them; filter them out"
        )
    return live
