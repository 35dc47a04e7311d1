"""Builds Templates and simulates Launches in memory, for unit tests that need no server."""

import uuid
from datetime import UTC, datetime, timedelta

from tests.support.database import resource
from troupe_core.api.holds import Hold
from troupe_core.api.job import JobStatus
from troupe_core.api.launch import Decision, Launch, LaunchStatus
from troupe_core.api.launch_steps import Turn
from troupe_core.api.template import Template
from troupe_core.launching import validation
from troupe_core.launching.plan import Plan, draft_plan
from troupe_operator.launches import approvals, resume
from troupe_operator.launches.flow import Flow
from troupe_operator.launches.flow_state import ObservedJob, job_in_progress
from troupe_operator.launches.step_outputs import InheritedOutputs
from troupe_operator.launches.summary import summarize

JOB = {"playbook": {"inline": "[]"}}
FROM_GIT = JOB | {"source": {"git": {"url": "https://git.example/ops"}}}


def template(name="it", **spec):
    return resource(Template, name, **({} if "steps" in spec else {"job": JOB}) | spec)


STEP_TEMPLATES = {
    "plain": template("plain"),
    "git": template("git", job=FROM_GIT),
    "gated": template("gated", approval={}),
    "previewed": template("previewed", job=FROM_GIT, approval={"preview": True}),
}


class SimulatedLaunch:
    """Drives the real state machine of a Launch, while the test says how each Job ends and what approvers decide."""

    commit = "a" * 40
    """The commit that the branch points to when inputs are recorded."""

    def __init__(self, *steps, resumes=None, latest=False, records_at_once=True, nested=None, starts_in=None, **spec):
        """`nested` has more Templates, by name. `starts_in` is the seconds until `startAt`, and then to its deadline."""
        self.template, self.now = template(steps=list(steps), **spec), datetime(2026, 1, 1, tzinfo=UTC)
        others = STEP_TEMPLATES | {name: template(name, **one) for name, one in (nested or {}).items()}
        validation.check(self.template, others)
        drafted = draft_plan(self.template, others, {})
        if resumes:
            resume.reuse_results(resumes.launch, drafted, latest=latest)
        self.plan = Plan(by="sam", template="it", records_inputs=True, steps=drafted.planned, takes_latest=latest)
        self.steps, self.turn = drafted.steps, None
        if starts_in:
            approvals.ask_ahead(drafted)
            self.plan.start_at, self.plan.starting_deadline = (self.now + timedelta(seconds=one) for one in starts_in)
            self.turn = Turn(template="it", queue_time=self.plan.start_at, hold=Hold(until=self.plan.start_at))
        self.records_at_once = records_at_once
        self.observed, self.decisions, self.started = {}, [], []
        self.outputs = dict(resumes.outputs) if resumes else {}
        self.is_aborted, self.has_policy = False, True
        self.advance()

    def advance(self, seconds=0):
        self.now += timedelta(seconds=seconds)
        if self.turn and self.now >= self.plan.start_at:
            self.turn = Turn(template="it", grant_time=self.now)
        aborted = "aborted" if self.is_aborted else None
        flow = Flow(self.plan, self.steps, self.observed, self.decisions, self.has_policy, aborted, self.now, self.turn)
        flow.advance()
        while flow.wanted_outputs:
            flow.outputs |= {name: self.outputs.get(name, InheritedOutputs()) for name in flow.wanted_outputs}
            flow.advance()
        self.started += [job_key for job_key in self.running_jobs if job_key not in self.started]
        if self.records_at_once and (
            recording := next((one for one in self.steps if one.is_recording and not one.has_ended), None)
        ):
            return self.end(recording.name, revision=self.commit)
        return self

    def grant(self, name):
        """Gives the step the turn for which it has queued."""
        assert self[name].turn.is_waiting
        self[name].turn.grant_time = self.now
        return self.advance()

    @property
    def running_jobs(self):
        return [*filter(None, map(job_in_progress, self.steps))]

    @property
    def ran(self):
        """The steps whose real Job has started, in order."""
        return [job_key.step for job_key in self.started if not (job_key.is_preview or job_key.is_recording)]

    def __getitem__(self, name):
        return next(step for step in self.steps if step.name == name)

    def end(self, name, phase="Succeeded", changed=0, revision="a" * 40, hosts=1, reason=None, **more):
        """Gives the step's current Job this status, and advances the Launch."""
        job_key = job_in_progress(self[name])
        hosts = {"total": hosts, "ok": hosts, "changed": changed, "failed": 0, "unreachable": 0}
        fetches = self[name].repository and not (job_key.is_recording and self[name].inputs.partial)
        revision = revision if fetches else None
        status = JobStatus(phase=phase, reason=reason or phase, message=phase, hosts=hosts, revision=revision, **more)
        self.observed[job_key] = ObservedJob(status, name, str(uuid.uuid5(uuid.NAMESPACE_OID, repr(job_key))))
        return self.advance()

    def decide(self, name, by="kim", approve=True, after_seconds=0):
        self.decisions.append(Decision(step=name, by=by, approve=approve))
        return self.advance(after_seconds)

    @property
    def launch(self):
        launch = resource(Launch, "earlier", templateRef={"name": "it"}, by="sam", abort=self.is_aborted)
        summary = summarize(launch, self.plan, self.steps)
        launch.body["status"] = LaunchStatus(**summary._asdict(), steps=self.steps).wire()
        return launch

    @property
    def phase_and_reason(self):
        launch = resource(Launch, "earlier", templateRef={"name": "it"}, by="sam", abort=self.is_aborted)
        summary = summarize(launch, self.plan, self.steps)
        return summary.phase, summary.reason
