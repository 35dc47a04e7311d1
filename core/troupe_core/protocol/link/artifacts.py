"""The form in which a run sends its artifacts, the files that its playbook has left in the folder `troupe_artifacts`.

The parts of a file travel among the run's events. So they wait in the spool during an outage, are stored once and in
order, and are all stored before the run's result is.
"""

from typing import Annotated, Self

from pydantic import BaseModel, Field, model_validator

from troupe_core.protocol.link.fields import Base64, Name, Tally
from troupe_core.values.artifact_names import find_name_problem

# These limit the artifacts of all runs of one Job together.
MAX_ARTIFACTS = 5000
MAX_ARTIFACTS_BYTES = 100 * 2**20
# This is a multiple of the size of the pieces in which `sql/artifacts.sql` stores a part.
ARTIFACT_PART_BYTES = 512_000


class ArtifactPart(BaseModel):
    """Consecutive bytes of one file. An empty file has one empty part."""

    name: Name
    """The file's path within the folder."""
    size: Tally
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
    """The digest of the whole file."""
    start: Tally
    """The position of this part's first byte in the file."""
    content: Base64

    @model_validator(mode="after")
    def _check(self) -> Self:
        if problem := find_name_problem(self.name):
            raise ValueError(problem)
        # Only a file's last part may be short, so that an untrusted RTE cannot fill the database with tiny rows.
        expected = min(self.size - self.start, ARTIFACT_PART_BYTES)
        if len(self.content.rstrip("=")) * 3 // 4 != expected:
            raise ValueError("the part has the wrong length")
        return self
