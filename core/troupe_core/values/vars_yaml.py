"""Reads and writes variables with Ansible's own YAML tags, and leaves the meaning of those to Ansible."""

from dataclasses import dataclass
from typing import Any

import yaml

TAGS = ("!unsafe", "!vault", "!vault-encrypted")


@dataclass(frozen=True)
class Tagged:
    node: yaml.Node


class Loader(yaml.CSafeLoader):
    pass


class Dumper(yaml.CSafeDumper):
    pass


for tag in TAGS:
    Loader.add_constructor(tag, lambda _, node: Tagged(node))
Dumper.add_representer(Tagged, lambda _, tagged: tagged.node)


def dump(values: dict[str, Any]) -> str:
    return yaml.dump(values, Dumper=Dumper, sort_keys=False, allow_unicode=True)
