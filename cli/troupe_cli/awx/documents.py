"""YAML as AWX and Ansible write it, and as Troupe's manifests have it."""

import json
import re
from collections.abc import Callable
from typing import Any

import yaml

from troupe_core.values.nesting import TOO_DEEP, TooComplexError, check_yaml, is_too_deep

JINJA = re.compile(r"\{[{%#]")


class Unsafe(str):
    """Jinja in it is not to be evaluated."""


class Vaulted(str):
    """Ansible's ciphertext."""


def each_text(value: Any, change: Callable[[str], Any]) -> Any:
    """A copy, with every text but the keys changed."""
    if isinstance(value, dict):
        return {key: each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


class _Loader(yaml.CSafeLoader):
    def unsafe(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return Unsafe(node.value)
        build: Any = self.construct_mapping if isinstance(node, yaml.MappingNode) else self.construct_sequence
        return each_text(build(node, deep=True), Unsafe)


_Loader.add_constructor("!unsafe", _Loader.unsafe)
for tag in ("!vault", "!vault-encrypted"):
    _Loader.add_constructor(tag, lambda _, node: Vaulted(node.value))
# AWX keeps variables as JSON, so a date is text there.
for tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{tag}", lambda _, node: node.value)


def parse(content: str | bytes) -> list[Any]:
    """Its documents. An error quotes nothing of the content, which may be a secret."""
    content = content[:]  # libyaml takes no subclass of str.
    try:
        try:
            documents = [json.loads(content)]  # YAML would misread `1e3`, a tab and an escaped emoji.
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
        each_text(documents, str.encode)
    except UnicodeEncodeError:
        raise ValueError("it has half a surrogate pair, which is no text") from None
    return documents


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> yaml.Node:
        is_tagged = isinstance(value, Unsafe) and JINJA.search(value)
        tag = "!vault" if isinstance(value, Vaulted) else "!unsafe" if is_tagged else "tag:yaml.org,2002:str"
        # Kubernetes' parser takes more plain words for booleans and numbers than Python's does.
        is_doubtful = re.fullmatch(r"[yYnN]|[-+.]?[0-9][\w.+-]*", value)
        style = "|" if "\n" in value else "'" if is_doubtful else None
        return self.represent_scalar(tag, value[:], style)


_Dumper.add_multi_representer(str, _Dumper.text)
_Dumper.add_representer(str, _Dumper.text)


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)
