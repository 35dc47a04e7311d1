"""What each `status.reason` means, and what the user can do about it.

`troupe get` prints these texts, and docs/reference/reasons.md is generated from them. They are kept apart from
`states.py`, which the engine imports each time it starts. In a command, `NAME` stands for the Job or the Launch that
has the reason, and `troupe get` fills it in. Other words in capitals, such as `RUNNER`, are left for the user.
"""

from typing import NamedTuple

from troupe_core.api.states import Reason


class Advice(NamedTuple):
    meaning: str
    action: str
    details: str = ""
    """The place in the manual that says more, relative to docs/reference/."""


_CHECK_HOSTS = "Check the hosts whose result is `interrupted`, and then run `troupe rerun --failed NAME`."
_RESUME = "`troupe rerun --resume launch/NAME`"

_PENDING_JOB = {
    Reason.RUNNER_MISSING: Advice(
        "The Runner that is needed does not exist or was deleted, or the namespace has no default Runner.",
        "List the Runners with `troupe runners`, and add `-A` for those of other namespaces. "
        "Add the missing pool to the chart's `runners`, "
        "or create a new Job whose `runnerRef` names a Runner that exists.",
        "chart.md#pools",
    ),
    Reason.RUNNER_NOT_ALLOWED: Advice(
        "The Runner belongs to another namespace, and does not accept Jobs from this one.",
        "Give this namespace a pool of its own. If the two namespaces trust each other, "
        "you can instead add this one to the Runner's `allowedNamespaces`.",
        "chart.md#a-pool-for-each-team",
    ),
    Reason.RUNNER_NOT_READY: Advice(
        "The Runner has no token yet, or its `sourcesFrom` names a Runner that has a `sourcesFrom` of its own.",
        "Run `kubectl describe trunner RUNNER` to see what is wrong with the token's Secret. "
        "Let `sourcesFrom` name a Runner that reaches git directly.",
    ),
    Reason.SECRET_MISSING: Advice(
        "A Secret that is needed does not exist in this namespace.",
        "Create and label the Secret with the commands in the message. Troupe notices it within ten seconds.",
        "jobs.md#credentials-and-variables",
    ),
    Reason.SECRET_NOT_LABELLED: Advice(
        "The Secret exists, but Troupe only uses a Secret whose label `troupe.run/use` allows that use.",
        "Label the Secret with the command in the message. "
        "With the value `job`, everyone who may create Jobs in this namespace can read the Secret.",
        "jobs.md#credentials-and-variables",
    ),
    Reason.SECRET_INCOMPLETE: Advice(
        "A Secret lacks a required key, or still has a `TROUPE_FILL_IN` placeholder from `troupe import awx`.",
        "Give the key that the message names its real value, and apply the Secret again.",
        "jobs.md#credentials-and-variables",
    ),
    Reason.CONFIG_MAP_MISSING: Advice(
        "A ConfigMap that is needed does not exist in this namespace.",
        "Create it with the command in the message. If `troupe run --project` was stopped before it had sent "
        "the project, delete the Job and run that command again.",
    ),
    Reason.FORBIDDEN: Advice(
        "The API server refused a request that the operator made, such as reading a Secret.",
        "The message quotes the refusal. Restore the operator's Role with `helm upgrade`, "
        "or change the quota or admission policy that refused the request.",
    ),
    Reason.WAITING_FOR_JOB: Advice(
        "Another Job must end first. A Job waits for those in its `dependsOn`, a CronJob for its previous run, "
        "and a Template for the Job that lists the choices of a parameter.",
        "Run `troupe get JOB` for the Job that the message names. If that Job does not exist, create it.",
        "scheduling.md#dependencies",
    ),
    Reason.WAITING_FOR_LAUNCH: Advice(
        "The Job belongs to a Launch that has not started this step yet.",
        "This normally passes within seconds. If it does not, see `troupe get launch/NAME`.",
    ),
    Reason.SUSPENDED: Advice(
        "Its `spec.suspend` is true, so no new run starts. Runs that have already started may finish.",
        "Run `troupe resume` with the Job's name, with `cronjob/CRONJOB` or with `runner/RUNNER`.",
    ),
    Reason.RESTORED: Advice(
        "This is a copy of a Job or Launch that may have run already, as after a restore of the cluster.",
        "Delete it, unless you want it to run. In that case, remove its annotation with the command in the message.",
        "operations.md#restore",
    ),
    Reason.LEDGER_FULL: Advice(
        "The database has reached 90% of `LEDGER_SIZE`, or its disk is full.",
        "Delete finished Jobs, or give PostgreSQL a larger volume and raise `LEDGER_SIZE`. "
        "Do not restart the RTEs, because they hold the output that is not stored yet.",
        "history.md#space",
    ),
    Reason.LEDGER_UNAVAILABLE: Advice(
        "The operator cannot reach the database, or cannot write to it.",
        "Run `troupe doctor`, read the operator's log, and fix PostgreSQL. "
        "Do not restart the RTEs, because they hold the output that is not stored yet.",
    ),
}

_QUEUED_JOB = {
    Reason.WAITING_FOR_SLOT: Advice(
        "No replica of the Runner has room for another run, or no replica is up yet.",
        "`troupe runners` shows how busy the Runner is. Wait, raise the Job's `priority`, or give the pool more "
        "`replicas` or a higher `maxJobs`. A Job that has not started after `RTE_QUEUE_MINUTES` fails.",
        "scheduling.md#order",
    ),
    Reason.WAITING_FOR_LOCK: Advice(
        "Another Job holds one of the `locks` or is ahead in the queue for it, "
        "or another Launch of the same `exclusive` Template has not ended.",
        "The message names the other Job or Launch. Wait for it to end, or stop it with `troupe abort`.",
        "scheduling.md#locks",
    ),
    Reason.RUNNER_SUSPENDED: Advice(
        "Someone has suspended the Job's Runner, so it starts no new runs.",
        "Run `troupe resume runner/RUNNER` in the Runner's namespace when it may work again.",
    ),
    Reason.RUNNER_NOT_APPROVED: Advice(
        "The Job's RTE has asked to join, and nobody has approved it yet.",
        "Run `troupe approve RUNNER`, and confirm only if it shows the fingerprint that the RTE printed at its start.",
        "remote-rtes.md#joining",
    ),
    Reason.KEY_MISMATCH: Advice(
        "No replica has the same `ENCRYPTION_SECRET` as the operator, so none can decrypt the Job's inputs.",
        "Give the operator and the RTEs the same value. After changing it, restart the operator and the pools.",
        "operations.md#rotation",
    ),
    Reason.TOO_LARGE: Advice(
        "No replica has the `memory` or the free `disk` that the Job reserves. "
        "The Job fails if that is still so after `RTE_QUEUE_MINUTES`.",
        "Raise the pool's memory limit or give it more disk. "
        "Or create a new Job that reserves less, or that uses a larger pool.",
        "scheduling.md#memory-and-disk",
    ),
    Reason.RUNNER_UNAVAILABLE: Advice(
        "The operator has no working connection to the Runner. If nothing answers at the Runner's `url`, the Job fails "
        "at once, unless its `unavailablePolicy` is `Wait`. Otherwise the Job fails after `RTE_QUEUE_MINUTES`.",
        "Run `troupe doctor`, and check that the RTEs are running and have the Runner's address and token. "
        "If the Job has failed, it has touched no host, so run `troupe rerun NAME`.",
    ),
    Reason.RUNNER_OUTDATED: Advice(
        "All replicas of the Runner are from an earlier release, and accept no new Jobs. "
        "The Job fails if that is still so after `RTE_QUEUE_MINUTES`.",
        "Upgrade the RTEs to the operator's release. If the Job has failed by then, run `troupe rerun NAME`.",
        "operations.md#upgrade",
    ),
}

_RUNNING_JOB = {
    Reason.RUNNING: Advice(
        "A run is in progress. It fetches the source first, and then runs the playbook.",
        "Follow the output with `troupe logs -f NAME`.",
    ),
    Reason.RETRY_BACKOFF: Advice(
        "An attempt has failed, and the Job waits before the next attempt that its `retry` allows.",
        "Wait for the next attempt, or stop the Job with `troupe abort`. `troupe logs NAME` shows what failed.",
        "scheduling.md#retries",
    ),
    Reason.ABORTING: Advice(
        "Someone has aborted it, and its processes have not ended yet.",
        "Wait. This takes seconds, unless the replica is out of reach. Then it lasts until the replica's lease ends.",
        "../concepts/guarantees.md#leases",
    ),
    Reason.STOPPING: Advice(
        "One slice has ended the Job, so no new slice starts. The Job waits for the slices that are still running.",
        "Wait for them, or stop them with `troupe abort`. The message says what ended the Job.",
        "scheduling.md#slices",
    ),
}

_ENDED_JOB = {
    Reason.SUCCEEDED: Advice("The playbook ran to its end, and no host failed.", "There is nothing to do."),
    Reason.ABORTED: Advice(
        "Someone aborted or deleted it. If a task was running, it may have been left half done.",
        "Check any hosts whose result is `interrupted`. To run it again, use `troupe rerun NAME`.",
    ),
    Reason.TASK_FAILED: Advice(
        "A task failed on at least one host.",
        "Read the errors with `troupe logs --failed NAME`. "
        "Fix the cause, and finish the failed hosts with `troupe rerun --failed NAME`. "
        "A rerun uses the same commit, so start a new Job or Launch if you change the playbook.",
        "jobs.md#results",
    ),
    Reason.HOST_UNREACHABLE: Advice(
        "Ansible could not connect or log in to at least one host.",
        "Read the error with `troupe logs --failed NAME`. Check that the RTE can reach the host, and that the "
        "SSH Secret has the right user, key and `known_hosts`. Then run `troupe rerun --failed NAME`.",
        "jobs.md#credentials-and-variables",
    ),
    Reason.INCOMPLETE: Advice(
        "No task failed, but the playbook could not be completed on some hosts. "
        "For example, a retry needed saved variables or a pending handler from an earlier run, and they were gone.",
        "Check the hosts that the message names, and run any handler that it names yourself. "
        "Then run all hosts again with `troupe rerun NAME`.",
        "scheduling.md#retries",
    ),
    Reason.NOT_SLICEABLE: Advice(
        "The playbook would give a different result in slices than in one run, for example because of `run_once`.",
        "Change the play that the message names, or create a new Job without `slices`.",
        "scheduling.md#slices",
    ),
    Reason.SYNTAX_ERROR: Advice(
        "Ansible cannot load the playbook or a file that it includes, or cannot find a module or a role.",
        "Fix what the message names, and start a new Job or Launch. "
        "Add a missing collection or role to the project's `requirements.yml` or to the pool's image.",
        "jobs.md#sources",
    ),
    Reason.PLAYBOOK_ERROR: Advice(
        "Ansible stopped with an error that is not the failure of a task, or `startAtTask` matched no task.",
        "Read the end of `troupe logs NAME`, fix the error, and start a new Job or Launch.",
    ),
    Reason.NO_HOSTS_MATCHED: Advice(
        "No play matched a host, so nothing ran.",
        "Compare the plays' `hosts` and the Job's `limit` with the inventory, which `troupe inventory` lists. "
        "If it is fine that no host matches, set `allowNoHosts: true`.",
    ),
    Reason.HOST_NOT_MATCHED: Advice(
        "A host that was chosen in a parameter of the Launch is in no play.",
        "List the hosts with `troupe inventory TEMPLATE`, and launch again with names from that list.",
        "launches.md#parameters",
    ),
    Reason.INVENTORY_ERROR: Advice(
        "An inventory does not exist or cannot be parsed, or it has a host name that is not valid.",
        "Fix what the message names. For a dynamic inventory, check the plugin's collection and credentials too. "
        "`troupe inventory` tries an inventory without running a task.",
    ),
    Reason.VAULT_ERROR: Advice(
        "None of the Job's vault passwords can decrypt a file or a variable.",
        "Put the right password into the key `password` of a Secret, and list that Secret in "
        "`credentials.vaultSecretRefs`. The message names the Secrets that were tried.",
        "jobs.md#credentials-and-variables",
    ),
    Reason.TIMED_OUT: Advice(
        "The Job was stopped, because its attempts together took longer than its `timeoutSeconds`.",
        "Check the hosts whose result is `interrupted`. `troupe get --profile JOB` lists the slowest tasks. "
        "Finish the hosts with `troupe rerun --failed NAME`, or raise `timeoutSeconds` in a new Job.",
    ),
    Reason.SOURCE_ERROR: Advice(
        "The source could not be fetched, or it lacks a playbook or a folder that the Job names.",
        "Check the URL, the ref and the paths, and that the RTE can reach the git server. "
        "A private repository needs a Secret in `source.git.secretRef`, which for SSH includes `known_hosts`.",
        "jobs.md#sources",
    ),
    Reason.SOURCE_TOO_LARGE: Advice(
        "The source, or the roles and collections that it requires, are larger than the limit in the message.",
        "Raise `RTE_SOURCE_SIZE` on the pool, move large files out of the repository, "
        "or build the collections into the pool's image.",
        "limits.md",
    ),
    Reason.REQUIREMENTS_ERROR: Advice(
        "A `requirements.yml` is not valid, or its roles and collections could not be installed.",
        "Check the names and versions in that file, and that the RTE can reach Galaxy or the git server. "
        "If it cannot, build them into the pool's image.",
        "jobs.md#sources",
    ),
    Reason.INVALID_CREDENTIALS: Advice(
        "A Secret holds an SSH key, a passphrase, a user name or a password that cannot be used.",
        "Correct the value that the message names, and run `troupe rerun NAME`, which reads the Secret again.",
        "jobs.md#credentials-and-variables",
    ),
    Reason.INVALID_INPUT: Advice(
        "A variable, an environment variable or a file of the Job cannot be used.",
        "Correct the value that the message names. Pass binary or very long values with `filesFrom`. "
        f"If a secret parameter was encrypted for an earlier key, run {_RESUME}.",
        "jobs.md#credentials-and-variables",
    ),
    Reason.INVALID_SPEC: Advice(
        "The spec breaks a rule that the API server does not check. Resources of every kind can have this reason.",
        "Correct what the message names. A Job or a Launch cannot be changed, so create a new one.",
        "resources.md",
    ),
    Reason.INPUT_TOO_LARGE: Advice(
        "The Job's Secrets and ConfigMaps, its values to mask or its fact cache exceed a limit.",
        "Move large files into the source, and give the Job only the Secrets that it needs. "
        "Empty a full fact cache with `troupe history clear-facts CACHE`.",
        "limits.md",
    ),
    Reason.TOO_MANY_HOSTS: Advice(
        "The playbook matches more hosts than one Job may have.",
        "Divide the hosts among several Jobs, each with its own `limit`.",
        "limits.md",
    ),
    Reason.DEPENDENCY_FAILED: Advice(
        "A Job in `dependsOn` did not succeed, or the outputs of an earlier Job or step are lost or too large.",
        "Fix the earlier Job and run it again. Then create a new Job that depends on the one that succeeded. "
        "For a Launch, run `troupe rerun` without `--resume`.",
        "scheduling.md#dependencies",
    ),
    Reason.DEPENDENCY_CYCLE: Advice(
        "The Jobs in the message wait for each other through `dependsOn`, so none of them could ever start.",
        "Remove one of the dependencies, and create the Jobs again.",
    ),
    Reason.PREVIEW_OUTDATED: Advice(
        "An input of the step has changed since its approval was requested, so the approval does not cover it.",
        f"Check the change that the message names, and ask for a new approval with {_RESUME}.",
        "launches.md#what-an-approval-covers",
    ),
    Reason.NOT_A_STEP: Advice(
        "The Job names a Launch as its owner, but that Launch did not start it. It is probably a copy of a step's Job.",
        "Delete this Job. To repeat the steps, run `troupe rerun launch/NAME`.",
    ),
    Reason.RUNNER_BUSY: Advice(
        "The Job waited for a free slot for longer than `RTE_QUEUE_MINUTES`. It has touched no host.",
        "Give the pool more `replicas` or a higher `maxJobs`, or raise the operator's `RTE_QUEUE_MINUTES`. "
        "Then run `troupe rerun NAME`.",
        "chart.md#scaling",
    ),
    Reason.OPERATOR_ERROR: Advice(
        "The operator ran into an unexpected error, which is probably a bug in Troupe.",
        "Search the operator's log for the name of this Job or Launch, and report the error with its manifest.",
    ),
    Reason.RTE_ERROR: Advice(
        "The RTE ran into an unexpected error. If the phase is `Abandoned`, the playbook may have changed hosts.",
        "Read the message and the RTE's log, and check the RTE's free disk space. "
        "Check any hosts whose result is `interrupted`, and then run `troupe rerun NAME`.",
    ),
}

_ABANDONED_JOB = {
    Reason.DRAINED: Advice(
        "The replica was shut down, and the run did not end within the time that a shutdown allows.",
        f"{_CHECK_HOSTS} To give runs more time, raise the pool's `drainSeconds`, or `RTE_DRAIN_SECONDS` on a VM.",
    ),
    Reason.REPLICA_RESTARTED: Advice(
        "The replica restarted during the run, for example after a crash or for lack of memory.",
        f"{_CHECK_HOSTS} `kubectl describe pod` says why the replica's container ended.",
    ),
    Reason.REPLICA_LOST: Advice(
        "The replica stopped sending heartbeats, because its pod, its node or its network failed.",
        f"{_CHECK_HOSTS} If the playbook is safe to repeat, `retry` lets future Jobs do that by themselves.",
        "../concepts/guarantees.md#leases",
    ),
    Reason.LEASE_EXPIRED: Advice(
        "The replica could not reach the database or the operator for `RTE_LEASE_SECONDS`, so it stopped the run.",
        f"Run `troupe doctor` to see whether the connection is back. {_CHECK_HOSTS}",
        "../concepts/guarantees.md#leases",
    ),
    Reason.PROCESS_KILLED: Advice(
        "A signal killed Ansible. The usual cause is that the replica ran out of memory.",
        f"Raise the pool's memory limit, lower its `maxJobs`, or set `memory` on large Jobs. {_CHECK_HOSTS}",
        "scheduling.md#memory-and-disk",
    ),
    Reason.LEDGER_LOST: Advice(
        "The database has lost the record of what ran, usually because it was restored from an older backup.",
        "Check the hosts, because more may have run than is shown. Then run `troupe rerun NAME`. "
        "For a Launch, add `--resume` to keep the steps that succeeded.",
        "operations.md#restore",
    ),
}

_LAUNCH = {
    Reason.TEMPLATE_MISSING: Advice(
        "The Template, or the Template of one of its steps, does not exist in this namespace.",
        "Create the Template that the message names, or correct the name.",
    ),
    Reason.POLICY_MISSING: Advice(
        "The admission policy that checks who may launch and approve is missing, or was missing at the time.",
        "Run `troupe doctor`, which says how a cluster admin installs the policy. "
        "This Launch then fails, because nobody has checked it. Start another with `troupe rerun launch/NAME`.",
        "chart.md#admission-policies",
    ),
    Reason.INVALID_PARAMETERS: Advice(
        "A parameter is missing, unknown, or has a value that the Template does not allow. "
        "The value may also be the output of an earlier step.",
        "`troupe templates TEMPLATE` shows what is allowed. Launch again with correct values, or correct the CronJob.",
        "launches.md#parameters",
    ),
    Reason.NOT_RESUMABLE: Advice(
        "The earlier Launch cannot be resumed, for example because it was deleted or has been resumed already.",
        "If the message names a newer Launch, resume that one. Otherwise start over with `troupe launch TEMPLATE`.",
        "launches.md#resuming",
    ),
    Reason.WAITING_FOR_STEP: Advice(
        "The step waits for the steps in its `after`, or for another step to look up the commit that both will run.",
        "Wait for the other steps.",
        "launches.md#workflows",
    ),
    Reason.STARTING: Advice(
        "The step's Job is being created.", "This normally passes within seconds. If it does not, run `troupe doctor`."
    ),
    Reason.RECORDING_INPUTS: Advice(
        "Before it asks for approval, Troupe records the commit, the files and the hosts that the approval will cover.",
        "Wait. If it takes long, `troupe get` lists a Job with `inputs` in its name, and says what that Job waits for.",
        "launches.md#what-an-approval-covers",
    ),
    Reason.PREVIEWING: Advice(
        "The step is running in check mode, so that approvers can see what it would change.",
        "Wait, or follow the preview with `troupe logs -f launch/NAME`. The message says if it lacks something.",
        "launches.md#approval",
    ),
    Reason.PREVIEW_FAILED: Advice(
        "The step's preview failed, or its inputs could not be recorded, so no approval was requested.",
        f"Read the message and `troupe logs launch/NAME`. Fix the cause, and run {_RESUME}.",
        "launches.md#approval",
    ),
    Reason.WAITING_FOR_APPROVAL: Advice(
        "The step needs an approval. Nobody can approve their own Launch.",
        "Ask an approver to run `troupe approve launch/NAME` or `troupe reject launch/NAME`, or to use the console.",
        "launches.md#approval",
    ),
    Reason.APPROVED: Advice("The step has all the approvals that it needs.", "There is nothing to do."),
    Reason.REJECTED: Advice(
        "An approver rejected the step, so it did not run.",
        f"Read the approver's comment. Launch again with other values, or ask again with {_RESUME}.",
    ),
    Reason.APPROVAL_TIMED_OUT: Advice(
        "The step did not get its approvals within the approval's `timeoutSeconds`, so it did not run.",
        f"Ask again with {_RESUME}. A Notifier can send approvers a message when a step waits for them.",
        "notifications.md",
    ),
    Reason.SKIPPED: Advice(
        "The step was skipped, because another step was not approved.",
        f"To ask for that approval again, and then run this step, use {_RESUME}.",
    ),
    Reason.CONDITION_NOT_MET: Advice(
        "The step was skipped, because the steps before it did not end as its `after` requires.",
        "This is normal for a rollback that was not needed. Otherwise, look at the earlier step in the message.",
        "launches.md#workflows",
    ),
}

_TEMPLATE = {
    Reason.INVALID_TEMPLATE: Advice(
        "The Template has a mistake, such as an unknown step, a cycle, or a default that is not among the choices.",
        "Correct what the message names, and apply the Template again. Then start a new Launch.",
        "launches.md",
    ),
    Reason.CHOICES_UNKNOWN: Advice(
        "The values that a parameter's `choicesFrom` should supply could not be found, or there are too many.",
        "Fix the ConfigMap, the CronJob or the inventory that the message names. "
        "If the CronJob has not succeeded yet, run `troupe trigger CRONJOB`.",
        "launches.md#parameters",
    ),
    Reason.WEBHOOKS_OFF: Advice(
        "The Template has a webhook, but the operator does not listen for webhooks.",
        "Set the chart's value `webhooks.enabled` to true, which gives the operator a `WEBHOOK_PORT`.",
        "webhooks.md",
    ),
}

_CRON_JOB = {
    Reason.SCHEDULED: Advice(
        "The CronJob waits for its next scheduled time.", "To run it now, use `troupe trigger CRONJOB`."
    ),
    Reason.TICK_MISSED: Advice(
        "A scheduled time was skipped, because the run could not start within `startingDeadlineSeconds`. "
        "For example, the operator was down, or the previous run had not ended.",
        "To make up for the run, use `troupe trigger CRONJOB`. If it happens often, raise `startingDeadlineSeconds`.",
        "scheduling.md#schedules",
    ),
    Reason.INVALID_SCHEDULE: Advice(
        "The `schedule` is not a valid cron expression, so the CronJob starts nothing.",
        "Write five fields for the minute, hour, day, month and weekday, such as `30 2 * * *`.",
        "scheduling.md#schedules",
    ),
    Reason.INVALID_TIME_ZONE: Advice(
        "The `timeZone` is not known, so the CronJob starts nothing.",
        "Use a name from the tz database, such as `Europe/Berlin`.",
    ),
    Reason.JOB_REFUSED: Advice(
        "The API server refused to create the Job of a CronJob or of a step, or another Job already has its name.",
        "The message quotes the refusal. Correct the Job's spec in the CronJob or Template, "
        "or change the quota or admission policy that refused it.",
    ),
}

_RUNNER = {
    Reason.READY: Advice(
        "The Runner has replicas that accept runs. A Template, a Notifier or a History is `Ready` when it can be used.",
        "There is nothing to do.",
    ),
    Reason.NOT_APPROVED: Advice(
        "An RTE has asked to join as this Runner, and nobody has approved it yet.",
        "Run `troupe approve RUNNER`, and confirm only if it shows the fingerprint that the RTE printed at its start.",
        "remote-rtes.md#joining",
    ),
    Reason.DISCONNECTED: Advice(
        "The operator and the RTE have no connection.",
        "Read the message and the RTE's log. Check that the RTE is running, that no firewall is in the way, "
        "and that the address, the token and the certificate are right.",
        "remote-rtes.md",
    ),
    Reason.NO_REPLICAS: Advice(
        "No replica accepts runs. That is normal for a pool that has scaled down to zero.",
        "Otherwise, run `kubectl describe pods -l troupe.run/runner=RUNNER` in the pool's namespace, "
        "and read the log of those pods.",
    ),
    Reason.DUPLICATE: Advice(
        "Another Runner has the same URL and token.",
        "Delete one of the two Runners. To share a pool between namespaces, use `allowedNamespaces`.",
    ),
    Reason.TOKEN_MISSING: Advice(
        "The Runner names no Secret with a token, or the token of a Runner or a webhook is missing or too short.",
        "Put a token of at least 16 characters into the key that the message names. "
        "A Runner's `tokenSecretRef` must name that Secret, and its RTEs need the same value as `RTE_TOKEN`.",
    ),
}

_NOTIFIER = {
    Reason.INVALID_DESTINATION: Advice(
        "The Notifier's Secret has no usable URL, or one of its URLs is not valid.",
        "Correct the Secret as the message says, and check it with `troupe notify test NOTIFIER`.",
        "notifications.md#where",
    ),
    Reason.DELIVERY_FAILING: Advice(
        "A destination is down or busy. Troupe keeps trying each notification for a day.",
        "Check that the operator can reach the destination. "
        "When `troupe notify test NOTIFIER` succeeds, the waiting notifications are sent at once.",
        "notifications.md#delivery",
    ),
    Reason.DELIVERY_REFUSED: Advice(
        "A destination has refused a notification, for example because of a revoked token or an unknown recipient.",
        "Correct the URL in the Notifier's Secret, and check it with `troupe notify test NOTIFIER`.",
        "notifications.md#delivery",
    ),
}

# The keys are the headings of the manual's page. A reason that several kinds share is listed only once.
ADVICE_BY_SECTION = {
    "A Job that is pending": _PENDING_JOB,
    "A Job that is queued": _QUEUED_JOB,
    "A Job that is running": _RUNNING_JOB,
    "A Job that has ended": _ENDED_JOB,
    "A Job that was abandoned": _ABANDONED_JOB,
    "Launches and their steps": _LAUNCH,
    "Templates": _TEMPLATE,
    "CronJobs": _CRON_JOB,
    "Runners": _RUNNER,
    "Notifiers": _NOTIFIER,
}
ADVICE: dict[str, Advice] = {reason: one for section in ADVICE_BY_SECTION.values() for reason, one in section.items()}
