"""The manifests that an import makes, with their namespaces and names."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from troupe_cli.awx.catalog import LAUNCHABLE, Catalog
from troupe_cli.awx.documents import each_text
from troupe_cli.awx.hiding import Hider
from troupe_cli.awx.items import Item, Notes, quoted
from troupe_core import API_VERSION, FILL_IN, GROUP, USE_LABEL
from troupe_core.api.kinds import KINDS
from troupe_core.api.resource import Body
from troupe_core.values.wording import some_of

AWX = f"awx.{GROUP}"
NAME_CHARS = 50
# etcd's limit, less room for status.
MAX_OBJECT_BYTES = 2**20
VERSIONS = dict.fromkeys((kind.kind for kind in KINDS), API_VERSION)
VERSIONS |= dict.fromkeys(("Role", "RoleBinding"), "rbac.authorization.k8s.io/v1")


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:6]


def slug(text: str, most: int = NAME_CHARS) -> str:
    """A name that loses letters gets a digest, so that it keeps apart from those that look alike."""
    letters = "".join(one for one in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(one))
    name = re.sub(r"[^a-z0-9]+", "-", letters).strip("-")
    if name and len(name) <= most and not any(one.isalnum() and not one.isascii() for one in letters):
        return name
    return f"{name[: most - 7]}-{_digest(text)}".replace("--", "-").strip("-")


def to_fill(hint: str) -> str:
    return f"{FILL_IN}({hint})"


def _place(one: Any, other: Any) -> str:
    """The path to the first field in which they differ."""
    if not isinstance(one, dict) or not (keys := [key for key in one if key in other and one[key] != other[key]]):
        return ""
    return f"{keys[0]}.{_place(one[keys[0]], other[keys[0]])}".rstrip(".")


@dataclass(frozen=True)
class Manifest:
    body: Body
    obstacles: tuple[str, ...]

    @property
    def path(self) -> str:
        kind, metadata = self.body["kind"], self.body["metadata"]
        if kind == "Secret":
            return f"secrets/{metadata['namespace']}/{metadata['name']}.yaml"
        # kubectl goes through a folder by the alphabet, and takes only the usual endings.
        place = (
            f"{metadata['name']}/0-namespace"
            if kind == "Namespace"
            else f"{metadata['namespace']}/{kind.lower()}s/{metadata['name']}"
        )
        return f"drafts/{place}.yaml.draft" if self.obstacles else f"manifests/{place}.yaml"


class Outcome:
    def __init__(self, catalog: Catalog, only_namespace: str | None) -> None:
        self.catalog, self.hider, self._only_namespace = catalog, Hider(catalog), only_namespace
        self.manifests: dict[tuple[str, str, str], Manifest] = {}
        self._names: dict[Hashable, str] = {}
        self._taken: set[tuple[str, str, str]] = set()
        for organization in sorted({item.organization for item in catalog.items if item.organization}):
            self.namespace_for(organization)

    def namespace_for(self, organization: str | None) -> str:
        if self._only_namespace or not organization:
            return self._only_namespace or "default"
        is_reserved = slug(organization).startswith(("kube-", "openshift"))
        return self.name("Namespace", "", organization, "awx " * is_reserved + organization)

    def organization_of(self, item: Item) -> str | None:
        if item.kind == "job_template" and not item.organization and (project := item.ref("project")):
            return next((one.organization for one in self.catalog.candidates(["project"], project, item)), None)
        return item.organization

    def namespace_of(self, item: Item) -> str:
        return self.namespace_for(self.organization_of(item))

    def shares_namespace(self, organization: str) -> bool:
        """What has no organisation goes to `default`, as does that of the organisation Default."""
        namespace, owned = self.namespace_for(organization), (*LAUNCHABLE, "inventory", "credential")
        return any(
            self.organization_of(one) != organization and self.namespace_of(one) == namespace
            for one in self.catalog.items
            if one.organization or (one.kind in owned and not one.parent)
        )

    def name(self, kind: str, namespace: str, owner: Hashable, wanted: str) -> str:
        """The same for one owner, and never another's."""
        if (key := (kind, namespace, owner)) not in self._names:
            name = slug(self.hider.scrubbed(wanted))
            while (kind, namespace, name) in self._taken:
                name = f"{name[:NAME_CHARS]}-{_digest((owner, name))}"
            self._names[key] = name
            self._taken.add((kind, namespace, name))
        return self._names[key]

    def add(
        self,
        kind: str,
        namespace: str,
        name: str,
        item: Item,
        notes: Notes,
        *,
        labels: Body | None = None,
        **parts: Any,
    ) -> None:
        """With an obstacle in the notes, it is a draft."""
        origin = {f"{AWX}/name": item.name} | ({f"{AWX}/organization": item.organization} if item.organization else {})
        metadata = (
            {"name": name} | ({"namespace": namespace} if namespace else {}) | ({"labels": labels} if labels else {})
        )
        metadata["annotations"] = each_text(origin, self.hider.scrubbed)
        if (clean := each_text(parts, self.hider.scrubbed)) != parts and kind != "Secret":
            notes.block(
                f"a secret of the input stands in {quoted(_place(parts, clean))}, where the draft has `********`"
            )
        if len(json.dumps(clean, ensure_ascii=False, default=str).encode(errors="replace")) > MAX_OBJECT_BYTES:
            notes.block(f"as a {kind} it would be larger than the 1 MiB that Kubernetes takes; keep its data in git")
        body = {"apiVersion": VERSIONS.get(kind, "v1"), "kind": kind, "metadata": metadata} | clean
        self.manifests[kind, namespace, name] = manifest = Manifest(body, tuple(notes.obstacles))
        if kind != "Secret":
            notes.say(f"{'a draft of the' if notes.obstacles else 'the'} {kind} in `{manifest.path}`")

    def secret_name(self, namespace: str, item: Item, part: str) -> str:
        return self.name("Secret", namespace, (item.key, part), f"{item.name} {part}")

    def add_secret(
        self, namespace: str, item: Item, part: str, data: dict[str, str], use: str = "job"
    ) -> dict[str, str]:
        """Returns the reference to it. What is secret in `data` must be marked as to be filled in."""
        name = self.secret_name(namespace, item, part)
        data = {key: value if self.hider.scrubbed(value) == value else to_fill(key) for key, value in data.items()}
        self.add("Secret", namespace, name, item, Notes(), labels={USE_LABEL: use}, stringData=data)
        where = f"`{self.manifests['Secret', namespace, name].path}`"
        item.notes.say(f"the Secret in {where}")
        if unfilled := [quoted(key) for key, value in data.items() if FILL_IN in value]:
            item.notes.ask(f"{some_of(unfilled)} in {where}")
        return {"name": name}

    def add_config_map(self, namespace: str, item: Item, part: str, data: dict[str, str]) -> dict[str, str]:
        name = self.name("ConfigMap", namespace, (item.key, part), f"{item.name} {part}")
        self.add("ConfigMap", namespace, name, item, notes := Notes(obstacles=dict(item.faults)), data=data)
        item.notes.became |= notes.became
        item.faults |= notes.obstacles
        return {"name": name}
