"""Loads and dumps YAML variables while preserving Ansible's `!unsafe` and `!vault` tags, without interpreting them."""

from dataclasses import dataclass
from typing import Any

import yaml

TAGS = ("!unsafe", "!vault", "!vault-encrypted")


@dataclass(frozen=True)
class Tagged:
    """A value with one of Ansible's tags. It stays a YAML node, so that it is dumped exactly as it was loaded."""

    node: yaml.Node


class Loader(yaml.CSafeLoader):
    """A safe loader that accepts Ansible's tags. It is a subclass so that PyYAML's own loader stays unchanged."""


class Dumper(yaml.CSafeDumper):
    """A safe dumper that writes `Tagged` values back with their tags."""


for tag in TAGS:
    Loader.add_constructor(tag, lambda _, node: Tagged(node))
Dumper.add_representer(Tagged, lambda _, tagged: tagged.node)


def dump(values: dict[str, Any]) -> str:
    return yaml.dump(values, Dumper=Dumper, sort_keys=False, allow_unicode=True)
