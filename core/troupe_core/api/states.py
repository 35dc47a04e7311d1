"""The phases, host results and reasons that appear in status.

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
    """The values of `status.reason`: what an object waits for, or why it ended. `advice.yaml` explains each one.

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
    RUNNER_NOT_ALLOWED = "RunnerNotAllowed", Phase.PENDING
    RUNNER_NOT_READY = "RunnerNotReady", Phase.PENDING
    SECRET_MISSING = "SecretMissing", Phase.PENDING
    SECRET_NOT_LABELLED = "SecretNotLabelled", Phase.PENDING
    SECRET_INCOMPLETE = "SecretIncomplete", Phase.PENDING
    CONFIG_MAP_MISSING = "ConfigMapMissing", Phase.PENDING
    PROJECT_MISSING = "ProjectMissing", Phase.PENDING
    INVENTORY_MISSING = "InventoryMissing", Phase.PENDING
    FORBIDDEN = "Forbidden", Phase.PENDING
    WAITING_FOR_JOB = "WaitingForJob", Phase.PENDING
    WAITING_FOR_LAUNCH = "WaitingForLaunch", Phase.PENDING
    WAITING_FOR_START_TIME = "WaitingForStartTime", Phase.PENDING
    OUTSIDE_WINDOW = "OutsideWindow", Phase.PENDING, Phase.RUNNING
    SUSPENDED = "Suspended", Phase.PENDING
    RESTORED = "Restored", Phase.PENDING
    LEDGER_FULL = "LedgerFull", Phase.PENDING
    LEDGER_UNAVAILABLE = "LedgerUnavailable", Phase.PENDING

    WAITING_FOR_SLOT = "WaitingForSlot", Phase.QUEUED
    WAITING_FOR_LOCK = "WaitingForLock", Phase.QUEUED
    RUNNER_SUSPENDED = "RunnerSuspended", Phase.QUEUED
    RUNNER_NOT_APPROVED = "RunnerNotApproved", Phase.QUEUED
    KEY_MISMATCH = "KeyMismatch", Phase.QUEUED
    TOO_LARGE = "TooLarge", Phase.QUEUED, Phase.FAILED
    RUNNER_UNAVAILABLE = "RunnerUnavailable", Phase.QUEUED, Phase.FAILED
    RUNNER_OUTDATED = "RunnerOutdated", Phase.QUEUED, Phase.FAILED
    ENGINE_UNAVAILABLE = "EngineUnavailable", Phase.QUEUED, Phase.FAILED

    RUNNING = "Running", Phase.RUNNING
    RETRY_BACKOFF = "RetryBackoff", Phase.RUNNING
    ROLLOUT_PAUSED = "RolloutPaused", Phase.RUNNING
    WAITING_FOR_NEXT_WAVE = "WaitingForNextWave", Phase.RUNNING
    ABORTING = "Aborting", Phase.RUNNING
    STOPPING = "Stopping", Phase.RUNNING

    SUCCEEDED = "Succeeded", Phase.SUCCEEDED
    TASK_FAILED = "TaskFailed", Phase.FAILED
    HOST_UNREACHABLE = "HostUnreachable", Phase.FAILED
    INCOMPLETE = "Incomplete", Phase.FAILED
    NOT_SLICEABLE = "NotSliceable", Phase.FAILED
    SYNTAX_ERROR = "SyntaxError", Phase.FAILED
    PLAYBOOK_ERROR = "PlaybookError", Phase.FAILED
    NO_HOSTS_MATCHED = "NoHostsMatched", Phase.FAILED
    HOST_NOT_MATCHED = "HostNotMatched", Phase.FAILED
    INVENTORY_ERROR = "InventoryError", Phase.FAILED
    VAULT_ERROR = "VaultError", Phase.FAILED
    TIMED_OUT = "TimedOut", Phase.FAILED
    START_TIME_MISSED = "StartTimeMissed", Phase.FAILED
    POLICY_MISSING = "PolicyMissing", Phase.FAILED
    SOURCE_ERROR = "SourceError", Phase.FAILED
    SOURCE_TOO_LARGE = "SourceTooLarge", Phase.FAILED
    REQUIREMENTS_ERROR = "RequirementsError", Phase.FAILED
    INVALID_CREDENTIALS = "InvalidCredentials", Phase.FAILED
    INVALID_INPUT = "InvalidInput", Phase.FAILED
    INVALID_SPEC = "InvalidSpec", Phase.FAILED
    INPUT_TOO_LARGE = "InputTooLarge", Phase.FAILED
    TOO_MANY_HOSTS = "TooManyHosts", Phase.FAILED
    DEPENDENCY_FAILED = "DependencyFailed", Phase.FAILED
    DEPENDENCY_CYCLE = "DependencyCycle", Phase.FAILED
    PREVIEW_OUTDATED = "PreviewOutdated", Phase.FAILED
    NOT_A_STEP = "NotAStep", Phase.FAILED
    RUNNER_BUSY = "RunnerBusy", Phase.FAILED
    OPERATOR_ERROR = "OperatorError", Phase.FAILED
    RTE_ERROR = "RteError", Phase.FAILED, Phase.ABANDONED
    ABORTED = "Aborted", Phase.ABORTED
    DRAINED = "Drained", Phase.ABANDONED
    REPLICA_RESTARTED = "ReplicaRestarted", Phase.ABANDONED
    REPLICA_LOST = "ReplicaLost", Phase.ABANDONED
    LEASE_EXPIRED = "LeaseExpired", Phase.ABANDONED
    PROCESS_KILLED = "ProcessKilled", Phase.ABANDONED
    LEDGER_LOST = "LedgerLost", Phase.ABANDONED

    # Only Runners have these reasons, except that several other kinds are `Ready` too.
    READY = "Ready"
    NOT_APPROVED = "NotApproved"
    DISCONNECTED = "Disconnected"
    NO_REPLICAS = "NoReplicas"
    DUPLICATE = "Duplicate"
    TOKEN_MISSING = "TokenMissing"

    # CronJobs and MaintenanceWindows have these reasons. A Launch's step can have `JobRefused` too.
    SCHEDULED = "Scheduled"
    OPEN = "Open"
    CLOSED = "Closed"
    SCHEDULE_ENDED = "ScheduleEnded"
    TICK_MISSED = "TickMissed"
    INVALID_SCHEDULE = "InvalidSchedule"
    INVALID_TIME_ZONE = "InvalidTimeZone"
    JOB_REFUSED = "JobRefused"

    # Templates, Launches and their steps have these reasons.
    TEMPLATE_MISSING = "TemplateMissing"
    INVALID_TEMPLATE = "InvalidTemplate"
    CHOICES_UNKNOWN = "ChoicesUnknown"
    INVALID_PARAMETERS = "InvalidParameters"
    NOT_RESUMABLE = "NotResumable"
    WAITING_FOR_STEP = "WaitingForStep"
    STARTING = "Starting"
    RECORDING_INPUTS = "RecordingInputs"
    PREVIEWING = "Previewing"
    PREVIEW_FAILED = "PreviewFailed"
    WAITING_FOR_APPROVAL = "WaitingForApproval"
    APPROVED = "Approved"
    REJECTED = "Rejected"
    APPROVAL_TIMED_OUT = "ApprovalTimedOut"
    SKIPPED = "Skipped"
    CONDITION_NOT_MET = "ConditionNotMet"

    # Projects and Inventories have these reasons.
    REFRESHING = "Refreshing"
    CREDENTIALS_UNMATCHED = "CredentialsUnmatched"

    # Notifiers and the webhooks of Templates have these reasons.
    INVALID_DESTINATION = "InvalidDestination"
    DELIVERY_FAILING = "DeliveryFailing"
    DELIVERY_REFUSED = "DeliveryRefused"
    TEMPLATE_FAILED = "TemplateFailed"
    WEBHOOKS_OFF = "WebhooksOff"
