"""Reads `-e` as ansible-playbook does."""

import re
from pathlib import Path
from typing import Any

from troupe_cli import local_files
from troupe_cli.errors import CommandError
from troupe_core.values import vars_yaml

WORD = re.compile(r"""(?:\{\{.*?\}\}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s"'])+""", re.DOTALL)
ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "'": "'"}


def _pairs(argument: str) -> dict[str, str]:
    words = WORD.findall(argument)
    if WORD.sub("", argument).strip() or not all("=" in word[1:] for word in words):
        raise CommandError(f"-e {argument}: write KEY=VALUE, with quotes round a value that has spaces")
    pairs = {}
    for key, _, value in (word.partition("=") for word in words):
        bare = value[1:-1] if len(value) > 1 and value[0] == value[-1] in "\"'" else value
        pairs[key] = re.sub(r"\\(.)", lambda escape: ESCAPES.get(escape[1], escape[0]), bare)
    return pairs


def _mapping(argument: str) -> dict[str, Any]:
    is_file = argument.startswith("@")
    text, name = (local_files.read_text(Path(argument[1:])), argument[1:]) if is_file else (argument, "-e")
    if text.lstrip().startswith("$ANSIBLE_VAULT;"):
        raise CommandError(f"{name} is encrypted; load it with vars_files, and use --project and --vault-secret")
    return _parsed(text, name)


def _parsed(text: str, name: str) -> dict[str, Any]:
    (found, *_) = local_files.parse_yaml(text, name, vars_yaml.Loader) or [{}]
    if not isinstance(found, dict):
        raise CommandError(f"{name} must hold a mapping of variables")
    return found


def _survives_kubernetes(value: Any) -> bool:
    """The API server stores JSON: it sorts keys, takes only text for them, and turns 2.0 into 2."""
    if isinstance(value, dict):
        keys = list(value)
        in_order = all(isinstance(key, str) for key in keys) and keys == sorted(keys)
        return in_order and all(map(_survives_kubernetes, value.values()))
    if isinstance(value, list):
        return all(map(_survives_kubernetes, value))
    return isinstance(value, str) or (isinstance(value, int) and abs(value) < 2**63)


def merged_into(spec: dict[str, Any], arguments: tuple[str, ...]) -> dict[str, Any]:
    """The spec's `vars` and `varsYaml`, with these arguments on top."""
    given: dict[str, Any] = {}
    for argument in arguments:
        given |= _mapping(argument) if argument.startswith(("@", "{")) else _pairs(argument)
    if not given:
        return {}
    variables = spec.get("vars", {}) | _parsed(spec.get("varsYaml", ""), "varsYaml") | given
    plain = {name: value for name, value in variables.items() if _survives_kubernetes(value)}
    exact = {name: value for name, value in variables.items() if name not in plain}
    return {"vars": plain, "varsYaml": vars_yaml.dump(exact) if exact else None}
