"""Implements `spec.resumes`: decides which results and commits a Launch keeps from the one that it resumes."""

from troupe_core.api.job_spec import EarlierJob
from troupe_core.api.launch import SKIPPED, Launch, StepStatus
from troupe_core.api.states import Reason
from troupe_core.api.template import JobApproval, Template
from troupe_core.client.launches import why_not_resumable
from troupe_core.database import launches
from troupe_core.database.connection import Database
from troupe_core.launching.parameters import Values, keep_allowed
from troupe_core.launching.plan import Draft, PlannedStep
from troupe_core.launching.step_graph import ancestors_of, parents_of
from troupe_core.runtime.errors import PermanentError
from troupe_core.values.uploads import UploadedFile


def not_resumable(name: str, why: str) -> PermanentError:
    return PermanentError(Reason.NOT_RESUMABLE, f"cannot resume the Launch '{name}': {why}")


def check_resumable(earlier: Launch, launch: Launch) -> None:
    if earlier.spec.template_ref != launch.spec.template_ref:
        raise not_resumable(earlier.name, f"it ran the Template '{earlier.spec.template_ref.name}'")
    if why := why_not_resumable(earlier):
        raise not_resumable(earlier.name, f"it {why}")


def merge_values(earlier: Launch, template: Template, given: Values, secrets: Values) -> Values:
    """Returns the values for the new Launch: the earlier ones, even where a default has changed since.

    The launcher gives secrets and the same files again, and may give a parameter that had no value or whose value is no
    longer allowed. Any other difference raises.
    """
    before = earlier.status.parameters or {}
    fixed = keep_allowed(template, before)
    changed = [name for name in given if name in fixed and name not in secrets and given[name] != fixed[name]]
    changed += [name for name, one in secrets.items() if isinstance(one, UploadedFile) and before.get(name, one) != one]
    if changed:
        raise not_resumable(earlier.name, f"it had another value for the parameter {changed[0][:63]!r}")
    return before | {name: value for name, value in given.items() if value is not None} | secrets


def reuse_results(earlier: Launch, draft: Draft, *, latest: bool = False) -> None:
    """Changes the draft so that finished steps keep their result, and the others run the earlier Launch's commits.

    These are repeated: approval steps, steps that failed, and steps that react to a repeated step through a `Failed`,
    `Changed`, `Always` or `output` condition. A nested workflow that failed continues by the same rules, and one that
    is repeated for another cause starts over. With `latest`, the steps that run look up their branches anew.
    """
    before = {step.name: step for step in earlier.steps}
    to_run: set[str] = set()
    rollbacks: set[str] = set()
    starting_over: set[str] = set()
    for index, (step, planned) in enumerate(zip(draft.steps, draft.planned, strict=True)):
        old = before.get(step.name)
        if not old or (old.template, old.workflow) != (step.template, step.workflow) or step.parent in starting_over:
            old = None
        if old and old.phase != SKIPPED and _handles_failure(step, before, to_run, rollbacks):
            rollbacks.add(step.name)
        keeps_result = old and _keeps_result(old, step, planned, to_run, is_rollback=step.name in rollbacks)
        if not keeps_result:
            to_run.add(step.name)
            if not old or old.has_succeeded or step.name in rollbacks:
                starting_over.add(step.name)
            if step.template and not (old and old.phase == SKIPPED):
                to_run.update(one.name for one in parents_of(step, draft.steps))
        if old and keeps_result and step.template and old.phase != SKIPPED:
            place = {name: getattr(step, name) for name in ("after", "join", "output_matches", "parent", "within")}
            kept = old.model_copy(update=place | {"resumed_from": old.resumed_from or earlier.name})
            draft.steps[index], draft.specs[index] = kept, None
        elif old and step.name not in rollbacks and (spec := draft.specs[index]):
            _continue_from(old, step)
            draft.specs[index] = spec | ({"changesFrom": step.continues.wire()} if step.continues else {})
    if not latest:
        _reuse_commits(earlier, draft)
    _move_approvals(draft)


def _keeps_result(
    old: StepStatus, step: StepStatus, planned: PlannedStep, to_run: set[str], *, is_rollback: bool
) -> bool:
    conditions = [edge for edge in step.after or [] if edge.step in to_run]
    if old.phase == SKIPPED:
        # Version 0.2 stored an unmet condition as the reason Skipped without a message.
        is_unmet = old.reason == Reason.CONDITION_NOT_MET or (old.reason == Reason.SKIPPED and not old.message)
        return is_unmet and not conditions
    is_done = old.has_succeeded or bool(old.phase == "Failed" and old.uid and planned.continue_on_failure)
    reacts = any(edge.output or edge.when in ("Changed", "Always") for edge in conditions)
    return is_done and not (is_rollback or reacts)


def _reuse_commits(earlier: Launch, draft: Draft) -> None:
    # A Launch with `latest` has newer commits than the results that it kept, so its own steps come last and win.
    steps = sorted(earlier.steps, key=lambda step: not step.resumed_from)
    checkouts = (one for step in steps for one in step.checkouts)
    commits = {(one.repository, one.refreshed_by): one.revision for one in checkouts if one.revision}
    for checkout in (one for step in draft.steps if not step.resumed_from for one in step.checkouts):
        # A step with `refresh` looks up its branch again if an earlier step runs again, since that may push to it.
        refreshing = next((one for one in draft.steps if one.name == checkout.refreshed_by), None)
        if not (refreshing and _follows_new_work(refreshing, draft.steps)):
            checkout.revision = checkout.revision or commits.get((checkout.repository, checkout.refreshed_by))


def _move_approvals(draft: Draft) -> None:
    """Moves the approval of each step whose result is kept to the next step that runs, so nothing runs unapproved."""
    by_name = {step.name: step for step in draft.steps}
    remaining: dict[str, JobApproval | None] = {}
    # For a nested workflow, `remaining` also gains the approvals within it, while its own steps start from this.
    before_workflow: dict[str | None, JobApproval | None] = {}
    # These steps ask in the new Launch, or are reached only after an approval in it. An approval within an earlier
    # workflow does not count, since that workflow may succeed without asking.
    approved: set[str] = set()
    for step, planned in zip(draft.steps, draft.planned, strict=True):
        edges = step.after or []
        passed = (remaining[edge.step] for edge in edges if edge.when != "Failed" or by_name[edge.step].has_failed)
        inherited = next(filter(None, passed), None) if edges else before_workflow.get(step.parent)
        # An approval step meets the other conditions when it is rejected.
        paths = [
            edge.step in approved and (edge.when == "Succeeded" or not by_name[edge.step].is_approval) for edge in edges
        ]
        if step.parent in approved or (paths and (all(paths) if planned.join == "Any" else any(paths))):
            approved.add(step.name)
        if step.resumed_from or step.workflow:
            remaining[step.name] = before_workflow[step.name] = planned.approval or inherited
            remaining |= {one.name: remaining[one.name] or planned.approval for one in parents_of(step, draft.steps)}
            continue
        remaining[step.name] = None
        if inherited and not (planned.approval or step.name in approved):
            planned.approval = inherited.model_copy(update={"preview": False})
        if planned.approval:
            approved.add(step.name)


def _continue_from(old: StepStatus, step: StepStatus) -> None:
    """Links the step to its failed Job, so that what that Job changed still triggers handlers and `Changed` steps.

    If the step did not get to run in the earlier Launch, the link that it had there is passed on.
    """
    if old.has_succeeded:
        return
    has_run = old.job and old.uid and old.hosts
    step.continues = EarlierJob(name=old.job or "", uid=old.uid or "") if has_run else old.continues
    step.changed_before = bool(old.changed_before or (old.hosts and old.hosts.changed)) or None


def _follows_new_work(step: StepStatus, steps: list[StepStatus]) -> bool:
    """Whether a step that leads to this one may run in the new Launch."""
    return any(one.template and not one.resumed_from for one in ancestors_of(step, steps))


async def limit_to_failed_hosts(db: Database, earlier: Launch, draft: Draft) -> None:
    """Makes each failed step run only on the hosts that it did not finish, as a Job with `resumes` does."""
    before = {step.name: step for step in earlier.steps}
    for index, (step, planned) in enumerate(zip(draft.steps, draft.planned, strict=True)):
        if not (step.continues and (spec := draft.specs[index])):
            continue
        if any(
            one.template and not one.resumed_from and before.get(one.name, one).phase != SKIPPED
            for one in ancestors_of(step, draft.steps)
        ):
            continue  # An earlier step runs again and may change what this one needs, so it runs on all its hosts.
        advice = "without --failed, --resume runs all its hosts"
        old, results = before[step.name], await launches.load_unfinished_hosts(db, step.continues.uid)
        if not results or None in results.values():
            raise not_resumable(earlier.name, f"it is not known on which hosts the step '{step.name}' failed; {advice}")
        names = {one.name for one in (step, *parents_of(step, draft.steps))}
        is_needed = any(edge.step in names for later in draft.steps for edge in later.after or [])
        if old.sliced and old.has_outputs and is_needed:
            why = f"later steps would lack the outputs of the finished slices of '{step.name}'; {advice}"
            raise not_resumable(earlier.name, why)
        # If an output chose the hosts, the spec does not have them. The failed Job's results are then the only limit.
        is_chosen_by_output = any(one.declared.use == "hosts" for one in planned.replaceable)
        bound = {"hosts": spec["hosts"]} if "hosts" in spec and not is_chosen_by_output else {}
        chosen = set(bound.get("hosts", results))
        if not (hosts := [host for host in results if host in chosen]):
            why = f"none of the hosts on which the step '{step.name}' failed is chosen; {advice}"
            raise not_resumable(earlier.name, why)
        spec = {name: value for name, value in spec.items() if name != "changesFrom"}
        draft.specs[index] = spec | {"hosts": hosts, "resumes": step.continues.wire() | bound}
        planned.replaceable = [one for one in planned.replaceable if one.declared.use != "hosts"]
        planned.chosen_hosts, step.rerun_hosts = None, len(hosts)


def _handles_failure(step: StepStatus, before: dict[str, StepStatus], to_run: set[str], rollbacks: set[str]) -> bool:
    """Whether the step is a rollback, or follows one, for a failed step that will run again."""
    failed = {name for name in to_run & before.keys() if before[name].has_failed}
    return any(edge.step in rollbacks or (edge.when == "Failed" and edge.step in failed) for edge in step.after or [])
