"""An inventory becomes a ConfigMap that all its Templates share: its hosts, and a plugin's file for each source."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

from troupe_cli.awx.credentials import Credentials
from troupe_cli.awx.documents import dump
from troupe_cli.awx.items import Fields, Item, quoted
from troupe_cli.awx.outcome import Outcome, slug, to_fill
from troupe_cli.awx.wiring import Mover, Wiring, files_path
from troupe_core import FILL_IN
from troupe_core.values.wording import counted

# A plugin takes only a file whose name ends in its own.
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
# What AWX writes as the description of all that a source has found.
FOUND_BY_A_SOURCE = "imported"


@dataclass
class Inventory:
    wiring: Wiring = field(default_factory=Wiring)
    paths: list[str] = field(default_factory=list)
    projects: list[Item] = field(default_factory=list)
    """Those that some of the paths are in."""


class Inventories:
    def __init__(self, out: Outcome, credentials: Credentials) -> None:
        self._out, self._credentials = out, credentials
        self.convert = cache(self._convert)

    def _children(self, kind: str, inventory: Item) -> list[Item]:
        return self._out.catalog.children(kind).get(inventory, [])

    def _convert(self, item: Item, namespace: str) -> Inventory:
        result, sources = Inventory(), self._children("inventory_source", item)
        if kind := item.text("kind"):
            item.read |= {"host_filter", "input_inventories", "source_vars", "limit"}
            item.fault(
                f"it is a {kind} inventory, which AWX works out from others; use groups and a Template's `limit`"
            )
        mover = Mover(self._out, item, namespace)
        static = dump({"all": self._static(item, mover, has_sources=bool(sources))})
        result.wiring.add(mover.wiring())
        files: dict[str, str] = {}
        for source in sources:
            self._source(source, namespace, result, files)
            if source.faults:
                item.fault(f"its source {quoted(source.name)} has not come over")
        config_map = self._out.add_config_map(
            namespace, item, "inventory" * ("inventory" not in slug(item.name)), {HOSTS_FILE: static} | files
        )
        result.wiring.references.append(("filesFrom", {"configMapRef": config_map}))
        result.paths[:0] = [files_path(config_map["name"], key) for key in (HOSTS_FILE, *files)]
        return result

    def _static(self, item: Item, mover: Mover, *, has_sources: bool) -> Fields:
        hosts, groups = self._children("host", item), self._children("group", item)
        # They are what the sources once found, and those are asked anew by every Job.
        stale = {one.name for one in hosts if has_sources and one.prose("description") == FOUND_BY_A_SOURCE}
        disabled = {one.name for one in hosts if not one.flag("enabled", True)}
        live = [one for one in hosts if one.name not in stale and one.name not in disabled]
        members: dict[str, dict[str, None]] = {group.name: {} for group in groups}
        for host in live:
            for ref in host.refs("groups"):
                members.setdefault(ref.name, {})[host.name] = None
        known, entries = {one.name for one in hosts}, dict[str, Fields]()
        for group in groups:
            for ref in group.refs("hosts"):
                if ref.name not in known and not has_sources:
                    item.fault(
                        f"its group {quoted(group.name)} has the host {quoted(ref.name)}, which is not in the files"
                    )
                elif ref.name in known and ref.name not in stale and ref.name not in disabled:
                    members[group.name][ref.name] = None
            children = dict.fromkeys(ref.name for ref in group.refs("children"))
            entries[group.name] = {"vars": mover.moved(group.mapping("variables"), (group.name,)), "children": children}
        variables = mover.moved(item.mapping("variables")) | entries.pop("all", {}).get("vars", {})
        shown = {
            "vars": variables,
            "hosts": {host.name: mover.moved(host.mapping("variables"), (host.name,)) or None for host in live},
            "children": {
                name: _filled(entries.get(name, {}) | {"hosts": some}) or None
                for name, some in members.items()
                if name != "all"
            },
        }
        for part in (*hosts, *groups):
            part.is_listed = False
            part.note_unresolved("name", part.name)
            if "[" in part.name:
                part.fault("Ansible would take its name for a range")
            item.faults |= {f"{part.title}: {fault}": None for fault in part.faults}
        item.notes.say(f"{counted(len(live), 'host')} and {counted(len(groups), 'group')}")
        if not (live or has_sources):
            item.notes.ask("its hosts, or the sources that find them: the files have neither")
        if not has_sources and any(one.prose("description") == FOUND_BY_A_SOURCE for one in live):
            item.notes.differ("a source has found some of its hosts, and is not in the files, so they stay as they are")
        if stale:
            item.notes.differ(
                f"{counted(len(stale), 'host')} are left to its sources, without what was edited on them in AWX"
            )
        if disabled:
            fate = "; a source that finds one runs on it" * has_sources
            item.notes.differ(f"{counted(len(disabled), 'disabled host')} are left out{fate}")
        if disabled & stale:
            item.fault(
                "hosts that its sources find are disabled in AWX, and would be run on; filter them in the source"
            )
        return _filled(shown)

    def _source(self, source: Item, namespace: str, result: Inventory, files: dict[str, str]) -> None:
        kind, settings = source.text("source") or "scm", source.mapping("source_vars")
        for name in ("host_filter", "enabled_var", "limit"):
            if source.text(name):
                source.read.add("enabled_value")
                source.fault(f"AWX narrows its hosts by `{name}`; say that in the plugin's own filters")
        if ref := source.ref("credential"):
            if isinstance(credential := self._credentials.find(ref, source), str) or credential.faults:
                source.fault(credential if isinstance(credential, str) else f"{credential.title} has not come over")
            else:
                wiring = self._credentials.wiring(credential, namespace)
                if clash := {one for name, one in result.wiring.env_owners.items() if name in wiring.env_owners} - {
                    credential
                }:
                    source.fault(f"its credential and {clash.pop().title} of another source set the same variables")
                result.wiring.add(wiring)
                source.notes.differ("its credential is in reach of the playbooks that use the inventory")
        how = "at the commit that the Job runs" if kind == "scm" else "itself"
        source.notes.differ(f"each Job reads it {how}, and keeps nothing from an earlier sync")
        if kind == "scm":
            self._from_project(source, settings, result)
        elif kind not in PLUGINS:
            source.fault(f"no inventory plugin stands for its kind, {quoted(kind)}")
        else:
            plugin = str(settings.get("plugin") or PLUGINS[kind])
            key = f"{slug(source.name)}.{slug(plugin.rpartition('.')[2]).replace('-', '_')}.yml"
            key = key if key not in files else f"{len(files)}-{key}"
            text = dump({"plugin": plugin} | self._marked(source, settings))
            if FILL_IN in text:
                secret = self._out.add_secret(namespace, source, "source", {key: text})
                result.wiring.references.append(("filesFrom", {"secretRef": secret}))
                result.paths.append(files_path(secret["name"], key))
            else:
                files[key] = text
                source.notes.say(f"the file `{key}` of its inventory's ConfigMap")
            source.notes.ask(
                f"the collection {quoted(plugin.rpartition('.')[0])} and its libraries, in the pool's image"
            )

    def _marked(self, source: Item, value: Any, name: str = "") -> Any:
        """A plugin reads no variables, so its whole file is a Secret if it has one."""
        if isinstance(value, dict):
            return {key: self._marked(source, one, str(key)) for key, one in value.items()}
        if isinstance(value, list):
            return [self._marked(source, one, name) for one in value]
        if self._out.hider.is_secret(name, value):
            return to_fill(name)
        source.note_unresolved("source_vars", value)
        return value

    def _from_project(self, source: Item, settings: Fields, result: Inventory) -> None:
        ref, path = source.ref("source_project"), source.text("source_path").strip("/") or "."
        project = self._out.catalog.find("project", ref, source) if ref else "it names no project"
        if isinstance(project, str):
            source.fault(project)
            return
        if source.text("scm_branch") not in ("", project.text("scm_branch")) or "," in path:
            source.fault("it has a branch of its own, or a comma in its path")
        result.projects.append(project)
        result.paths.append(path)
        # For this kind, AWX puts them in the environment.
        env = {
            str(name): str(value)
            for name, value in self._marked(source, settings).items()
            if not isinstance(value, list | dict)
        }
        if any(FILL_IN in value for value in env.values()):
            source.fault("its `source_vars` hold a secret; give it a credential in AWX, or the Templates an `envFrom`")
        result.wiring.env |= env
        source.notes.say(f"the path {quoted(path)} in the source of the Templates that use its inventory")


def _filled(parts: Fields) -> Fields:
    return {name: part for name, part in parts.items() if part}
