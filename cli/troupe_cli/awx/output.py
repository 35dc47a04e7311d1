"""Collects the manifests of an AWX import, and gives each a namespace and a valid, unique name.

Every manifest passes through `ImportOutput.add`, which is the last check that it contains no secret.
"""

import hashlib
import json
import re
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from troupe_cli.awx.catalog import LAUNCHABLE, Catalog
from troupe_cli.awx.objects import AwxObject, ReportNotes, quoted
from troupe_cli.awx.secret_detector import SecretDetector
from troupe_cli.awx.yaml_io import map_strings
from troupe_core import API_VERSION, FILL_IN, USE_LABEL
from troupe_core.api.awx import ID_ANNOTATION, NAME_ANNOTATION, ORGANIZATION_ANNOTATION
from troupe_core.api.common import INT32
from troupe_core.api.kinds import KINDS
from troupe_core.api.resource import Body
from troupe_core.values.phrases import some_of

NAME_CHARS = 50
# etcd takes 1.5 MiB by default. The rest is left for the object's status.
MAX_OBJECT_BYTES = 2**20
PLURALS = {kind.kind: kind.plural for kind in KINDS}
API_VERSIONS = dict.fromkeys((kind.kind for kind in KINDS), API_VERSION)
API_VERSIONS |= dict.fromkeys(("Role", "RoleBinding"), "rbac.authorization.k8s.io/v1")


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:6]


def slug(text: str, max_length: int = NAME_CHARS) -> str:
    """Turn any text into a valid Kubernetes name.

    If letters are lost, because the text is too long or not Latin, a hash is added to keep similar names apart.
    """
    letters = "".join(one for one in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(one))
    name = re.sub(r"[^a-z0-9]+", "-", letters).strip("-")
    if name and len(name) <= max_length and not any(one.isalnum() and not one.isascii() for one in letters):
        return name
    return f"{name[: max_length - 7]}-{_digest(text)}".replace("--", "-").strip("-")


def drop_empty(fields: Body) -> Body:
    return {name: value for name, value in fields.items() if value}


def placeholder(hint: str) -> str:
    """Return the text that stands for a value which the user must fill in. Troupe uses no Secret that still has one."""
    return f"{FILL_IN}({hint})"


def note_if_missing(notes: ReportNotes, item: AwxObject, manifest: str, namespace: str) -> None:
    """Ask the user for the `manifest` of an object that the files refer to but do not contain."""
    if item.is_missing:
        notes.add_todo(f"{manifest} in `{namespace}`, since {item.title} is not in the files; Jobs wait for it")


def id_annotation(item: AwxObject) -> dict[str, str]:
    """Return the annotation that keeps the object's id in AWX's API, if the input has that id."""
    number = item.number("id")
    return {ID_ANNOTATION: str(number)} if 0 < number <= INT32 else {}


def _first_difference(one: Any, other: Any) -> str:
    """Return the dotted path of the first field in which two nested dicts differ."""
    if not isinstance(one, dict) or not (keys := [key for key in one if key in other and one[key] != other[key]]):
        return ""
    return f"{keys[0]}.{_first_difference(one[keys[0]], other[keys[0]])}".rstrip(".")


@dataclass(frozen=True)
class Manifest:
    """One Kubernetes object to write. If it has blockers (reasons why it must not run), it is written as a draft."""

    body: Body
    blockers: tuple[str, ...]

    @property
    def path(self) -> str:
        """The file's path within the output folder."""
        kind, metadata = self.body["kind"], self.body["metadata"]
        if kind == "Secret":
            return f"secrets/{metadata['namespace']}/{metadata['name']}.yaml"
        # kubectl applies a folder in alphabetical order, so `0-` puts the Namespace first. It skips `.draft` files.
        if kind == "Namespace":
            place = f"{metadata['name']}/0-namespace"
        else:
            place = f"{metadata['namespace']}/{PLURALS.get(kind, f'{kind.lower()}s')}/{metadata['name']}"
        return f"drafts/{place}.yaml.draft" if self.blockers else f"manifests/{place}.yaml"


class ImportOutput:
    """The manifests of one import. It also gives the converters the catalog of AWX objects and the secret detector."""

    def __init__(self, catalog: Catalog, only_namespace: str | None) -> None:
        self.catalog, self.detector, self._only_namespace = catalog, SecretDetector(catalog), only_namespace
        self.manifests: dict[tuple[str, str, str], Manifest] = {}
        """The manifests by kind, namespace and name."""
        self.pools: dict[str, Body] = {}
        """The chart's value `runners`, with the pools for execution environments."""
        self._names: dict[Hashable, str] = {}
        self._taken: set[tuple[str, str, str]] = set()
        # Name the namespaces in a fixed order, so that a clash is always resolved in the same way.
        for organization in sorted({item.organization for item in catalog.items if item.organization}):
            self.namespace_for(organization)

    def namespace_for(self, organization: str | None) -> str:
        """Return an organisation's namespace. A name that Kubernetes or OpenShift reserves gets the prefix `awx-`."""
        if self._only_namespace or not organization:
            return self._only_namespace or "default"
        is_reserved = slug(organization).startswith(("kube-", "openshift"))
        return self.name("Namespace", "", organization, "awx " * is_reserved + organization)

    def organization_of(self, item: AwxObject) -> str | None:
        """Return an object's organisation. A job template that names none belongs to its project's."""
        if item.kind == "job_template" and not item.organization and item.ref("project"):
            return next((one.organization for one in self.catalog.referenced("project", item)), None)
        return item.organization

    def namespace_of(self, item: AwxObject) -> str:
        return self.namespace_for(self.organization_of(item))

    def shares_namespace(self, organization: str) -> bool:
        """Return whether the organisation's namespace also gets objects that are not the organisation's.

        That happens with `-n`, and in `default`, which gets both the organisation Default and objects that have none.
        """
        namespace, owned = self.namespace_for(organization), (*LAUNCHABLE, "inventory", "credential")
        return any(
            self.organization_of(one) != organization and self.namespace_of(one) == namespace
            for one in self.catalog.items
            if one.organization or (one.kind in owned and not one.parent)
        )

    def name(self, kind: str, namespace: str, owner: Hashable, wanted: str, max_length: int = NAME_CHARS) -> str:
        """Return a name like `wanted` that is unique for this kind and namespace.

        The same `owner` always gets the same name.
        """
        if (key := (kind, namespace, owner)) not in self._names:
            name = slug(self.detector.mask(wanted), max_length)
            while (kind, namespace, name) in self._taken:
                name = f"{name[: max_length - 7]}-{_digest((owner, name))}".replace("--", "-")
            self._names[key] = name
            self._taken.add((kind, namespace, name))
        return self._names[key]

    def name_of(self, kind: str, namespace: str, item: AwxObject) -> str:
        """Return the name of the manifest of this kind that `item` becomes."""
        return self.name(kind, namespace, item.key, item.name)

    def add(
        self,
        kind: str,
        namespace: str,
        name: str,
        item: AwxObject,
        notes: ReportNotes,
        labels: Body | None = None,
        annotations: Body | None = None,
        **parts: Any,
    ) -> None:
        """Add a manifest made from `item`, and record it in `notes`. `parts` are its top-level fields, such as `spec`.

        The manifest is a draft if `notes` has a blocker, if it contains a secret, or if it is too large.
        """
        origin = drop_empty({NAME_ANNOTATION: item.name, ORGANIZATION_ANNOTATION: self.organization_of(item)})
        origin |= annotations or {}
        metadata = drop_empty({"name": name, "namespace": namespace, "labels": labels})
        metadata["annotations"] = map_strings(origin, self.detector.mask)
        if (masked := map_strings(parts, self.detector.mask)) != parts and kind != "Secret":
            notes.add_blocker(f"{quoted(_first_difference(parts, masked))} contains a secret, shown as `********`")
        if len(json.dumps(masked, ensure_ascii=False, default=str).encode(errors="replace")) > MAX_OBJECT_BYTES:
            notes.add_blocker(
                f"as a {kind} it would be larger than the 1 MiB that Kubernetes takes; keep its data in git"
            )
        body = {"apiVersion": API_VERSIONS.get(kind, "v1"), "kind": kind, "metadata": metadata} | masked
        self.manifests[kind, namespace, name] = manifest = Manifest(body, tuple(notes.blockers))
        if kind != "Secret":
            notes.add_result(f"{'a draft of the' if notes.blockers else 'the'} {kind} in `{manifest.path}`")

    def secret_name(self, namespace: str, item: AwxObject, suffix: str) -> str:
        """Return the name of one of an object's Secrets. `suffix` tells them apart."""
        return self.name("Secret", namespace, (item.key, suffix), f"{item.name} {suffix}")

    def add_secret(
        self, namespace: str, item: AwxObject, suffix: str, data: dict[str, str], use: str = "job"
    ) -> dict[str, str]:
        """Add a Secret for `item`, and return a reference to it. `use` is the value of its label `troupe.run/use`.

        The caller must put placeholders in `data`. As a safeguard, a value with a known secret is replaced here too.
        """
        name = self.secret_name(namespace, item, suffix)
        data = {key: value if self.detector.mask(value) == value else placeholder(key) for key, value in data.items()}
        self.add("Secret", namespace, name, item, ReportNotes(), labels={USE_LABEL: use}, stringData=data)
        where = f"`{self.manifests['Secret', namespace, name].path}`"
        item.notes.add_result(f"the Secret in {where}")
        if unfilled := [quoted(key) for key, value in data.items() if FILL_IN in value]:
            item.notes.add_todo(f"{some_of(unfilled)} in {where}")
        return {"name": name}

    def config_map_name(self, namespace: str, item: AwxObject, suffix: str) -> str:
        return self.name("ConfigMap", namespace, (item.key, suffix), f"{item.name} {suffix}")

    def add_config_map(self, namespace: str, item: AwxObject, suffix: str, data: dict[str, str]) -> dict[str, str]:
        """Add a ConfigMap for `item`, and return a reference to it."""
        name = self.config_map_name(namespace, item, suffix)
        self.add_part("ConfigMap", namespace, name, item, data=data)
        return {"name": name}

    def add_part(self, kind: str, namespace: str, name: str, item: AwxObject, **parts: Any) -> None:
        """Add a manifest for an object that templates use. If it is a draft, whatever uses `item` is blocked."""
        self.add(kind, namespace, name, item, notes := ReportNotes(blockers=dict(item.errors)), **parts)
        item.notes.results |= notes.results
        item.errors |= notes.blockers
