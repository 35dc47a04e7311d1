"""Converts the hosts and groups that AWX has stored for an inventory into a YAML inventory."""

from troupe_cli.awx.catalog import Catalog
from troupe_cli.awx.job_inputs import SecretExtractor
from troupe_cli.awx.objects import AwxObject, Fields, quoted
from troupe_cli.awx.output import drop_empty
from troupe_core.values.phrases import counted

# AWX gives this description to every host that a source has imported.
IMPORTED_DESCRIPTION = "imported"


def build_group_all(catalog: Catalog, item: AwxObject, extractor: SecretExtractor, *, has_sources: bool) -> Fields:
    """Return the group `all` of a YAML inventory, with the hosts and groups that AWX has stored."""
    hosts, groups = (catalog.children(kind).get(item, []) for kind in ("host", "group"))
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
