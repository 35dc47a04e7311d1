"""What admission hands to an RTE besides the Job's spec: the contents of everything that the spec refers to."""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict

from troupe_core.values.nesting import load_yaml

Data = dict[str, bytes]
MAX_INPUT_BYTES = 4 * 2**20


class ExactOutputs(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True)

    text: str
    """YAML."""
    masks: list[str] = []
    """The parts that were masked where they were shown."""

    def values(self) -> dict[str, Any]:
        return dict(load_yaml(self.text))


class RequirementsLock(BaseModel):
    """What a project's requirements files have installed."""

    versions: dict[str, str] = {}
    """The version or commit that each requirement was resolved to."""
    digests: dict[str, str] = {}
    """The digest of each role's and collection's files."""


class InputRecord(BaseModel):
    """A step's inputs as they were before its approval was requested. The commit is in the step's status."""

    objects: dict[str, str] = {}
    """Keyed digests of what the operator reads: ConfigMaps, Secrets and outputs."""
    local_source: str | None = None
    requirements: RequirementsLock = RequirementsLock()
    hosts: dict[str, tuple[str, str]] = {}
    """For each targeted host, the digests of its groups and of its connection variables."""
    plays: list[str | None] = []
    """For each play, the digest of its hosts. None if they are known only once earlier plays have run."""


class StepTerms(BaseModel):
    """What a Launch asks of the Job of one of its steps, beyond that Job's spec."""

    is_preview: bool = False
    record: InputRecord | None = None
    """For the Job that records the inputs: the record so far, which the run completes and returns."""
    is_record_partial: bool = False
    """The run must return that record as it is, without fetching anything."""
    approved: InputRecord | None = None
    """The run must use the recorded requirements, and fail if anything else differs."""
    needs_every_host: bool = False
    """The run must fail before its first task if no play matches one of `spec.hosts`."""
    output_parameters: list[str] = []
    """The parameters that take their value from the inherited output of the same name."""
    missing_outputs: dict[str, str] = {}
    """The variables that must fail a task which reads them, each with the reason."""


class Inputs(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", hide_input_in_errors=True)

    secrets: dict[str, Data] = {}
    config_maps: dict[str, Data] = {}
    inherited_vars: dict[str, Any] = {}
    """The outputs of the Jobs that this one depends on, if JSON can hold them and nothing in them is masked."""
    inherited: ExactOutputs | None = None
    """The same, in any other case."""
    secret_parameters: dict[str, str] = {}
    step: StepTerms | None = None
    url: str | None = None
    """Of its page in the console."""

    @property
    def approved(self) -> InputRecord | None:
        return self.step.approved if self.step else None

    def inherited_values(self) -> dict[str, Any]:
        return self.inherited.values() if self.inherited else self.inherited_vars


def file_of_key(key: str) -> str:
    """A ConfigMap's key cannot hold a slash, so __ stands for one, except as in `__init__.py`."""
    return re.sub(r"(?<=[^_])__(?=[^_.])", "/", key)
