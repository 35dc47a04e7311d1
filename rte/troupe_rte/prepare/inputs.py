"""Turns a Job's variables, files and environment into what Ansible reads."""

import codecs
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from troupe_core.api.job_spec import From
from troupe_core.api.states import Reason
from troupe_core.protocol.inputs import Data, Inputs, StepTerms
from troupe_core.protocol.link import Assignment
from troupe_core.runtime.errors import PermanentError
from troupe_core.values import file_references, vars_yaml
from troupe_core.values.nesting import load_yaml
from troupe_rte.prepare.workspace import Workspace

PUBLIC_KEYS = ("username", "known_hosts", "ca.crt")


def secret_values(assignment: Assignment, *, with_git: bool) -> list[bytes]:
    """What to mask. The git credential is not for the playbook's own processes to know."""
    given = assignment.inputs
    names = given.secrets if with_git else assignment.spec.secret_names(with_git=False)
    values = [value for name in names for key, value in given.secrets[name].items() if key not in PUBLIC_KEYS]
    return values + encoded([*given.secret_parameters.values(), *(given.inherited.masks if given.inherited else [])])


def encoded(texts: Iterable[str]) -> list[bytes]:
    return [text.encode(errors="replace") for text in texts]


def _each(references: list[From] | None, inputs: Inputs) -> Iterator[tuple[str, Data]]:
    for reference in references or []:
        if reference.secret_ref:
            yield reference.secret_ref.name, inputs.secrets[reference.secret_ref.name]
        elif reference.config_map_ref:
            yield reference.config_map_ref.name, inputs.config_maps[reference.config_map_ref.name]


def _texts(references: list[From] | None, inputs: Inputs) -> dict[str, str]:
    texts = {}
    for name, data in _each(references, inputs):
        for key, value in data.items():
            try:
                texts[key] = value.removeprefix(codecs.BOM_UTF8).decode()
            except UnicodeDecodeError:
                raise PermanentError(
                    Reason.INVALID_INPUT, f"'{key}' in '{name}' is not UTF-8 text; use filesFrom"
                ) from None
    return texts


def _expanded(text: bytes, assignment: Assignment) -> bytes:
    try:
        return file_references.expand(text, dict(_each(assignment.spec.files_from, assignment.inputs)))
    except ValueError as error:
        raise PermanentError(Reason.INVALID_INPUT, str(error)) from None


def job_env(space: Workspace, assignment: Assignment) -> dict[str, str]:
    files = str(space.root / "files")
    env = _texts(assignment.spec.env_from, assignment.inputs)
    for variable in assignment.spec.env or []:
        text = variable.value.replace("$(TROUPE_FILES)", files).encode()
        env[variable.name] = _expanded(text, assignment).decode(errors="surrogateescape")
    for name, value in env.items():
        if "\0" in value or len(value) > 100_000:
            raise PermanentError(
                Reason.INVALID_INPUT, f"'{name}' has a NUL or is too long for the environment; use filesFrom"
            )
    return env | {"TROUPE_FILES": files}


def files_of(assignment: Assignment) -> Iterator[tuple[Path, bytes]]:
    for reference in assignment.spec.files_from or []:
        for name, data in _each([reference], assignment.inputs):
            for key in sorted(data):
                yield Path("files", name, key), data[key] if reference.secret_ref else _expanded(data[key], assignment)


def write_files(space: Workspace, assignment: Assignment) -> None:
    (space.root / "files").mkdir()
    for path, content in files_of(assignment):
        space.write(path, content)


def about_job(assignment: Assignment, revision: str | None) -> dict[str, Any]:
    where_known = {"troupe_by": assignment.by, "troupe_launch": assignment.launch, "troupe_url": assignment.inputs.url}
    return {name: value for name, value in where_known.items() if value} | {
        "troupe_job": assignment.name,
        "troupe_namespace": assignment.namespace,
        "troupe_attempt": assignment.attempt,
        "troupe_revision": revision or "",
    }


def write_vars(space: Workspace, assignment: Assignment, about: dict[str, Any]) -> list[Path]:
    """Files for `--extra-vars`, the weakest first."""
    spec, step = assignment.spec, assignment.inputs.step or StepTerms()
    inherited = assignment.inputs.inherited_values()
    literal = about | inherited | _texts(spec.vars_from, assignment.inputs)
    layers = [(_checked(spec.defaults_yaml, "defaultsYaml"), spec.template_vars)]
    layers += [(_failing(step.missing_outputs, step.missing_outputs), True)]
    layers += [(vars_yaml.dump(literal), False), (vars_yaml.dump(spec.vars) if spec.vars else None, spec.template_vars)]
    layers += [(_checked(spec.vars_yaml, "varsYaml"), spec.template_vars)]
    parameters = (spec.parameters or {}) | assignment.inputs.secret_parameters
    # The spec shows such a parameter as status shows the output, so it may be masked or rounded there.
    parameters |= {name: inherited[name] for name in step.output_parameters if name in inherited}
    layers += [(vars_yaml.dump(parameters) if parameters else None, False)]
    layers += [(_failing(step.missing_outputs.keys() & step.output_parameters, step.missing_outputs), True)]
    return [
        space.write(f"vars-{number}.yml", f"--- {'' if templated else '!unsafe'}\n{text}")
        for number, (text, templated) in enumerate(layers)
        if text
    ]


def _failing(names: Iterable[str], reasons: dict[str, str]) -> str | None:
    """Variables that fail any task which reads them. An undefined one would let a default take their place."""
    # The reasons are the operator's own text. The names are a playbook's, so they stay out of the templates.
    templates = {name: f"{{{{ undef() | mandatory({json.dumps(reasons[name])}) }}}}" for name in names}
    return vars_yaml.dump(templates) if templates else None


def _checked(text: str | None, field: str) -> str | None:
    """As the body of one document. Its tags are left for Ansible to read."""
    try:
        values = load_yaml(text or "", vars_yaml.Loader) or {}
    except (yaml.YAMLError, ValueError) as error:
        raise PermanentError(Reason.INVALID_INPUT, f"{field} is not valid YAML: {error}") from None
    if not isinstance(values, dict):
        raise PermanentError(Reason.INVALID_INPUT, f"{field} must hold a mapping of variables")
    return vars_yaml.dump(values) if values else None
