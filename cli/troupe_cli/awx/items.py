"""One object of AWX's, in either dialect, and what is to be said of it."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from troupe_cli.awx.documents import Vaulted, each_text, parse
from troupe_cli.awx.resolving import Unresolved, unresolved_in
from troupe_core.values.wording import some_of

Fields = dict[str, Any]
WORDS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
# They name the object, steer the collection, or tune what Troupe does without.
WITHOUT_EFFECT = {
    *("name", "description", "organization", "natural_key", "related", "type", "id", "kind", "state", "wait"),
    *("username", "email", "first_name", "last_name", "password", "update_secrets", "update_project", "interval"),
    *("scm_clean", "scm_delete_on_update", "scm_update_cache_timeout", "allow_override", "local_path", "webhook_key"),
    *("overwrite", "overwrite_vars", "update_on_launch", "update_cache_timeout", "validate_certs", "max_hosts"),
    *("unified_job_template", "inventory", "credential_type", "prevent_instance_group_fallback"),
}


def quoted(name: object) -> str:
    return f"`{' '.join(str(name).replace('`', chr(39)).split())[:200]}`"


class Ref(NamedTuple):
    """An export names an object by its natural key, and config as code by its name alone."""

    name: str
    organization: str | None = None
    kind: str | None = None
    within: str | None = None
    """Its inventory, or for a credential its type."""

    @classmethod
    def of(cls, value: Any) -> "Ref":
        if not isinstance(value, dict):
            return cls(value if isinstance(value, str) else str(value))
        name = next((value[key] for key in ("name", "identifier", "username") if value.get(key) is not None), "")
        holder = value.get("inventory") or value.get("credential_type")
        within = cls.of(holder) if holder else None
        organization = (
            cls.of(value["organization"]).name if value.get("organization") else within and within.organization
        )
        return cls(cls.of(name).name, organization, str(value.get("type") or "") or None, within and within.name)


@dataclass
class Notes:
    """Each is a set that keeps its order."""

    became: dict[str, None] = field(default_factory=dict)
    to_fill: dict[str, None] = field(default_factory=dict)
    differences: dict[str, None] = field(default_factory=dict)
    obstacles: dict[str, None] = field(default_factory=dict)
    """With any, it would run differently, and so is not written in a form that runs."""

    def say(self, text: str) -> None:
        self.became[text] = None

    def ask(self, text: str) -> None:
        self.to_fill[text] = None

    def differ(self, text: str) -> None:
        self.differences[text] = None

    def block(self, text: str) -> None:
        self.obstacles[text] = None

    def take(self, other: "Notes", prefix: str, said_elsewhere: "Notes | None" = None) -> None:
        known = said_elsewhere or Notes()
        self.to_fill |= {prefix + text: None for text in other.to_fill if text not in known.to_fill}
        self.differences |= {prefix + text: None for text in other.differences if text not in known.differences}
        self.obstacles |= {prefix + text: None for text in other.obstacles}


@dataclass(eq=False)
class Item:
    """A field that cannot be read gives an empty value, and a fault."""

    kind: str
    name: str
    organization: str | None
    fields: Fields
    is_export: bool = False
    parent: Ref | None = None
    notes: Notes = field(default_factory=Notes)
    faults: dict[str, None] = field(default_factory=dict)
    """Of the object itself, so they hold back all that uses it."""
    read: set[str] = field(default_factory=set)
    is_listed: bool = True
    """False for a part of another, such as a host."""

    @classmethod
    def of(cls, kind: str, given: Fields, *, is_export: bool) -> "Item":
        related = given["related"] if isinstance(given.get("related"), dict) else {}
        fields = given | {key: value for key, value in related.items() if not given.get(key)}
        key = fields["natural_key"] if isinstance(fields.get("natural_key"), dict) else {}
        own = Ref.of(
            {
                **key,
                **{
                    name: fields[name]
                    for name in ("name", "identifier", "username", "organization")
                    if fields.get(name)
                },
            }
        )
        item = cls(kind, own.name, own.organization, fields, is_export)
        item.note_unresolved("state", fields.get("state"))
        if source := item.ref("copy_from"):
            item.fault(f"it takes fields from {quoted(source.name)} by `copy_from`; write them out")
        return item

    @property
    def title(self) -> str:
        return f"the {self.kind.replace('_', ' ')} {quoted(self.name)}"

    @property
    def key(self) -> tuple[str, ...]:
        within = Ref.of(self.fields["credential_type"]).name if self.fields.get("credential_type") else ""
        parent = self.parent or Ref("")
        key = self.kind, self.organization or "", self.name, within, parent.name, parent.organization or ""
        # A project and a template may have one name, and so may their schedules.
        return (*key, parent.kind or "job_template") if self.kind == "schedule" else key

    def fault(self, text: str) -> None:
        self.faults[text] = None

    def raw(self, *names: str) -> Any:
        """The first of these fields that has a value."""
        self.read.update(names)
        return next((self.fields[name] for name in names if self.fields.get(name) not in (None, "", [], {})), None)

    def sets(self, name: str) -> bool:
        """Over another's value. Only in an export does an empty text do that."""
        return self.fields.get(name) not in (None, [], {}) and (self.is_export or self.fields[name] != "")

    def note_unresolved(self, where: str, value: Any) -> bool:
        if gaps := unresolved_in(value):
            lacks = sorted({quoted(name) for gap in gaps for name in gap.lacks})
            need = f"the files give no value in clear for {some_of(lacks)}" if lacks else "only Ansible can evaluate"
            self.fault(f"{quoted(where)} has Jinja, and {need}" if lacks else f"{quoted(where)} has what {need}")
        return bool(gaps)

    def note_unread(self, without_effect: set[str]) -> None:
        passed_over = self.read | WITHOUT_EFFECT | without_effect
        if unread := sorted(quoted(name) for name, value in self.fields.items() if value and name not in passed_over):
            self.notes.differ(f"nothing stands for {some_of(unread)}")

    def text(self, name: str) -> str:
        value = self.raw(name)
        if isinstance(value, list | dict):
            self.fault(f"{quoted(name)} is not text")
            return ""
        if not self.note_unresolved(name, value) and "{{" in str(value) and name != "limit":
            self.fault(f"{quoted(name)} has Jinja")
        return "" if value is None else str(value)

    def prose(self, name: str) -> str:
        """Only people read it, so nothing in it is a fault."""
        return str(self.raw(name) or "")

    def flag(self, name: str, usual: bool = False) -> bool:
        if (text := self.text(name).lower()) and text not in WORDS and not unresolved_in(self.raw(name)):
            self.fault(f"{quoted(name)} is neither true nor false")
        return WORDS.get(text, usual)

    def number(self, name: str) -> int:
        if is_number := re.fullmatch(r"-?[0-9]{1,18}", text := self.text(name) or "0"):
            return int(text)
        if not (is_number or unresolved_in(self.raw(name))):
            self.fault(f"{quoted(name)} is no whole number")
        return 0

    def words(self, name: str) -> list[str]:
        self.note_unresolved(name, value := self.raw(name) or [])
        parts = ",".join(map(str, value if isinstance(value, list) else [value])).split(",")
        return [part.strip() for part in parts if part.strip()]

    def refs(self, *names: str) -> list[Ref]:
        value = self.raw(*names)
        return [Ref.of(one) for one in (value if isinstance(value, list) else [value]) if one is not None]

    def ref(self, *names: str) -> Ref | None:
        return next(iter(self.refs(*names)), None)

    def mapping(self, *names: str) -> Fields:
        """AWX keeps variables as text."""
        value = self.raw(*names)
        if isinstance(value, Unresolved):
            self.note_unresolved(names[0], value)
            return {}
        if names[0] in ("variables", "source_vars", "injectors"):
            # The collection's way to get Jinja past Ansible.
            value = each_text(
                value, lambda text: re.sub(r"\{  ([{%])", r"{\1", text) if "{  " in text and type(text) is str else text
            )
        try:
            value = next(iter(parse(value)), None) if isinstance(value, str) else value
        except ValueError as error:
            self.fault(f"{quoted(names[0])} cannot be read: {error}")
            return {}
        if value is not None and not isinstance(value, dict):
            self.fault(f"{quoted(names[0])} is no mapping")
        return _with_vaults(value) if isinstance(value, dict) else {}

    def parts(self, kind: str, *names: str) -> list["Item"]:
        value = self.raw(*names) or []
        if not (isinstance(value, list) and all(isinstance(one, dict) for one in value)):
            if not self.note_unresolved(names[0], value):
                self.fault(f"{quoted(names[0])} is no list of objects")
            return []
        return [Item.of(kind, one, is_export=self.is_export) for one in value]


def _with_vaults(value: Any) -> Any:
    if isinstance(value, dict):
        is_tag = list(value) == ["__ansible_vault"]
        return Vaulted(value["__ansible_vault"]) if is_tag else {key: _with_vaults(one) for key, one in value.items()}
    return [*map(_with_vaults, value)] if isinstance(value, list) else value
