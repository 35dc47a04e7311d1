"""`spec.resumes`: what a Launch takes over from an earlier one."""

from troupe_core.api.job_spec import EarlierJob
from troupe_core.api.launch import SKIPPED, Launch, StepStatus
from troupe_core.api.states import Phase, Reason
from troupe_core.api.template import JobApproval, Template
from troupe_core.database import launches
from troupe_core.database.connection import Database
from troupe_core.launching.parameters import Values, still_allowed
from troupe_core.launching.plan import Draft, ancestors_of
from troupe_core.runtime.errors import PermanentError


def refused(name: str, why: str) -> PermanentError:
    return PermanentError(Reason.NOT_RESUMABLE, f"cannot resume the Launch '{name}': {why}")


def check(earlier: Launch, launch: Launch) -> None:
    if earlier.spec.template_ref != launch.spec.template_ref:
        raise refused(earlier.name, f"it ran the Template '{earlier.spec.template_ref.name}'")
    if not earlier.is_final:
        raise refused(earlier.name, "it has not ended")
    if earlier.status.phase == Phase.SUCCEEDED:
        raise refused(earlier.name, "it has succeeded")
    if not earlier.steps:
        raise refused(earlier.name, "it never began")


def same_values(earlier: Launch, template: Template, given: Values, secrets: Values) -> Values:
    """The earlier values stand, even where a default has changed since.

    Secrets are given anew. So is a parameter that had no value, or whose value the Template no longer allows.
    """
    before = earlier.status.parameters or {}
    fixed = still_allowed(template, before)
    if changed := [name for name in given if name in fixed and name not in secrets and given[name] != fixed[name]]:
        raise refused(earlier.name, f"it had another value for the parameter {changed[0][:63]!r}")
    return before | {name: value for name, value in given.items() if value is not None} | secrets


def take_over(earlier: Launch, draft: Draft) -> None:
    """A step keeps its result, but for gates, failures, and what answers a step that is still to run."""
    before = {step.name: step for step in earlier.steps}
    commits = {(step.repository, step.refreshed_by): step.revision for step in earlier.steps if step.revision}
    undecided: set[str] = set()
    rescuers: set[str] = set()
    for place, (step, planned) in enumerate(zip(draft.steps, draft.planned, strict=True)):
        old = before.get(step.name) if step.name in before and before[step.name].template == step.template else None
        conditions = {edge.when for edge in step.after or [] if edge.step in undecided}
        if old and old.phase != SKIPPED and _answers_failure(step, before, undecided, rescuers):
            rescuers.add(step.name)
        if old and old.phase == SKIPPED:
            # Version 0.2 stored an unmet condition as the reason Skipped without a message.
            is_unmet = old.reason == Reason.CONDITION_NOT_MET or (old.reason == Reason.SKIPPED and not old.message)
            stands = is_unmet and not conditions
        else:
            is_done = old and (old.has_succeeded or (old.phase == "Failed" and old.uid and planned.continue_on_failure))
            stands = bool(is_done) and step.name not in rescuers and not conditions & {"Changed", "Always"}
        if not stands:
            undecided.add(step.name)
        if old and stands and step.template and old.phase != SKIPPED:
            update = {"after": step.after, "resumed_from": old.resumed_from or earlier.name}
            draft.steps[place], draft.specs[place] = old.model_copy(update=update), None
            continue
        if old and step.name not in rescuers and (spec := draft.specs[place]):
            _continue_from(old, step)
            draft.specs[place] = spec | ({"changesFrom": step.continues.wire()} if step.continues else {})
        # A step with `refresh` reads its branch anew if a step that leads to it runs again, which may push to it.
        refreshing = next((one for one in draft.steps if one.name == step.refreshed_by), None)
        if not (refreshing and _follows_new_work(refreshing, draft.steps)):
            step.revision = step.revision or commits.get((step.repository, step.refreshed_by))
    _ask_again(draft)


def _ask_again(draft: Draft) -> None:
    """A step that is taken over is not approved again, so the next step that runs gets its approval instead."""
    owed: dict[str, JobApproval | None] = {}
    asking: set[str] = set()
    for step, planned in zip(draft.steps, draft.planned, strict=True):
        # A step that is taken over has not failed, so no rollback follows from it.
        inherited = next(filter(None, (owed[edge.step] for edge in step.after or [] if edge.when != "Failed")), None)
        if step.resumed_from:
            owed[step.name] = planned.approval or inherited
            continue
        owed[step.name] = None
        if inherited and not (planned.approval or asking & {one.name for one in ancestors_of(step, draft.steps)}):
            planned.approval = inherited.model_copy(update={"preview": False})
        if planned.approval:
            asking.add(step.name)


def _continue_from(old: StepStatus, step: StepStatus) -> None:
    """What a failed step has changed must still have its consequences. One that never got to run passes that on."""
    if old.has_succeeded:
        return
    has_run = old.job and old.uid and old.hosts
    step.continues = EarlierJob(name=old.job or "", uid=old.uid or "") if has_run else old.continues
    step.changed_before = bool(old.changed_before or (old.hosts and old.hosts.changed)) or None


def _follows_new_work(step: StepStatus, steps: list[StepStatus]) -> bool:
    """Whether a step that leads to this one may run in the new Launch."""
    return any(one.template and not one.resumed_from for one in ancestors_of(step, steps))


async def limit_to_failed_hosts(db: Database, earlier: Launch, draft: Draft) -> None:
    """Makes each step that failed go on with the hosts that it did not finish, as a Job with `resumes` does."""
    before = {step.name: step for step in earlier.steps}
    for place, (step, planned) in enumerate(zip(draft.steps, draft.planned, strict=True)):
        if not (step.continues and (spec := draft.specs[place])):
            continue
        if any(
            one.template and not one.resumed_from and before.get(one.name, one).phase != SKIPPED
            for one in ancestors_of(step, draft.steps)
        ):
            continue  # An earlier step runs again and may change what this one needs, so it runs on all its hosts.
        whole = "without --failed, --resume runs all its hosts"
        old, results = before[step.name], await launches.unfinished_hosts(db, step.continues.uid)
        if not results or None in results.values():
            raise refused(earlier.name, f"it is not known on which hosts the step '{step.name}' failed; {whole}")
        is_needed = any(edge.step == step.name for later in draft.steps for edge in later.after or [])
        if old.sliced and old.has_outputs and is_needed:
            raise refused(
                earlier.name, f"later steps would lack the outputs of the finished slices of '{step.name}'; {whole}"
            )
        # If an output chose the hosts, the first Job's own results are the only bound that is still known.
        is_chosen_by_output = any(one.declared.use == "hosts" for one in planned.replaceable)
        bound = {"hosts": spec["hosts"]} if "hosts" in spec and not is_chosen_by_output else {}
        chosen = set(bound.get("hosts", results))
        if not (hosts := [host for host in results if host in chosen]):
            raise refused(earlier.name, f"none of the hosts on which the step '{step.name}' failed is chosen; {whole}")
        spec = {name: value for name, value in spec.items() if name != "changesFrom"}
        draft.specs[place] = spec | {"hosts": hosts, "resumes": step.continues.wire() | bound}
        planned.replaceable = [one for one in planned.replaceable if one.declared.use != "hosts"]
        planned.chosen_hosts, step.rerun_hosts = None, len(hosts)


def _answers_failure(step: StepStatus, before: dict[str, StepStatus], undecided: set[str], rescuers: set[str]) -> bool:
    failed = {name for name in undecided & before.keys() if before[name].has_failed}
    return any(edge.step in rescuers or (edge.when == "Failed" and edge.step in failed) for edge in step.after or [])
