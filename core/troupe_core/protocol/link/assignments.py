"""A replica's claim, and the run that it gets."""

from uuid import UUID

from pydantic import BaseModel, Field

from troupe_core.api.job_spec import JobSpec
from troupe_core.protocol.inputs import Inputs
from troupe_core.protocol.link.events import HostResult
from troupe_core.protocol.link.fields import (
    USE_ALIASES,
    Base64,
    Count,
)
from troupe_core.protocol.link.outcomes import SlicePlacement


class Claim(BaseModel):
    """A replica's request for one more run."""

    incarnation: UUID
    ticket: Count
    """Numbers the replica's claims. A repeated ticket gets the same run again, and claims nothing new."""
    disk: Count = 0


class EncryptedCheckpoint(BaseModel):
    """The state of some hosts (facts, registered variables, groups) that a run has saved for a later run."""

    slice: int
    """The slice that saved it. It is -1 if copied to a rerun from or for a sliced Job, and -2 for `changesFrom`."""
    sealed: Base64 | None
    """The encrypted state. None means that some of this slice's checkpoints are missing."""


class Relayed(BaseModel):
    """Tells a run that another runner fetches its source (`sourcesFrom`)."""

    runner: str
    """The `namespace/name` of the runner that fetches."""
    login: str
    """Identifies the git credential without revealing it, so that a cached source is reused only with the same one."""
    inventory_logins: list[str] = []
    """The same for each of the Job's Inventories."""


class Assignment(BaseModel):
    """A claimed run, with everything that the replica needs to carry it out."""

    model_config = USE_ALIASES

    run: UUID
    job: UUID
    namespace: str
    name: str
    by: str | None = None
    launch: str | None = None
    spec: JobSpec
    inputs: Inputs
    slice: int
    attempt: int
    hosts: list[str] | None
    """The hosts of a partial run, which is a slice, a retry or a rerun. None means all hosts."""
    succeeded: list[str]
    """The hosts that succeeded in earlier runs."""
    dropped: list[str] = []
    """The hosts that did not succeed in earlier runs, and that this rerun leaves out all the same."""
    failed_in_other_slices: dict[str, str] = {}
    """For each host that has failed within the Job's failure budget, the play in which it did."""
    earlier_results: list[HostResult] = Field(default=[], alias="standing")
    """How far earlier runs got with each of `hosts`."""
    checkpoints: list[EncryptedCheckpoint] = Field(default=[], alias="learned")
    """The checkpoints that earlier runs have saved."""
    facts: list[Base64] = []
    """The encrypted facts of each host in the Job's fact cache."""
    fact_times: list[float] = []
    """The Unix time at which each entry of `facts` was stored."""
    scope: SlicePlacement | None = None
    key: str = ""
    """The namespace's key, which encrypts the checkpoints, facts and outputs that a run saves for later runs."""
    relayed: Relayed | None = None
    revision: str | None
    """The git commit that an earlier run of the Job used, and that this run must use too."""
    inventory_revisions: dict[str, str] = {}
    """Likewise the commit of each Inventory that is in git, by name."""
    seconds_left: float | None
    fenced: bool
    """Whether the run must be killed before the replica's lease expires, because a lock or a retry relies on that."""

    @property
    def lists_hosts(self) -> bool:
        """Whether this is the first run of a sliced Job, which lists the hosts and plans the slices."""
        return self.spec.slices is not None and self.slice == 0

    def for_inventory(self, position: int) -> "Assignment":
        """Returns the run of a Job whose source is that of one of the Inventories, and that has only its settings."""
        inventory, relayed = self.spec.inventories[position], self.relayed
        fields = inventory.model_dump(include={"source", "env", "env_from", "files_from"})
        changes = {
            "spec": JobSpec.model_validate(fields | {"playbook": {"inline": "[]"}}),
            "inputs": self.inputs.for_inventory(inventory.name),
            "revision": self.inventory_revisions.get(inventory.name),
            "relayed": relayed and Relayed(runner=relayed.runner, login=relayed.inventory_logins[position]),
        }
        return self.model_copy(update=changes)
