"""The importer's model of one AWX object, of a reference to one, and of what the report says about it.

The same classes serve both input formats: the output of `awx export` (an "export"), and the variables of the
infra.aap_configuration collection ("config as code").
"""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from troupe_cli.awx.jinja import Unresolved, find_unresolved
from troupe_cli.awx.yaml_io import Vaulted, map_strings, parse
from troupe_core.values.phrases import some_of

Fields = dict[str, Any]
BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
# The report does not list these fields as unused. They identify the object, control the collection, or tune a feature
# that Troupe has no need for.
IGNORED_FIELDS = {
    *("name", "description", "organization", "natural_key", "related", "type", "id", "kind", "state", "wait"),
    *("username", "email", "first_name", "last_name", "password", "update_secrets", "update_project", "interval"),
    *("scm_clean", "scm_delete_on_update", "scm_update_cache_timeout", "allow_override", "local_path", "webhook_key"),
    *("overwrite", "overwrite_vars", "update_on_launch", "update_cache_timeout", "validate_certs", "max_hosts"),
    *("unified_job_template", "inventory", "credential_type", "prevent_instance_group_fallback"),
}


def quoted(name: object) -> str:
    """Format a name from the input as Markdown code on one line, so that it cannot break the report's layout."""
    return f"`{' '.join(str(name).replace('`', chr(39)).split())[:200]}`"


class AwxRef(NamedTuple):
    """A reference to another object. Config as code gives only the name; an export also gives the other fields."""

    name: str
    organization: str | None = None
    kind: str | None = None
    within: str | None = None
    """The name of the object's inventory, or for a credential the name of its type."""

    @classmethod
    def of(cls, value: Any) -> "AwxRef":
        """Parse a reference: a name, or the mapping that an export calls a natural key."""
        if not isinstance(value, dict):
            return cls(value if isinstance(value, str) else str(value))
        name = next((value[key] for key in ("name", "identifier", "username") if value.get(key) is not None), "")
        holder = value.get("inventory") or value.get("credential_type")
        within, owner = cls.of(holder) if holder else None, value.get("organization")
        organization = cls.of(owner).name if owner else within and within.organization
        return cls(cls.of(name).name, organization, str(value.get("type") or "") or None, within and within.name)


@dataclass
class ReportNotes:
    """What the report says about one object. Each field is a dict that serves as an ordered set of sentences."""

    results: dict[str, None] = field(default_factory=dict)
    """What the object became, such as a manifest."""
    todos: dict[str, None] = field(default_factory=dict)
    """What the user must still fill in or set up."""
    differences: dict[str, None] = field(default_factory=dict)
    """How it behaves differently from AWX, in ways that are safe to run."""
    blockers: dict[str, None] = field(default_factory=dict)
    """Why it must not run as it is. If there is any blocker, the object's manifests are written as drafts."""

    def add_result(self, text: str) -> None:
        self.results[text] = None

    def add_todo(self, text: str) -> None:
        self.todos[text] = None

    def warn(self, text: str) -> None:
        self.differences[text] = None

    def add_blocker(self, text: str) -> None:
        self.blockers[text] = None

    def merge(self, other: "ReportNotes", prefix: str, reported: "ReportNotes | None" = None) -> None:
        """Copy a part's notes, such as a workflow node's, with `prefix` in front of each.

        To-dos and differences that are already in `reported` are skipped. Blockers are always copied.
        """
        known = reported or ReportNotes()
        self.todos |= {prefix + text: None for text in other.todos if text not in known.todos}
        self.differences |= {prefix + text: None for text in other.differences if text not in known.differences}
        self.blockers |= {prefix + text: None for text in other.blockers}


@dataclass(eq=False)
class AwxObject:
    """One object of AWX's, such as a job template, with typed access to its fields.

    The accessors never raise. For a malformed field they record an error and return an empty value, so that one bad
    object does not stop the import. They also record which fields were used, so that the report can list the others.
    """

    kind: str
    name: str
    organization: str | None
    fields: Fields
    is_export: bool = False
    parent: AwxRef | None = None
    """The inventory of a host, group or source, or what a schedule launches."""
    notes: ReportNotes = field(default_factory=ReportNotes)
    errors: dict[str, None] = field(default_factory=dict)
    """What is wrong with the object itself. An error also blocks every object that uses this one."""
    used_fields: set[str] = field(default_factory=set)
    has_report_entry: bool = True
    """Whether the object has its own entry in the report. A part of another object, such as a host, has none."""
    is_missing: bool = False
    """The files refer to the object but do not contain it, so only its name is known."""

    @classmethod
    def of(cls, kind: str, given: Fields, *, is_export: bool) -> "AwxObject":
        """Build an object from an entry of the input. An export's `related` fields are merged with the others."""
        related = given["related"] if isinstance(given.get("related"), dict) else {}
        fields = given | {key: value for key, value in related.items() if not given.get(key)}
        key = fields["natural_key"] if isinstance(fields.get("natural_key"), dict) else {}
        names = {name: fields[name] for name in ("name", "identifier", "username", "organization") if fields.get(name)}
        identity = AwxRef.of(key | names)
        item = cls(kind, identity.name, identity.organization, fields, is_export)
        item.report_unresolved("state", fields.get("state"))
        if source := item.ref("copy_from"):
            item.add_error(f"it takes fields from {quoted(source.name)} by `copy_from`; write them out")
        return item

    @property
    def title(self) -> str:
        """The object as a sentence of the report names it, as in "the job template `Deploy`"."""
        return f"the {self.kind.replace('_', ' ')} {quoted(self.name)}"

    @property
    def key(self) -> tuple[str, ...]:
        """The object's identity. Two entries of the input with the same key describe the same object."""
        within = AwxRef.of(self.fields["credential_type"]).name if self.fields.get("credential_type") else ""
        parent = self.parent or AwxRef("")
        key = self.kind, self.organization or "", self.name, within, parent.name, parent.organization or ""
        # A project and a template may share a name, and each may have a schedule of the same name.
        return (*key, parent.kind or "job_template") if self.kind == "schedule" else key

    def add_error(self, text: str) -> None:
        self.errors[text] = None

    def raw(self, *names: str) -> Any:
        """Return the value of the first of these fields that is not empty, or None."""
        self.used_fields.update(names)
        return next((self.fields[name] for name in names if self.fields.get(name) not in (None, "", [], {})), None)

    def overrides_field(self, name: str) -> bool:
        """Return whether this object overrides a template's field. An empty string does so only in an export."""
        return self.fields.get(name) not in (None, [], {}) and (self.is_export or self.fields[name] != "")

    def report_unresolved(self, where: str, value: Any) -> bool:
        """Record an error, and return True, if the value of the field `where` has Jinja that could not be evaluated."""
        unresolved = find_unresolved(value)
        if names := sorted({quoted(name) for text in unresolved for name in text.missing_names}):
            self.add_error(f"{quoted(where)} has Jinja, and the files give no plain-text value for {some_of(names)}")
        elif unresolved:
            self.add_error(f"{quoted(where)} has a value that only Ansible can evaluate")
        return bool(unresolved)

    def report_unused(self, also_ignored: set[str]) -> None:
        """Note the fields that have a value but that no converter has used, so that nothing is dropped silently."""
        ignored = self.used_fields | IGNORED_FIELDS | also_ignored
        if unused := sorted(quoted(name) for name, value in self.fields.items() if value and name not in ignored):
            self.notes.warn(f"Troupe has no equivalent of {some_of(unused)}")

    def text(self, name: str) -> str:
        """Return a field as a string. Jinja in it is an error, except in `limit`."""
        value = self.raw(name)
        if isinstance(value, list | dict):
            self.add_error(f"{quoted(name)} is not text")
            return ""
        if not self.report_unresolved(name, value) and "{{" in str(value) and name != "limit":
            self.add_error(f"{quoted(name)} has Jinja")
        return "" if value is None else str(value)

    def free_text(self, name: str) -> str:
        """Return a field that only people read, such as a description. Nothing in it counts as an error."""
        return str(self.raw(name) or "")

    def flag(self, name: str, default: bool = False) -> bool:
        if (text := self.text(name).lower()) and text not in BOOLEANS and not find_unresolved(self.raw(name)):
            self.add_error(f"{quoted(name)} is neither true nor false")
        return BOOLEANS.get(text, default)

    def number(self, name: str) -> int:
        if re.fullmatch(r"-?[0-9]{1,18}", text := self.text(name) or "0"):
            return int(text)
        if not find_unresolved(self.raw(name)):
            self.add_error(f"{quoted(name)} is not a whole number")
        return 0

    def words(self, name: str) -> list[str]:
        """Return a field that is a list, or a string with commas, as a list of strings."""
        self.report_unresolved(name, value := self.raw(name) or [])
        parts = ",".join(map(str, value if isinstance(value, list) else [value])).split(",")
        return [part.strip() for part in parts if part.strip()]

    def refs(self, *names: str) -> list[AwxRef]:
        value = self.raw(*names)
        return [AwxRef.of(one) for one in (value if isinstance(value, list) else [value]) if one is not None]

    def ref(self, *names: str) -> AwxRef | None:
        return next(iter(self.refs(*names)), None)

    def mapping(self, *names: str) -> Fields:
        """Return a field as a dict. A string is parsed, since AWX stores variables as YAML or JSON text."""
        value = self.raw(*names)
        if isinstance(value, Unresolved):
            self.report_unresolved(names[0], value)
            return {}
        if names[0] in ("variables", "source_vars", "injectors"):
            # The collection lets users write `{  {` to get Jinja past Ansible, and removes the spaces for AWX.
            value = map_strings(
                value, lambda text: re.sub(r"\{  ([{%])", r"{\1", text) if "{  " in text and type(text) is str else text
            )
        try:
            value = next(iter(parse(value)), None) if isinstance(value, str) else value
        except ValueError as error:
            self.add_error(f"{quoted(names[0])} cannot be read: {error}")
            return {}
        if value is not None and not isinstance(value, dict):
            self.add_error(f"{quoted(names[0])} is not a mapping")
        return _restore_vaults(value) if isinstance(value, dict) else {}

    def nested_objects(self, kind: str, *names: str) -> list["AwxObject"]:
        """Return the objects that are nested in a field, such as a workflow's nodes."""
        value = self.raw(*names) or []
        if not (isinstance(value, list) and all(isinstance(one, dict) for one in value)):
            if not self.report_unresolved(names[0], value):
                self.add_error(f"{quoted(names[0])} is not a list of objects")
            return []
        return [AwxObject.of(kind, one, is_export=self.is_export) for one in value]


def _restore_vaults(value: Any) -> Any:
    """Replace each `{"__ansible_vault": ...}`, which is how JSON holds a `!vault` string, with a `Vaulted` string."""
    if isinstance(value, dict):
        if list(value) == ["__ansible_vault"]:
            return Vaulted(value["__ansible_vault"])
        return {key: _restore_vaults(one) for key, one in value.items()}
    return [*map(_restore_vaults, value)] if isinstance(value, list) else value
