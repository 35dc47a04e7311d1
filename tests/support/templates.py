"""Templates and Launches without a server."""

import uuid
from datetime import UTC, datetime, timedelta

from tests.support.books import resource
from troupe_core.api.job import JobStatus
from troupe_core.api.launch import Decision, Launch, LaunchStatus
from troupe_core.api.template import Template
from troupe_core.launching import validation
from troupe_core.launching.plan import Plan, draft
from troupe_operator.launches import resuming
from troupe_operator.launches.flow import Flow, Seen, part_in_progress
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


class Rehearsal:
    """A Launch whose Jobs end, and whose gates are decided, as the test says."""

    commit = "a" * 40
    """Where the branch is when inputs are recorded."""

    def __init__(self, *steps, resumes=None, records_at_once=True, **spec):
        self.template = template(steps=list(steps), **spec)
        validation.check(self.template, STEP_TEMPLATES)
        drafted = draft(self.template, STEP_TEMPLATES, {})
        if resumes:
            resuming.take_over(resumes.launch, drafted)
        self.plan, self.steps = Plan(by="sam", template="it", records_inputs=True, steps=drafted.planned), drafted.steps
        self.records_at_once = records_at_once
        self.seen, self.decisions, self.started = {}, [], []
        self.now, self.is_aborted, self.is_guarded = datetime(2026, 1, 1, tzinfo=UTC), False, True
        self.advance()

    def advance(self, seconds=0):
        self.now += timedelta(seconds=seconds)
        Flow(
            self.plan,
            self.steps,
            self.seen,
            self.decisions,
            self.is_guarded,
            "aborted" if self.is_aborted else None,
            self.now,
        ).advance()
        self.started += [part for part in self.at_work if part not in self.started]
        if self.records_at_once and (
            recording := next((one for one in self.steps if one.is_recording and not one.has_ended), None)
        ):
            return self.end(recording.name, revision=self.commit)
        return self

    @property
    def at_work(self):
        return [*filter(None, map(part_in_progress, self.steps))]

    @property
    def ran(self):
        return [part.step for part in self.started if not (part.is_preview or part.is_recording)]

    def __getitem__(self, name):
        return next(step for step in self.steps if step.name == name)

    def end(self, name, phase="Succeeded", changed=0, revision="a" * 40, hosts=1, reason=None):
        part = part_in_progress(self[name])
        hosts = {"total": hosts, "ok": hosts, "changed": changed, "failed": 0, "unreachable": 0}
        fetches = self[name].repository and not (part.is_recording and self[name].inputs.partial)
        status = JobStatus(
            phase=phase, reason=reason or phase, message=phase, hosts=hosts, revision=revision if fetches else None
        )
        self.seen[part] = Seen(status, name, str(uuid.uuid5(uuid.NAMESPACE_OID, repr(part))))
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
    def verdict(self):
        return self.launch.status.phase, self.launch.status.reason
