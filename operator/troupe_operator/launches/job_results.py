"""Copies the status of a step's Jobs into the step, and ends the step if a Job's result requires that."""

from typing import cast

from troupe_core.api.job import JobStatus
from troupe_core.api.launch_steps import PreviewJob, RecordedInputs, StepJob, StepPhase, StepStatus
from troupe_core.api.states import FINAL_PHASES, Phase, Reason
from troupe_core.launching.commits import COMMIT
from troupe_operator.launches import approvals
from troupe_operator.launches.flow_state import MESSAGE_CHARS, PLAN_LOST, FlowState, JobKey, ObservedJob

NO_HOSTS_YET = "no play matches a host; if an earlier step creates its hosts, give this step refresh: true"


def update_from_jobs(state: FlowState, step: StepStatus) -> None:
    if observed := state.observed.get(JobKey(step.name, is_recording=True)):
        _update_from_recording(state, step, observed)
    # The Job counts even if the step has not started according to its status, as after a restore of the database.
    if observed := state.observed.get(JobKey(step.name, is_preview=False)):
        _update_from_job(state, step, observed)
    elif (observed := state.observed.get(JobKey(step.name, is_preview=True))) and not step.approval:
        _update_from_preview(state, step, observed)


def _explain_missed_hosts(status: JobStatus, asked: int | None) -> str | None:
    """Returns a message if the Job ran on fewer hosts than were asked for. Ansible skips unknown names and succeeds."""
    if not (asked and status.hosts and status.hosts.total < asked):
        return None
    return f"only {status.hosts.total} of the {asked} hosts were in its inventory, its limit and a play"


def _copy_job_status(step: StepStatus, target: StepJob, observed: ObservedJob) -> None:
    status = observed.status
    target.job, target.uid, target.hosts = observed.job, observed.uid, status.hosts
    target.log = status.log and status.log.without_key()
    step.message = status.message and status.message[:MESSAGE_CHARS]
    _copy_commit(step, status)


def _copy_commit(step: StepStatus, status: JobStatus) -> None:
    # The revision must be a commit, because it comes from an untrusted RTE and other steps will check it out.
    by_inventory = {one.name: one.revision for one in status.inventories or []}
    commits = status.revision, *(by_inventory.get(one.name) for one in step.inventories or [])
    for checkout, commit in zip(step.checkouts, commits, strict=True):
        if not checkout.revision and COMMIT.fullmatch(commit or ""):
            checkout.revision = commit


def _update_from_recording(state: FlowState, step: StepStatus, observed: ObservedJob) -> None:
    phase, covered = observed.status.phase or Phase.PENDING, state.coverage.get(step.name)
    message = None if phase in (Phase.RUNNING, Phase.SUCCEEDED) else observed.status.message
    step.inputs = RecordedInputs(
        job=observed.job,
        uid=observed.uid,
        phase=phase,
        message=message and message[:MESSAGE_CHARS],
        start_time=step.inputs.start_time if step.inputs else state.now,
        partial=(covered and covered.is_partial) or None,
    )
    if observed.status.reason == Reason.NO_HOSTS_MATCHED:
        step.inputs.message = NO_HOSTS_YET
    _copy_commit(step, observed.status)


def _update_from_job(state: FlowState, step: StepStatus, observed: ObservedJob) -> None:
    status, planned = observed.status, state.planned.get(step.name)
    _copy_job_status(step, step, observed)
    step.start_time, step.rollout, step.hold = step.start_time or state.now, status.rollout, status.hold
    step.phase, step.reason = cast(StepPhase, str(status.phase or Phase.PENDING)), status.reason or Reason.STARTING
    if step.has_ended:
        step.completion_time = status.completion_time or state.now
        step.left_out_hosts = status.left_out_hosts
        step.has_outputs = bool(status.outputs or "outputs" in (status.truncated or [])) or None
    if status.reason == Reason.NO_HOSTS_MATCHED and planned and planned.chosen_hosts:
        step.message = "none of the chosen hosts is in its inventory, its limit and a play"
    if status.reason == Reason.ROLLOUT_PAUSED:  # The Job's own message advises a command that a step does not obey.
        step.message = "its canary waves have succeeded, and the other hosts wait for approval"
    if step.phase == "Aborted" and (refused := approvals.find_refused_pause(step, state.steps)):
        state.end(step, "Failed", refused.reason, f"its rollout stopped after the canary waves: {refused.message}")
    previewed = step.preview and step.preview.hosts and step.preview.hosts.total
    if step.has_succeeded and (
        missed := _explain_missed_hosts(status, previewed or (planned.chosen_hosts if planned else None))
    ):
        state.end(step, "Failed", Reason.INCOMPLETE, f"its Job succeeded, but {missed}")


def _update_from_preview(state: FlowState, step: StepStatus, observed: ObservedJob) -> None:
    status, planned = observed.status, state.planned.get(step.name)
    step.preview, step.reason = PreviewJob(reason=status.reason), Reason.PREVIEWING
    _copy_job_status(step, step.preview, observed)
    if status.phase not in FINAL_PHASES:
        return
    if state.abort_message and status.phase == Phase.ABORTED:
        state.end(step, "Aborted", Reason.ABORTED, status.message)
    elif status.phase != Phase.SUCCEEDED:
        state.end(step, "Failed", Reason.PREVIEW_FAILED, f"its preview ended {status.phase}: {step.message}")
    elif any(one.repository and not one.revision for one in step.checkouts):
        state.end(step, "Failed", Reason.PREVIEW_FAILED, "its preview has named no commit")
    elif not (planned and planned.approval):
        state.end(step, "Abandoned", Reason.LEDGER_LOST, PLAN_LOST)
    elif missed := _explain_missed_hosts(status, planned.chosen_hosts):
        state.end(step, "Failed", Reason.PREVIEW_FAILED, f"in its preview, {missed}")
    elif status.hosts and status.hosts.total:
        approvals.request_approval(state, step, planned.approval)
    elif planned.allows_no_hosts and not status.truncated:
        state.end(step, "Succeeded", Reason.SUCCEEDED, "its preview matched no host, so there is nothing to run")
    else:
        state.end(step, "Failed", Reason.PREVIEW_FAILED, "the hosts of its preview are not known")
