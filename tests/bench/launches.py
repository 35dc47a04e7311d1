"""Measures how much later a Launch of a Template starts than a plain Job, and whether long workflows slow each step."""

import time

from tests.bench.report import Result, in_turns, seconds_of
from tests.bench.start import PLAYBOOK, ROUNDS, SHIPPED_POLL, first_task_time, troupe_first_task, watch_until
from tests.support.launching import Team, step
from tests.support.stack import Stack
from troupe_core.api.states import FINAL_PHASES
from troupe_core.kube.client import path


def launch(team, template):
    """Launch the Template and wait for it to succeed. Return the time at which it was created, and its status."""
    sent, spec = time.time(), {"templateRef": {"name": template}, "by": team.name}
    created = team.create("Launch", f"bench-{time.monotonic_ns()}", spec=spec)
    status = watch_until(
        team.api, path("launches", team.namespace), created, lambda seen: seen["status"].get("phase") in FINAL_PHASES
    )["status"]
    assert status["phase"] == "Succeeded", status
    return sent, status


def measure(servers):
    with Stack.open(servers) as stack:
        stack.start(2, operator=SHIPPED_POLL)
        team = Team(stack, stack.user_env)
        one = team.template(job={"playbook": PLAYBOOK})

        def first_task():
            sent, status = launch(team, one)
            return first_task_time(stack.events(status["steps"][0]["job"])) - sent

        def chain(length):
            template = team.template(steps=[step(f"s{n}", one, *[f"s{n - 1}"][:n]) for n in range(length)])
            team.state(template, "Ready")
            return lambda: seconds_of(lambda: launch(team, template))

        ours, job = in_turns(ROUNDS, first_task, lambda: troupe_first_task(stack), warm_up=3)
        yield Result("Create to first task, a one-step Launch", "s", ours, job, "a Job", at_most=1.5)
        fifty, five = in_turns(3, chain(50), chain(5))
        yield Result("A chain of 50 steps", "s", fifty, five, "one of 5", at_most=10)
