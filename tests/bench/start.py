"""Compares the time from creating a Job to its first task with the time that plain ansible-playbook takes to get there.

The other benchmarks use this module's helpers to run and time Jobs.
"""

import json
import subprocess
import time
from datetime import datetime
from pathlib import Path

from hack import tools
from tests.bench.report import Result, in_turns
from tests.support.ansible_python import ANSIBLE_PYTHON
from tests.support.plays import playbook, say
from tests.support.stack import Stack
from troupe_core.api.states import FINAL_PHASES
from troupe_core.kube.client import path

ROUNDS = 21
PLAYBOOK = playbook(say("hello"), hosts="localhost")
# This gives the operator its real default, in place of the poll interval that the tests use.
SHIPPED_POLL = {"POLL_SECONDS": 1}


def watch_until(api, where, created, is_over):
    """Return the object `created` once `is_over` holds for it. Polling would take CPU from what is being measured."""
    metadata, connection = created["metadata"], api.connect()
    query = f"?watch=1&fieldSelector=metadata.name={metadata['name']}&resourceVersion={metadata['resourceVersion']}"
    try:
        return next(
            seen for line in api.send(connection, "GET", where + query) if is_over(seen := json.loads(line)["object"])
        )
    finally:
        connection.close()


def run_job(user, **spec):
    """Run a Job until it succeeds. Return the time at which it was created, the time of its end, and its name."""
    sent = time.time()
    created = user.create("Job", f"bench-{time.monotonic_ns()}", spec={"playbook": PLAYBOOK} | spec)
    job = watch_until(
        user.api, path("jobs", user.namespace), created, lambda job: job["status"].get("phase") in FINAL_PHASES
    )
    assert job["status"]["phase"] == "Succeeded", job["status"]
    return sent, time.time(), job["metadata"]["name"]


def first_task_time(events):
    return next(
        datetime.fromisoformat(event["at"]) for event in events if event["kind"] == "playbook_on_task_start"
    ).timestamp()


def troupe_first_task(stack, **spec):
    """Run a Job, and return the seconds from its creation to its first task."""
    sent, _, name = run_job(stack, **spec)
    return first_task_time(stack.events(name)) - sent


def plain_first_task(folder, python=ANSIBLE_PYTHON):
    (folder / "site.yml").write_text(PLAYBOOK["inline"])
    argv = [Path(python).with_name("ansible-playbook"), "-i", "localhost,", "-c", "local", "site.yml"]
    env = {"PATH": tools.search_path(), "HOME": str(folder), "LC_ALL": "C.UTF-8", "PYTHONUNBUFFERED": "1"}
    launched = time.time()
    with subprocess.Popen(
        argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as plain:
        seconds = next(time.time() - launched for line in plain.stdout if line.startswith(b"TASK ["))
        plain.stdout.read()
    return seconds


def compare_starts(servers, python, rounds):
    """Return the median seconds to the first task in Troupe and in plain Ansible, both on that Python's ansible-core."""
    with Stack.open(servers) as stack:
        stack.start(2, operator=SHIPPED_POLL, RTE_ANSIBLE_PYTHON=python)
        contenders = (lambda: troupe_first_task(stack), lambda: plain_first_task(stack.folder, python))
        return in_turns(rounds, *contenders, warm_up=3)


def measure(servers):
    ours, plain = compare_starts(servers, ANSIBLE_PYTHON, ROUNDS)
    yield Result("Create to first task, local stack", "s", ours, plain, "plain ansible-playbook", at_most=0.5)
