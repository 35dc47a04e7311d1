"""Reads the files into one set of objects, and follows their references."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from troupe_cli.awx.documents import Unsafe, each_text, parse
from troupe_cli.awx.items import Fields, Item, Ref, quoted
from troupe_cli.awx.resolving import Resolver
from troupe_cli.errors import CommandError
from troupe_core.values.wording import some_of

MAX_FILE_BYTES = 128 * 2**20
# An export's name for each list. Config as code has them after a prefix.
LISTS = {
    "organization": "organizations",
    "team": "teams",
    "user": "users user_accounts",
    "role": "roles",
    "credential_type": "credential_types",
    "credential_input_source": "credential_input_sources",
    "credential": "credentials",
    "project": "projects",
    "inventory_source": "inventory_sources",
    "inventory": "inventories inventory",
    "group": "groups",
    "host": "hosts",
    "bulk_hosts": "bulk_hosts",
    "job_template": "job_templates templates",
    "workflow_job_template": "workflow_job_templates workflows",
    "schedule": "schedules",
    "notification_template": "notification_templates notifications",
    "execution_environment": "execution_environments",
    "instance_group": "instance_groups",
    "label": "labels",
    "application": "applications",
}
KINDS = {name: kind for kind, names in LISTS.items() for name in names.split()}
# The collection also gathers lists whose names go on, as in `controller_templates_production`.
LIST_NAME = re.compile(rf"(?:controller|aap|tower)_({'|'.join(KINDS)})(?:_.+)?|({'|'.join(KINDS)})")
OTHER_LIST = re.compile(r"(controller|aap|tower|eda|gateway|hub|ah)_(?!configuration_).+")
PARENT_FIELDS = {"host": "inventory", "group": "inventory", "inventory_source": "inventory"}
PARENT_FIELDS |= {"schedule": "unified_job_template"}
NESTED = {"hosts": "host", "groups": "group", "schedules": "schedule"}
LAUNCHABLE = ("job_template", "workflow_job_template", "project", "inventory_source")
SIGNS_OF_EXPORT = ("natural_key", "organization", "project", "inventory", "credential_type", "unified_job_template")
SPELLINGS = {"inventory_update": "inventory_source", "project_update": "project", "job": "job_template"}


class NoConfigError(ValueError):
    """A folder may well have such a file."""


def _documents(path: Path) -> list[Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES // 2**20} MiB; export fewer kinds at a time")
    if (content := path.read_bytes()).startswith(b"$ANSIBLE_VAULT"):
        raise NoConfigError("it is encrypted, and no secret is imported")
    documents = parse(content)
    if not all(isinstance(one, dict) for one in documents):
        raise NoConfigError("it is neither an export nor config as code, which map names to lists")
    return documents


def _has_variables(path: Path) -> bool:
    is_bare = not path.suffix and not path.name.startswith(".") and {"group_vars", "host_vars"} & {*path.parts}
    return bool(is_bare or path.suffix in (".yml", ".yaml", ".json")) and path.is_file()


def _is_export(document: Fields) -> bool:
    """The collection takes the lists under an export's names too, but has only names for references."""
    lists = (value for key, value in document.items() if key in KINDS and isinstance(value, list))
    entries = (one for value in lists for one in value if isinstance(one, dict))
    return any(isinstance(one.get(name), dict) for one in entries for name in SIGNS_OF_EXPORT)


def _read(paths: Iterable[Path]) -> tuple[list[Any], list[Item]]:
    """With the files of folders that were passed over."""
    documents, others = [], []
    for given in paths:
        for path in sorted(filter(_has_variables, given.rglob("*"))) if given.is_dir() else [given]:
            try:
                documents += _documents(path)
            except (OSError, ValueError) as error:
                if path == given or not isinstance(error, NoConfigError):
                    raise CommandError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
                others.append(Item("file", str(path.relative_to(given)), None, {}))
                others[-1].notes.differ(str(error))
    return documents, others


class Catalog:
    def __init__(self, paths: Iterable[Path], extra_vars: Mapping[str, Any]) -> None:
        (self.documents, others), self.extra_vars = _read(paths), dict(extra_vars)
        self.missing: dict[tuple[str, Ref], None] = {}
        self._counts: Counter[str] = Counter()
        self._items: dict[tuple[str, ...], Item] = {}
        self._named: defaultdict[tuple[str, str], list[Item]] = defaultdict(list)
        given = {key: value for one in self.documents for key, value in one.items()}
        # As in a folder with a file for each environment. Only Ansible's inventory says which would win.
        disputed = {key for one in self.documents for key, value in one.items() if value != given[key]}
        disputed -= self.extra_vars.keys()
        resolver = Resolver({key: value for key, value in given.items() if key not in disputed} | self.extra_vars)
        for document in self.documents:
            is_export = _is_export(document)
            for key, value in document.items():
                self._add_list(str(key), value, resolver, in_export=is_export)
        for name in disputed & resolver.asked:
            others.append(Item("variable", name, None, {}))
            others[-1].notes.differ("the files give it several values; choose one with `-e`, or import fewer files")
        if not self._items:
            raise CommandError("the files have no list of AWX's, such as job_templates or controller_templates")
        self.items = sorted([*self._items.values(), *others], key=lambda item: item.key)
        for item in self.items:
            self._named[item.kind, item.name].append(item)
        self.children = cache(self._children)

    def _add_list(self, key: str, value: Any, resolver: Resolver, *, in_export: bool) -> None:
        known = LIST_NAME.fullmatch(key)
        if not value or not (known or (OTHER_LIST.fullmatch(key) and isinstance(value, list | dict))):
            return
        is_export = in_export and key in KINDS
        plain = each_text(value, lambda text: text[:] if isinstance(text, Unsafe) else text)
        entries = plain if is_export else resolver.resolve(value)
        objects = [one for one in entries if isinstance(one, dict)] if known and isinstance(entries, list) else []
        if key in KINDS and not objects:  # A variable that happens to have such a name.
            return
        if not (known and isinstance(entries, list) and len(objects) == len(entries)):
            self._add(rest := Item("list", key, None, {}))
            if not known:
                rest.notes.differ("Troupe has nothing like it")
            elif not rest.note_unresolved(key, entries):
                rest.fault("it is not a list of objects")
        for fields in objects if known else []:
            assert known
            self._counts[key] += 1
            self._add_object(KINDS[known[1] or known[2]], fields, f"{key} {self._counts[key]}", is_export=is_export)

    def _add_object(self, kind: str, fields: Fields, place: str, *, is_export: bool) -> None:
        item = Item.of(kind, fields, is_export=is_export)
        item.name = item.name or (item.prose("user") if kind == "user" else "")
        if kind in ("role", "bulk_hosts", "credential_input_source"):
            item.name, item.organization = place, None
        elif not item.name:
            item.kind, item.name = "list", place
            item.fault("it has no name")
        if kind in PARENT_FIELDS and (parent := item.ref(PARENT_FIELDS[kind])):
            item.parent, item.organization = (
                parent._replace(organization=parent.organization or item.organization),
                None,
            )
        if kind == "job_template" and not item.organization and (project := item.ref("project")):
            item.organization = project.organization
        self._add(item)
        is_bulk = kind == "bulk_hosts"
        holder = (
            item.ref("inventory")
            if is_bulk
            else Ref(item.name, item.organization or (item.parent or Ref("")).organization, kind)
        )
        nested = ("hosts", "groups") if kind in ("inventory", "bulk_hosts") else ("schedules",) * (kind in LAUNCHABLE)
        for name in nested:
            for part in item.parts(NESTED[name], name):
                part.parent, part.organization = holder, None
                self._add(part)
        item.is_listed = not is_bulk or bool(item.faults)

    def _add(self, item: Item) -> None:
        """As when AWX is given an object twice, the later fields win."""
        if earlier := self._items.get(item.key):
            item.notes = earlier.notes
            differing = sorted(quoted(name) for name, one in earlier.fields.items() if one != item.fields.get(name))
            if differing and not item.is_export:
                item.notes.differ(f"it is given twice, differently in {some_of(differing)}; the last to set one wins")
            item.fields, item.read = earlier.fields | item.fields, earlier.read | item.read
        self._items[item.key] = item

    @property
    def variables(self) -> list[Fields]:
        """What the files and the command line have besides AWX's lists."""
        given = (*self.documents, self.extra_vars)
        return [{key: value for key, value in one.items() if not LIST_NAME.fullmatch(str(key))} for one in given]

    def each(self, *kinds: str) -> Iterator[Item]:
        return (item for item in self.items if item.kind in kinds and not is_absent(item))

    def candidates(self, kinds: Iterable[str], ref: Ref, near: Item) -> list[Item]:
        def organization(item: Item) -> str | None:
            return item.organization or (item.parent.organization if item.parent else None)

        found = [
            item
            for kind in kinds
            if ref.kind is None or SPELLINGS.get(ref.kind, ref.kind) == kind
            for item in self._named.get((kind, ref.name), ())
            if not is_absent(item) and (ref.organization is None or organization(item) in (None, ref.organization))
            if ref.within in (None, *item.key[3:5]) or not any(item.key[3:5])
        ]
        # In an export, no organisation means none.
        likeliest = ref.organization if ref.organization or ref.kind else organization(near)
        return [item for item in found if organization(item) == likeliest] or found

    def find(self, kinds: str | Iterable[str], ref: Ref, near: Item) -> Item | str:
        """The object, or why there is none."""
        kinds = [kinds] if isinstance(kinds, str) else [*kinds]
        if len(found := self.candidates(kinds, ref, near)) == 1:
            return found[0]
        what = f"the {(kinds[0] if len(kinds) == 1 else ref.kind or 'template').replace('_', ' ')} {quoted(ref.name)}"
        if found:
            return f"{what} may be any of {len(found)} with that name"
        if len(kinds) == 1:
            self.missing[kinds[0], ref] = None
        return f"{what} is not in the files"

    def _children(self, kind: str) -> dict[Item, list[Item]]:
        """By their inventory, or what they launch."""
        found: defaultdict[Item, list[Item]] = defaultdict(list)
        for item in self.each(kind):
            field, kinds = PARENT_FIELDS[kind], LAUNCHABLE if kind == "schedule" else "inventory"
            parent = self.find(kinds, item.parent, item) if item.parent else f"it has no {quoted(field)}"
            if item.parent and item.parent.kind == "system_job_template":
                item.read |= item.fields.keys()
                item.notes.differ("it cleans up AWX; here that is `ttlSecondsAfterFinished`, and the History's days")
            elif isinstance(parent, str):
                item.fault(parent)
            else:
                found[parent].append(item)
        return found


def is_absent(item: Item) -> bool:
    return bool(item.raw("state") == "absent")
