"""Limits how deeply nested and how large users' data may be, so that parsing it cannot crash or stall a program."""

from dataclasses import dataclass
from typing import Any

import yaml

# Ansible fails to parse a variable at 200 levels, and PyYAML's C parser overflows the stack on much deeper ones.
MAX_DEPTH = 100
MAX_NODES = 2_000_000
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


class TooComplexError(yaml.YAMLError):
    """A YAML document is nested too deeply, or is too large once its aliases are expanded."""


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        containers = (one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list))
        level = [item for container in containers for item in container]
    return any(isinstance(one, dict | list) for one in level)


@dataclass
class ExpandedSize:
    """The size that a YAML value has once its aliases are expanded."""

    nodes: int = 1
    depth: int = 0


def check_yaml(text: str | bytes) -> None:
    """Raises TooComplexError if the document would be too deep or too large to load.

    This reads only the parser's events and builds no value, because aliases let a few lines stand for billions of
    values, or for a value that contains itself.
    """
    anchored: dict[str | None, ExpandedSize] = {}
    open_collections: list[tuple[str | None, ExpandedSize]] = [(None, ExpandedSize())]
    for event in yaml.parse(text, yaml.CBaseLoader):
        ended = ExpandedSize()
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, ExpandedSize(depth=1)))
            # An alias to a collection that is still open is a cycle, so it counts as too deep.
            anchored[event.anchor] = ExpandedSize(depth=MAX_DEPTH)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, ended = open_collections.pop()
            anchored[anchor] = ended
        elif isinstance(event, yaml.AliasEvent):
            ended = anchored.get(event.anchor, ended)
        container = open_collections[-1][1]
        container.nodes, container.depth = container.nodes + ended.nodes, max(container.depth, ended.depth + 1)
        if len(open_collections) - 1 + ended.depth > MAX_DEPTH:
            raise TooComplexError(TOO_DEEP)
        if container.nodes > MAX_NODES:
            raise TooComplexError(f"larger than {MAX_NODES:,} values once its aliases are expanded")


def load_yaml(text: str | bytes, loader: Any = yaml.CSafeLoader) -> Any:
    check_yaml(text)
    return yaml.load(text, loader)
