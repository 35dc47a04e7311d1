"""Parses `-e` (`--extra-vars`) as ansible-playbook does, and puts the variables into a Job's spec."""

import re
from pathlib import Path
from typing import Any

from troupe_cli import local_files
from troupe_cli.errors import CommandError
from troupe_core.values import vars_yaml

# This matches one KEY=VALUE word. Spaces within quotes or within {{ }} do not end the word.
WORD = re.compile(r"""(?:\{\{.*?\}\}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s"'])+""", re.DOTALL)
ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "'": "'"}


def _parse_pairs(argument: str) -> dict[str, str]:
    """Parse the form `-e "a=1 b='x y'"`. As in Ansible, every value is a string."""
    words = WORD.findall(argument)
    if WORD.sub("", argument).strip() or not all("=" in word[1:] for word in words):
        raise CommandError(f"-e {argument}: write KEY=VALUE, with quotes around a value that has spaces")
    pairs = {}
    for key, _, value in (word.partition("=") for word in words):
        bare = value[1:-1] if len(value) > 1 and value[0] == value[-1] in "\"'" else value
        pairs[key] = re.sub(r"\\(.)", lambda escape: ESCAPES.get(escape[1], escape[0]), bare)
    return pairs


def _parse_mapping_argument(argument: str) -> dict[str, Any]:
    """Parse the forms `-e @FILE` and `-e '{"a": 1}'`."""
    is_file = argument.startswith("@")
    text, name = (local_files.read_text(Path(argument[1:])), argument[1:]) if is_file else (argument, "-e")
    if text.lstrip().startswith("$ANSIBLE_VAULT;"):
        raise CommandError(f"{name} is encrypted; load it with vars_files, and use --project and --vault-secret")
    return _parse_yaml_mapping(text, name)


def _parse_yaml_mapping(text: str, name: str) -> dict[str, Any]:
    (found, *_) = local_files.parse_yaml(text, name, vars_yaml.Loader) or [{}]
    if not isinstance(found, dict):
        raise CommandError(f"{name} must hold a mapping of variables")
    return found


def _survives_kubernetes(value: Any) -> bool:
    """Return whether the API server would store the value unchanged.

    The API server stores JSON: it sorts keys, allows only strings as keys, drops nulls and turns 2.0 into 2.
    """
    if isinstance(value, dict):
        keys = list(value)
        in_order = all(isinstance(key, str) for key in keys) and keys == sorted(keys)
        return in_order and all(map(_survives_kubernetes, value.values()))
    if isinstance(value, list):
        return all(map(_survives_kubernetes, value))
    return isinstance(value, str) or (isinstance(value, int) and abs(value) < 2**63)


def merge_extra_vars(spec: dict[str, Any], arguments: tuple[str, ...]) -> dict[str, Any]:
    """Return new values for the spec's `vars` and `varsYaml`, with the `-e` arguments applied on top.

    A variable goes into `vars`, which is easier to read, unless the API server would alter it there. The others go into
    `varsYaml`, which is one string and so is stored exactly.
    """
    given: dict[str, Any] = {}
    for argument in arguments:
        given |= _parse_mapping_argument(argument) if argument.startswith(("@", "{")) else _parse_pairs(argument)
    if not given:
        return {}
    variables = spec.get("vars", {}) | _parse_yaml_mapping(spec.get("varsYaml", ""), "varsYaml") | given
    plain = {name: value for name, value in variables.items() if _survives_kubernetes(value)}
    exact = {name: value for name, value in variables.items() if name not in plain}
    return {"vars": plain, "varsYaml": vars_yaml.dump(exact) if exact else None}
