"""Reads the input files of an AWX import into one set of objects, and looks up the references between them.

A file is the output of `awx export` (an "export"), or holds variables for the infra.aap_configuration collection
("config as code"). Both map names such as `job_templates` to lists of objects. Config as code may contain Jinja, which
is evaluated here.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from troupe_cli.awx.jinja import JinjaResolver, Unresolved
from troupe_cli.awx.objects import AwxObject, AwxRef, Fields, quoted
from troupe_cli.awx.yaml_io import Unsafe, map_strings, parse
from troupe_cli.errors import CommandError
from troupe_core.values.phrases import some_of

MAX_FILE_BYTES = 128 * 2**20
# For each kind of object, the names that its list may have. Config as code puts a prefix such as `controller_` first.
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
# The collection also reads lists whose names have a suffix, as in `controller_templates_production`.
LIST_NAME = re.compile(rf"(?:controller|aap|tower)_({'|'.join(KINDS)})(?:_.+)?|({'|'.join(KINDS)})")
# This matches the collection's other lists. They are not imported, but the report names them.
OTHER_LIST = re.compile(r"(controller|aap|tower|eda|gateway|hub|ah)_(?!configuration_).+")
# An object of these kinds belongs to another object, which this field names.
PARENT_FIELDS = {"host": "inventory", "group": "inventory", "inventory_source": "inventory"}
PARENT_FIELDS |= {"schedule": "unified_job_template"}
# These fields of an object hold other objects, of this kind.
NESTED = {"hosts": "host", "groups": "group", "schedules": "schedule"}
# A schedule or a workflow's node can start objects of these kinds.
LAUNCHABLE = ("job_template", "workflow_job_template", "project", "inventory_source")
REFERENCE_FIELDS = ("natural_key", "organization", "project", "inventory", "credential_type", "unified_job_template")
# A reference may give the type of the job that an object starts, in place of the object's own kind.
KIND_ALIASES = {"inventory_update": "inventory_source", "project_update": "project", "job": "job_template"}


class NotConfigError(ValueError):
    """The file is neither an export nor config as code. That is an error only if the user named the file itself."""


def _read_documents(path: Path) -> list[Any]:
    """Return the YAML or JSON documents in a file, or raise ValueError with a message for the user."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is larger than {MAX_FILE_BYTES // 2**20} MiB; export fewer kinds at a time")
    if (content := path.read_bytes()).startswith(b"$ANSIBLE_VAULT"):
        raise NotConfigError("it is encrypted, and no secret is imported")
    documents = parse(content)
    if not all(isinstance(one, dict) for one in documents):
        raise NotConfigError("it is neither an export nor config as code: those map names to lists")
    return documents


def _is_variables_file(path: Path) -> bool:
    """Return whether a file in a folder should be read. In `group_vars` and `host_vars` it needs no extension."""
    is_bare = not path.suffix and not path.name.startswith(".") and {"group_vars", "host_vars"} & {*path.parts}
    return bool(is_bare or path.suffix in (".yml", ".yaml", ".json")) and path.is_file()


def _is_export(document: Fields) -> bool:
    """Return whether a document comes from `awx export`.

    The names of the lists do not tell, since the collection accepts an export's names too. But only an export writes a
    reference as a mapping; config as code gives just the name.
    """
    lists = (value for key, value in document.items() if key in KINDS and isinstance(value, list))
    entries = (one for value in lists for one in value if isinstance(one, dict))
    return any(isinstance(one.get(name), dict) for one in entries for name in REFERENCE_FIELDS)


def _read_inputs(paths: Iterable[Path]) -> tuple[list[Any], list[AwxObject]]:
    """Return the documents in the files and folders, and a report entry for each file in a folder that was skipped."""
    documents, others = [], []
    for given in paths:
        for path in sorted(filter(_is_variables_file, given.rglob("*"))) if given.is_dir() else [given]:
            try:
                documents += _read_documents(path)
            except (OSError, ValueError) as error:
                if path == given or not isinstance(error, NotConfigError):
                    raise CommandError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
                others.append(AwxObject("file", str(path.relative_to(given)), None, {}))
                others[-1].notes.warn(str(error))
    return documents, others


class Catalog:
    """All the AWX objects in the input files, with lookups by kind, by reference and by parent."""

    def __init__(self, paths: Iterable[Path], extra_vars: Mapping[str, Any]) -> None:
        (self.documents, others), self.extra_vars = _read_inputs(paths), dict(extra_vars)
        self.missing: dict[tuple[str, AwxRef], None] = {}
        """The references that `find` could not resolve, as an ordered set. The report offers a stub for each."""
        self._counts: Counter[str] = Counter()
        self._items: dict[tuple[str, ...], AwxObject] = {}
        self._made_up: dict[tuple[str, ...], AwxObject] = {}
        self._by_name: defaultdict[tuple[str, str], list[AwxObject]] = defaultdict(list)
        given = {key: value for one in self.documents for key, value in one.items()}
        # Files may give one variable different values, as in a folder with a file for each environment. Only Ansible's
        # inventory says which would win, so such a variable counts as undefined.
        conflicting = {key for one in self.documents for key, value in one.items() if value != given[key]}
        conflicting -= self.extra_vars.keys()
        resolver = JinjaResolver({key: given[key] for key in given if key not in conflicting} | self.extra_vars)
        for document in self.documents:
            is_export = _is_export(document)
            for key, value in document.items():
                self._add_list(str(key), value, resolver, in_export=is_export)
        for name in conflicting & resolver.used_names:
            others.append(AwxObject("variable", name, None, {}))
            others[-1].notes.warn("the files give it several values; choose one with `-e`, or import fewer files")
        if not self._items:
            raise CommandError("the files have no list of AWX objects, such as job_templates or controller_templates")
        self.items = sorted([*self._items.values(), *others], key=lambda item: item.key)
        for item in self.items:
            self._by_name[item.kind, item.name].append(item)
        self.children = cache(self._group_by_parent)

    def _add_list(self, key: str, value: Any, resolver: JinjaResolver, *, in_export: bool) -> None:
        """Add the objects under one top-level key of a document. A key that is an ordinary variable is ignored."""
        known = LIST_NAME.fullmatch(key)
        if not value or not (known or (OTHER_LIST.fullmatch(key) and isinstance(value, list | dict))):
            return
        is_export = in_export and key in KINDS
        plain = map_strings(value, lambda text: text[:] if isinstance(text, Unsafe) else text)
        entries = plain if is_export else resolver.resolve(value)
        objects = [one for one in entries if isinstance(one, dict)] if known and isinstance(entries, list) else []
        # This is a variable that only happens to have the name of a list, such as `hosts`.
        if key in KINDS and not objects:
            return
        if not (known and isinstance(entries, list) and len(objects) == len(entries)):
            self._add(unconverted := AwxObject("list", key, None, {}))
            if not known:
                unconverted.notes.warn("Troupe has no equivalent")
            elif not unconverted.report_unresolved(key, entries):
                unconverted.add_error("it is not a list of objects")
        for fields in objects if known else []:
            assert known
            self._counts[key] += 1
            self._add_object(KINDS[known[1] or known[2]], fields, f"{key} {self._counts[key]}", is_export=is_export)

    def _add_object(self, kind: str, fields: Fields, position: str, *, is_export: bool) -> None:
        """Add an object and those nested in it. One without a name is named by its `position` in its list."""
        item = AwxObject.of(kind, fields, is_export=is_export)
        item.name = item.name or (item.free_text("user") if kind == "user" else "")
        if kind in ("role", "bulk_hosts", "credential_input_source"):
            item.name, item.organization = position, None
        elif not item.name:
            item.kind, item.name = "list", position
            item.add_error("it has no name")
        if kind in PARENT_FIELDS and (parent := item.ref(PARENT_FIELDS[kind])):
            item.parent = parent._replace(organization=parent.organization or item.organization)
            item.organization = None
        if kind == "job_template" and not item.organization and (project := item.ref("project")):
            item.organization = project.organization
        self._add(item)
        # A `bulk_hosts` entry only carries hosts for the inventory that it names.
        is_bulk, organization = kind == "bulk_hosts", item.organization or (item.parent or AwxRef("")).organization
        owner = item.ref("inventory") if is_bulk else AwxRef(item.name, organization, kind)
        nested = ("hosts", "groups") if kind in ("inventory", "bulk_hosts") else ("schedules",) * (kind in LAUNCHABLE)
        for name in nested:
            for part in item.nested_objects(NESTED[name], name):
                part.parent, part.organization = owner, None
                self._add(part)
        item.has_report_entry = not is_bulk or bool(item.errors)

    def _add(self, item: AwxObject) -> None:
        """Add an object. If it was given before, merge the two and let the later fields win, as AWX would."""
        if earlier := self._items.get(item.key):
            item.notes = earlier.notes
            differing = sorted(quoted(name) for name, one in earlier.fields.items() if one != item.fields.get(name))
            if differing and not item.is_export:
                item.notes.warn(f"it is defined twice, with different {some_of(differing)}; the last value wins")
            item.fields, item.used_fields = earlier.fields | item.fields, earlier.used_fields | item.used_fields
        self._items[item.key] = item

    @property
    def variables(self) -> list[Fields]:
        """The ordinary variables of the files and of `-e`: everything but the lists of AWX objects."""
        given = (*self.documents, self.extra_vars)
        return [{key: value for key, value in one.items() if not LIST_NAME.fullmatch(str(key))} for one in given]

    def each(self, *kinds: str) -> Iterator[AwxObject]:
        """Yield the objects of these kinds, except those with `state: absent`."""
        return (item for item in self.items if item.kind in kinds and not is_absent(item))

    def candidates(self, kinds: Iterable[str], ref: AwxRef, referrer: AwxObject) -> list[AwxObject]:
        """Return the objects that `ref` may mean. `referrer` is the object that has the reference.

        If several organisations have an object of that name, the likeliest organisation's are returned.
        """

        def organization(item: AwxObject) -> str | None:
            return item.organization or (item.parent.organization if item.parent else None)

        found = [
            item
            for kind in kinds
            if ref.kind is None or KIND_ALIASES.get(ref.kind, ref.kind) == kind
            for item in self._by_name.get((kind, ref.name), ())
            if not is_absent(item) and (ref.organization is None or organization(item) in (None, ref.organization))
            if ref.within in (None, *item.key[3:5]) or not any(item.key[3:5])
        ]
        # An export's reference has a kind, and there a missing organisation means that the object has none. In config
        # as code it most likely means the organisation of the referring object.
        likeliest = ref.organization if ref.organization or ref.kind else organization(referrer)
        return [item for item in found if organization(item) == likeliest] or found

    def referenced(self, kind: str, referrer: AwxObject, field: str | None = None) -> list[AwxObject]:
        """Return the objects that a field of `referrer` may mean. By default, the field is named after the kind."""
        return self.candidates([kind], ref, referrer) if (ref := referrer.ref(field or kind)) else []

    def find(self, kinds: str | Iterable[str], ref: AwxRef, referrer: AwxObject) -> AwxObject | str:
        """Return the one object that `ref` means, or else a message that says why there is none."""
        kinds = [kinds] if isinstance(kinds, str) else [*kinds]
        if len(found := self.candidates(kinds, ref, referrer)) == 1:
            return found[0]
        what = f"the {(kinds[0] if len(kinds) == 1 else ref.kind or 'template').replace('_', ' ')} {quoted(ref.name)}"
        if found:
            return f"{what} is ambiguous: {len(found)} have that name"
        if len(kinds) == 1:
            self.missing[kinds[0], ref] = None
        return f"{what} is not in the files"

    def find_by_name(self, kind: str, ref: AwxRef, referrer: AwxObject) -> AwxObject | str:
        """Like `find`, but for a kind that manifests refer to by name. If the files lack the object, it is made up."""
        found = self.find(kind, ref, referrer)
        if not isinstance(found, str) or self.candidates([kind], ref, referrer) or isinstance(ref.name, Unresolved):
            return found
        made_up = AwxObject(kind, ref.name, ref.organization or referrer.organization, {}, is_missing=True)
        return self._made_up.setdefault(made_up.key, made_up)

    def _group_by_parent(self, kind: str) -> dict[AwxObject, list[AwxObject]]:
        """Group the objects of a kind by their parent: their inventory, or for a schedule what it launches.

        An object whose parent cannot be found gets an error. Call this through the cached `children`.
        """
        found: defaultdict[AwxObject, list[AwxObject]] = defaultdict(list)
        for item in self.each(kind):
            field, kinds = PARENT_FIELDS[kind], LAUNCHABLE if kind == "schedule" else "inventory"
            parent = self.find(kinds, item.parent, item) if item.parent else f"it has no {quoted(field)}"
            if item.parent and item.parent.kind == "system_job_template":
                item.used_fields |= item.fields.keys()
                item.notes.warn("it cleans up AWX; in Troupe, use `ttlSecondsAfterFinished` and the History")
            elif isinstance(parent, str):
                item.add_error(parent)
            else:
                found[parent].append(item)
        return found


def is_absent(item: AwxObject) -> bool:
    """Return whether config as code asks for the object to be deleted."""
    return bool(item.raw("state") == "absent")
