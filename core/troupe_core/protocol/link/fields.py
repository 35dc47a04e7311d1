"""The limits and the field types that the calls of a replica share."""

from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field

from troupe_core import MAX_NAME_CHARS
from troupe_core.api.states import FINAL_PHASES, Phase

# The version of these calls, in the database and on a socket. `database/migrate.py` says what it means for an upgrade.
PROTOCOL = 5
MAX_BATCH_EVENTS = 1000
MAX_SOCKET_REPLICAS = 50
# The slice number under which a Job keeps the checkpoints of the Job that its `changesFrom` names.
CHANGES_ONLY_SLICE = -2
RUNS_REMEMBERED = 200
# Outputs are the values that a playbook sets with `set_stats`. These limit them for one run, and for all runs of a Job.
MAX_OUTPUTS_BYTES = 64 * 1024
MAX_JOB_OUTPUTS_BYTES = 8 * 2**20
MAX_CUT_OUTPUTS = 1000
# This marker replaces a run's outputs if all of them were dropped, so that not even their names are known.
OUTPUTS_CUT: dict[str, Any] = {"troupe.run/cut": True}
MAX_MESSAGE_CHARS = 2000
# An assignment must fit into one message. These limit its Job's compressed checkpoints, and its encrypted fact cache.
MAX_CHECKPOINT_BYTES = 8 * 2**20
MAX_FACT_BYTES = 12 * 2**20

USE_ALIASES = ConfigDict(validate_by_name=True, serialize_by_alias=True)
# PostgreSQL cannot store a NUL in text.
NO_NUL = r"^[^\x00]*$"
Name = Annotated[str, Field(max_length=MAX_NAME_CHARS, pattern=NO_NUL)]
Count = Annotated[int, Field(ge=0, lt=2**62)]
Tally = Annotated[int, Field(ge=0, lt=2**31)]
Message = Annotated[str, Field(max_length=MAX_MESSAGE_CHARS, pattern=NO_NUL)]
Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{7,40}$")]
Base64 = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]*={0,2}$")]


def _check_final(phase: Phase) -> Phase:
    if phase not in FINAL_PHASES:
        raise ValueError("is not a final phase")
    return phase


FinalPhase = Annotated[Phase, AfterValidator(_check_final)]
