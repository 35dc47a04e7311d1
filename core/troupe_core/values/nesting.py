"""Bounds how deep and how large users' data may be once it is parsed."""

from dataclasses import dataclass
from typing import Any

import yaml

# Ansible's parser of an assignment gives up at 200 levels, and libyaml's binding overflows the stack further down.
MAX_DEPTH = 100
MAX_NODES = 2_000_000
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


class TooComplexError(yaml.YAMLError):
    pass


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        holders = (one.values() if isinstance(one, dict) else one for one in level if isinstance(one, dict | list))
        level = [item for holder in holders for item in holder]
    return any(isinstance(one, dict | list) for one in level)


@dataclass
class Extent:
    nodes: int = 1
    depth: int = 0


def check_yaml(text: str | bytes) -> None:
    """Without building anything: aliases let a few lines stand for billions of values, or for one without end."""
    anchored: dict[str | None, Extent] = {}
    opened: list[tuple[str | None, Extent]] = [(None, Extent())]
    for event in yaml.parse(text, yaml.CBaseLoader):
        ended = Extent()
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, Extent(depth=1)))
            anchored[event.anchor] = Extent(depth=MAX_DEPTH)  # For an alias within it.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, ended = opened.pop()
            anchored[anchor] = ended
        elif isinstance(event, yaml.AliasEvent):
            ended = anchored.get(event.anchor, ended)
        holder = opened[-1][1]
        holder.nodes, holder.depth = holder.nodes + ended.nodes, max(holder.depth, ended.depth + 1)
        if len(opened) - 1 + ended.depth > MAX_DEPTH:
            raise TooComplexError(TOO_DEEP)
        if holder.nodes > MAX_NODES:
            raise TooComplexError(f"larger than {MAX_NODES:,} values once its aliases are expanded")


def load_yaml(text: str | bytes, loader: Any = yaml.CSafeLoader) -> Any:
    check_yaml(text)
    return yaml.load(text, loader)
