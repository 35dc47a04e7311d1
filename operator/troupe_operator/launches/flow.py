"""The state machine of a Launch: decides which steps start, wait, end or are skipped.

It does no I/O. It reads the plan, the status of the steps' Jobs, the decisions and the time, and changes only the step
statuses that it is given. The same inputs always give the same result, so any operator replica can repeat it.

A step goes through these stages, as far as it has them: it waits for its turn, its inputs are recorded, its preview
runs in check mode, it waits for approval, and its real Job runs. Until the Launch's own turn has come, as before its
`startAt`, steps get as far as their approval, and take their turns after it.

A nested workflow follows the same rules as the Launch's own, and counts as one step in the workflow that runs it.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import cast

from troupe_core.api.launch_steps import SKIPPED, PreviewJob, StepPhase, StepStatus, Turn
from troupe_core.api.states import Reason
from troupe_core.api.template import After
from troupe_core.launching.step_graph import parents_of, steps_within
from troupe_core.values.local_time import format_local_time
from troupe_operator.launches import approvals, conditions, job_results, summary
from troupe_operator.launches.flow_state import PLAN_LOST, FlowState, job_in_progress
from troupe_operator.launches.step_outputs import InheritedOutputs


@dataclass
class Flow(FlowState):
    """One reconcile of a Launch. Call `advance`, and call it again after supplying any `wanted_outputs`."""

    turn: Turn | None = None
    """The Launch's own turn."""
    outputs: dict[str, InheritedOutputs] = field(default_factory=dict)
    """The outputs of the steps that conditions test, by step."""
    wanted_outputs: set[str] = field(default_factory=set)
    """The steps that `advance` needed in `outputs`, and did not find there."""
    _met: dict[str, set[str]] = field(default_factory=dict)
    """For each finished step, the values of `when` that it meets."""
    _handling_failure: set[str] = field(default_factory=set)
    """The steps that are due because of a failure which will fail the Launch."""

    def advance(self) -> None:
        self._met, self._handling_failure, self.wanted_outputs = {}, set(), set()
        for step in (step for step in self.steps if not step.has_ended):
            job_results.update_from_jobs(self, step)
            if step.approval and step.awaits_approval and not self.abort_message:
                approvals.apply_decisions(self, step, step.approval)
        if not self.plan:
            self._end_idle_steps(Reason.LEDGER_LOST, PLAN_LOST, phase_if_asked="Abandoned")
        elif self.abort_message:
            self._end_idle_steps(Reason.ABORTED, self.abort_message, phase_if_asked="Aborted")
        elif (deadline := self.plan.starting_deadline) and self.now > deadline and not summary.has_started(self.steps):
            self._give_up(deadline)
        else:
            self._ask_ahead()
            self._advance_workflow(None)

    def _end_idle_steps(self, reason: Reason, message: str, phase_if_asked: StepPhase) -> None:
        """Ends each step without a Job in progress: as skipped, or as `phase_if_asked` if it asked for approval."""
        for step in (step for step in reversed(self.steps) if not step.has_ended):
            inner = steps_within(step, self.steps)
            if any(one.phase != SKIPPED and not one.resumed_from for one in inner):
                self._sum_up(step, may_end=True)
            elif not job_in_progress(step):
                self.end(step, phase_if_asked if step.approval else SKIPPED, reason, message)

    def _give_up(self, deadline: datetime) -> None:
        """Ends a Launch that has not started in time. The reconciler aborts any recording or preview that is left."""
        message = f"its startingDeadlineSeconds ended at {format_local_time(deadline)}, before any playbook had started"
        for step in (step for step in self.steps if not step.has_ended):
            self.end(step, SKIPPED, Reason.START_TIME_MISSED, message)

    def _ask_ahead(self) -> None:
        for step in (step for step in self.steps if not (step.has_ended or step.start_time)):
            if (planned := self.planned[step.name]).asks_ahead and planned.approval:
                approvals.prepare_and_ask(self, step, planned.approval)

    def _advance_workflow(self, parent: StepStatus | None) -> None:
        """Advances the steps of the Launch's own workflow, or of the nested one that `parent` runs.

        Once an approval is refused, only cleanup steps still start: those that handle a failure, or run `Always`.
        """
        parent_name = parent.name if parent else None
        within = steps_within(parent, self.steps) if parent else self.steps
        tolerated = summary.list_tolerated(self.plan, within)
        refused = [one for one in within if one.name not in tolerated and self._lacks_approval(one)]
        failure_handlers: set[str] = set()
        for step in (step for step in within if step.parent == parent_name):
            edges = step.after or []
            if any(edge.step in failure_handlers or self._may_handle_failure(edge) for edge in edges):
                failure_handlers.add(step.name)
            is_cleanup = step.name in failure_handlers or any(edge.when == "Always" for edge in edges)
            if not step.pause_of:
                self._advance_step(step, [] if is_cleanup else refused)
            elif not step.has_ended:
                approvals.advance_pause(self, step, self.by_name[step.pause_of])
        if parent:
            inner = (one for one in within if one.parent == parent_name and not one.pause_of)
            self._sum_up(parent, may_end=all(one.name in self._met for one in inner))

    def _lacks_approval(self, step: StepStatus) -> bool:
        """Whether the step's approval was refused, or was to be asked for ahead and could not be."""
        could_not_ask = step.reason == Reason.PREVIEW_FAILED and self.planned[step.name].asks_ahead
        return could_not_ask or step.reason in approvals.NOT_APPROVED_REASONS

    def _may_handle_failure(self, edge: After) -> bool:
        """Whether this is a `Failed` condition on a step that has failed, or that still may."""
        return edge.when == "Failed" and "Failed" in self._met.get(edge.step, {"Failed"})

    def _advance_step(self, step: StepStatus, refused: list[StepStatus]) -> None:
        """Starts or skips a step once the steps before it have ended. It is skipped if any approval was `refused`."""
        edges, inner = step.after or [], steps_within(step, self.steps)
        is_reached = all(edge.step in self._met for edge in edges) and self._test_outputs(step)
        matches = step.output_matches or [True] * len(edges)
        met = [
            one for one, match in zip(edges, matches, strict=True) if match and one.when in self._met.get(one.step, ())
        ]
        join = self.planned[step.name].join
        is_due = is_reached and (len(met) == len(edges) or (join == "Any" and bool(met)))
        if is_due:
            self._note_failure_handling(step, met)
        if step.has_ended:
            pass
        elif step.start_time or any(job_in_progress(one) and not one.is_recording for one in (step, *inner)):
            if step.workflow:
                self._advance_workflow(step)
        elif refusal := next((one for one in refused if not any(one is other for other in inner)), None):
            self.end(step, SKIPPED, Reason.SKIPPED, f"the step '{refusal.name}' was not approved")
        elif is_due and step.workflow:
            self._advance_workflow(step)
        elif is_due:
            self._advance_due_step(step)
        elif is_reached:
            unmet = [edge for edge in edges if edge not in met]
            self.end(step, SKIPPED, Reason.CONDITION_NOT_MET, conditions.explain_skip(unmet, join))
        # A result that is kept from a resumed Launch, or a rejection that came early, counts only once the steps before
        # it have ended. Otherwise later steps could bypass an approval step that has to be repeated.
        if step.has_ended and (is_reached or step.phase == SKIPPED):
            counts = is_due or not step.resumed_from
            self._met[step.name] = conditions.list_met_conditions(step, self.steps) if counts else set()
        for one in (one for one in inner if step.has_ended and not one.has_ended):
            self.end(one, SKIPPED, Reason.SKIPPED, f"the step '{step.name}' did not start")

    def _test_outputs(self, step: StepStatus) -> bool:
        """Stores which output conditions the step's earlier steps meet. Returns False if outputs must be read first."""
        edges = step.after or []
        if step.has_ended or step.output_matches or not any(edge.output for edge in edges):
            return True
        tests = [edge.output if edge.when in self._met[edge.step] else None for edge in edges]
        if wanted := {edge.step for edge, test in zip(edges, tests, strict=True) if test} - self.outputs.keys():
            self.wanted_outputs |= wanted
            return False
        matches = []
        for edge, test in zip(edges, tests, strict=True):
            if test and (why := self.outputs[edge.step].explain_unknown(test.key)):
                self.end(step, "Failed", Reason.DEPENDENCY_FAILED, f"its condition on {test.key} is unknown: {why}")
                return True
            output = test and self.outputs[edge.step].values.get(test.key)
            matches.append(not test or any(conditions.output_equals(output, one) for one in test.values))
        step.output_matches = matches
        return True

    def _note_failure_handling(self, step: StepStatus, met: list[After]) -> None:
        """Marks a due step that follows a failure, so that no maintenance window holds it.

        After a failure that `continueOnFailure` allows, the workflow goes on with its usual work. So only a step with a
        `Failed` condition is marked then, and not the steps after it.
        """
        failed = {edge.step for edge in met if "Failed" in self._met[edge.step]}
        fatal = {name for name in failed if not self.planned[name].continue_on_failure}
        if fatal or any(edge.step in self._handling_failure for edge in met):
            self._handling_failure.add(step.name)
        is_handler = step.name in self._handling_failure or any(edge.when == "Failed" for edge in met)
        if not step.has_ended and (is_handler or (step.parent and self.by_name[step.parent].follows_failure)):
            step.follows_failure = True

    def _advance_due_step(self, step: StepStatus) -> None:
        """Moves a step whose conditions are met to its next stage: turn, recording, preview, approval or real Job."""
        approval, step.hold = self.planned[step.name].approval, None
        missing = self._join_queues(step)
        # What cannot run yet in any case is previewed and approved now, without a turn.
        if missing and approval and not (step.approval or missing.hold or missing is self.turn):
            step.reason, step.message = summary.explain_wait(missing)
            return
        if (approval and not approvals.prepare_and_ask(self, step, approval)) or step.is_recording:
            return
        if step.awaits_approval or step.has_ended:
            return
        needs_preview = approval and not step.approval
        if step.is_approval:
            self.end(step, "Succeeded", Reason.APPROVED, step.message)
        elif missing and not needs_preview:
            (step.reason, step.message), step.hold = summary.explain_wait(missing), missing.hold
        elif resolver := self.pin_commit(step):
            step.reason, step.message = Reason.WAITING_FOR_STEP, f"waiting for the commit that '{resolver}' finds"
        elif needs_preview:
            step.preview, step.reason, step.message = PreviewJob(), Reason.PREVIEWING, None
        else:
            step.start_time, step.reason, step.message = self.now, Reason.STARTING, None

    def _join_queues(self, step: StepStatus) -> Turn | None:
        """Returns the first turn that the Launch, a parent or the step itself still lacks, and queues for that one.

        Turns are taken from the outside in, and no Template runs itself, so two Launches never wait for each other.
        """
        if self.turn and not self.turn.grant_time:
            return self.turn
        for one in (*parents_of(step, self.steps), step):
            if one.turn and not one.turn.grant_time:
                one.turn = one.turn.model_copy(update={"queue_time": one.turn.queue_time or self.now})
                return one.turn
        return None

    def _sum_up(self, step: StepStatus, *, may_end: bool) -> None:
        """Updates a step that runs a nested workflow from the steps within it."""
        inner = steps_within(step, self.steps)
        starts = [one.start_time for one in inner if one.start_time and not one.resumed_from]
        step.start_time = min(starts, default=None)
        if may_end and all(one.has_ended for one in inner):
            result = summary.sum_up_finished(self.plan, inner, is_aborted=bool(self.abort_message))
            self.end(step, cast(StepPhase, str(result.phase)), result.reason, result.message)
        elif current := summary.find_current_step(inner):
            step.phase, step.reason = ("Running", Reason.RUNNING) if starts else ("Pending", Reason.WAITING_FOR_STEP)
            step.message = f"waiting for the step '{current.name}'"
