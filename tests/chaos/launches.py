"""The workflows of a chaos test: a Template with an approval step, a simulated approver, and the checks on its steps.

Each step appends "marks" to a file when it starts and ends, and the checks compare those with the Launch's status.
"""

import contextlib
import http.client
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from hack.kubernetes import RefusedError
from hack.processes import until
from tests.chaos.windows import LABELS
from tests.support.launching import Team, phases, step
from tests.support.plays import shell
from troupe_core.api.states import FINAL_PHASES

# One Launch is created for every this many Jobs.
JOBS_PER_LAUNCH = 16
ANSWERS = ("approve", "approve", "reject", "approve", "abort")
# For each step: its Runner, and the steps that must have succeeded before it. "go" is the approval step.
STEPS = {
    "build": ("declared", ()),
    "eu": ("outbound", ("build",)),
    "us": ("inbound", ("build",)),
    "last": ("declared", ("eu", "us", "go")),
}
# The maintenance window selects the Template of this step, which no other step uses.
HELD_STEP = "eu"


@dataclass
class Workflows:
    """The evidence about the Launches."""

    marks: str
    """Each line has a Launch, a step, "start" or "end", and the time. An approval's is written before it is sent."""
    statuses: dict[str, dict] = field(default_factory=dict)


class Approver:
    """Creates the Templates and Launches, and approves, rejects or aborts each Launch that waits for approval."""

    def __init__(self, stack, marks):
        self._team, self._marks, self._answers = Team(stack, stack.user_env), marks, {}
        self._approver = self._team.approver("approver")
        marks.touch()
        mark = f"mark() {{ echo {{{{ troupe_launch }}}} {{{{ step }}}} $1 $(date +%s.%N) >>{marks}; }}"
        work = shell(f"{mark}; mark start; sleep 0.5; mark end")
        for runner in dict.fromkeys(runner for runner, _ in STEPS.values()):
            self._team.template(work, name=runner, parameters=[{"name": "step"}], job={"runnerRef": {"name": runner}})
        self._team.patch(STEPS[HELD_STEP][0], "templates", metadata={"labels": LABELS})
        steps = [step(name, runner, *after, parameters={"step": name}) for name, (runner, after) in STEPS.items()]
        self._team.template(name="release", steps=[*steps, step("go", None, "build")])

    def launch(self, name):
        self._answers.setdefault(name, ANSWERS[len(self._answers) % len(ANSWERS)])
        self._team.launch("release", name=name)

    def answer_approvals(self, all_created):
        """Answer approvals until all Launches have ended, or for three minutes after `all_created()` becomes true."""
        ended, deadline = set(), float("inf")
        while time.monotonic() < deadline and not (deadline < float("inf") and ended == self._answers.keys()):
            deadline = min(deadline, time.monotonic() + 180) if all_created() else deadline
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
                marks.write(f"{name} go end {time.time()}\n")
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


def steps_outside(window, workflows):
    """Yield a message for each step that did not wait for the window to open after the steps before it had ended."""
    ended = defaultdict(dict)
    for launch, name, word, moment in map(str.split, workflows.marks.splitlines()):
        if word == "end":
            ended[launch][name] = float(moment)
        elif name == HELD_STEP:
            could_start = max(ended[launch].get(other, 0) for other in STEPS[name][1])
            if float(moment) < window.next_opening(could_start):
                yield f"{name} of {launch} started at {float(moment):.1f}, before its window opened"


def wrong_steps(workflows):
    """Yield a message for each step that started twice or too early, and each phase that disagrees with the marks."""
    seen = defaultdict(Counter)
    for launch, name, word, _ in map(str.split, workflows.marks.splitlines()):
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
