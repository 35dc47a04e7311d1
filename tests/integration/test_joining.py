"""Tests how an outbound RTE that has no Runner yet joins: with an admin's approval, or with a join token."""

import re
import subprocess

import pytest

from hack.processes import until
from tests.support.rte_sockets import UNKNOWN_RUNNER, create_join_token, try_to_connect
from tests.support.stack import Stack
from troupe_core.security import join_tokens


@pytest.fixture(scope="module")
def pool(servers):
    """An operator that allows joining, and also serves a second namespace, `pool.team`. No RTE runs."""
    with Stack.open(servers) as opened, Stack.open(servers) as opened.team:
        yield opened.start(0, operator={"ALLOW_JOINING": 1, "WATCH_NAMESPACES": opened.team.namespace})


@pytest.mark.long
def test_an_unknown_rte_gets_jobs_only_while_its_runner_is_approved(pool):
    rte = pool.add_outbound("dmz")
    status = pool.wait("dmz", "runners", fingerprint=bool)
    assert (
        status["fingerprint"] == re.search(r"fingerprint (\w+)", rte.output())[1]
        and pool.runner_state("dmz") == "NotApproved"
    )
    name, unrouted = pool.job(runnerRef={"name": "dmz"}), pool.job()
    pool.wait(name, phase="Queued", reason="RunnerNotApproved")
    assert "waiting for approval" in rte.output() and "connected to" not in rte.output()

    assert pool.troupe("approve", "dmz", stdin=subprocess.DEVNULL).returncode == 1
    assert pool.troupe("approve", "dmz", "--fingerprint", "0" * 32).returncode == 1
    assert pool.troupe("approve", "dmz", "--fingerprint", status["fingerprint"]).returncode == 0
    pool.succeeded(name)
    assert pool.status(unrouted)["reason"] == "RunnerMissing" and not pool.get("dmz", "runners")["spec"]["default"]
    assert try_to_connect(pool, "dmz", "another-token-altogether") == UNKNOWN_RUNNER
    assert "exists, with another token" in try_to_connect(
        pool, "dmz", "another-token-altogether", create_join_token(pool)
    )

    pool.patch("dmz", "runners", approved=False)
    until(lambda: "the Runner is not approved" in rte.output(), "the socket to close")
    assert "waiting for approval" in try_to_connect(pool, "dmz", join=create_join_token(pool))
    pool.patch("dmz", "runners", approved=True)
    until(lambda: rte.output().count("connected to an operator") == 2, "the RTE to return")
    pool.delete("dmz", "runners")
    until(lambda: "the Runner was deleted" in rte.output(), "the socket to close")


@pytest.mark.long
def test_a_join_token_skips_approval_unless_it_is_used_up_revoked_expired_or_for_another_namespace(pool):
    team = pool.team
    made = pool.troupe("join-token", "--for-namespace", team.namespace, "--uses", 2)
    token = made.stdout.strip()
    assert "cannot join in that namespace" in try_to_connect(pool, f"{pool.namespace}/vm", join=token)
    pool.add_outbound("vm", RTE_JOIN_TOKEN=token, RTE_POOLED=1)
    team.succeeded(team.job(runnerRef={"name": "vm"}))
    assert team.get("vm", "runners")["spec"]["pooled"]
    assert try_to_connect(pool, "second", join=token) == "connected"
    assert try_to_connect(pool, "third", join=token) == "the join token is used up"

    revoked = create_join_token(pool)
    assert try_to_connect(pool, "early", join=revoked) == "connected"
    pool.delete(join_tokens.secret_name(revoked.partition(".")[0]), "secrets")
    expired, guessed = (
        create_join_token(pool, expiration="2001-01-01T00:00:00Z"),
        create_join_token(pool)[:7] + "0" * 32,
    )
    for join in (revoked, expired, guessed, "nonsense"):
        assert try_to_connect(pool, "late", join=join) == "the join token is wrong, revoked or expired"
    assert try_to_connect(pool, "early", join=revoked) == "connected" and not pool.get("late", "runners")

    assert "waiting for approval" in try_to_connect(pool, "patient")
    assert try_to_connect(pool, "patient", join=create_join_token(pool)) == "connected"


@pytest.mark.long
def test_requests_to_join_are_limited_in_number_and_expire(stack):
    stack.start(0, operator={"ALLOW_JOINING": 1})
    answers = [try_to_connect(stack, f"asks-{number}") for number in range(21)]
    assert (
        all("waiting for approval" in answer for answer in answers[:20])
        and answers[20] == "20 requests to join are waiting already"
    )
    assert try_to_connect(stack, "kube-system/sly") == "this RTE cannot join in that namespace"
    stack.patch("asks-0", "runners", approved=True)
    stack.operator.env["JOIN_REQUEST_SECONDS"] = "1"
    stack.operator.restart()
    until(
        lambda: [runner["metadata"]["name"] for runner in stack.list("runners")] == ["asks-0"], "the requests to expire"
    )
    until(lambda: stack.sql("SELECT name FROM runner") == [("asks-0",)], "their rows to go")
    assert not [series for series in stack.operator.metrics() if "asks-" in series and "asks-0" not in series]


def test_a_copy_of_a_joined_runner_in_another_namespace_does_not_get_its_rte(pool):
    team, token = pool.team, "a-token-of-the-true-pool"
    copy = {"mode": "Outbound"}
    team.create("Runner", "zone", spec=copy)  # The copy is the older Runner, so it would win a tie.
    assert try_to_connect(pool, "zone", token, create_join_token(pool)) == "connected"
    team.patch("zone", "runners", metadata={"annotations": pool.get("zone", "runners")["metadata"]["annotations"]})
    team.wait("zone", "runners", fingerprint=bool)
    pool.add_outbound("zone", RTE_TOKEN=token)
    pool.await_replicas(1, "zone")
    pool.delete("zone", "runners")
    until(lambda: "waiting for approval" in try_to_connect(pool, "zone", token), "a new request to join")
    assert team.status("zone", "runners")["readyReplicas"] == 0
