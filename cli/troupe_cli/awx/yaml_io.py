"""Reads the JSON and YAML that AWX and Ansible write, and writes the YAML of the importer's manifests.

Strings with Ansible's `!unsafe` or `!vault` tag become subclasses of `str`, so that the tag survives the import.
"""

import json
import re
from collections.abc import Callable
from typing import Any

import yaml

from troupe_core.values.nesting import TOO_DEEP, TooComplexError, check_yaml, is_too_deep

JINJA = re.compile(r"\{[{%#]")


class Unsafe(str):
    """A string tagged `!unsafe`: Jinja in it must not be evaluated."""


class Vaulted(str):
    """A string tagged `!vault`: the ciphertext of an Ansible Vault."""


def map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    """Return a copy of nested lists and dicts with `change` applied to every string, except to keys."""
    if isinstance(value, dict):
        return {key: map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


class _Loader(yaml.CSafeLoader):
    """A safe loader that knows Ansible's tags."""

    def construct_unsafe(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return Unsafe(node.value)
        build: Any = self.construct_mapping if isinstance(node, yaml.MappingNode) else self.construct_sequence
        return map_strings(build(node, deep=True), Unsafe)


_Loader.add_constructor("!unsafe", _Loader.construct_unsafe)
for tag in ("!vault", "!vault-encrypted"):
    _Loader.add_constructor(tag, lambda _, node: Vaulted(node.value))
# AWX stores variables as JSON, where a date is a string. The tag `value` is YAML's for a lone `=`.
for tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{tag}", lambda _, node: node.value)


def parse(content: str | bytes) -> list[Any]:
    """Return the documents in JSON or YAML content, or raise ValueError with a message for the user.

    The message never quotes the content, which may be a secret.
    """
    # The slice makes a plain `str`, since libyaml accepts no subclass.
    content = content[:]
    try:
        try:
            # JSON is tried first, since a YAML parser would misread `1e3`, a tab and an escaped emoji.
            documents = [json.loads(content)]
        except (ValueError, RecursionError):
            check_yaml(content)
            documents = [one for one in yaml.load_all(content, _Loader) if one is not None]
    except TooComplexError as error:
        raise ValueError(f"it is {error}") from None
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        problem = re.sub(r" '.*", "", error.problem or "")
        raise ValueError(f"it is neither JSON nor YAML: {line}{problem}") from None
    except yaml.YAMLError:
        raise ValueError("it is not UTF-8 text; save it as UTF-8") from None
    except ValueError:
        raise ValueError("it has a number that cannot be read") from None
    if is_too_deep(documents):
        raise ValueError(f"it is {TOO_DEEP}")
    try:
        map_strings(documents, str.encode)
    except UnicodeEncodeError:
        raise ValueError("it has half a surrogate pair, which is not valid Unicode") from None
    return documents


class _Dumper(yaml.CSafeDumper):
    """A dumper that writes Ansible's tags, multi-line strings as blocks, and no anchors."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, value: str) -> yaml.Node:
        is_tagged = isinstance(value, Unsafe) and JINJA.search(value)
        tag = "!vault" if isinstance(value, Vaulted) else "!unsafe" if is_tagged else "tag:yaml.org,2002:str"
        # Kubernetes' YAML parser reads more unquoted words as booleans or numbers than PyYAML does.
        needs_quotes = re.fullmatch(r"[yYnN]|[-+.]?[0-9][\w.+-]*", value)
        style = "|" if "\n" in value else "'" if needs_quotes else None
        return self.represent_scalar(tag, value[:], style)


_Dumper.add_multi_representer(str, _Dumper.represent_text)
_Dumper.add_representer(str, _Dumper.represent_text)


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)
