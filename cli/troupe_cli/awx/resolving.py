"""Config as code is a set of Ansible variables, so Jinja in it is evaluated before AWX gets it."""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from jinja2 import StrictUndefined, Undefined, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from troupe_cli.awx.documents import JINJA, Unsafe, Vaulted, each_text
from troupe_cli.awx.secret_names import SHORTEST_SOUGHT, names_secret

# It reads no file and runs no lookup.
SANDBOX = ImmutableSandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True, trim_blocks=True)
ONE_EXPRESSION = re.compile(r"\{\{((?:(?!\}\}).)*)\}\}", re.DOTALL)


class Unresolved(str):
    """Text whose Jinja the files say too little for."""

    lacks: tuple[str, ...] = ()
    is_vaulted = False

    @classmethod
    def of(cls, text: str, lacks: set[str], *, is_vaulted: bool = False) -> "Unresolved":
        made = cls(text)
        made.lacks, made.is_vaulted = tuple(sorted(lacks)), is_vaulted
        return made


def unresolved_in(value: Any) -> list[Unresolved]:
    found: list[Unresolved] = []
    each_text(value, lambda text: found.append(text) if isinstance(text, Unresolved) else None)
    return found


@cache
def names_in(template: str) -> set[str]:
    return meta.find_undeclared_variables(SANDBOX.parse(template))


def _paths(node: nodes.Node) -> Iterator[tuple[Any, ...]]:
    """Each variable that is read, with the members that are picked from it."""
    base, steps = node, list[Any]()
    while isinstance(base, nodes.Getattr) or (isinstance(base, nodes.Getitem) and isinstance(base.arg, nodes.Const)):
        steps.insert(0, base.attr if isinstance(base, nodes.Getattr) else base.arg.as_const())
        base = base.node
    if isinstance(base, nodes.Name):
        yield base.name, *steps
    else:
        for child in base.iter_child_nodes():
            yield from _paths(child)


@cache
def _paths_in(template: str) -> list[tuple[Any, ...]]:
    return [path for path in _paths(SANDBOX.parse(template)) if path[0] in names_in(template)]


def _members(template: str, values: dict[str, Any]) -> dict[str, Any]:
    """All that the template reads of the values, by path. The rest of a mapping does not bear on its result."""
    found = {}
    for name, *steps in _paths_in(template):
        value = values[name]
        for step in steps:
            if not (isinstance(value, dict) and step in value) or hasattr(dict, str(step)):
                break
            name, value = f"{name}.{step}", value[step]
        found[name] = value
    return found


class Resolver:
    def __init__(self, variables: Mapping[Any, Any]) -> None:
        self._given, self._resolved = variables, dict[str, Any]()

    @property
    def asked(self) -> set[str]:
        return {*self._resolved}

    def resolve(self, value: Any) -> Any:
        return each_text(value, self._text)

    def _variable(self, name: str) -> Any:
        if name not in self._resolved:
            self._resolved[name] = Unresolved.of("", {name})  # For one that is not there, or refers to itself.
            if name in self._given:
                self._resolved[name] = self.resolve(self._given[name])
        return self._resolved[name]

    def _text(self, text: str) -> Any:
        if isinstance(text, Vaulted):
            return Unresolved.of("", set(), is_vaulted=True)
        if isinstance(text, Unsafe) or not JINJA.search(text):
            return str(text[:])
        expression = ONE_EXPRESSION.fullmatch(text)
        try:
            # A `default` must not stand in for a variable of a file that was not given.
            values = {name: self._variable(name) for name in names_in(text)}
            read = _members(text, values)
            gaps = {name: unresolved_in(value) for name, value in read.items()}
            is_passed_on = expression and any(isinstance(value, list | dict) for value in read.values())
            if any(gaps.values()) and not (
                is_passed_on
                and re.fullmatch(r"[\w\s+.]+", expression[1] if expression else "")
                and all(".".join(map(str, path)) in read for path in _paths_in(text))
            ):
                lacks = {lack for name, some in gaps.items() for gap in some for lack in gap.lacks or (name,)}
                return Unresolved.of(
                    text, lacks, is_vaulted=any(gap.is_vaulted for some in gaps.values() for gap in some)
                )
            if expression:
                result = SANDBOX.compile_expression(expression[1], undefined_to_none=False)(values)
            else:
                result = SANDBOX.from_string(text).render(values)
        except Exception:  # An expression can raise anything, and one of Ansible's own filters is unknown here.
            return Unresolved.of(text, set())
        is_data = result is None or isinstance(result, str | int | float | list | dict)
        if not is_data or isinstance(result, Undefined):
            return Unresolved.of(text, set())
        disguised = {name for name, value in read.items() if names_secret(name) and _is_disguised(value, result)}
        return Unresolved.of(text, disguised) if disguised else result


def _is_disguised(secret: Any, result: Any) -> bool:
    """Whether a search for the secret would miss what the result has of it."""
    is_text = isinstance(result, str) and type(secret) in (str, int) and secret != ""
    return is_text and (len(str(secret)) < SHORTEST_SOUGHT or str(secret) not in result)
