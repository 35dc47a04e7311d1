"""The messages between the RTE, the service that runs Jobs, and the processes that it starts for Ansible.

The RTE sends a `Request`. The playbook's process sends updates while it runs, and its supervisor sends an `Exit`. Each
is a line of JSON, and none is stored as it is. Times are on the boot clock, which all these processes share.
"""

import time
from typing import Any, Literal, NotRequired, TypedDict

from troupe_core.api.states import Reason, Result

# The RTE masks secrets in a text before it shortens it, so this limit must be far longer than what is shown.
MAX_MESSAGE_CHARS = 100_000
# The first message of the server that preloads Ansible. Any other message says why it cannot start.
READY = b"ready"
# In a `ResumePoint`, this stands before the fingerprint of a task that has started and has not failed.
STARTED_PREFIX = ">"


class SandboxRules(TypedDict):
    """The paths that the sandbox hides from a process, or makes read-only for it."""

    hidden: list[str]
    read_only: list[str]
    own: list[str]
    """These stay readable and writable, although they are beneath a hidden path."""
    shared: list[str]
    """These stay readable, although they are beneath a hidden path."""


class ResumePoint(TypedDict):
    """Where a host is in a play that it has not finished."""

    play: str
    step: str | None
    """The fingerprint of the task that failed, or of the latest task with STARTED_PREFIX before it."""


class CheckpointFile(TypedDict):
    """A file with the decrypted checkpoints of one earlier slice or Job."""

    path: str
    with_outputs: bool
    """This run must report the `set_stats` data in the file. Otherwise another slice has reported it."""
    only_changes: bool
    """The file is from the Job that `changesFrom` names, so only its change log counts."""


class HostScope(TypedDict):
    """Which of a Job's hosts a slice, a retry or a rerun of failed hosts is for."""

    hosts: list[str]
    succeeded: list[str]
    """The hosts that earlier runs have finished."""
    dropped: list[str]
    """The hosts that earlier runs have not finished, and that this rerun leaves out all the same."""
    resume_points: dict[str, ResumePoint]
    first_play: int
    """The first run of a sliced Job has already run the plays before this one."""
    is_one_of_several_slices: bool
    failed_in_other_slices: NotRequired[dict[str, str]]
    """For each host that has failed within the Job's failure budget, the play in which it did."""
    with_localhost: bool
    """The slice was stored by an old release, which left the implicit localhost to every slice."""


class Slicing(TypedDict):
    """The Job's `spec.slices`."""

    size: int
    parallel: int
    first: NotRequired[list[int | str]]


class PartialRunOptions(TypedDict):
    """What a run needs if it is part of a sliced Job, or builds on an earlier run."""

    scope: HostScope | None
    """None if the run is for all hosts."""
    checkpoints: list[CheckpointFile]
    checkpoints_lost: bool
    """Some checkpoints of earlier runs are no longer kept."""
    slicing: Slicing | None
    plans_slices: bool
    """The run is the first of a sliced Job, and divides the hosts."""


class Targets(TypedDict):
    """Digests of the hosts that a playbook's plays match, for an approval to cover."""

    hosts: dict[str, tuple[str, str]]
    """For each host, a digest of its groups and one of its connection variables."""
    plays: list[str | None]
    """For each play, a digest of its hosts' names, or None if they cannot be known beforehand."""


class TargetChecks(TypedDict):
    """What a step of a Launch must record or check about its hosts before the first task."""

    records: bool
    """The run reports its targets for an approval, and runs no task."""
    approved: str | None
    """The path of a JSON file with the targets that were approved."""
    inherited: list[str]
    """The names of the extra variables that are outputs of earlier Jobs."""
    is_first_run: bool
    needs_every_host: bool
    """The run fails if no play matches one of the hosts in `host_limit`."""


class Login(TypedDict):
    """What an SSH Secret and a become Secret say about logging in to a host."""

    secrets: list[str | None]
    """The names of the two Secrets. They stay the same when a key or a password is rotated."""
    ssh_folder: str
    """The folder with the login's own ssh configuration, wrapper scripts and control sockets."""
    user: str | None
    key_file: str | None
    password_file: str | None
    become_password_file: str | None


class CredentialEntry(TypedDict):
    """One of an Inventory's `credentials`."""

    hosts: str
    login: Login


class InventoryOptions(TypedDict):
    """One of the Inventories that a Job refers to, after its source has been checked out."""

    name: str
    sources: list[str]
    """Its `--inventory` arguments."""
    env: dict[str, str]
    limit: str | None
    plugin_folders: list[str]
    """The folders that may contain `collections` or `inventory_plugins` for it."""
    credentials: list[CredentialEntry]


class PlaybookOptions(TypedDict):
    """What Troupe's hooks inside ansible-playbook need to know, beyond the command line."""

    fallback_inventory: str | None
    """The inventory to use if Ansible's configuration names none."""
    requirements: str | None
    """The folder with the project's installed roles and collections."""
    strict_inventory: bool
    """An inventory that cannot be parsed fails the run."""
    workspace: str
    host_limit: list[str] | None
    plays_nothing: bool
    """The run only reports the hosts and their groups."""
    facts: str | None
    """If the Job has a fact cache, the path of a file with a `CachedFacts` line for each host."""
    is_preview: bool
    """The run must store nothing that a later run reads."""
    accelerate: bool
    host_pattern: NotRequired[str]
    """A host pattern that a host must match in addition to `--limit` and `host_limit`."""
    inventories: NotRequired[list[InventoryOptions]]
    job_login: NotRequired[Login]
    """If an Inventory has `credentials`, the Job's own login is here and not on the command line."""
    target_checks: NotRequired[TargetChecks]
    partial_run: NotRequired[PartialRunOptions]


class Request(TypedDict):
    """Asks for a program to be run in the sandbox, under a supervisor."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    confinement: SandboxRules
    playbook: NotRequired[PlaybookOptions]
    """With this, `argv` is for ansible-playbook, which runs in the preloaded interpreter if it can."""
    max_file_bytes: NotRequired[int]
    deadline: NotRequired[float | None]
    """The supervisor kills the program at this time."""
    lease: NotRequired[float | None]
    """The supervisor also kills the program at this time, unless the RTE extends it."""


class Exit(TypedDict):
    """The supervisor sends this only when the program and all its descendants are dead."""

    cause: Literal["exited", "stopped", "deadline", "lease", "lost"]
    code: int


class RunProblem(TypedDict):
    """Why a run failed, where Ansible's exit code and the hosts' results do not say it."""

    reason: Reason
    message: str


class SliceScope(TypedDict):
    """How a slice fits into its Job. The fields are those of `Scope` in the core's protocol."""

    first_play: int
    alone: bool
    waits: bool
    canary_wave: int


class PlannedSlice(TypedDict):
    hosts: list[str]
    scope: SliceScope


class Report(TypedDict, total=False):
    """The last update from a playbook's process."""

    problem: RunProblem
    matched: bool
    """Some play has matched a host."""
    slices: list[PlannedSlice]
    playbook_stopped: bool
    """A failure has ended the whole playbook, and not only the hosts that failed. Only a partial run reports this."""
    targets: Targets
    left_out: list[str]
    """The hosts that were not run because the approval does not cover them."""
    inventory: dict[str, list[str]]
    """The groups of each host that a play matches."""
    unmatched_patterns: list[str]
    """The patterns in the Inventories' `credentials` that match no host."""


class HostUpdate(TypedDict):
    """The current state of one host. Its texts are not yet masked."""

    host: str
    result: Result
    is_in_task: bool
    counts: dict[str, int]
    """The numbers of Ansible's recap."""
    task: str | None
    message: str | None
    path: str | None
    """The failed task's file and line."""
    resume_point: ResumePoint | None


class NewFacts(TypedDict):
    """Says that a task has set or cleared a host's facts."""

    host: str
    system: str | None
    """The operating system and its version, if the facts name them."""
    facts: NotRequired[str | None]
    """If the Job has a fact cache: the new facts as JSON, or None if the host's facts were cleared."""
    timeout: NotRequired[float]
    """Stored facts that are older than this many seconds are replaced, not added to. 0 means that none are."""


class CachedFacts(TypedDict):
    """A line of the file with the Job's fact cache. A line may instead list, under `gone`, versions to forget."""

    host: str
    facts: dict[str, Any]
    time: float
    """When the facts were stored, as Unix time."""
    version: str


class OutputsUpdate(TypedDict):
    """All that the run has set with `set_stats` so far."""

    text: str | None
    """The outputs as YAML, or None if an unknown part of them is missing."""
    cut: list[str]
    """The names of the outputs that are left out for their size."""
    not_aggregated: list[str]
    no_log: list[str]


class TaskProgress(TypedDict):
    """How many hosts have ended the current task."""

    play: str
    task: str
    done: int
    total: int


class PlaybookUpdate(TypedDict, total=False):
    """One update from a playbook's process to the RTE. It has only the keys that it has something to say about."""

    hosts: list[HostUpdate]
    progress: TaskProgress | None
    unmatched: str
    """A host that was expected to run, and that no play matched after all."""
    listed: bool
    """Every host that the run expects has now been sent."""
    added: str
    """The name of a host that a task has added. The name may contain a secret."""
    checkpoint: str
    """A pickled record in base64. It is empty if the record could not be saved."""
    facts: NewFacts
    refresh_facts: bool
    """The playbook waits for the changes to its fact cache."""
    outputs: OutputsUpdate
    wants_ack: bool
    """The playbook waits until the RTE has written all earlier updates to disk."""
    report: Report


def now() -> float:
    # Unlike the monotonic clock, the boot clock counts the time that a machine was suspended.
    return time.clock_gettime(time.CLOCK_BOOTTIME)
