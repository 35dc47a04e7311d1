"""A playbook's set_stats data, as YAML: JSON would lose dates, bytes, and keys that are not text."""

import datetime
from collections.abc import Mapping
from typing import Any

import yaml

# The RTE applies the real limit. These only spare it what is far past that, or what no message could carry.
MAX_CHARS = 256 * 1024
MAX_DEPTH = 50
SCALARS = (type(None), bool, int, float, str, bytes, datetime.datetime, datetime.date)


def _plain(value: Any, depth: int) -> Any:
    from ansible.module_utils._internal._datatag import AnsibleTagHelper

    if depth > MAX_DEPTH:
        raise ValueError("nested too deeply")
    if isinstance(value, Mapping):
        return {_plain(key, depth): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return [_plain(item, depth + 1) for item in value]
    value = AnsibleTagHelper.as_native_type(value)
    return value if type(value) in SCALARS else str(value)


def as_yaml(outputs: Mapping[str, Any]) -> str | None:
    """None if they are too large."""
    try:
        text: str = yaml.dump(_plain(outputs, 0), Dumper=yaml.CSafeDumper, sort_keys=False)
    except (ValueError, TypeError):
        return None
    return text if len(text) <= MAX_CHARS else None
