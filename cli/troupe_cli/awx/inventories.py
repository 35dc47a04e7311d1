"""Converts an AWX inventory into an Inventory, with a ConfigMap for its files.

One file has the static hosts and groups, and each cloud source becomes the configuration file of an inventory plugin.
AWX syncs a source ahead of time and stores the hosts. In Troupe, every Job runs the plugin itself.

An Inventory has one git source and one environment. An AWX inventory whose sources need more becomes several
Inventories, which its Templates name in order.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from troupe_cli.awx.credentials import CredentialConverter
from troupe_cli.awx.job_inputs import JobInputs, SecretExtractor, files_path
from troupe_cli.awx.objects import AwxObject, Fields, quoted
from troupe_cli.awx.output import ImportOutput, drop_empty, id_annotation, placeholder, slug
from troupe_cli.awx.pools import PoolChooser
from troupe_cli.awx.projects import ProjectConverter
from troupe_cli.awx.static_hosts import build_group_all
from troupe_cli.awx.yaml_io import dump
from troupe_core import FILL_IN
from troupe_core.api.resource import Body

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
    "constructed": "ansible.builtin.constructed",
}
HOSTS_FILE = "hosts.yml"


@dataclass
class InventoryFiles:
    """Files that one Inventory can read, in order, and what reading them needs."""

    paths: list[str] = field(default_factory=list)
    project_ref: Body | None = None
    inputs: JobInputs = field(default_factory=JobInputs)

    def fits_with(self, other: "InventoryFiles") -> bool:
        """Return whether the two need neither different projects nor different values of an environment variable."""
        owners, env = self.inputs.env_owners, self.inputs.env
        return (
            (not (self.project_ref and other.project_ref) or self.project_ref == other.project_ref)
            and all(owners.get(name, owner) is owner for name, owner in other.inputs.env_owners.items())
            and all(env.get(name, value) == value for name, value in other.inputs.env.items())
        )


def _merge_neighbours(parts: list[InventoryFiles]) -> list[InventoryFiles]:
    merged: list[InventoryFiles] = []
    for part in parts:
        if not (merged and merged[-1].fits_with(part)):
            merged.append(InventoryFiles())
        merged[-1].paths += part.paths
        merged[-1].project_ref = merged[-1].project_ref or part.project_ref
        merged[-1].inputs.add(part.inputs)
    return merged


def _as_config_map_file(config_map: str, key: str) -> InventoryFiles:
    inputs = JobInputs(references=[("filesFrom", {"configMapRef": {"name": config_map}})])
    return InventoryFiles([files_path(config_map, key)], inputs=inputs)


class InventoryConverter:
    """Converts each inventory once for every namespace that uses it."""

    def __init__(
        self, out: ImportOutput, credentials: CredentialConverter, projects: ProjectConverter, pools: PoolChooser
    ) -> None:
        self._out, self._credentials, self._projects, self._pools = out, credentials, projects, pools
        self.convert = cache(self._convert)
        self._convert_files = cache(self._convert_own_files)

    def _convert(self, item: AwxObject, namespace: str) -> list[str]:
        """Add the Inventories for `item`, and return their names in the order in which Ansible must read them."""
        name = self._out.name_of("Inventory", namespace, item)
        if item.is_missing:
            return [name]
        kind, sources = item.text("kind"), self._sources(item)
        if kind not in ("", "constructed"):
            item.used_fields.add("host_filter")
            item.add_error(f"it is a {kind} inventory; make it a constructed one, or use groups and a `limit`")
        inputs = self._convert_inputs(item, namespace) if kind == "constructed" else []
        parts = _merge_neighbours([*inputs, *self._convert_files(item, namespace)])
        limit = next(filter(None, (one.text("limit") for one in sources if kind == "constructed")), "")
        if limit and parts[1:]:
            item.add_error("it has a limit, and its inputs need several projects or credentials for the same cloud")
        names = [
            self._out.name("Inventory", namespace, (item.key, place), f"{item.name} part {place}")
            for place in range(1, len(parts))
        ]
        runner = self._pools.choose_for_inventory(item, sources, namespace)
        for its_name, part in zip((*names, name), parts, strict=True):
            spec = {"projectRef": part.project_ref, "paths": part.paths, "limit": limit, **part.inputs.to_fields()}
            annotations = id_annotation(item) if its_name == name else {}
            spec = drop_empty(spec | {"runnerRef": runner})
            self._out.add_part("Inventory", namespace, its_name, item, annotations=annotations, spec=spec)
        return [*names, name]

    def _sources(self, item: AwxObject) -> list[AwxObject]:
        """Return the inventory's sources. A constructed inventory may give the fields of its one source itself."""
        sources = self._out.catalog.children("inventory_source").get(item, [])
        if item.text("kind") != "constructed":
            return sources
        fields = {name: item.raw(name) for name in ("source_vars", "limit")}
        source = next(iter(sources), AwxObject("inventory_source", item.name, None, {}, errors=item.errors))
        source.fields = fields | drop_empty(source.fields) | {"source": "constructed"}
        return [source]

    def _convert_inputs(self, item: AwxObject, namespace: str) -> list[InventoryFiles]:
        """Return the files of a constructed inventory's input inventories, which Ansible reads before its own."""
        parts = []
        if not (refs := item.refs("input_inventories")):
            item.add_error("the files do not name its `input_inventories`; add them as config as code")
        for ref in refs:
            found = self._out.catalog.find("inventory", ref, item)
            if isinstance(found, str) or found.text("kind"):
                item.add_error(found if isinstance(found, str) else f"its input, {found.title}, is computed itself")
                continue
            self.convert(found, namespace)
            parts += self._convert_files(found, namespace)
            if found.errors:
                item.add_error(f"its input, {found.title}, was not imported")
        return parts

    def _convert_own_files(self, item: AwxObject, namespace: str) -> list[InventoryFiles]:
        """Add the inventory's ConfigMap, and return its static file followed by the files of its sources."""
        sources, extractor = self._sources(item), SecretExtractor(self._out, item, namespace)
        suffix = "" if "inventory" in slug(item.name) else "inventory"
        config_map = self._out.config_map_name(namespace, item, suffix)
        files, parts = dict[str, str](), []
        if (group := build_group_all(self._out.catalog, item, extractor, has_sources=bool(sources))) or not sources:
            files[HOSTS_FILE] = dump({"all": group})
            parts.append(_as_config_map_file(config_map, HOSTS_FILE))
            parts[0].inputs.add(extractor.finish())
        for source in sources:
            parts.append(self._convert_source(source, namespace, config_map, files))
            if source.errors and source.errors is not item.errors:
                item.add_error(f"its source {quoted(source.name)} was not imported")
        if files:
            self._out.add_config_map(namespace, item, suffix, files)
        return parts

    def _convert_source(
        self, source: AwxObject, namespace: str, config_map: str, files: dict[str, str]
    ) -> InventoryFiles:
        """Convert an inventory source. A plugin's file goes into `files`, which is the content of `config_map`."""
        kind, settings = source.text("source") or "scm", source.mapping("source_vars")
        for name in ("host_filter", "enabled_var", *(["limit"] if kind != "constructed" else [])):
            if source.text(name):
                source.used_fields.add("enabled_value")
                source.add_error(f"AWX filters its hosts by `{name}`; use the plugin's own filters instead")
        source.notes.warn("each Job reads it itself, and keeps nothing from an earlier sync")
        part, settings = InventoryFiles(), self._replace_secrets(source, settings)
        if kind == "scm":
            part = self._convert_project_source(source, namespace, settings)
        elif kind in PLUGINS:
            part = self._convert_plugin(source, namespace, {"plugin": PLUGINS[kind]} | settings, config_map, files)
        else:
            source.add_error(f"there is no inventory plugin for its kind, {quoted(kind)}")
        part.inputs.add(self._convert_credential(source, namespace))
        return part

    def _convert_credential(self, source: AwxObject, namespace: str) -> JobInputs:
        """Return the environment and files of the source's credential. AWX gives a source no extra variables."""
        if not (ref := source.ref("credential")):
            return JobInputs()
        if isinstance(credential := self._credentials.find(ref, source), str):
            source.add_error(credential)
            return JobInputs()
        inputs = self._credentials.convert(credential, namespace)
        if credential.errors:
            source.add_error(f"{credential.title} was not imported")
        references = [one for one in inputs.references if one[0] != "varsFrom"]
        return JobInputs(env=inputs.env, references=references, env_owners=inputs.env_owners)

    def _convert_plugin(
        self, source: AwxObject, namespace: str, settings: Fields, config_map: str, files: dict[str, str]
    ) -> InventoryFiles:
        """Put an inventory plugin's file into `files`, or into a Secret if it has a secret."""
        collection, _, plugin = str(settings["plugin"]).rpartition(".")
        if collection not in ("", "ansible.builtin"):
            source.notes.add_todo(f"the collection {quoted(collection)} and its libraries, in the pool's image")
        # A plugin only accepts a file whose name ends in the plugin's own, as in `prod.aws_ec2.yml`.
        key = f"{slug(source.name)}.{slug(plugin).replace('-', '_')}.yml"
        key = key if key not in files else f"{len(files)}-{key}"
        if FILL_IN in (text := dump(settings)):
            secret = self._out.add_secret(namespace, source, "source", {key: text})
            inputs = JobInputs(references=[("filesFrom", {"secretRef": secret})])
            return InventoryFiles([files_path(secret["name"], key)], inputs=inputs)
        files[key] = text
        source.notes.add_result(f"the file `{key}` of its inventory's ConfigMap")
        return _as_config_map_file(config_map, key)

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

    def _convert_project_source(self, source: AwxObject, namespace: str, settings: Fields) -> InventoryFiles:
        """Convert a source of the kind `scm`, which is an inventory file in a git project."""
        ref, path = source.ref("source_project"), source.text("source_path").strip("/") or "."
        project = self._out.catalog.find_by_name("project", ref, source) if ref else "it names no project"
        if isinstance(project, str):
            source.add_error(project)
            return InventoryFiles([path])
        project_ref = self._projects.reference(project, namespace, source.text("scm_branch"), source.notes)
        if project.errors:
            source.add_error(f"{project.title} was not imported")
        # For this kind of source, AWX passes `source_vars` as environment variables.
        env = {str(name): str(value) for name, value in settings.items() if not isinstance(value, list | dict)}
        inputs = JobInputs(env={name: value for name, value in env.items() if FILL_IN not in value})
        if secrets := {name: value for name, value in env.items() if FILL_IN in value}:
            inputs.references.append(
                ("envFrom", {"secretRef": self._out.add_secret(namespace, source, "env", secrets)})
            )
            inputs.env_owners = dict.fromkeys(secrets, source)
        source.notes.add_result(f"the path {quoted(path)} of the Project `{project_ref['name']}`, in its Inventory")
        return InventoryFiles([path], project_ref, inputs)
