"""Evaluates the Jinja in config as code (the variable files of the infra.aap_configuration collection).

Those files are Ansible variables, so Ansible evaluates their Jinja before AWX gets the values. The importer has to do
the same without Ansible. It never guesses: a string that it cannot evaluate becomes an `Unresolved`, and the object
that has it becomes a draft.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from jinja2 import StrictUndefined, Undefined, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from troupe_cli.awx.secret_names import MIN_SEARCH_LENGTH, is_secret_name
from troupe_cli.awx.yaml_io import JINJA, Unsafe, Vaulted, map_strings

# The sandbox reads no file and runs no lookup, so the input cannot run code on the user's machine.
SANDBOX = ImmutableSandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True, trim_blocks=True)
ONE_EXPRESSION = re.compile(r"\{\{((?:(?!\}\}).)*)\}\}", re.DOTALL)


class Unresolved(str):
    """A string whose Jinja could not be evaluated. Its text is the original template."""

    missing_names: tuple[str, ...] = ()
    """The variables that it needs, and that have no usable value in the files."""
    is_vaulted = False
    """Whether it depends on a value that Ansible Vault has encrypted."""

    @classmethod
    def of(cls, text: str, missing_names: set[str], *, is_vaulted: bool = False) -> "Unresolved":
        string = cls(text)
        string.missing_names, string.is_vaulted = tuple(sorted(missing_names)), is_vaulted
        return string


def find_unresolved(value: Any) -> list[Unresolved]:
    """Return the `Unresolved` strings in nested data."""
    found: list[Unresolved] = []
    map_strings(value, lambda text: found.append(text) if isinstance(text, Unresolved) else None)
    return found


@cache
def variable_names(template: str) -> set[str]:
    """Return the names of the variables that a template reads."""
    return meta.find_undeclared_variables(SANDBOX.parse(template))


@cache
def _called_names(template: str) -> set[str]:
    calls = SANDBOX.parse(template).find_all(nodes.Call)
    return {call.node.name for call in calls if isinstance(call.node, nodes.Name)}


def _find_paths(node: nodes.Node) -> Iterator[tuple[Any, ...]]:
    """Yield each variable that is read, with the members picked from it: `a.b['c']` gives `("a", "b", "c")`."""
    base, steps = node, list[Any]()
    while isinstance(base, nodes.Getattr) or (isinstance(base, nodes.Getitem) and isinstance(base.arg, nodes.Const)):
        steps.insert(0, base.attr if isinstance(base, nodes.Getattr) else base.arg.as_const())
        base = base.node
    if isinstance(base, nodes.Name):
        yield base.name, *steps
    else:
        for child in base.iter_child_nodes():
            yield from _find_paths(child)


@cache
def _paths_in(template: str) -> list[tuple[Any, ...]]:
    return [path for path in _find_paths(SANDBOX.parse(template)) if path[0] in variable_names(template)]


def _values_read(template: str, values: dict[str, Any]) -> dict[str, Any]:
    """Return the values that the template reads, by dotted path.

    A template that reads `app.port` can be evaluated even if `app.password` is encrypted or undefined.
    """
    found = {}
    for name, *steps in _paths_in(template):
        value = values[name]
        for step in steps:
            # In Jinja, a name such as `items` means the dict's method, which can read the whole dict.
            if not (isinstance(value, dict) and step in value) or hasattr(dict, str(step)):
                break
            name, value = f"{name}.{step}", value[step]
        found[name] = value
    return found


class JinjaResolver:
    """Evaluates Jinja with the variables of the input files, which may themselves contain Jinja."""

    def __init__(self, variables: Mapping[Any, Any]) -> None:
        self._given, self._resolved = variables, dict[str, Any]()

    @property
    def used_names(self) -> set[str]:
        """The names of the variables that some template has read so far."""
        return {*self._resolved}

    def resolve(self, value: Any) -> Any:
        return map_strings(value, self._resolve_string)

    def _resolve_variable(self, name: str) -> Any:
        if name not in self._resolved:
            # This stays if the variable is undefined, and ends the recursion if it refers to itself.
            self._resolved[name] = Unresolved.of("", {name})
            if name in self._given:
                self._resolved[name] = self.resolve(self._given[name])
        return self._resolved[name]

    def _resolve_string(self, text: str) -> Any:
        """Evaluate one string. As in Ansible, one that is a single `{{ expression }}` may give a list or a number."""
        if isinstance(text, Vaulted):
            return Unresolved.of("", set(), is_vaulted=True)
        if isinstance(text, Unsafe) or not JINJA.search(text):
            return str(text[:])
        expression = ONE_EXPRESSION.fullmatch(text)
        try:
            # An undefined variable is unresolved even with `| default()`: a file that was not given may define it.
            values = {name: self._resolve_variable(name) for name in variable_names(text)}
            used = _values_read(text, values)
            unresolved = [(name, one) for name, value in used.items() for one in find_unresolved(value)]
            if unresolved and not (expression and _only_passes_on(text, expression[1], used)):
                missing_names = {variable for name, one in unresolved for variable in one.missing_names or (name,)}
                if missing_names & _called_names(text):
                    # No variable can stand in for a function such as `lookup`, so the report names the variable that
                    # has this text instead. Secret names stay, because they mark the result as a secret.
                    missing_names = {*filter(is_secret_name, missing_names)}
                return Unresolved.of(text, missing_names, is_vaulted=any(one.is_vaulted for _, one in unresolved))
            if expression:
                result = SANDBOX.compile_expression(expression[1], undefined_to_none=False)(values)
            else:
                result = SANDBOX.from_string(text).render(values)
        except Exception:  # An expression can raise anything, and Ansible's own filters are unknown here.
            return Unresolved.of(text, set())
        is_data = result is None or isinstance(result, str | int | float | list | dict)
        if not is_data or isinstance(result, Undefined):
            return Unresolved.of(text, set())
        disguised = {name for name, value in used.items() if is_secret_name(name) and _is_disguised(value, result)}
        return Unresolved.of(text, disguised) if disguised else result


def _only_passes_on(template: str, expression: str, used: dict[str, Any]) -> bool:
    """Return whether an expression only copies or joins lists and dicts, as `{{ team_a + team_b }}` does.

    The unresolved strings inside them then stay marked in the result, and the rest can be used.
    """
    has_containers = any(isinstance(value, list | dict) for value in used.values())
    reads_only_data = all(".".join(map(str, path)) in used for path in _paths_in(template))
    return has_containers and reads_only_data and bool(re.fullmatch(r"[\w\s+.]+", expression))


def _is_disguised(secret: Any, result: Any) -> bool:
    """Return whether a later search for the secret would miss it in `result`, as after `{{ token | upper }}`."""
    is_text = isinstance(result, str) and type(secret) in (str, int) and secret != ""
    return is_text and (len(str(secret)) < MIN_SEARCH_LENGTH or str(secret) not in result)
