# What each status.reason means, and what the user can do about it.
#
# `troupe get` prints these texts, and docs/reference/reasons.md is generated from them. The top-level keys are that
# page's headings, and a reason that several kinds share is listed only once. In a command, NAME stands for the Job or
# the Launch that has the reason, and `troupe get` fills it in. Other words in capitals are left for the user.
# `launch_action` replaces `action` for a Launch and its Jobs, where the commands for a plain Job would be refused.
# `details` is the place in the manual that says more, relative to docs/reference/.

A Job that is pending:
  RunnerMissing:
    meaning: >-
      The Runner that is needed does not exist or was deleted, or the namespace has no default Runner.
    action: >-
      List the Runners with `troupe runners`, and add `-A` for those of other namespaces. Add the missing pool to the
      chart's `runners`, or create a new Job whose `runnerRef` names a Runner that exists.
    details: chart.md#pools
  RunnerNotAllowed:
    meaning: >-
      The Runner belongs to another namespace, and does not accept Jobs from this one.
    action: >-
      Give this namespace a pool of its own. If the two namespaces trust each other, you can instead add this one to the
      Runner's `allowedNamespaces`.
    details: chart.md#a-pool-for-each-team
  RunnerNotReady:
    meaning: >-
      The Runner has no token yet, or its `sourcesFrom` names a Runner that has a `sourcesFrom` of its own.
    action: >-
      Run `kubectl describe trunner RUNNER` to see what is wrong with the token's Secret. Let `sourcesFrom` name a
      Runner that reaches git directly.
  SecretMissing:
    meaning: >-
      A Secret that is needed does not exist in this namespace.
    action: >-
      Create and label the Secret with the commands in the message. Troupe notices it within ten seconds.
    details: jobs.md#credentials-and-variables
  SecretNotLabelled:
    meaning: >-
      The Secret exists, but Troupe only uses a Secret whose label `troupe.run/use` allows that use.
    action: >-
      Label the Secret with the command in the message. With the value `job`, everyone who may create Jobs in this
      namespace can read the Secret.
    details: jobs.md#credentials-and-variables
  SecretIncomplete:
    meaning: >-
      A Secret lacks a required key, or still has a `TROUPE_FILL_IN` placeholder from `troupe import awx`.
    action: >-
      Give the key that the message names its real value, and apply the Secret again.
    details: jobs.md#credentials-and-variables
  ConfigMapMissing:
    meaning: >-
      A ConfigMap that is needed does not exist in this namespace.
    action: >-
      Create it with the command in the message. If `troupe run --project` was stopped before it had sent the project,
      delete the Job and run that command again.
  ProjectMissing:
    meaning: >-
      The Project that `projectRef` names does not exist in this namespace.
    action: >-
      List the Projects with `kubectl get tproj`. Create the missing one, and whatever waits for it goes on at once.
    details: inventories.md#projects
  InventoryMissing:
    meaning: >-
      An Inventory that `inventory.refs` or a parameter names does not exist in this namespace.
    action: >-
      List the Inventories with `kubectl get tinv`. Create the missing one, and whatever waits for it goes on at once.
    details: inventories.md#inventories
  Forbidden:
    meaning: >-
      The API server refused a request that the operator made, such as reading a Secret.
    action: >-
      The message quotes the refusal. Restore the operator's Role with `helm upgrade`, or change the quota or admission
      policy that refused the request.
  WaitingForJob:
    meaning: >-
      Another Job must end first. A Job waits for those in its `dependsOn`, a CronJob for its previous run, and a
      Template for the Job that lists the choices of a parameter.
    action: >-
      Run `troupe get JOB` for the Job that the message names. If that Job does not exist, create it.
    details: scheduling.md#dependencies
  WaitingForLaunch:
    meaning: >-
      The Job belongs to a Launch that has not started this step yet.
    action: >-
      This normally passes within seconds. If it does not, see `troupe get launch/NAME`.
  WaitingForStartTime:
    meaning: >-
      Its `startAt` has not come yet.
    action: >-
      Wait, or call it off with `troupe abort NAME`. The time cannot be changed.
    details: windows.md#starting-at-a-set-time
  OutsideWindow:
    meaning: >-
      A MaintenanceWindow holds it, so no run starts. Runs that have already started may finish. The message names one
      window. Its time is the first that all windows allow, which can be later than the end of that one.
    action: >-
      Wait, or call it off with `troupe abort NAME`. `kubectl get tmw` lists the windows. In an emergency, someone who
      may override them can start a new Job or Launch with `overrideWindows`.
    details: windows.md
  Suspended:
    meaning: >-
      Its `spec.suspend` is true, so no new run starts. Runs that have already started may finish.
    action: >-
      Run `troupe resume` with the Job's name, with `cronjob/CRONJOB` or with `runner/RUNNER`.
  Restored:
    meaning: >-
      This is a copy of a Job or Launch that may have run already, as after a restore of the cluster.
    action: >-
      Delete it, unless you want it to run. In that case, remove its annotation with the command in the message.
    details: operations.md#restore
  LedgerFull:
    meaning: >-
      The database has reached 90% of `LEDGER_SIZE`, or its disk is full.
    action: >-
      Delete finished Jobs, or give PostgreSQL a larger volume and raise `LEDGER_SIZE`. Do not restart the RTEs, because
      they hold the output that is not stored yet.
    details: history.md#space
  LedgerUnavailable:
    meaning: >-
      The operator cannot reach the database, or cannot write to it.
    action: >-
      Run `troupe doctor`, read the operator's log, and fix PostgreSQL. Do not restart the RTEs, because they hold the
      output that is not stored yet.

A Job that is queued:
  WaitingForSlot:
    meaning: >-
      No replica of the Runner has room for another run, or no replica is up yet.
    action: >-
      `troupe runners` shows how busy the Runner is. Wait, raise the Job's `priority`, or give the pool more `replicas`
      or a higher `maxJobs`. A Job that has not started after `RTE_QUEUE_MINUTES` fails.
    details: scheduling.md#order
  WaitingForLock:
    meaning: >-
      Another Job holds one of the `locks` or is ahead in the queue for it, or other Launches have reached the
      Template's `maxConcurrent` or `exclusive` limit.
    action: >-
      The message names the other Job or Launch. Wait for it to end, or stop it with `troupe abort`.
    details: scheduling.md#locks
  RunnerSuspended:
    meaning: >-
      Someone has suspended the Job's Runner, so it starts no new runs.
    action: >-
      Run `troupe resume runner/RUNNER` in the Runner's namespace when it may work again.
  RunnerNotApproved:
    meaning: >-
      The Job's RTE has asked to join, and nobody has approved it yet.
    action: >-
      Run `troupe approve RUNNER`, and confirm only if it shows the fingerprint that the RTE printed at its start.
    details: remote-rtes.md#joining
  KeyMismatch:
    meaning: >-
      No replica has the same `ENCRYPTION_SECRET` as the operator, so none can decrypt the Job's inputs.
    action: >-
      Give the operator and the RTEs the same value. After changing it, restart the operator and the pools.
    details: operations.md#rotation
  TooLarge:
    meaning: >-
      No replica has the `memory` or the free `disk` that the Job reserves. The Job fails if that is still so after
      `RTE_QUEUE_MINUTES`.
    action: >-
      Raise the pool's memory limit or give it more disk. Or create a new Job that reserves less, or that uses a larger
      pool.
    details: scheduling.md#memory-and-disk
  RunnerUnavailable:
    meaning: >-
      The operator has no working connection to the Runner. If nothing answers at the Runner's `url`, the Job fails at
      once, unless its `unavailablePolicy` is `Wait`. Otherwise the Job fails after `RTE_QUEUE_MINUTES`.
    action: >-
      Run `troupe doctor`, and check that the RTEs are running and have the Runner's address and token. If the Job has
      failed, it has touched no host, so run `troupe rerun NAME`.
  EngineUnavailable:
    meaning: >-
      No replica of the Runner can run Ansible. Its execution environment has no Ansible, too old a Python or an
      unsupported ansible-core, or the container `engine` has stopped. The Runner has this reason too. The Job fails if
      that is still so after `RTE_QUEUE_MINUTES`.
    action: >-
      The message says what was found and what is needed. Give the pool another `executionEnvironment.image`, or name
      the right interpreter in `executionEnvironment.python`. If the Job has failed by then, run `troupe rerun NAME`.
    details: chart.md#execution-environments
  RunnerOutdated:
    meaning: >-
      All replicas of the Runner are from an earlier release, and accept no new Jobs. The Job fails if that is still so
      after `RTE_QUEUE_MINUTES`.
    action: >-
      Upgrade the RTEs to the operator's release. If the Job has failed by then, run `troupe rerun NAME`.
    details: operations.md#upgrade

A Job that is running:
  Running:
    meaning: >-
      A run is in progress. It fetches the source first, and then runs the playbook.
    action: >-
      Follow the output with `troupe logs -f NAME`.
  RetryBackoff:
    meaning: >-
      An attempt has failed, and the Job waits before the next attempt that its `retry` allows.
    action: >-
      Wait for the next attempt, or stop the Job with `troupe abort`. `troupe logs NAME` shows what failed.
    details: scheduling.md#retries
  RolloutPaused:
    meaning: >-
      The canary waves have succeeded, and `slices.pauseAfterFirst` holds back the other hosts.
    action: >-
      Check the canary hosts. Then continue with `troupe resume NAME`, or stop with `troupe abort NAME`.
    launch_action: >-
      Check the canary hosts. Then an approver continues with `troupe approve launch/NAME`, or stops the rollout with
      `troupe reject launch/NAME`.
    details: scheduling.md#rollouts
  WaitingForNextWave:
    meaning: >-
      A canary wave has succeeded, and the next wave starts after `slices.intervalSeconds`.
    action: >-
      Wait for the next wave, or hold it back with `troupe suspend NAME`.
    launch_action: >-
      Wait for the next wave, or hold it back with `troupe suspend JOB` for the step's Job.
    details: scheduling.md#rollouts
  Aborting:
    meaning: >-
      Someone has aborted it, and its processes have not ended yet.
    action: >-
      Wait. This takes seconds, unless the replica is out of reach. Then it lasts until the replica's lease ends.
    details: ../concepts/guarantees.md#leases
  Stopping:
    meaning: >-
      One slice has ended the Job, so no new slice starts. The Job waits for the slices that are still running.
    action: >-
      Wait for them, or stop them with `troupe abort`. The message says what ended the Job.
    details: scheduling.md#slices

A Job that has ended:
  Succeeded:
    meaning: >-
      The playbook ran to its end, and no host failed.
    action: >-
      There is nothing to do.
  Aborted:
    meaning: >-
      Someone aborted or deleted it. If a task was running, it may have been left half done.
    action: >-
      Check any hosts whose result is `interrupted`. To run it again, use `troupe rerun NAME`.
  TaskFailed:
    meaning: >-
      A task failed on at least one host.
    action: >-
      Read the errors with `troupe logs --failed NAME`. Fix the cause, and finish the failed hosts with `troupe rerun
      --failed NAME`. A rerun uses the same commit, so start a new Job or Launch if you change the playbook.
    details: jobs.md#results
  HostUnreachable:
    meaning: >-
      Ansible could not connect or log in to at least one host.
    action: >-
      Read the error with `troupe logs --failed NAME`. Check that the RTE can reach the host, and that the SSH Secret
      has the right user, key and `known_hosts`. "Connection closed by UNKNOWN" means that a jump host did not let ssh
      through. Then run `troupe rerun --failed NAME`, or create a new Job if its variables or inventory must change.
    details: jobs.md#credentials-and-variables
  Incomplete:
    meaning: >-
      No task failed, but the playbook could not be completed on some hosts. For example, a retry needed saved variables
      or a pending handler from an earlier run, and they were gone.
    action: >-
      Check the hosts that the message names, and run any handler that it names yourself. Then run all hosts again with
      `troupe rerun NAME`.
    details: scheduling.md#retries
  NotSliceable:
    meaning: >-
      The playbook would give a different result in slices than in one run, for example because of `run_once`.
    action: >-
      Change the play that the message names, or create a new Job without `slices`.
    details: scheduling.md#slices
  SyntaxError:
    meaning: >-
      Ansible cannot load the playbook or a file that it includes, or cannot find a module or a role.
    action: >-
      Fix what the message names, and start a new Job or Launch. Add a missing collection or role to the project's
      `requirements.yml` or to the pool's image.
    details: jobs.md#sources
  PlaybookError:
    meaning: >-
      Ansible stopped with an error that is not the failure of a task, or `startAtTask` matched no task.
    action: >-
      Read the end of `troupe logs NAME`, fix the error, and start a new Job or Launch.
  NoHostsMatched:
    meaning: >-
      No play matched a host, so nothing ran.
    action: >-
      Compare the plays' `hosts` and the Job's `limit` with the inventory, which `troupe inventory` lists. If it is fine
      that no host matches, set `allowNoHosts: true`.
  HostNotMatched:
    meaning: >-
      A host that was chosen in a parameter of the Launch is in no play.
    action: >-
      List the hosts with `troupe inventory TEMPLATE`, and launch again with names from that list.
    details: launches.md#parameters
  InventoryError:
    meaning: >-
      An inventory does not exist or cannot be parsed, or it has a host name that is not valid.
    action: >-
      Fix what the message names. For a dynamic inventory, check the plugin's collection and credentials too. `troupe
      inventory` tries an inventory without running a task.
  VaultError:
    meaning: >-
      None of the Job's vault passwords can decrypt a file or a variable.
    action: >-
      Put the right password into the key `password` of a Secret, and list that Secret in `credentials.vaultSecretRefs`.
      The message names the Secrets that were tried.
    details: jobs.md#credentials-and-variables
  TimedOut:
    meaning: >-
      The Job was stopped, because its attempts together took longer than its `timeoutSeconds`.
    action: >-
      Check the hosts whose result is `interrupted`. `troupe get --profile JOB` lists the slowest tasks. Finish the
      hosts with `troupe rerun --failed NAME`, or raise `timeoutSeconds` in a new Job.
  StartTimeMissed:
    meaning: >-
      It had not started `startingDeadlineSeconds` after its `startAt`. For example, no operator was running, a
      maintenance window held it, or no slot was free. It has touched no host.
    action: >-
      Create a new Job or Launch with another `startAt`, or run it now with `troupe rerun NAME`.
    details: windows.md#starting-at-a-set-time
  SourceError:
    meaning: >-
      The source could not be fetched, or it lacks a playbook or a folder that the Job names.
    action: >-
      Check the URL, the ref and the paths, and that the RTE can reach the git server. A private repository needs a
      Secret in `source.git.secretRef`, which includes `known_hosts` for SSH, and `ca.crt` for a private certificate
      authority.
    details: jobs.md#sources
  SourceTooLarge:
    meaning: >-
      The source, or the roles and collections that it requires, are larger than the limit in the message.
    action: >-
      Raise `RTE_SOURCE_SIZE` on the pool, move large files out of the repository, or build the collections into the
      pool's image.
    details: limits.md
  RequirementsError:
    meaning: >-
      A `requirements.yml` is not valid, or its roles and collections could not be installed.
    action: >-
      Check the names and versions in that file, and that the RTE can reach Galaxy or the git server. If it cannot,
      build them into the pool's image.
    details: jobs.md#sources
  InvalidCredentials:
    meaning: >-
      A Secret holds an SSH key, a passphrase, a user name or a password that cannot be used.
    action: >-
      Correct the value that the message names, and run `troupe rerun NAME`, which reads the Secret again.
    details: jobs.md#credentials-and-variables
  InvalidInput:
    meaning: >-
      A variable, an environment variable or a file of the Job cannot be used.
    action: >-
      Correct the value that the message names. Pass binary or very long values with `filesFrom`. If a secret parameter
      was encrypted for an earlier key, run `troupe rerun --resume launch/NAME`.
    details: jobs.md#credentials-and-variables
  InvalidSpec:
    meaning: >-
      The spec breaks a rule that the API server does not check. Resources of every kind can have this reason.
    action: >-
      Correct what the message names. A Job or a Launch cannot be changed, so create a new one.
    details: resources.md
  InputTooLarge:
    meaning: >-
      The Job's Secrets and ConfigMaps, its values to mask or its fact cache exceed a limit.
    action: >-
      Move large files into the source, and give the Job only the Secrets that it needs. Empty a full fact cache with
      `troupe history clear-facts CACHE`.
    details: limits.md
  TooManyHosts:
    meaning: >-
      The playbook matches more hosts than one Job may have.
    action: >-
      Divide the hosts among several Jobs, each with its own `limit`.
    details: limits.md
  DependencyFailed:
    meaning: >-
      A Job in `dependsOn` did not succeed, or the outputs of an earlier Job or step are lost or too large.
    action: >-
      Fix the earlier Job and run it again. Then create a new Job that depends on the one that succeeded. For a Launch,
      run `troupe rerun` without `--resume`.
    details: scheduling.md#dependencies
  DependencyCycle:
    meaning: >-
      The Jobs in the message wait for each other through `dependsOn`, so none of them could ever start.
    action: >-
      Remove one of the dependencies, and create the Jobs again.
  PreviewOutdated:
    meaning: >-
      An input of the step has changed since its approval was requested, so the approval does not cover it.
    action: >-
      Check the change that the message names, and ask for a new approval with `troupe rerun --resume launch/NAME`.
    details: launches.md#what-an-approval-covers
  NotAStep:
    meaning: >-
      The Job names a Launch as its owner, but that Launch did not start it. It is probably a copy of a step's Job.
    action: >-
      Delete this Job. To repeat the steps, run `troupe rerun launch/NAME`.
  RunnerBusy:
    meaning: >-
      The Job waited for a free slot for longer than `RTE_QUEUE_MINUTES`. It has touched no host.
    action: >-
      Give the pool more `replicas` or a higher `maxJobs`, or raise the operator's `RTE_QUEUE_MINUTES`. Then run `troupe
      rerun NAME`.
    details: chart.md#scaling
  OperatorError:
    meaning: >-
      The operator ran into an unexpected error, which is probably a bug in Troupe.
    action: >-
      Search the operator's log for the name of this Job or Launch, and report the error with its manifest.
  RteError:
    meaning: >-
      The RTE ran into an unexpected error. If the phase is `Abandoned`, the playbook may have changed hosts.
    action: >-
      Read the message and the RTE's log, and check the RTE's free disk space. Check any hosts whose result is
      `interrupted`, and then run `troupe rerun NAME`.

A Job that was abandoned:
  Drained:
    meaning: >-
      The replica was shut down, and the run did not end within the time that a shutdown allows.
    action: >-
      Check the hosts whose result is `interrupted`, and then run `troupe rerun --failed NAME`. To give runs more time,
      raise the pool's `drainSeconds`, or `RTE_DRAIN_SECONDS` on a VM.
  ReplicaRestarted:
    meaning: >-
      The replica restarted during the run, for example after a crash or for lack of memory.
    action: >-
      Check the hosts whose result is `interrupted`, and then run `troupe rerun --failed NAME`. `kubectl describe pod`
      says why the replica's container ended.
  ReplicaLost:
    meaning: >-
      The replica stopped sending heartbeats, because its pod, its node or its network failed.
    action: >-
      Check the hosts whose result is `interrupted`, and then run `troupe rerun --failed NAME`. If the playbook is safe
      to repeat, `retry` lets future Jobs do that by themselves.
    details: ../concepts/guarantees.md#leases
  LeaseExpired:
    meaning: >-
      The replica could not reach the database or the operator for `RTE_LEASE_SECONDS`, so it stopped the run.
    action: >-
      Run `troupe doctor` to see whether the connection is back. Check the hosts whose result is `interrupted`, and then
      run `troupe rerun --failed NAME`.
    details: ../concepts/guarantees.md#leases
  ProcessKilled:
    meaning: >-
      A signal killed Ansible. The usual cause is that the replica ran out of memory.
    action: >-
      Raise the pool's memory limit, lower its `maxJobs`, or set `memory` on large Jobs. Check the hosts whose result is
      `interrupted`, and then run `troupe rerun --failed NAME`.
    details: scheduling.md#memory-and-disk
  LedgerLost:
    meaning: >-
      The database has lost the record of what ran, usually because it was restored from an older backup.
    action: >-
      Check the hosts, because more may have run than is shown. Then run `troupe rerun NAME`. For a Launch, add
      `--resume` to keep the steps that succeeded.
    details: operations.md#restore

Launches and their steps:
  TemplateMissing:
    meaning: >-
      The Template, or the Template of one of its steps, does not exist in this namespace.
    action: >-
      Create the Template that the message names, or correct the name.
  PolicyMissing:
    meaning: >-
      The admission policy that checks who may launch, approve or override windows is missing, or was missing at the
      time.
    action: >-
      The message says how a cluster admin installs the policy. What was created without it fails, because nobody has
      checked it. Start another with `troupe rerun NAME`.
    details: chart.md#admission-policies
  InvalidParameters:
    meaning: >-
      A parameter is missing, unknown, or has a value that the Template does not allow. The value may also be the output
      of an earlier step.
    action: >-
      `troupe templates TEMPLATE` shows what is allowed. Launch again with correct values, or correct the CronJob.
    details: launches.md#parameters
  NotResumable:
    meaning: >-
      The earlier Launch cannot be resumed, for example because it was deleted or has been resumed already.
    action: >-
      If the message names a newer Launch, resume that one. Otherwise start over with `troupe launch TEMPLATE`.
    details: launches.md#resuming
  WaitingForStep:
    meaning: >-
      The step waits for the steps in its `after`, or for another step to look up the commit that both will run.
    action: >-
      Wait for the other steps.
    details: launches.md#workflows
  Starting:
    meaning: >-
      The step's Job is being created.
    action: >-
      This normally passes within seconds. If it does not, run `troupe doctor`.
  RecordingInputs:
    meaning: >-
      Before it asks for approval, Troupe records the commit, the files and the hosts that the approval will cover.
    action: >-
      Wait. If it takes long, `troupe get` lists a Job with `inputs` in its name, and says what that Job waits for.
    details: launches.md#what-an-approval-covers
  Previewing:
    meaning: >-
      The step is running in check mode, so that approvers can see what it would change.
    action: >-
      Wait, or follow the preview with `troupe logs -f launch/NAME`. The message says if it lacks something.
    details: launches.md#approval
  PreviewFailed:
    meaning: >-
      The step's preview failed, or its inputs could not be recorded, so no approval was requested.
    action: >-
      Read the message and `troupe logs launch/NAME`. Fix the cause, and run `troupe rerun --resume launch/NAME`.
    details: launches.md#approval
  WaitingForApproval:
    meaning: >-
      The step needs an approval. Nobody can approve their own Launch.
    action: >-
      Ask an approver to run `troupe approve launch/NAME` or `troupe reject launch/NAME`, or to use the console.
    details: launches.md#approval
  Approved:
    meaning: >-
      The step has all the approvals that it needs.
    action: >-
      There is nothing to do.
  Rejected:
    meaning: >-
      An approver rejected the step, so it did not run.
    action: >-
      Read the approver's comment. Launch again with other values, or ask again with `troupe rerun --resume
      launch/NAME`.
  ApprovalTimedOut:
    meaning: >-
      The step did not get its approvals within the approval's `timeoutSeconds`, so it did not run.
    action: >-
      Ask again with `troupe rerun --resume launch/NAME`. A Notifier can send approvers a message when a step waits for
      them.
    details: notifications.md
  Skipped:
    meaning: >-
      The step was skipped, because another step was not approved.
    action: >-
      To ask for that approval again, and then run this step, use `troupe rerun --resume launch/NAME`.
  ConditionNotMet:
    meaning: >-
      The step was skipped, because the steps before it did not end as its `after` requires.
    action: >-
      This is normal for a rollback that was not needed. Otherwise, look at the earlier step in the message.
    details: launches.md#workflows

Templates:
  InvalidTemplate:
    meaning: >-
      The Template has a mistake, such as an unknown step, a cycle, or a default that is not among the choices.
    action: >-
      Correct what the message names, and apply the Template again. Then start a new Launch.
    details: launches.md
  ChoicesUnknown:
    meaning: >-
      The values that a parameter's `choicesFrom` should supply could not be found, or there are too many.
    action: >-
      Fix the ConfigMap, the CronJob or the inventory that the message names. If the CronJob has not succeeded yet, run
      `troupe trigger CRONJOB`.
    details: launches.md#parameters
  WebhooksOff:
    meaning: >-
      The Template has a webhook, but the operator does not listen for webhooks.
    action: >-
      Set the chart's value `webhooks.enabled` to true, which gives the operator a `WEBHOOK_PORT`.
    details: webhooks.md

Projects and Inventories:
  Refreshing:
    meaning: >-
      A Job is reading a Project or Inventory that is new or has changed. Other Jobs can use it meanwhile. A Launch has
      this reason while the hosts are listed again, because it has chosen one that the last list lacks.
    action: >-
      Wait. If this lasts, `troupe get JOB` says what the Job that the message names is waiting for.
    details: inventories.md#refreshing
  CredentialsUnmatched:
    meaning: >-
      The `hosts` pattern of an entry in the Inventory's `credentials` matches no host, so its Secrets are never used.
    action: >-
      Compare the pattern that the message names with the Inventory's groups, and correct or remove the entry.
    details: inventories.md#credentials-for-each-group

CronJobs and MaintenanceWindows:
  Scheduled:
    meaning: >-
      The CronJob waits for its next scheduled time.
    action: >-
      To run it now, use `troupe trigger CRONJOB`.
  Open:
    meaning: >-
      The MaintenanceWindow is open. An `Allow` window now lets its Jobs start, and a `Deny` window holds them.
    action: >-
      There is nothing to do. `kubectl get tmw` shows when it closes.
    details: windows.md
  Closed:
    meaning: >-
      The MaintenanceWindow is closed. An `Allow` window now holds its Jobs, unless another one is open for them.
    action: >-
      There is nothing to do. `kubectl get tmw` shows when it opens.
    details: windows.md
  ScheduleEnded:
    meaning: >-
      The `rrule` has no further time, or a window's `end` has passed. The CronJob starts nothing more, and the
      MaintenanceWindow never opens again. An `Allow` window still holds the Jobs that it selects.
    action: >-
      Delete the resource, or give it later times.
  TickMissed:
    meaning: >-
      A scheduled time was skipped, because the run could not start within `startingDeadlineSeconds`. For example, the
      operator was down, or the previous run had not ended.
    action: >-
      To make up for the run, use `troupe trigger CRONJOB`. If it happens often, raise `startingDeadlineSeconds`.
    details: scheduling.md#schedules
  InvalidSchedule:
    meaning: >-
      The `schedule`, the `rrule`, or a window's `start` or `end` is not valid. The CronJob starts nothing, and the
      MaintenanceWindow holds everything that it selects.
    action: >-
      Correct what the message names. A `schedule` has five fields for the minute, hour, day, month and weekday, such as
      `30 2 * * *`.
    details: scheduling.md#schedules
  InvalidTimeZone:
    meaning: >-
      The `timeZone` is not known. The CronJob starts nothing, and the MaintenanceWindow holds everything that it
      selects.
    action: >-
      Use a name from the tz database, such as `Europe/Berlin`.
  JobRefused:
    meaning: >-
      The API server refused to create the Job of a CronJob or of a step, or another Job already has its name.
    action: >-
      The message quotes the refusal. Correct the Job's spec in the CronJob or Template, or change the quota or
      admission policy that refused it.

Runners:
  Ready:
    meaning: >-
      The Runner has replicas that accept runs. A Template, a Notifier or a History is `Ready` when it can be used.
    action: >-
      There is nothing to do.
  NotApproved:
    meaning: >-
      An RTE has asked to join as this Runner, and nobody has approved it yet.
    action: >-
      Run `troupe approve RUNNER`, and confirm only if it shows the fingerprint that the RTE printed at its start.
    details: remote-rtes.md#joining
  Disconnected:
    meaning: >-
      The operator and the RTE have no connection.
    action: >-
      Read the message and the RTE's log. Check that the RTE is running, that no firewall is in the way, and that the
      address, the token and the certificate are right.
    details: remote-rtes.md
  NoReplicas:
    meaning: >-
      No replica accepts runs. That is normal for a pool that has scaled down to zero.
    action: >-
      Otherwise, run `kubectl describe pods -l troupe.run/runner=RUNNER` in the pool's namespace, and read the log of
      those pods.
  Duplicate:
    meaning: >-
      Another Runner has the same URL and token.
    action: >-
      Delete one of the two Runners. To share a pool between namespaces, use `allowedNamespaces`.
  TokenMissing:
    meaning: >-
      The Runner names no Secret with a token, or the token of a Runner or a webhook is missing or too short.
    action: >-
      Put a token of at least 16 characters into the key that the message names. A Runner's `tokenSecretRef` must name
      that Secret, and its RTEs need the same value as `RTE_TOKEN`.

Notifiers:
  TemplateFailed:
    meaning: >-
      The Notifier's `title` or `body` has a mistake, or took too much time or memory. Notifications are sent with the
      standard text instead.
    action: >-
      Correct the template as the message says, and look at the result with `troupe notify test NOTIFIER`.
    details: notifications.md#your-own-wording
  InvalidDestination:
    meaning: >-
      The Notifier's Secret has no usable URL, or one of its URLs is not valid.
    action: >-
      Correct the Secret as the message says, and check it with `troupe notify test NOTIFIER`.
    details: notifications.md#where
  DeliveryFailing:
    meaning: >-
      A destination is down or busy. Troupe keeps trying each notification for a day.
    action: >-
      Check that the operator can reach the destination. When `troupe notify test NOTIFIER` succeeds, the waiting
      notifications are sent at once.
    details: notifications.md#delivery
  DeliveryRefused:
    meaning: >-
      A destination has refused a notification, for example because of a revoked token or an unknown recipient. Or
      the URL leads to an address that the operator may not connect to.
    action: >-
      Correct the URL in the Notifier's Secret, or allow the address as the message says. Then check it with `troupe notify test NOTIFIER`.
    details: notifications.md#delivery
