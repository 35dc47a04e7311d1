"""Tests what a workflow's step gets from the steps before it: their outputs, and the handlers that they notified."""

import json

import pytest

from hack.processes import until
from tests.support.launching import phases, step
from tests.support.plays import BlockingTask, local_hosts, playbook, say, shell

pytestmark = pytest.mark.long


def stats(**data):
    return {"set_stats": {"data": data}}


def test_a_rollback_gets_the_outputs_of_a_step_that_was_aborted_and_runs_without_those_too_large(pool, team, tmp_path):
    gate = BlockingTask(tmp_path)
    steps = [
        step("look", team.template(stats(backup=40, report="an older one"))),
        step("deploy", team.template(stats(backup=41, report="{{ 'x' * 70000 }}"), gate.task), "look"),
        step("rollback", team.template(say("restore {{ backup }}")), "deploy Failed"),
        step("tell", team.template(say("{{ report }}")), "deploy Always"),
    ]
    name = team.launch(team.template(steps=steps))
    gate.reached()
    team.patch(team.step(name, "deploy", phase="Running")["job"], abort=True)
    rollback, tell = team.outcome(name)["steps"][2:]
    assert rollback["phase"] == "Succeeded" and "restore 41" in pool.log(rollback["job"])
    assert tell["reason"] == "TaskFailed" and "of the step 'deploy' was too large to pass on" in tell["message"]


def test_an_output_replaces_a_default_after_the_same_checks_and_never_a_given_value(pool, team):
    version = {"name": "version", "default": "latest", "pattern": "latest|[0-9.]+"}
    declared = [version, {"name": "where", "as": "hosts", "default": "a"}, {"name": "token", "default": "none yet"}]
    shown = say("{{ version }} on {{ inventory_hostname }} with {{ token }}, {{ token | length }}")
    deploy = team.template(
        shown, job={"inventory": local_hosts("a", "b"), "vars": {"token": "a var"}}, parameters=declared
    )
    hidden = stats(token="under-no-log") | {"no_log": True}
    build = team.template(stats(version="{{ built }}", where="b"), hidden, parameters=[{"name": "built"}])
    flow = team.template(
        parameters=[version, {"name": "built"}], steps=[step("build", build), step("deploy", deploy, "build")]
    )
    given = ({"built": "1.10"}, {"built": "1.10", "version": "latest"}, {"built": "1; rm"})
    replaced, kept, refused = (team.outcome(name)["steps"][1] for name in [team.launch(flow, one) for one in given])
    assert "1.10 on b with ********, 12" in pool.log(replaced["job"]) and "latest on b" in pool.log(kept["job"])
    assert "under-no-log" not in json.dumps(team.get(replaced["job"]))
    assert refused["reason"] == "InvalidParameters" and "the output 'version' of the step 'build'" in refused["message"]


def test_what_a_step_changed_before_it_failed_still_triggers_handlers_and_steps_after_a_resume(pool, team, tmp_path):
    change = shell(
        f"mkdir {tmp_path}/done || true", register="made", changed_when="'exists' not in made.stdout + made.stderr"
    )
    site = playbook(
        change | {"notify": "bounce"},
        shell(f"! mkdir {tmp_path}/once", changed_when=False),
        handlers=[say("bounced", name="bounce")],
    )
    flow = team.template(
        steps=[step("a", team.template(job={"playbook": site})), step("b", team.template(), "a Changed")]
    )
    first = team.launch(flow)
    assert team.outcome(first)["phase"] == "Failed"
    status = team.outcome(team.launch(flow, resumes={"name": first}))
    assert phases(status) == {"a": "Succeeded", "b": "Succeeded"} and "bounced" in pool.log(status["steps"][0]["job"])


def test_the_steps_of_a_deleted_launch_have_ended_in_the_archive(team, tmp_path):
    gate, plain = BlockingTask(tmp_path), team.template()
    name = team.launch(
        team.template(steps=[step("a", plain), step("b", team.template(gate.task), "a"), step("c", plain, "b")])
    )
    gate.reached()
    team.step(name, "b", phase="Running")
    team.delete(name, "launches")

    def archived():
        status = json.loads(team.result("get", f"launch/{name}", "-o", "json").stdout or "{}").get("status")
        return status and "hosts" in status["steps"][1] and status

    status = until(archived, "its Job to have ended")
    assert phases(status) == {"a": "Succeeded", "b": "Aborted", "c": "Skipped"}
    assert all("completionTime" in one for one in (status, *status["steps"]))
