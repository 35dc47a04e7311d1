"""The phases, host results and reasons that appear in status, each with its meaning.

The tables in docs/reference/jobs.md are generated from these, and a test checks the SQL against them. This module
imports only the standard library, so that the engine and `troupe --help` can load it quickly.
"""

from enum import StrEnum
from typing import Self


class Explained(StrEnum):
    """A string enum whose members also carry their explanation for the manual."""

    meaning: str

    def __new__(cls, value: str, meaning: str = "") -> Self:
        member = str.__new__(cls, value)
        member._value_, member.meaning = value, meaning
        return member


class Phase(Explained):
    """How far a Job, a run or a Launch has got."""

    PENDING = "Pending", "The Job waits for something that it needs, such as a Secret, a Runner or another Job"
    QUEUED = "Queued", "The Job has all that it needs, and waits for its turn on a runner"
    RUNNING = "Running", "The first run has started. Between runs, the reason says what the next one waits for"
    SUCCEEDED = "Succeeded", "Final. The playbook ran to its end, and no host failed"
    FAILED = "Failed", "Final. The playbook failed, or could not be started"
    ABORTED = "Aborted", "Final. Someone stopped the Job"
    ABANDONED = "Abandoned", "Final. The playbook was cut off, and the hosts may be half changed"


FINAL_PHASES = (Phase.SUCCEEDED, Phase.FAILED, Phase.ABORTED, Phase.ABANDONED)


class Result(Explained):
    """The result of one host. The worst come first."""

    FAILED = "failed", "A task failed, as in Ansible's recap, and no `clear_host_errors` let the host continue."
    UNREACHABLE = "unreachable", "Ansible could not connect, and no `clear_host_errors` let the host continue."
    INTERRUPTED = "interrupted", "A task was running on the host when the run was cut off."
    INCOMPLETE = "incomplete", "Nothing failed on the host, but the playbook stopped before it had finished there."
    RUNNING = "running", "The Job has not ended, and the host is in a play."
    UNTOUCHED = "untouched", "No task began on the host."
    PENDING = "pending", "The Job has not ended, and the host waits for a play."
    OK = "ok", "The playbook has finished on the host: nothing failed, and no later play would match it."


class Reason(StrEnum):
    """The values of `status.reason`: what an object waits for, or why it ended.

    A reason that is read from the database or from a status stays a plain string, because a newer release may have
    written one that is not listed here.
    """

    phases: tuple[Phase, ...]
    """The phases in which a Job can have this reason. It is empty for the reasons of other kinds."""

    def __new__(cls, value: str, *phases: Phase) -> Self:
        member = str.__new__(cls, value)
        member._value_, member.phases = value, phases
        return member

    RUNNER_MISSING = "RunnerMissing", Phase.PENDING
    """The Job's Runner does not exist, or there is no default Runner."""
    RUNNER_NOT_ALLOWED = "RunnerNotAllowed", Phase.PENDING
    """The Runner does not list the Job's namespace in `allowedNamespaces`."""
    RUNNER_NOT_READY = "RunnerNotReady", Phase.PENDING
    """The Runner has no token yet, or its `sourcesFrom` names a Runner that cannot fetch."""
    SECRET_MISSING = "SecretMissing", Phase.PENDING
    SECRET_NOT_LABELLED = "SecretNotLabelled", Phase.PENDING
    """A Secret lacks the `troupe.run/use` label for this purpose."""
    SECRET_INCOMPLETE = "SecretIncomplete", Phase.PENDING
    """A Secret lacks a required key, or still has a placeholder from `troupe import`."""
    CONFIG_MAP_MISSING = "ConfigMapMissing", Phase.PENDING
    FORBIDDEN = "Forbidden", Phase.PENDING
    """The API server does not let the operator read or check something that it needs."""
    WAITING_FOR_JOB = "WaitingForJob", Phase.PENDING
    """Another Job must end first, such as one in `dependsOn`."""
    WAITING_FOR_LAUNCH = "WaitingForLaunch", Phase.PENDING
    """The Job is a step that its Launch has not started yet."""
    SUSPENDED = "Suspended", Phase.PENDING
    RESTORED = "Restored", Phase.PENDING
    """The object is a copy, as from a cluster backup, of one that may have run already."""
    LEDGER_FULL = "LedgerFull", Phase.PENDING
    """The database has no room for more Jobs."""
    LEDGER_UNAVAILABLE = "LedgerUnavailable", Phase.PENDING
    """The operator cannot reach the database, or cannot write to it."""

    WAITING_FOR_SLOT = "WaitingForSlot", Phase.QUEUED
    """No replica of the runner has room for another run."""
    WAITING_FOR_LOCK = "WaitingForLock", Phase.QUEUED
    """Another Job holds one of the `locks`, or another Launch of an `exclusive` Template is ahead."""
    RUNNER_SUSPENDED = "RunnerSuspended", Phase.QUEUED
    RUNNER_NOT_APPROVED = "RunnerNotApproved", Phase.QUEUED
    """The Job's RTE has asked to join, and nobody has approved it yet."""
    KEY_MISMATCH = "KeyMismatch", Phase.QUEUED
    """No replica has the operator's ENCRYPTION_SECRET, so none can decrypt the Job's inputs."""
    TOO_LARGE = "TooLarge", Phase.QUEUED, Phase.FAILED
    """No replica has the `memory` or `disk` that the Job reserves."""
    RUNNER_UNAVAILABLE = "RunnerUnavailable", Phase.QUEUED, Phase.FAILED
    """Nothing answers at the Runner's address."""
    RUNNER_OUTDATED = "RunnerOutdated", Phase.QUEUED, Phase.FAILED
    """All replicas are from an earlier release, and take no new Jobs."""

    RUNNING = "Running", Phase.RUNNING
    RETRY_BACKOFF = "RetryBackoff", Phase.RUNNING
    """An attempt has failed, and the Job waits for its `retry`."""
    ABORTING = "Aborting", Phase.RUNNING
    """The Job was aborted, and its processes have not ended yet."""
    STOPPING = "Stopping", Phase.RUNNING
    """The Job's result is decided, and it waits for the slices that are still running."""

    SUCCEEDED = "Succeeded", Phase.SUCCEEDED
    TASK_FAILED = "TaskFailed", Phase.FAILED
    HOST_UNREACHABLE = "HostUnreachable", Phase.FAILED
    INCOMPLETE = "Incomplete", Phase.FAILED
    """No task failed, but the playbook could not be completed on some hosts."""
    NOT_SLICEABLE = "NotSliceable", Phase.FAILED
    """The playbook would give another result in slices than in one run."""
    SYNTAX_ERROR = "SyntaxError", Phase.FAILED
    """Ansible cannot load the playbook, or a file that it includes."""
    PLAYBOOK_ERROR = "PlaybookError", Phase.FAILED
    """Ansible stopped with an error that is not the failure of a task."""
    NO_HOSTS_MATCHED = "NoHostsMatched", Phase.FAILED
    HOST_NOT_MATCHED = "HostNotMatched", Phase.FAILED
    """A host that was chosen in a Launch's parameter is in no play."""
    INVENTORY_ERROR = "InventoryError", Phase.FAILED
    VAULT_ERROR = "VaultError", Phase.FAILED
    TIMED_OUT = "TimedOut", Phase.FAILED
    """The Job ran for longer than its `timeoutSeconds`."""
    SOURCE_ERROR = "SourceError", Phase.FAILED
    """The source could not be fetched or used."""
    SOURCE_TOO_LARGE = "SourceTooLarge", Phase.FAILED
    """The source or its requirements exceed RTE_SOURCE_SIZE."""
    REQUIREMENTS_ERROR = "RequirementsError", Phase.FAILED
    """The roles or collections in a requirements file could not be installed."""
    INVALID_CREDENTIALS = "InvalidCredentials", Phase.FAILED
    INVALID_INPUT = "InvalidInput", Phase.FAILED
    """A variable, an environment variable or a file of the Job cannot be used."""
    INVALID_SPEC = "InvalidSpec", Phase.FAILED
    """The spec breaks a rule that the API server does not check."""
    INPUT_TOO_LARGE = "InputTooLarge", Phase.FAILED
    TOO_MANY_HOSTS = "TooManyHosts", Phase.FAILED
    DEPENDENCY_FAILED = "DependencyFailed", Phase.FAILED
    """A Job in `dependsOn` did not succeed, or the outputs of an earlier Job or step are not available."""
    DEPENDENCY_CYCLE = "DependencyCycle", Phase.FAILED
    PREVIEW_OUTDATED = "PreviewOutdated", Phase.FAILED
    """An input of the step has changed since its approval was requested."""
    NOT_A_STEP = "NotAStep", Phase.FAILED
    """The Job names a Launch as its owner, but is not the Job that this Launch started."""
    RUNNER_BUSY = "RunnerBusy", Phase.FAILED
    """The Job waited for a free slot for longer than RTE_QUEUE_MINUTES."""
    OPERATOR_ERROR = "OperatorError", Phase.FAILED
    """The operator ran into an unexpected error. Its log has the details."""
    RTE_ERROR = "RteError", Phase.FAILED, Phase.ABANDONED
    """The RTE ran into an unexpected error."""
    ABORTED = "Aborted", Phase.ABORTED
    DRAINED = "Drained", Phase.ABANDONED
    """The replica was shut down, and the run did not end in time."""
    REPLICA_RESTARTED = "ReplicaRestarted", Phase.ABANDONED
    REPLICA_LOST = "ReplicaLost", Phase.ABANDONED
    """The replica stopped sending heartbeats."""
    LEASE_EXPIRED = "LeaseExpired", Phase.ABANDONED
    """The replica could not renew its lease, so it stopped the run itself."""
    PROCESS_KILLED = "ProcessKilled", Phase.ABANDONED
    """Ansible was killed, perhaps for lack of memory."""
    LEDGER_LOST = "LedgerLost", Phase.ABANDONED
    """The database has lost the record of what ran, as after a restore from an older backup."""

    # Only Runners have these reasons, except that Templates and Notifiers are `Ready` too.
    READY = "Ready"
    NOT_APPROVED = "NotApproved"
    DISCONNECTED = "Disconnected"
    NO_REPLICAS = "NoReplicas"
    DUPLICATE = "Duplicate"
    """Another Runner has the same URL and token."""
    TOKEN_MISSING = "TokenMissing"

    # CronJobs have these reasons. A Launch's step can have `JobRefused` too.
    SCHEDULED = "Scheduled"
    TICK_MISSED = "TickMissed"
    """A scheduled time was skipped, because its `startingDeadlineSeconds` had passed."""
    INVALID_SCHEDULE = "InvalidSchedule"
    INVALID_TIME_ZONE = "InvalidTimeZone"
    JOB_REFUSED = "JobRefused"
    """The API server refused to create the Job, or another Job has its name."""

    # Templates, Launches and their steps have these reasons.
    TEMPLATE_MISSING = "TemplateMissing"
    INVALID_TEMPLATE = "InvalidTemplate"
    CHOICES_UNKNOWN = "ChoicesUnknown"
    """The values of a parameter's `choicesFrom` could not be found."""
    POLICY_MISSING = "PolicyMissing"
    """The admission policy that checks the rights of launchers and approvers is not in force."""
    INVALID_PARAMETERS = "InvalidParameters"
    NOT_RESUMABLE = "NotResumable"
    """The Launch that `resumes` names cannot be resumed."""
    WAITING_FOR_STEP = "WaitingForStep"
    STARTING = "Starting"
    RECORDING_INPUTS = "RecordingInputs"
    """The inputs that an approval will cover are being recorded, before the approval is requested."""
    PREVIEWING = "Previewing"
    PREVIEW_FAILED = "PreviewFailed"
    """The step's preview failed, or its inputs could not be recorded."""
    WAITING_FOR_APPROVAL = "WaitingForApproval"
    APPROVED = "Approved"
    REJECTED = "Rejected"
    APPROVAL_TIMED_OUT = "ApprovalTimedOut"
    SKIPPED = "Skipped"
    """The step was skipped, because another step was not approved."""
    CONDITION_NOT_MET = "ConditionNotMet"
    """The step was skipped, because the steps before it did not end as its `after` requires."""

    # Notifiers and the webhooks of Templates have these reasons.
    INVALID_DESTINATION = "InvalidDestination"
    DELIVERY_FAILING = "DeliveryFailing"
    """A destination is down or busy. Its messages are retried."""
    DELIVERY_REFUSED = "DeliveryRefused"
    """A destination has rejected a message."""
    WEBHOOKS_OFF = "WebhooksOff"
    """The operator has no WEBHOOK_PORT, so it serves no webhooks."""
