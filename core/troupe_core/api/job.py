"""The Job resource."""

from typing import Any

from troupe_core import CREATED_BY, GROUP
from troupe_core.api.common import Model, Moment, Status, freeze
from troupe_core.api.job_spec import MUTABLE_FIELDS, JobSpec
from troupe_core.api.resource import Body, Column, Owner, Resource
from troupe_core.api.run_request import RunAnswer, RunRequest, request_on
from troupe_core.api.states import FINAL_PHASES, Phase
from troupe_core.values.wording import prefix_for

RERUN_OF = f"{GROUP}/rerun-of"
# These ask the operator to run a finished Job again: on all its hosts, or on those that have not succeeded.
RERUN_ALL, RERUN_FAILED = f"{GROUP}/rerun", f"{GROUP}/rerun-failed"


class HostCounts(Model):
    total: int
    """Hosts in the Job."""
    ok: int
    """Hosts that succeeded, changed or not."""
    changed: int
    """Hosts on which a task changed something."""
    failed: int
    """Hosts on which a task failed."""
    unreachable: int
    """Hosts that could not be reached."""
    interrupted: int | None = None
    """Hosts on which a task was cut off, if any."""
    incomplete: int | None = None
    """Hosts on which nothing failed, but that the playbook is not through with, if any."""
    untouched: int | None = None
    """Hosts on which no task began, if any."""


class SliceCounts(Model):
    total: int
    """Slices in the Job."""
    running: int
    """Slices that run now."""
    succeeded: int
    """Slices that are done."""


class JobProgress(Model):
    play: str
    """The play's name."""
    task: str
    """The latest task that has begun; with slices, in the first that runs."""
    done: int
    """Hosts that are through with that task."""
    total: int
    """Hosts of the `serial` batch that have not failed, or for a handler those notified."""
    update_time: Moment
    """When this was so."""


class RunSummary(Model):
    slice: int | None = None
    """Number of the slice, from 1. The run that lists a sliced Job's hosts is slice 0."""
    attempt: int
    """Number of the attempt, from 1."""
    phase: Phase
    """How far the run is, or how it ended."""
    reason: str | None = None
    """Why it ended so."""
    replica: str
    """The RTE replica that took it."""
    start_time: Moment
    """When it started."""
    completion_time: Moment | None = None
    """When it ended."""


def playbook_name(playbook: Body) -> str:
    """For people, from the field as the API server has it."""
    return str(playbook.get("path") or ", ".join(playbook.get("paths", ["inline"])))


class LogAccess(Model):
    service: str
    """The operator's log Service."""
    namespace: str
    """The namespace of that Service."""
    key: str
    """Opens this Job's output and no other; of a preview, only a summary. It is empty in a Launch's status."""

    def without_key(self) -> "LogAccess":
        """The key stays as an empty string, since an older operator cannot read a status that lacks it."""
        return self.model_copy(update={"key": ""})


class JobStatus(Status):
    phase: Phase | None = None
    """`Pending`, `Queued`, `Running`, then one of the final `Succeeded`, `Failed`, `Aborted` and `Abandoned`."""
    reason: str | None = None
    """What the Job waits for or why it ended, as one word."""
    message: str | None = None
    """The same, as a sentence."""
    runner: str | None = None
    """The Runner that the Job was routed to."""
    replica: str | None = None
    """The replica that took the latest run."""
    attempts: int | None = None
    """The highest attempt that any run has reached."""
    runs_started: int | None = None
    """Runs started, over all slices and attempts."""
    runs: list[RunSummary] | None = None
    """The latest 20 runs."""
    slices: SliceCounts | None = None
    """Progress of a sliced Job."""
    progress: JobProgress | None = None
    """Where a running Job is. It is written every 5 seconds, and less often with over 50 runs at once."""
    arrival: int | None = None
    """While it is queued: of Jobs with one priority and creation time, the lower starts first."""
    queue_time: Moment | None = None
    """When the Job was queued."""
    start_time: Moment | None = None
    """When its first run started."""
    completion_time: Moment | None = None
    """When it ended."""
    revision: str | None = None
    """The git commit that ran."""
    hosts: HostCounts | None = None
    """Hosts by result."""
    failed_hosts: list[str] | None = None
    """The first 100 hosts that failed or were unreachable."""
    left_out_hosts: list[str] | None = None
    """The first 100 hosts that did not run, because they were not among the targets when approval was asked for."""
    outputs: dict[str, Any] | None = None
    """The playbook's `set_stats` data, up to 64 KiB."""
    truncated: list[str] | None = None
    """The fields of this status that were cut to their limit."""
    log: LogAccess | None = None
    """Where `troupe logs` finds the output."""
    run_request: RunAnswer | None = None
    """The answer to the latest "Rerun" from the console."""


class Job(Resource[JobSpec, JobStatus]):
    """One execution of an Ansible playbook."""

    spec_model, status_model = JobSpec, JobStatus
    spec_description = f"What to run. Only {', '.join(MUTABLE_FIELDS)} may change."
    operator_verbs = ("create", "patch", "delete")
    selectable = (".status.phase",)
    columns = (
        Column("Phase", ".status.phase"),
        Column("Reason", ".status.reason"),
        Column("Runner", ".status.runner"),
        Column("Hosts", ".status.hosts.total", "integer"),
        Column("Task", ".status.progress.task", wide=True),
        Column("Replica", ".status.replica", wide=True),
        Column("Attempts", ".status.attempts", "integer", wide=True),
        Column("Message", ".status.message", wide=True),
    )

    @classmethod
    def refine_schema(cls, spec: Body) -> None:
        freeze(spec, cls.kind, mutable=MUTABLE_FIELDS)

    @property
    def is_final(self) -> bool:
        return self.status.phase in FINAL_PHASES

    @property
    def intent(self) -> object:
        return self.uid, self.metadata.generation, self.is_copy

    @property
    def cron_job(self) -> str | None:
        """The name of the CronJob that owns it."""
        return owner.name if (owner := self.owner("CronJob")) else None

    @property
    def launch(self) -> Owner | None:
        return self.owner("Launch")

    @property
    def by(self) -> str | None:
        return self.signer(CREATED_BY)

    @property
    def original_name(self) -> str:
        """The name of the first Job in a series of reruns."""
        return self.metadata.annotations.get(RERUN_OF, self.name)

    @property
    def run_request(self) -> RunRequest | None:
        return request_on(self, RERUN_ALL, RERUN_FAILED)

    def name_for(self, request: RunRequest) -> str:
        """The name of the rerun. Every operator arrives at the same one, so that only one can create it.

        It is made of nothing that a patch could change, or one request could create several Jobs.
        """
        return f"{prefix_for(self.name[:42])}{request.at}-{self.uid[:8]}"

    @property
    def log(self) -> LogAccess | None:
        return self.status.log
