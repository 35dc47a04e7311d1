"""Turns a Job's variables, files and environment into the files and environment variables that Ansible reads.

The assignment, which describes a claimed run, already holds the content of every Secret and ConfigMap that the Job
names. Everything is written to the run's workspace, its private folder.
"""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from troupe_core.api.sources import SecretOrConfigMap
from troupe_core.api.states import Reason
from troupe_core.protocol.inputs import Data, Inputs, StepRequirements
from troupe_core.protocol.link import Assignment
from troupe_core.runtime.errors import PermanentError
from troupe_core.values import file_references, vars_yaml
from troupe_core.values.nesting import load_yaml
from troupe_rte.prepare.workspace import Workspace

# These keys of a Secret are not secret, and masking them would make the output hard to read.
PUBLIC_KEYS = ("username", "known_hosts", "ca.crt", "ssh-certificate")
# This matches the lines between the first and the last line of a private key in PEM.
PRIVATE_KEY = re.compile(rb"PRIVATE KEY(?: BLOCK)?-----\s((?:[^-]++|-(?!----))++)-----END ")


def secret_values(assignment: Assignment, *, with_git: bool) -> list[bytes]:
    """Returns the values to mask in the run's output.

    The list that goes to the playbook's own processes is built without `with_git`, since they must not learn the git
    credential.
    """
    given = assignment.inputs
    names = given.secrets if with_git else assignment.spec.secret_names(with_git=False)
    values = [value for name in names for key, value in given.secrets[name].items() if key not in PUBLIC_KEYS]
    inherited = given.inherited.masks if given.inherited else []
    # A whole file is not masked, since that would hide every name of a list of hosts or users in the output.
    values += [key for content in given.file_parameters.values() for key in find_private_keys(content)]
    return values + encode_texts([*given.secret_parameters.values(), *inherited])


def find_private_keys(content: bytes) -> list[bytes]:
    """Returns the body of each private key in a file, also of one within JSON, where line breaks are escaped."""
    return [key.strip() for key in PRIVATE_KEY.findall(content.replace(rb"\r", b"").replace(rb"\n", b"\n"))]


def encode_texts(texts: Iterable[str]) -> list[bytes]:
    return [text.encode(errors="replace") for text in texts]


def _referenced_data(references: list[SecretOrConfigMap] | None, inputs: Inputs) -> Iterator[tuple[str, Data]]:
    """Yields the name and data of each referenced Secret or ConfigMap."""
    for reference in references or []:
        if reference.secret_ref:
            yield reference.secret_ref.name, inputs.secrets[reference.secret_ref.name]
        elif reference.config_map_ref:
            yield reference.config_map_ref.name, inputs.config_maps[reference.config_map_ref.name]


def _referenced_texts(references: list[SecretOrConfigMap] | None, inputs: Inputs) -> dict[str, str]:
    """Merges the keys of the referenced Secrets and ConfigMaps, as text. A later reference wins."""
    texts = {}
    for name, data in _referenced_data(references, inputs):
        for key, value in data.items():
            try:
                texts[key] = value.removeprefix(codecs.BOM_UTF8).decode()
            except UnicodeDecodeError:
                message = f"'{key}' in '{name}' is not UTF-8 text; use filesFrom"
                raise PermanentError(Reason.INVALID_INPUT, message) from None
    return texts


def _expand_files(text: bytes, assignment: Assignment) -> bytes:
    """Replaces references in `text` to the files of `filesFrom` with the content of those files."""
    try:
        return file_references.expand(text, dict(_referenced_data(assignment.spec.files_from, assignment.inputs)))
    except ValueError as error:
        raise PermanentError(Reason.INVALID_INPUT, str(error)) from None


def job_env(space: Workspace, assignment: Assignment) -> dict[str, str]:
    """Returns the environment variables from `envFrom` and `env`."""
    files = str(space.root / "files")
    env = _referenced_texts(assignment.spec.env_from, assignment.inputs)
    for variable in assignment.spec.env or []:
        text = variable.value.replace("$(TROUPE_FILES)", files).encode()
        env[variable.name] = _expand_files(text, assignment).decode(errors="surrogateescape")
    for name, value in env.items():
        if "\0" in value or len(value) > 100_000:
            raise PermanentError(
                Reason.INVALID_INPUT, f"'{name}' has a NUL or is too long for the environment; use filesFrom"
            )
    return env | {"TROUPE_FILES": files}


def list_files(assignment: Assignment) -> Iterator[tuple[Path, bytes]]:
    """Yields each file of `filesFrom`, as its path within the workspace and its content."""
    for reference in assignment.spec.files_from or []:
        for name, data in _referenced_data([reference], assignment.inputs):
            for key in sorted(data):
                content = data[key] if reference.secret_ref else _expand_files(data[key], assignment)
                yield Path("files", name, key), content


def write_files(space: Workspace, assignment: Assignment) -> None:
    (space.root / "files").mkdir()
    for path, content in list_files(assignment):
        space.write(path, content)


def job_variables(assignment: Assignment, revision: str | None) -> dict[str, Any]:
    """Returns the `troupe_*` variables, which tell a playbook about the Job that runs it."""
    where_known = {"troupe_by": assignment.by, "troupe_launch": assignment.launch, "troupe_url": assignment.inputs.url}
    return {name: value for name, value in where_known.items() if value} | {
        "troupe_job": assignment.name,
        "troupe_namespace": assignment.namespace,
        "troupe_attempt": assignment.attempt,
        "troupe_revision": revision or "",
    }


def write_vars(space: Workspace, assignment: Assignment, about: dict[str, Any]) -> list[Path]:
    """Writes the files for `--extra-vars`, and returns them in order of rising precedence.

    `about` holds the `troupe_*` variables. A file is tagged `!unsafe`, so that Ansible does not evaluate Jinja in it,
    unless the Job's author wrote it and set `templateVars`.
    """
    spec, step = assignment.spec, assignment.inputs.step or StepRequirements()
    inherited = assignment.inputs.inherited_values()
    lists = [*(inventory.vars_from for inventory in spec.inventories), spec.vars_from]
    vars_from = [reference for references in lists for reference in references or []]
    literal = about | inherited | _referenced_texts(vars_from, assignment.inputs)
    # Each layer is a file's YAML, and whether Ansible may evaluate templates in it.
    layers = [(_normalize_yaml(spec.defaults_yaml, "defaultsYaml"), spec.template_vars)]
    layers += [(_failing_variables(step.missing_outputs, step.missing_outputs), True)]
    layers += [(vars_yaml.dump(literal), False), (vars_yaml.dump(spec.vars) if spec.vars else None, spec.template_vars)]
    layers += [(_normalize_yaml(spec.vars_yaml, "varsYaml"), spec.template_vars)]
    parameters = (spec.parameters or {}) | assignment.inputs.secret_parameters
    for name, content in assignment.inputs.file_parameters.items():
        parameters[name] = str(space.write(Path("parameters", name), content))
    # A parameter that comes from an earlier Job's output may be masked or rounded in the spec, so use the true value.
    parameters |= {name: inherited[name] for name in step.output_parameters if name in inherited}
    layers += [(vars_yaml.dump(parameters) if parameters else None, False)]
    layers += [(_failing_variables(step.missing_outputs.keys() & step.output_parameters, step.missing_outputs), True)]
    return [
        space.write(f"vars-{number}.yml", f"--- {'' if templated else '!unsafe'}\n{text}")
        for number, (text, templated) in enumerate(layers)
        if text
    ]


def _failing_variables(names: Iterable[str], reasons: dict[str, str]) -> str | None:
    """Returns YAML for variables that fail any task which reads them, with the given reason.

    They stand for outputs of earlier Jobs that are missing. Leaving them undefined would let a default take their place
    unnoticed.
    """
    # The reasons are Troupe's own text. The names come from a playbook, so they must not become part of a template.
    templates = {name: f"{{{{ undef() | mandatory({json.dumps(reasons[name])}) }}}}" for name in names}
    return vars_yaml.dump(templates) if templates else None


def _normalize_yaml(text: str | None, field: str) -> str | None:
    """Validates a field that holds YAML variables, and returns it as one document's body. Tags like `!vault` stay."""
    try:
        values = load_yaml(text or "", vars_yaml.Loader) or {}
    except (yaml.YAMLError, ValueError) as error:
        raise PermanentError(Reason.INVALID_INPUT, f"{field} is not valid YAML: {error}") from None
    if not isinstance(values, dict):
        raise PermanentError(Reason.INVALID_INPUT, f"{field} must hold a mapping of variables")
    return vars_yaml.dump(values) if values else None
