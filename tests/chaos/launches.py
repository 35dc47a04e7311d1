"""Workflows among the Jobs, the person who attends their gates, and the checks on their marks."""

import contextlib
import http.client
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from hack.kubernetes import RefusedError
from hack.processes import until
from tests.support.launching import Team, phases, step
from tests.support.plays import shell
from troupe_core.api.states import FINAL_PHASES

JOBS_FOR_EACH = 16
ANSWERS = ("approve", "approve", "reject", "approve", "abort")
# step: its runner, and the steps that must have succeeded before it
STEPS = {
    "build": ("declared", ()),
    "eu": ("outbound", ("build",)),
    "us": ("inbound", ("build",)),
    "last": ("declared", ("eu", "us", "go")),
}


@dataclass
class Workflows:
    marks: str
    """A line is: launch, step, a word. The gate's line is written before its approval is sent."""
    statuses: dict[str, dict] = field(default_factory=dict)


class Attendant:
    def __init__(self, stack, marks):
        self._team, self._marks, self._answers = Team(stack, stack.user_env), marks, {}
        self._approver = self._team.approver("approver")
        marks.touch()
        mark = f"echo {{{{ troupe_launch }}}} {{{{ step }}}} %s >>{marks}"
        for runner in dict.fromkeys(runner for runner, _ in STEPS.values()):
            work = shell(f"{mark % 'start'}; sleep 0.5; {mark % 'end'}")
            self._team.template(work, name=runner, parameters=[{"name": "step"}], job={"runnerRef": {"name": runner}})
        steps = [step(name, runner, *after, parameters={"step": name}) for name, (runner, after) in STEPS.items()]
        self._team.template(name="release", steps=[*steps, step("go", None, "build")])

    def launch(self, name):
        self._answers.setdefault(name, ANSWERS[len(self._answers) % len(ANSWERS)])
        self._team.launch("release", name=name)

    def attend(self, is_fed):
        """Until every Launch has ended, or for three minutes after the last was sent."""
        ended, deadline = set(), float("inf")
        while time.monotonic() < deadline and not (deadline < float("inf") and ended == self._answers.keys()):
            deadline = min(deadline, time.monotonic() + 180) if is_fed() else deadline
            for name in self._answers.copy().keys() - ended:
                with contextlib.suppress(OSError, http.client.HTTPException, RefusedError):
                    status = self._team.status(name, "launches")
                    ended |= {name} if status.get("phase") in FINAL_PHASES else set()
                    if status.get("reason") == "WaitingForApproval":
                        self._answer(name, self._answers[name])
            time.sleep(1)

    def _answer(self, name, answer):
        if answer == "approve":
            with self._marks.open("a") as marks:
                marks.write(f"{name} go end\n")
        if answer == "abort":
            self._approver.patch(name, "launches", abort=True)
        else:
            self._approver.patch(
                name, "launches", decisions=[{"step": "go", "by": "approver", "approve": answer == "approve"}]
            )

    def evidence(self):
        statuses = {
            name: until(lambda name=name: self._team.get(name, "launches"), name)["status"] for name in self._answers
        }
        return Workflows(self._marks.read_text(), statuses)


def wrong_steps(workflows):
    seen = defaultdict(Counter)
    for launch, name, word in map(str.split, workflows.marks.splitlines()):
        seen[launch][name, word] += 1
        if word == "start" and seen[launch][name, word] > 1:
            yield f"{name} of {launch} started twice"
        if word == "start" and (early := [other for other in STEPS[name][1] if not seen[launch][other, "end"]]):
            yield f"{name} of {launch} started before {early}"
    for launch, status in workflows.statuses.items():
        shown = phases(status) if "steps" in status else dict.fromkeys(STEPS, "Skipped")
        if status.get("phase") not in FINAL_PHASES or (status["phase"] == "Succeeded") != (
            {*shown.values()} == {"Succeeded"}
        ):
            yield f"{launch} is {status.get('phase')} ({status.get('message')}), and its steps {shown}"
        for name, phase in shown.items():
            if (phase == "Succeeded" and not seen[launch][name, "end"]) or (
                phase == "Skipped" and seen[launch][name, "start"]
            ):
                yield f"{name} of {launch} is {phase}, and the marks are {[*+seen[launch]]}"
