"""Checks that a Job's variables are not nested too deeply, and reads the Secrets and ConfigMaps that it names."""

import yaml

from troupe_core.api.job import Job
from troupe_core.api.job_spec import JobSpec
from troupe_core.api.states import Reason
from troupe_core.kube.client import Kube
from troupe_core.protocol.inputs import MAX_INPUT_BYTES, Inputs
from troupe_core.runtime.errors import NotUsableError, PermanentError
from troupe_core.values import nesting
from troupe_core.values.sizes import format_quantity
from troupe_operator.control.references import data_of, read_config_map, read_secret


def check_nesting(job: Job) -> None:
    for name, values in (("vars", job.spec.vars), ("parameters", job.spec.parameters)):
        if nesting.is_too_deep(values):
            raise PermanentError(Reason.INVALID_SPEC, f"spec.{name} is {nesting.TOO_DEEP}")
    for name, text in (("varsYaml", job.spec.vars_yaml), ("defaultsYaml", job.spec.defaults_yaml)):
        try:
            nesting.check_yaml(text or "")
        except nesting.TooComplexError as error:
            raise PermanentError(Reason.INVALID_SPEC, f"spec.{name} is {error}") from None
        except yaml.YAMLError:
            pass  # The RTE reports invalid YAML when it loads the variables, which finds more errors than this.


async def add_referenced(kube: Kube, namespace: str, spec: JobSpec, inputs: Inputs) -> Inputs:
    """Adds the data of the spec's Secrets and ConfigMaps to `inputs`.

    Raises NotUsableError if one is not usable yet.
    """
    for name in sorted(spec.secret_names(with_git=True)):
        inputs.secrets[name] = data_of(await read_secret(kube, namespace, name, "job"))
    for name in sorted(spec.config_map_names):
        inputs.config_maps[name] = await read_config_map(kube, namespace, name)
    check_contents(namespace, spec, inputs)
    return inputs


def check_contents(namespace: str, spec: JobSpec, inputs: Inputs) -> None:
    """Raises NotUsableError if a Secret lacks its password, and PermanentError if the inputs are too large."""
    for name in (reference.name for reference in spec.passwords):
        if "password" not in inputs.secrets[name]:
            edit = f"kubectl -n {namespace} edit secret {name}"
            raise NotUsableError(Reason.SECRET_INCOMPLETE, f"the Secret '{name}' has no key 'password': {edit}")
    everything = (*inputs.secrets.values(), *inputs.config_maps.values())
    if sum(len(value) for data in everything for value in data.values()) > MAX_INPUT_BYTES:
        limit = format_quantity(MAX_INPUT_BYTES)
        raise PermanentError(Reason.INPUT_TOO_LARGE, f"its Secrets and ConfigMaps hold more than {limit}")
