"""How an outbound RTE that no Runner names gets in, or does not."""

import asyncio
import re
import ssl
import subprocess

import pytest

from hack.processes import until
from tests.support.stack import TOKEN, Stack
from troupe_core.kube.client import path
from troupe_core.protocol import wire
from troupe_core.security import join_tokens


@pytest.fixture(scope="module")
def pool(servers):
    with Stack.open(servers) as opened, Stack.open(servers) as opened.team:
        yield opened.start(0, operator={"ALLOW_JOINING": 1, "WATCH_NAMESPACES": opened.team.namespace})


def knock(stack, name, token=TOKEN, join=None):
    async def dial():
        headers = {"Authorization": f"Bearer {token}", wire.RUNNER_HEADER: name} | (
            {wire.JOIN_HEADER: join} if join else {}
        )
        async with wire.dialler() as session:
            try:
                await (
                    await wire.dial(
                        session, stack.app_url, ssl.create_default_context(cafile=stack.certificate), headers
                    )
                ).close()
            except wire.NotAcceptedError as refusal:
                return None if refusal.status == 503 else str(refusal)
            return "in"

    return until(lambda: asyncio.run(dial()), "an answer")


def join_token(stack, namespace=None, expiration=None, uses=None):
    token, secret = join_tokens.new_token(namespace or stack.namespace, expiration, uses)
    stack.api.call("POST", path("secrets", stack.namespace), secret)
    return token


def test_joining_is_off_by_default(stack):
    stack.start(0)
    assert (
        knock(stack, "new")
        == knock(stack, "new", join=join_token(stack))
        == "no Outbound Runner has this name and token"
    )
    assert stack.list("runners") == []


@pytest.mark.long
def test_a_stranger_gets_nothing_until_approved_and_nothing_after_that_is_withdrawn(pool):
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
    assert knock(pool, "dmz", "another-token-altogether") == "no Outbound Runner has this name and token"
    assert "exists, with another token" in knock(pool, "dmz", "another-token-altogether", join_token(pool))

    pool.patch("dmz", "runners", approved=False)
    until(lambda: "the Runner is not approved" in rte.output(), "the socket to close")
    assert "waiting for approval" in knock(pool, "dmz", join=join_token(pool))
    pool.patch("dmz", "runners", approved=True)
    until(lambda: rte.output().count("connected to an operator") == 2, "the RTE to return")
    pool.delete("dmz", "runners")
    until(lambda: "the Runner was deleted" in rte.output(), "the socket to close")


@pytest.mark.long
def test_a_join_token_skips_approval_within_its_terms(pool):
    team = pool.team
    made = pool.troupe("join-token", "--for-namespace", team.namespace, "--uses", 2)
    token = made.stdout.strip()
    assert "cannot join in that namespace" in knock(pool, f"{pool.namespace}/vm", join=token)
    pool.add_outbound("vm", RTE_JOIN_TOKEN=token, RTE_POOLED=1)
    team.succeeded(team.job(runnerRef={"name": "vm"}))
    assert team.get("vm", "runners")["spec"]["pooled"]
    assert knock(pool, "second", join=token) == "in"
    assert knock(pool, "third", join=token) == "the join token is used up"

    revoked = join_token(pool)
    assert knock(pool, "early", join=revoked) == "in"
    pool.delete(join_tokens.secret_name(revoked.partition(".")[0]), "secrets")
    expired, guessed = join_token(pool, expiration="2001-01-01T00:00:00Z"), join_token(pool)[:7] + "0" * 32
    for join in (revoked, expired, guessed, "nonsense"):
        assert knock(pool, "late", join=join) == "the join token is wrong, revoked or expired"
    assert knock(pool, "early", join=revoked) == "in" and not pool.get("late", "runners")

    assert "waiting for approval" in knock(pool, "patient")
    assert knock(pool, "patient", join=join_token(pool)) == "in"


@pytest.mark.long
def test_requests_are_capped_and_expire(stack):
    stack.start(0, operator={"ALLOW_JOINING": 1})
    answers = [knock(stack, f"asks-{number}") for number in range(21)]
    assert (
        all("waiting for approval" in answer for answer in answers[:20])
        and answers[20] == "20 requests to join are waiting already"
    )
    assert knock(stack, "kube-system/sly") == "this RTE cannot join in that namespace"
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
    team.create("Runner", "zone", spec=copy)  # The older of the two.
    assert knock(pool, "zone", token, join_token(pool)) == "in"
    team.patch("zone", "runners", metadata={"annotations": pool.get("zone", "runners")["metadata"]["annotations"]})
    team.wait("zone", "runners", fingerprint=bool)
    pool.add_outbound("zone", RTE_TOKEN=token)
    pool.await_replicas(1, "zone")
    pool.delete("zone", "runners")
    until(lambda: "waiting for approval" in knock(pool, "zone", token), "a new request to join")
    assert team.status("zone", "runners")["readyReplicas"] == 0
