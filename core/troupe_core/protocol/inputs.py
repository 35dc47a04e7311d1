"""What admission hands to an RTE besides the Job's spec: the contents of everything that the spec refers to."""

import hashlib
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


class StepTerms(BaseModel):
    """What a Launch asks of the Job of one of its steps, beyond that Job's spec."""

    is_preview: bool = False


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

    def config_digest(self) -> str:
        return hashlib.sha256(self.model_dump_json(include={"config_maps"}).encode()).hexdigest()

    def inherited_values(self) -> dict[str, Any]:
        return self.inherited.values() if self.inherited else self.inherited_vars


def file_of_key(key: str) -> str:
    """A ConfigMap's key cannot hold a slash, so __ stands for one, except as in `__init__.py`."""
    return re.sub(r"(?<=[^_])__(?=[^_.])", "/", key)
