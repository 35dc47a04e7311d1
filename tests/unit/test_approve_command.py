"""Tests what `troupe approve` and `troupe reject` show to an approver, what they store, and when they refuse."""

import pytest

from tests.support.commands import refusal, rows, run
from tests.support.memory_cluster import LOG
from tests.support.templates import SimulatedLaunch
from troupe_core.api.runner import Runner

GATE = {"name": "gate", "approval": {}}
DEPLOY = {"name": "deploy", "templateRef": {"name": "git"}, "after": [{"step": "gate"}]}
TARGET = "launch/earlier"


@pytest.fixture
def cluster(cluster):
    cluster.user = "kim"
    return cluster


def operate(cluster, simulated, **status):
    """Stores the Launch, lets the real state machine count each decision, and returns the stored body."""

    def count(body):
        last = body["spec"]["decisions"][-1]
        simulated.decide(last["step"], last["by"], last["approve"])
        status = simulated.launch.body["status"] | {"observedGeneration": body["metadata"]["generation"]}
        cluster.updates.append({"status": status})

    cluster.after_patch = count
    return cluster.add(simulated.launch, status).body


def test_an_approval_is_stored_with_its_comment_once_the_user_confirms(cluster):
    operate(cluster, SimulatedLaunch(GATE, DEPLOY))
    assert "nothing was changed" in refusal(cluster, "approve", TARGET, typed="n\n")
    result = run(cluster, "approve", TARGET, "-m", "Go on", typed="y\n")
    assert result.stdout.endswith("launch/earlier: 'gate' approved\n")
    assert cluster.patches == [{"decisions": [{"step": "gate", "by": "kim", "approve": True, "comment": "Go on"}]}]


def test_a_rejection_is_reported_once_it_has_counted(cluster):
    operate(cluster, SimulatedLaunch(GATE, DEPLOY))
    assert run(cluster, "reject", TARGET).stdout.endswith("launch/earlier: 'gate' rejected\n")


def test_the_second_of_three_approvers_sees_the_first_decision_and_that_the_step_still_waits(cluster):
    simulated = SimulatedLaunch(GATE | {"approval": {"count": 3}}).decide("gate", by="lee")
    operate(cluster, simulated)["spec"]["decisions"] = [{"step": "gate", "by": "lee", "approve": True, "comment": "OK"}]
    shown = run(cluster, "approve", TARGET).stdout
    assert ["gate", "approved", "lee", "OK"] in rows(shown)
    assert shown.endswith(f"'gate' approved; {simulated['gate'].message}\n")


def test_an_approver_sees_invisible_characters_and_no_secret(cluster):
    values = {"city": "Köln", "path": "/tmp\u200b"}
    body = operate(cluster, SimulatedLaunch(GATE, DEPLOY), parameters=values, defaulted=["city"])
    body["spec"]["parameters"] = {"token": "ciphertext"}
    shown = run(cluster, "approve", TARGET).stdout
    assert '  city = "Köln"\n  path = "/tmp\\u200b"\n' in shown and "may replace these defaults: city" in shown
    assert "  token = " in shown and "ciphertext" not in shown


def test_an_approver_sees_which_steps_run_in_parallel_and_what_each_runs(cluster):
    undo = DEPLOY | {"name": "undo", "after": [{"step": "gate", "when": "Failed"}]}
    _, deploy, undo = operate(cluster, SimulatedLaunch(GATE, DEPLOY, undo))["status"]["steps"]
    source = {"playbook": "site.yml", "repository": "ops", "repositoryUrl": "https://git.example/ops"}
    deploy |= source | {"revision": "abc", "description": "Restarts\n nginx.", "rerunHosts": 2}
    undo |= source | {"revision": None, "inputs": {"phase": "Succeeded", "partial": True}}
    shown = run(cluster, "approve", TARGET).stdout
    drawn = [row[:2] for row in rows(shown) if row[0].startswith(tuple("─┬└"))]
    assert drawn == [["─ gate", "-"], ["┬ deploy", "gate"], ["└ undo", "gate (Failed)"]]
    assert "site.yml from https://git.example/ops at abc\n" in shown and "site.yml from ops\n" in shown
    assert "deploy: Restarts nginx.\ndeploy: It runs again only on the 2 hosts" in shown
    assert "undo: Its commit, requirements and hosts are not known yet." in shown


def test_approve_waits_for_a_running_preview_and_shows_its_output_and_hosts(cluster):
    simulated = SimulatedLaunch({"name": "deploy", "templateRef": {"name": "previewed"}})
    operate(cluster, simulated)
    status = simulated.end("deploy", changed=1).launch.body["status"]
    status["steps"][0]["preview"] |= {"job": "preview", "uid": "1", "log": LOG}
    cluster.updates.append({"status": status})
    cluster.read_log_port = lambda part, query: {
        "events": [{"stdout": "changed: [web1]\n"}],
        "hosts": [] if query.get("after_host") else [{"host": "web1"}],
        "next": 1,
        "last": 1,
        "final": True,
    }
    result = run(cluster, "approve", TARGET)
    assert "waiting until its inputs are recorded" in result.stderr
    assert f"The preview of 'deploy':\nchanged: [web1]\nIt will run at {simulated.commit} on web1.\n" in result.stdout
    assert result.stdout.endswith("'deploy' approved\n")


def test_a_decision_that_no_operator_counts_is_not_reported_as_an_approval(cluster):
    cluster.add(SimulatedLaunch(GATE).launch)
    result = run(cluster, "approve", TARGET)
    assert "the operator may not be running" in result.stderr and "'gate' approved" not in result.stdout


def test_an_approval_fails_if_someone_else_rejects_the_step_first(cluster):
    simulated = SimulatedLaunch(GATE)
    operate(cluster, simulated)
    simulated.decide("gate", by="lee", approve=False)
    result = run(cluster, "approve", TARGET)
    assert result.exit_code == 1 and "your decision came too late for 'gate'" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((TARGET,), "several steps wait for approval; choose with --step"),
        ((TARGET, "--step", "deploy"), "the step 'deploy' does not wait for approval: it is Pending"),
        ((TARGET, "--step", "typo"), "has no step 'typo'; it has gate"),
        ((TARGET, "-m", "x" * 1001), "at most 1000 characters"),
        ((TARGET, "--fingerprint", "ab"), "or a runner, with --fingerprint"),
        (("earlier", "--yes"), "for a Launch, write launch/earlier"),
    ],
)
def test_an_unclear_approval_is_refused(cluster, arguments, message):
    operate(cluster, SimulatedLaunch(GATE, GATE | {"name": "other"}, DEPLOY))
    assert message in refusal(cluster, "approve", *arguments)


def test_the_launcher_and_a_user_without_the_right_cannot_approve(cluster):
    operate(cluster, SimulatedLaunch(GATE))
    cluster.allows = lambda verb, plural, name: verb != "approve"
    assert "you may not approve or reject the Template it" in refusal(cluster, "approve", TARGET)
    cluster.user = "sam"
    assert "nobody approves their own Launch" in refusal(cluster, "approve", TARGET)


def test_a_runner_is_approved_only_with_a_confirmed_fingerprint(cluster):
    runner = cluster.put(Runner, "dmz")
    assert "has no fingerprint yet" in refusal(cluster, "approve", "dmz")
    runner["status"]["fingerprint"] = "ab12"
    assert "give --fingerprint" in refusal(cluster, "approve", "dmz")
    assert "has another fingerprint" in refusal(cluster, "approve", "dmz", "--fingerprint", "cd34")
    assert "Did the RTE print the fingerprint ab12?" in refusal(cluster, "approve", "dmz", typed="n\n")
    assert "runner/dmz approved" in run(cluster, "approve", "dmz", typed="y\n").stdout
    assert cluster.patches == [{"approved": True}]
