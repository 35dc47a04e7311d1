"""A Job's inputs: the contents of the Secrets, ConfigMaps and earlier outputs that its spec refers to.

The operator reads them when it admits the Job, and stores them encrypted. The RTE, which runs Ansible, gets them with
each run that it claims, and so needs no access to Kubernetes.
"""

import re
from typing import Any

from pydantic import BaseModel, ConfigDict

from troupe_core.values.nesting import load_yaml
from troupe_core.values.uploads import UploadedFile

Data = dict[str, bytes]
MAX_INPUT_BYTES = 4 * 2**20


class ExactOutputs(BaseModel):
    """Outputs (`set_stats`) that hold secrets, or types that JSON lacks, and so differ from what status shows."""

    model_config = ConfigDict(hide_input_in_errors=True)

    text: str
    """The outputs as YAML."""
    masks: list[str] = []
    """The secret strings in them, which the Job that receives them must mask too."""

    def values(self) -> dict[str, Any]:
        return dict(load_yaml(self.text))


class RequirementsLock(BaseModel):
    """The roles and collections that a project's requirements files have installed."""

    versions: dict[str, str] = {}
    """The version or commit that each requirement was resolved to."""
    digests: dict[str, str] = {}
    """The digest of each role's and collection's files."""


class InputRecord(BaseModel):
    """A step's inputs as they were when its approval was requested, so that a later change can be detected.

    The git commit is not here, but in the step's status.
    """

    objects: dict[str, str] = {}
    """The keyed digests of what the operator reads: ConfigMaps, Secrets and outputs."""
    local_source: str | None = None
    """The digest of a source that is a folder on the RTE."""
    requirements: RequirementsLock = RequirementsLock()
    hosts: dict[str, tuple[str, str]] = {}
    """For each targeted host, the digests of its groups and of its connection variables."""
    plays: list[str | None] = []
    """For each play, the digest of its hosts. None if they are known only once earlier plays have run."""
    inventories: dict[str, "InputRecord"] = {}
    """The local source and the requirements of each Inventory, by name."""


class StepRequirements(BaseModel):
    """What a Launch requires of the Job of one of its steps, in addition to that Job's spec."""

    is_preview: bool = False
    record: InputRecord | None = None
    """Set for the Job that records the inputs. It is the record so far, which the run completes and returns."""
    is_record_partial: bool = False
    """Whether the run must return `record` as it is, without fetching anything."""
    approved: InputRecord | None = None
    """The approved inputs. The run must use these requirements, and fail if anything else differs."""
    needs_every_host: bool = False
    """Whether the run must fail before its first task if no play matches one of `spec.hosts`."""
    output_parameters: list[str] = []
    """The parameters that take their value from the inherited output of the same name."""
    missing_outputs: dict[str, str] = {}
    """The variables that must fail a task which reads them, each with the reason."""
    label_sources: list[dict[str, str]] = []
    """The labels of the step's Templates, the outermost first. Maintenance windows select the Job by these alone."""
    follows_failure: bool = False
    """Whether the step runs because another has failed, as a rollback does. No maintenance window holds it then."""


class Inputs(BaseModel):
    """Everything that an RTE needs for a Job besides its spec."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", hide_input_in_errors=True)

    secrets: dict[str, Data] = {}
    config_maps: dict[str, Data] = {}
    inherited_vars: dict[str, Any] = {}
    """The outputs of the Jobs that this one depends on, if JSON can hold them and nothing in them is masked."""
    inherited: ExactOutputs | None = None
    """The outputs of those Jobs, if `inherited_vars` cannot hold them."""
    secret_parameters: dict[str, str] = {}
    file_parameters: Data = {}
    step: StepRequirements | None = None
    url: str | None = None
    """The URL of the Job's page in the console."""

    @property
    def approved(self) -> InputRecord | None:
        return self.step.approved if self.step else None

    def for_inventory(self, name: str) -> "Inputs":
        """Returns these inputs with an Inventory's part of the approval's record in place of the whole record."""
        if not (step := self.step):
            return self
        record = step.record and step.record.inventories.setdefault(name, InputRecord())
        approved = step.approved and step.approved.inventories.get(name, InputRecord())
        return self.model_copy(update={"step": step.model_copy(update={"record": record, "approved": approved})})

    def with_decrypted(self, parameters: dict[str, str]) -> "Inputs":
        """Returns these inputs with a Launch's secret parameters and files."""
        files = {name: value.content for name, value in parameters.items() if isinstance(value, UploadedFile)}
        secrets = {name: value for name, value in parameters.items() if name not in files}
        return self.model_copy(update={"secret_parameters": secrets, "file_parameters": files})

    def inherited_values(self) -> dict[str, Any]:
        return self.inherited.values() if self.inherited else self.inherited_vars


def key_to_path(key: str) -> str:
    """Return the path for a ConfigMap key. A key cannot hold a slash, so `__` stands for one, except in names such as
    `__init__.py`.
    """
    return re.sub(r"(?<=[^_])__(?=[^_.])", "/", key)
