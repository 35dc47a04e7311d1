"""Gathers the values for a Template's parameters from `-p` flags, from files and by asking on the terminal."""

import json
import os
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from troupe_cli import local_files
from troupe_cli.errors import CommandError
from troupe_cli.prompts import ask
from troupe_cli.terminal import print_stderr
from troupe_core.api.job_spec import MAX_VERBOSITY
from troupe_core.api.parameter import Parameter
from troupe_core.api.template import Template
from troupe_core.client.launches import choices_of
from troupe_core.launching import mistakes, parameters
from troupe_core.launching.parameters import Values
from troupe_core.values.uploads import FILES_LIMIT, MAX_FILES_BYTES, UploadedFile


def _describe_values(template: Template, parameter: Parameter, choices: list[Any] | None) -> str:
    """Describes the values that a parameter allows, with what its `as` and its list of hosts add to its type."""
    allowed = parameters.describe_allowed(parameter, choices)
    if parameter.use == "limit" and choices is None:
        allowed += ": hosts, groups or a pattern such as web:!web3"
    if parameter.use == "verbosity" and choices is None and parameter.max is None:
        allowed += f", up to {MAX_VERBOSITY}"
    return f"{allowed}; see troupe inventory {template.name}" if parameter.offers_hosts else allowed


def describe_allowed(template: Template, parameter: Parameter) -> str:
    """Describes all the values that a parameter may ever take, and on which other parameters that depends."""
    allowed = _describe_values(template, parameter, choices_of(template, parameter))
    if parameter.choices_by:
        allowed += f", depending on '{parameter.choices_by.parameter}'"
    return f"{allowed}; only if {parameters.describe_condition(parameter)}" if parameter.only_if else allowed


def _parse_text(parameter: Parameter, text: str) -> Any:
    if parameter.type != "list":
        return parameters.parse_value(parameter.type, text)
    if not text.lstrip().startswith("["):
        return [item.strip() for item in text.split(",") if item.strip()]
    try:
        return parameters.convert_value("list", json.loads(text, parse_int=str, parse_float=str))
    except (ValueError, RecursionError):
        raise CommandError(f'the parameter \'{parameter.name}\' must be like a,b or like ["a", "b"]') from None


def _read_upload(path: str) -> UploadedFile:
    """Reads the file's bytes as they are. It stops past the limit, since a pipe or a device may have no end."""
    try:
        with open("/dev/stdin" if path == "-" else path, "rb") as file:
            content = file.read(MAX_FILES_BYTES + 1)
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None
    if len(content) > MAX_FILES_BYTES:
        raise CommandError(f"{path} is larger than {FILES_LIMIT}, which is the limit for the files of a Launch")
    return UploadedFile.of(content)


def _read_from_file(parameter: Parameter, path: str) -> Any:
    if parameter.type == "file":
        return _read_upload(path)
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
        if parameter.type == "file":
            raise CommandError(f"the parameter '{parameter.name}' is a file: use --from-file {parameter.name}=PATH")
        found.append((parameter, _parse_text(parameter, text)))
    paths = [*_split_arguments(template, files, "--from-file KEY=PATH")]
    # A second reader of a pipe would get nothing, and an empty file is a valid value.
    if sum(path in ("-", "/dev/stdin") for _, path in paths) > 1:
        raise CommandError("only one --from-file can read standard input")
    found += [(parameter, _read_from_file(parameter, path)) for parameter, path in paths]
    values: Values = {}
    for parameter, value in found:
        if parameter.name in values and parameter.type != "list":
            raise CommandError(f"the parameter '{parameter.name}' is given twice")
        values[parameter.name] = values[parameter.name] + value if parameter.name in values else value
    return values


def _prompt_for(template: Template, field: parameters.Field) -> Any:
    parameter, label = field.parameter, field.parameter.title or field.parameter.name
    if field.choices == []:
        raise CommandError(f"the parameter '{parameter.name}' is required: {parameters.describe_field(field)}")
    rules = parameter.pattern_message or f"({_describe_values(template, parameter, field.choices)})"
    print_stderr(" ".join(filter(None, (parameter.description, rules))))
    while True:
        try:
            if parameter.type == "file":
                value = _read_upload(os.path.expanduser(ask(f"{label} (path)", is_secret=False).strip()))
            else:
                value = _parse_text(parameter, ask(label, is_secret=parameter.type == "secret"))
        except CommandError as error:
            print_stderr(error.message)
            continue
        if not (problem := parameters.find_problem(parameter, value, field.choices)):
            return value
        print_stderr(mistakes.as_sentence(problem))


def complete_values(template: Template, given: Values, also_required: Collection[str] | None = None) -> Values:
    """Checks the given values, and asks for missing ones if there is a terminal.

    A rerun passes `also_required`: the parameters that need a new value although the earlier Launch had one.
    """
    declared, values = template.parameters, dict(given)
    for name in declared.keys() & {*(also_required or ())}:
        declared[name] = declared[name].model_copy(update={"default": None, "optional": False})
    # Each answer may change which of the later parameters are asked for, and their choices.
    while missing := [
        one for one in parameters.check_given(declared, values, template.found_choices) if one.is_missing
    ]:
        if not sys.stdin.isatty():
            names, is_rerun = {one.parameter.name for one in missing}, also_required is not None
            advice = (_explain_how_to_give(template, one, names, is_rerun=is_rerun) for one in missing)
            raise CommandError(". And ".join(advice))
        values[missing[0].parameter.name] = _prompt_for(template, missing[0])
    return values


def _explain_how_to_give(template: Template, field: parameters.Field, missing: set[str], *, is_rerun: bool) -> str:
    parameter, name = field.parameter, field.parameter.name
    if parameter.is_encrypted:
        return (
            f"the parameter '{name}' is a {parameter.type}, which each Launch needs anew; give --from-file {name}=PATH"
        )
    is_undecided = missing & {*parameter.depends_on}
    allowed = (
        describe_allowed(template, parameter) if is_undecided else _describe_values(template, parameter, field.choices)
    )
    if is_rerun:
        how = f"run this on a terminal to be asked, or give --from-file {name}=PATH"
        return f"the parameter '{name}' needs a new value: {allowed}; {how}"
    return f"the parameter '{name}' is required: {allowed}; give -p {name}=VALUE"
