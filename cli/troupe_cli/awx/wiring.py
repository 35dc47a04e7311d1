"""What a credential, an inventory or a set of variables adds to a Job."""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from troupe_cli.awx.documents import JINJA, Unsafe, Vaulted
from troupe_cli.awx.items import Fields, Item
from troupe_cli.awx.outcome import Outcome, slug, to_fill
from troupe_cli.awx.secret_names import holds_secret
from troupe_core.api.resource import Body


@dataclass
class Wiring:
    env: dict[str, str] = field(default_factory=dict)
    variables: Fields = field(default_factory=dict)
    references: list[tuple[str, Body]] = field(default_factory=list)
    """Each with its field: `envFrom`, `varsFrom` or `filesFrom`."""
    credentials: Body = field(default_factory=dict)
    env_owners: dict[str, Item] = field(default_factory=dict)
    """Every variable of the environment that a credential sets, in whatever way."""
    injected: set[str] = field(default_factory=set)
    """The same for Ansible's variables."""

    def add(self, other: "Wiring") -> None:
        vaults = [*self.credentials.get("vaultSecretRefs", []), *other.credentials.get("vaultSecretRefs", [])]
        self.env |= other.env
        self.variables |= other.variables
        self.references += [one for one in other.references if one not in self.references]
        self.credentials |= other.credentials | ({"vaultSecretRefs": vaults} if vaults else {})
        self.env_owners |= other.env_owners
        self.injected |= other.injected


def files_path(name: str, key: str) -> str:
    return f"$(TROUPE_FILES)/{name}/{key}"


class Mover:
    """Takes the secrets out of one object's variables. Each leaves behind a reference to a key of one Secret."""

    def __init__(self, out: Outcome, owner: Item, namespace: str, part: str = "variables") -> None:
        self._out, self._owner, self._namespace, self._part = out, owner, namespace, part
        name = out.secret_name(namespace, owner, part)
        self._prefix = f"secret_{name.removesuffix('-variables').replace('-', '_')}_"
        self._moved: dict[str, str] = {}

    def reference(self, path: tuple[str, ...], value: str | None = None) -> str:
        key = self._prefix + slug(self._out.hider.scrubbed(" ".join(path)), 120).replace("-", "_")
        while key in self._moved:
            key += "_"
        self._moved[key] = to_fill(".".join(path)) if value is None else value
        return f"{{{{ {key} }}}}"

    def moved(self, value: Any, path: tuple[str, ...] = (), *, is_template: bool = True, is_named: bool = False) -> Any:
        """AWX evaluates Jinja only in a job template's own variables and in an inventory's."""
        inner = partial(self.moved, is_template=is_template)
        if isinstance(value, dict):
            return {
                key: inner(one, (*path, str(key)), is_named=holds_secret(value, key, is_within=is_named))
                for key, one in value.items()
            }
        if isinstance(value, list):
            return [
                inner(one, (*path[:-1], str(place), *path[-1:]), is_named=is_named) for place, one in enumerate(value)
            ]
        is_evaluated = is_template and not isinstance(value, Unsafe)
        if self._out.hider.is_secret(path[-1], value, is_template=is_evaluated, is_named=is_named):
            return self.reference(path)
        self._owner.note_unresolved(re.sub(r"\s+", " ", ".".join(path)), value)
        is_literal = (
            isinstance(value, str) and not is_template and not isinstance(value, Vaulted) and JINJA.search(value)
        )
        return Unsafe(value) if is_literal else value

    def wiring(self) -> Wiring:
        if not self._moved:
            return Wiring()
        secret = self._out.add_secret(self._namespace, self._owner, self._part, self._moved)
        return Wiring(references=[("varsFrom", {"secretRef": secret})])
