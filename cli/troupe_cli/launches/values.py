"""Gathers the values for a Template's parameters from `-p` flags, from files and by asking on the terminal."""

import json
import sys
from collections.abc import Container, Iterable
from pathlib import Path
from typing import Any

from troupe_cli import local_files
from troupe_cli.errors import CommandError
from troupe_cli.prompts import ask
from troupe_cli.terminal import print_stderr
from troupe_core.api.job_spec import MAX_VERBOSITY
from troupe_core.api.template import Parameter, Template
from troupe_core.client.launches import choices_of
from troupe_core.launching import mistakes, parameters
from troupe_core.launching.parameters import Values


def describe_allowed(template: Template, parameter: Parameter) -> str:
    """Describes the values that a parameter allows, with what its `as` and its list of hosts add to its type."""
    choices = choices_of(template, parameter)
    allowed = parameters.describe_allowed(parameter, choices)
    if parameter.use == "limit" and choices is None:
        allowed += ": hosts, groups or a pattern such as web:!web3"
    if parameter.use == "verbosity" and choices is None and parameter.max is None:
        allowed += f", up to {MAX_VERBOSITY}"
    return f"{allowed}; see troupe inventory {template.name}" if parameter.offers_hosts else allowed


def _parse_text(parameter: Parameter, text: str) -> Any:
    if parameter.type != "list":
        return parameters.parse_value(parameter.type, text)
    if not text.lstrip().startswith("["):
        return [item.strip() for item in text.split(",") if item.strip()]
    try:
        return parameters.convert_value("list", json.loads(text, parse_int=str, parse_float=str))
    except (ValueError, RecursionError):
        raise CommandError(f'the parameter \'{parameter.name}\' must be like a,b or like ["a", "b"]') from None


def _read_from_file(parameter: Parameter, path: str) -> Any:
    text = local_files.read_text(Path("/dev/stdin" if path == "-" else path))
    if parameter.type == "list":
        return [line.strip() for line in text.split("\n") if line.strip()]
    # A one-line value, such as a password, loses its newline. A value of several lines, such as a key, needs its last.
    line = text.rstrip("\n")
    return text if parameter.type == "text" or "\n" in line else parameters.parse_value(parameter.type, line)


def _split_arguments(template: Template, arguments: Iterable[str], usage: str) -> Iterable[tuple[Parameter, str]]:
    for argument in arguments:
        name, is_given, text = argument.partition("=")
        if not is_given:
            raise CommandError(f"write {usage}")
        parameters.check_names(template.parameters, {name: text})
        yield template.parameters[name], text


def parse_flags(template: Template, arguments: Iterable[str], files: Iterable[str]) -> Values:
    found = []
    for parameter, text in _split_arguments(template, arguments, "-p KEY=VALUE"):
        if parameter.type == "secret":
            instead = f"leave it out to be asked, or use --from-file {parameter.name}=PATH"
            raise CommandError(f"the parameter '{parameter.name}' is a secret, and others can see arguments: {instead}")
        found.append((parameter, _parse_text(parameter, text)))
    for parameter, path in _split_arguments(template, files, "--from-file KEY=PATH"):
        found.append((parameter, _read_from_file(parameter, path)))
    values: Values = {}
    for parameter, value in found:
        if parameter.name in values and parameter.type != "list":
            raise CommandError(f"the parameter '{parameter.name}' is given twice")
        values[parameter.name] = values[parameter.name] + value if parameter.name in values else value
    return values


def _prompt_for(template: Template, parameter: Parameter) -> Any:
    choices = choices_of(template, parameter)
    rules = parameter.pattern_message or f"({describe_allowed(template, parameter)})"
    print_stderr(" ".join(filter(None, (parameter.description, rules))))
    while True:
        value = _parse_text(parameter, ask(parameter.title or parameter.name, is_secret=parameter.type == "secret"))
        if not (problem := parameters.find_problem(parameter, value, choices)):
            return value
        print_stderr(mistakes.as_sentence(problem))


def complete_values(template: Template, given: Values, also_required: Container[str] | None = None) -> Values:
    """Checks the given values, and asks for missing ones if there is a terminal.

    A rerun passes `also_required`: the parameters that need a new value although the earlier Launch had one.
    """
    declared, is_rerun = template.parameters, also_required is not None
    required = [one for name, one in declared.items() if one.is_required or name in (also_required or ())]
    missing = [one for one in required if one.name not in given]
    others = {name: one for name, one in declared.items() if one not in missing}
    parameters.check_values(others, given, template.found_choices)
    if missing and not sys.stdin.isatty():
        raise CommandError(". And ".join(_explain_how_to_give(template, one, is_rerun=is_rerun) for one in missing))
    return given | {parameter.name: _prompt_for(template, parameter) for parameter in missing}


def _explain_how_to_give(template: Template, parameter: Parameter, *, is_rerun: bool) -> str:
    name, allowed = parameter.name, describe_allowed(template, parameter)
    if parameter.type == "secret":
        return f"the parameter '{name}' is a secret, which each Launch needs anew; give --from-file {name}=PATH"
    if is_rerun:
        how = f"run this on a terminal to be asked, or give --from-file {name}=PATH"
        return f"the parameter '{name}' needs a new value: {allowed}; {how}"
    return f"the parameter '{name}' is required: {allowed}; give -p {name}=VALUE"
