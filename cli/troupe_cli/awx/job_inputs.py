"""The variables, environment and Secret references that the parts of an imported AWX job add to its Job.

This module also moves the secrets out of an object's variables, into a Secret that the Job loads.
"""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from troupe_cli.awx.objects import AwxObject, Fields
from troupe_cli.awx.output import ImportOutput, placeholder, slug
from troupe_cli.awx.secret_names import holds_secret
from troupe_cli.awx.yaml_io import JINJA, Unsafe, Vaulted
from troupe_core.api.resource import Body

REFERENCE_FIELDS = ("varsFrom", "envFrom", "filesFrom")


@dataclass
class JobInputs:
    """What a credential or a set of variables adds to the spec of a Job or an Inventory."""

    env: dict[str, str] = field(default_factory=dict)
    variables: Fields = field(default_factory=dict)
    references: list[tuple[str, Body]] = field(default_factory=list)
    """References to Secrets and ConfigMaps, each with the Job's field for it: `envFrom`, `varsFrom` or `filesFrom`."""
    credentials: Body = field(default_factory=dict)
    env_owners: dict[str, AwxObject] = field(default_factory=dict)
    """For each environment variable that a credential sets, that credential. It is used to detect clashes."""
    injected: set[str] = field(default_factory=set)
    """The names of the Ansible variables that credentials set."""

    def add(self, other: "JobInputs") -> None:
        vaults = [*self.credentials.get("vaultSecretRefs", []), *other.credentials.get("vaultSecretRefs", [])]
        self.env |= other.env
        self.variables |= other.variables
        self.references += [one for one in other.references if one not in self.references]
        self.credentials |= other.credentials | ({"vaultSecretRefs": vaults} if vaults else {})
        self.env_owners |= other.env_owners
        self.injected |= other.injected

    def to_fields(self) -> Body:
        """Return the fields `varsFrom`, `envFrom`, `filesFrom` and `env`, which a Job and an Inventory both have."""
        lists = {name: [one for field, one in self.references if field == name] for name in REFERENCE_FIELDS}
        return lists | {"env": [{"name": name, "value": value} for name, value in self.env.items()]}


def files_path(name: str, key: str) -> str:
    """Return the path at which a run finds a key of a Secret or ConfigMap that is listed in `filesFrom`."""
    return f"$(TROUPE_FILES)/{name}/{key}"


class SecretExtractor:
    """Moves the secrets out of one object's variables.

    Each secret becomes a key of one Secret, with a placeholder as its value. The variable then refers to that key, as
    in `db_password: "{{ secret_deploy_db_password }}"`.
    """

    def __init__(self, out: ImportOutput, owner: AwxObject, namespace: str, suffix: str = "variables") -> None:
        self._out, self._owner, self._namespace, self._suffix = out, owner, namespace, suffix
        name = out.secret_name(namespace, owner, suffix)
        self._prefix = f"secret_{name.removesuffix('-variables').replace('-', '_')}_"
        self._secrets: dict[str, str] = {}

    def reference(self, path: tuple[str, ...], value: str | None = None) -> str:
        """Add a key to the Secret for the variable at `path`, and return the Jinja that reads it."""
        key = self._prefix + slug(self._out.detector.mask(" ".join(path)), 120).replace("-", "_")
        while key in self._secrets:
            key += "_"
        self._secrets[key] = placeholder(".".join(path)) if value is None else value
        return f"{{{{ {key} }}}}"

    def extract(
        self, value: Any, path: tuple[str, ...] = (), *, is_template: bool = True, has_secret_name: bool = False
    ) -> Any:
        """Return a copy of nested variables with each secret replaced by a reference.

        `is_template` says whether AWX evaluates Jinja in them, which it does only for a job template's own variables
        and an inventory's. Elsewhere, Jinja is tagged `!unsafe` so that it stays literal.
        """
        inner = partial(self.extract, is_template=is_template)
        if isinstance(value, dict):
            is_secret = partial(holds_secret, value, parent_is_secret=has_secret_name)
            return {key: inner(one, (*path, str(key)), has_secret_name=is_secret(key)) for key, one in value.items()}
        if isinstance(value, list):
            # The index goes before the last name in the path, since that name decides whether an element is a secret.
            return [
                inner(one, (*path[:-1], str(index), *path[-1:]), has_secret_name=has_secret_name)
                for index, one in enumerate(value)
            ]
        is_evaluated = is_template and not isinstance(value, Unsafe)
        if self._out.detector.is_secret(path[-1], value, is_template=is_evaluated, has_secret_name=has_secret_name):
            return self.reference(path)
        self._owner.report_unresolved(re.sub(r"\s+", " ", ".".join(path)), value)
        is_literal = isinstance(value, str) and not is_template and not isinstance(value, Vaulted)
        return Unsafe(value) if is_literal and JINJA.search(value) else value

    def finish(self) -> JobInputs:
        """Add the Secret, if any secret was found, and return the Job inputs that load it."""
        if not self._secrets:
            return JobInputs()
        secret = self._out.add_secret(self._namespace, self._owner, self._suffix, self._secrets)
        return JobInputs(references=[("varsFrom", {"secretRef": secret})])
