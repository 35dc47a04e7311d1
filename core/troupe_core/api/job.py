"""The Job resource and its status. The spec is in `job_spec.py`."""

from typing import Any

from troupe_core import CREATED_BY, GROUP
from troupe_core.api.common import Model, Moment, Status, freeze
from troupe_core.api.holds import Hold, read_inherited_labels
from troupe_core.api.job_spec import MUTABLE_FIELDS, JobSpec
from troupe_core.api.resource import Body, Column, Owner, Resource
from troupe_core.api.run_request import RunAnswer, RunRequest, find_request
from troupe_core.api.slices import Rollout
from troupe_core.api.states import FINAL_PHASES, Phase
from troupe_core.values.ad_hoc import ad_hoc_comment
from troupe_core.values.phrases import generate_name_prefix

# On a rerun, this annotation names the first Job of the series.
RERUN_OF = f"{GROUP}/rerun-of"
# These annotations ask the operator to run a finished Job again: on all its hosts, or on those that have not succeeded.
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
    """Hosts on which a task was running when the run was cut off, if any."""
    incomplete: int | None = None
    """Hosts on which nothing failed, but the playbook did not get to its end, if any."""
    untouched: int | None = None
    """Hosts on which no task began, if any."""


class SliceCounts(Model):
    total: int
    """Slices in the Job."""
    running: int
    """Slices that are running now."""
    succeeded: int
    """Slices that have succeeded."""


class JobProgress(Model):
    play: str
    """The play's name."""
    task: str
    """The latest task that has begun. In a sliced Job, that of the first running slice."""
    done: int
    """Hosts that have finished that task."""
    total: int
    """Hosts of the current `serial` batch that have not failed. For a handler, the hosts that were notified."""
    update_time: Moment
    """When this progress was recorded."""


class RunSummary(Model):
    """One run: a single attempt at the Job, or at one slice of its hosts."""

    slice: int | None = None
    """Number of the slice, from 1. The run that lists a sliced Job's hosts is slice 0."""
    attempt: int
    """Number of the attempt, from 1."""
    phase: Phase
    """`Running`, or the phase in which the run ended."""
    reason: str | None = None
    """Why the run ended, as one word."""
    replica: str
    """The RTE replica that claimed the run."""
    start_time: Moment
    """When the run started."""
    completion_time: Moment | None = None
    """When the run ended."""


def playbook_name(playbook: Body) -> str:
    """Returns a name to display for `spec.playbook`, given as JSON."""
    if comment := ad_hoc_comment(playbook.get("inline", "")):
        return comment.removeprefix("# ")
    return str(playbook.get("path") or ", ".join(playbook.get("paths", ["inline"])))


class LogAccess(Model):
    """Where a client reads output, and the key that lets it."""

    service: str
    """The operator's log Service."""
    namespace: str
    """The namespace of that Service."""
    key: str
    """Gives access to this Job's output only; for a preview, to a summary. It is empty in a Launch's status."""

    def without_key(self) -> "LogAccess":
        """Returns a copy whose key is empty. The field itself must stay, because the CRD requires it."""
        return self.model_copy(update={"key": ""})


class InventoryRevision(Model):
    name: str
    """Name of the Inventory."""
    revision: str | None = None
    """The commit of its git source."""


class JobStatus(Status):
    phase: Phase | None = None
    """`Pending`, `Queued`, `Running`, then one of the final `Succeeded`, `Failed`, `Aborted` and `Abandoned`."""
    reason: str | None = None
    """What the Job waits for or why it ended, as one word."""
    message: str | None = None
    """What the Job waits for or why it ended, as a sentence."""
    hold: Hold | None = None
    """With the reason `OutsideWindow` or `WaitingForStartTime`, what holds the Job and until when."""
    runner: str | None = None
    """The Runner that the Job was routed to."""
    replica: str | None = None
    """The RTE replica that claimed the latest run."""
    ansible: str | None = None
    """The version of ansible-core in the latest run."""
    attempts: int | None = None
    """The highest attempt that any run has reached."""
    runs_started: int | None = None
    """Runs started, over all slices and attempts."""
    runs: list[RunSummary] | None = None
    """The latest 20 runs. A run is one attempt at the Job, or at one slice of it."""
    slices: SliceCounts | None = None
    """Progress of a sliced Job."""
    rollout: Rollout | None = None
    """The waves of a Job with `slices.first` or `slices.maxFailedHosts`, once its hosts are listed."""
    progress: JobProgress | None = None
    """The current play and task. It is updated every 5 seconds, and less often when over 50 runs are running."""
    arrival: int | None = None
    """Set while the Job is queued. Among Jobs of equal priority and creation time, the lower number starts first."""
    queue_time: Moment | None = None
    """When the Job was queued."""
    start_time: Moment | None = None
    """When the Job's first run started."""
    completion_time: Moment | None = None
    """When the Job ended."""
    revision: str | None = None
    """The git commit that ran."""
    inventories: list[InventoryRevision] | None = None
    """The commit that was read for each Inventory with a git source."""
    definitions: dict[str, Any] | None = None
    """The Job's Project and Inventories as they were when it was queued. A rerun uses these."""
    hosts: HostCounts | None = None
    """The number of hosts with each result."""
    failed_hosts: list[str] | None = None
    """The first 100 hosts that failed or were unreachable."""
    left_out_hosts: list[str] | None = None
    """The first 100 hosts that did not run, because they were not among the targets when approval was asked for."""
    outputs: dict[str, Any] | None = None
    """The playbook's `set_stats` data, up to 64 KiB."""
    truncated: list[str] | None = None
    """The fields of this status that were shortened or left out because of their size."""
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
        return self.uid, self.metadata.generation, self.is_copy, self.metadata.labels

    @property
    def label_sources(self) -> list[dict[str, str]]:
        """The labels by which maintenance windows select a Job that is not a step: the inherited ones, and its own."""
        return [*read_inherited_labels(self.metadata.annotations), self.metadata.labels]

    @property
    def cron_job(self) -> str | None:
        """The name of the CronJob that owns this Job, if any."""
        return owner.name if (owner := self.owner("CronJob")) else None

    @property
    def launch(self) -> Owner | None:
        """The Launch of which this Job is a step, if any."""
        return self.owner("Launch")

    @property
    def by(self) -> str | None:
        """The name of the user who created this Job, if it is recorded."""
        return self.printable_annotation(CREATED_BY)

    @property
    def original_name(self) -> str:
        """The name of the first Job in a series of reruns."""
        return self.metadata.annotations.get(RERUN_OF, self.name)

    @property
    def run_request(self) -> RunRequest | None:
        return find_request(self, RERUN_ALL, RERUN_FAILED)

    def name_for(self, request: RunRequest) -> str:
        """Returns the name of the Job that this rerun request creates.

        Every operator replica arrives at the same name, so only one can create the Job. The name uses nothing that a
        patch could change, or one request could create several Jobs.
        """
        return f"{generate_name_prefix(self.name[:42])}{request.at}-{self.uid[:8]}"

    @property
    def log(self) -> LogAccess | None:
        return self.status.log
