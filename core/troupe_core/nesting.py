"""Bounds how deep and how large users' data may be once it is parsed."""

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


def check_yaml(text: str | bytes) -> None:
    """Without building anything: aliases let a few lines stand for billions of values."""
    nodes, size_of = 0, dict[str | None, int]()
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.CBaseLoader):
        nodes += size_of.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            size_of[anchor] = nodes - before
        if len(opened) > MAX_DEPTH:
            raise TooComplexError(TOO_DEEP)
        if nodes > MAX_NODES:
            raise TooComplexError(f"larger than {MAX_NODES:,} values once its aliases are expanded")


def load_yaml(text: str | bytes, loader: Any = yaml.CSafeLoader) -> Any:
    check_yaml(text)
    return yaml.load(text, loader)
