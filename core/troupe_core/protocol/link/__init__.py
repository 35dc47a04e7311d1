"""`Link`, the calls that an RTE replica (a process that runs Ansible) can make to the database, and their arguments.

A replica sends heartbeats, claims a run, appends the run's events and finishes it. A run is one attempt at a Job, or at
one slice of its hosts. The calls are the same over a database connection and over a socket to the operator, and each
may be repeated after a lost reply. Fields have limits because an RTE behind a socket is not trusted.

The JSON keys are read by the SQL functions and by RTEs of the last release, and are stored in an RTE's spool on disk.
A field can therefore be renamed only if an alias keeps its key.
"""

from troupe_core.protocol.link.artifacts import ARTIFACT_PART_BYTES, MAX_ARTIFACTS, MAX_ARTIFACTS_BYTES, ArtifactPart
from troupe_core.protocol.link.assignments import Assignment, Claim, EncryptedCheckpoint, Relayed
from troupe_core.protocol.link.calls import FactChanges, FactQuery, Link
from troupe_core.protocol.link.events import EVENTS, Batch, Event, HostResult, Origin, Position, Progress
from troupe_core.protocol.link.fields import (
    CHANGES_ONLY_SLICE,
    MAX_BATCH_EVENTS,
    MAX_CHECKPOINT_BYTES,
    MAX_CUT_OUTPUTS,
    MAX_FACT_BYTES,
    MAX_JOB_OUTPUTS_BYTES,
    MAX_MESSAGE_CHARS,
    MAX_OUTPUTS_BYTES,
    MAX_SOCKET_REPLICAS,
    OUTPUTS_CUT,
    PROTOCOL,
    RUNS_REMEMBERED,
    USE_ALIASES,
    Base64,
    Commit,
    Count,
    Message,
    Name,
    Tally,
)
from troupe_core.protocol.link.heartbeats import Heartbeat, HeartbeatReply, StartedRun
from troupe_core.protocol.link.outcomes import Finish, Outcome, RunOutputs, Slice, SlicePlacement

__all__ = [
    "ARTIFACT_PART_BYTES",
    "CHANGES_ONLY_SLICE",
    "EVENTS",
    "MAX_ARTIFACTS",
    "MAX_ARTIFACTS_BYTES",
    "MAX_BATCH_EVENTS",
    "MAX_CHECKPOINT_BYTES",
    "MAX_CUT_OUTPUTS",
    "MAX_FACT_BYTES",
    "MAX_JOB_OUTPUTS_BYTES",
    "MAX_MESSAGE_CHARS",
    "MAX_OUTPUTS_BYTES",
    "MAX_SOCKET_REPLICAS",
    "OUTPUTS_CUT",
    "PROTOCOL",
    "RUNS_REMEMBERED",
    "USE_ALIASES",
    "ArtifactPart",
    "Assignment",
    "Base64",
    "Batch",
    "Claim",
    "Commit",
    "Count",
    "EncryptedCheckpoint",
    "Event",
    "FactChanges",
    "FactQuery",
    "Finish",
    "Heartbeat",
    "HeartbeatReply",
    "HostResult",
    "Link",
    "Message",
    "Name",
    "Origin",
    "Outcome",
    "Position",
    "Progress",
    "Relayed",
    "RunOutputs",
    "Slice",
    "SlicePlacement",
    "StartedRun",
    "Tally",
]
