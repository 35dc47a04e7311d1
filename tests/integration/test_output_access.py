"""Tests who may read a Launch's output, through the command, the console and the operator's log port.

A preview is the check-mode Job before an approval step. Only approvers may read its diffs, and others get a summary.
A client proves its rights with a token and a LogRequest, whose claim the admission policy has checked against RBAC.
"""

import asyncio
import contextlib
import json
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from hack.console import VIEWING
from hack.processes import fetch, until
from tests.support.console import Console, grant
from tests.support.launching import refusal, step
from tests.support.operator_context import operator_context
from tests.support.plays import say
from troupe_core import WRONG_LOG_KEY
from troupe_core.api.job import LogAccess
from troupe_core.api.log_request import TOKEN_EXPIRED, TOKEN_HEADER, LogRequest, LogRequestSpec, name_for
from troupe_core.client.log_tokens import LogTokens
from troupe_core.kube.client import ApiError, Kube, path
from troupe_core.kube.policy import MISSING_FOR_LOGS
from troupe_core.security.encryption import Cipher
from troupe_operator.http.log_requests import KEEP_REQUESTS_FOR, TOKEN_SECONDS, LogRequests

pytestmark = pytest.mark.long
SECRET = "the-old-password"
H1 = {"inline": 'h1 ansible_connection=local ansible_python_interpreter="{{ ansible_playbook_python }}"'}
SUMMARY = "TASK [write it]\nchanged: [h1]\n"


def template_rules(verbs, *names):
    """Returns RBAC rules with these verbs on the named Templates, and with the use of Launches."""
    return [
        {"apiGroups": ["troupe.run"], "resources": ["templates"], "resourceNames": [*names], "verbs": verbs},
        {"apiGroups": ["troupe.run"], "resources": ["launches"], "verbs": ["get", "list", "watch", "create", "patch"]},
    ]


def create_user(pool, team, name, rules):
    grant(pool.api, pool.namespace, name, rules)
    return team.person(name)


@pytest.fixture(scope="module")
def case(pool, team, tmp_path_factory):
    """Launches a workflow that runs one step and then waits for approval. Its preview shows a file's secret content."""
    (file := tmp_path_factory.mktemp("host") / "password").write_text(f"{SECRET}\n")
    tasks = (
        {"name": "write it", "copy": {"content": "new\n", "dest": str(file)}},
        say(f"{{{{ lookup('file', '{file}') }}}}"),
        {"set_stats": {"data": {"old": f"{{{{ lookup('file', '{file}') }}}}"}}},
    )
    job = {"inventory": H1, "verbosity": 1}
    team.template(*tasks, name="rotate", job=job, approval={"preview": True})
    team.template(say("ordinary output"), name="plain")
    team.template(name="flow", steps=[step("first", "plain"), step("second", "rotate", "first")])
    desk = create_user(pool, team, "desk", template_rules(["get", "launch"], "flow"))
    preview = desk.wait_for_approval_request(name := desk.launch("flow"), "second")["preview"]
    first = desk.step(name, "first")
    return SimpleNamespace(desk=desk, name=name, target=f"launch/{name}", preview=preview, first=first)


def claim_token(pool, user, template, **more):
    """Gets a token, and creates its LogRequest as this user. Raises if the policy refuses the claim."""
    token = json.loads(fetch(f"{pool.log_url}/token")[1])["token"]
    user.create("LogRequest", name_for(token), spec={"launchNamespace": pool.namespace, "template": template} | more)
    return token


def read(pool, uid, token):
    return fetch(f"{pool.log_url}/jobs/{uid}/events", headers={TOKEN_HEADER: token})


def test_the_command_shows_a_diff_only_to_those_who_may_approve_the_step(pool, team, case):
    printed = case.desk.troupe("logs", case.target)
    assert "ordinary output" in printed and "This is a summary" in printed and SECRET not in printed
    assert case.desk.troupe("logs", case.target, "--step=second", "--tail=2").split()[:4] == [
        *("[preview]", "PLAY", "RECAP", "[preview]")
    ]
    kim = create_user(pool, team, "kim", template_rules(["approve"], "flow", "rotate"))
    assert f"-{SECRET}" in kim.troupe("logs", case.target)
    other = create_user(pool, team, "other", template_rules(["get", "launch", "approve"], "rotate"))
    assert "it takes get or approve on the Template flow" in other.troupe("logs", case.target, code=1)
    assert f"-{SECRET}" in team.troupe("logs", case.preview["job"])


def test_the_operator_accepts_only_a_claim_that_the_policy_has_checked(pool, team, case):
    preview, first = case.preview["uid"], case.first["uid"]
    outer = create_user(pool, team, "outer", template_rules(["approve"], "flow"))
    inner = create_user(pool, team, "inner", template_rules(["approve"], "rotate"))
    for user in (case.desk, outer):
        assert "only those who may approve" in refusal(claim_token, pool, user, "flow", previewsOf="rotate")
    assert "it takes get or approve" in refusal(claim_token, pool, inner, "flow")
    assert "it takes get or approve" in refusal(claim_token, pool, case.desk, "flow", launchNamespace="default")
    for token in (claim_token(pool, case.desk, "flow"), claim_token(pool, outer, "flow", previewsOf="flow")):
        status, text = read(pool, preview, token)
        assert status == 200 and "write it" in text and SECRET not in text
        assert "ordinary output" in read(pool, first, token)[1]
    assert "cannot change" in refusal(team.patch, name_for(token), "logrequests", previewsOf="rotate")
    assert read(pool, preview, claim_token(pool, inner, "rotate", previewsOf="rotate")) == (403, WRONG_LOG_KEY)
    spec = {"launchNamespace": pool.namespace, "template": "flow"}
    case.desk.create("LogRequest", name_for(own := f"{int(time.time()) * 1000}.mine.mine"), spec=spec)
    for unproven in (own, "-", json.loads(fetch(f"{pool.log_url}/token")[1])["token"]):
        assert read(pool, first, unproven) == (403, TOKEN_EXPIRED)
    assert "finalizers" in refusal(case.desk.create, "LogRequest", "x", metadata={"finalizers": ["a.b/c"]}, spec=spec)

    # A Job that ran in an earlier namespace of this name is not readable.
    token = claim_token(pool, case.desk, "flow")
    pool.sql("UPDATE job SET created_at = created_at - interval '1 year' WHERE uid = %s RETURNING id", first)
    assert read(pool, first, token) == (403, WRONG_LOG_KEY)
    pool.sql("UPDATE job SET created_at = created_at + interval '1 year' WHERE uid = %s RETURNING id", first)


def test_an_expired_token_is_replaced_while_the_right_lasts(pool, team, case, monkeypatch):
    binding = grant(pool.api, pool.namespace, "temp", template_rules(["get"], "flow"))
    claim, user = LogRequestSpec(launch_namespace=pool.namespace, template="flow"), team.person("temp")
    text = f"{int(time.time() - TOKEN_SECONDS) * 1000}.old"
    expired = f"{text}.{Cipher(pool.encryption_secret).derive(f'log token {text}').hex()}"
    user.create("LogRequest", name_for(expired), spec=claim.wire())
    monkeypatch.setenv("TROUPE_URL", pool.log_url)

    assert read(pool, case.first["uid"], expired) == (403, TOKEN_EXPIRED)

    def revoke():
        pool.api.call("DELETE", binding)
        until(lambda: not user.may("get", "templates", "flow"), "the right to end")

    async def follow():
        kube, access = await Kube.connect(str(pool.kubeconfig), None, "temp"), LogAccess(**case.first["log"])
        tokens = LogTokens(kube)

        async def read_after_expiry():
            tokens._tokens = dict.fromkeys(tokens._tokens, expired)
            return await tokens.read(access, claim, ("jobs", case.first["uid"], "events"), {})

        async with contextlib.aclosing(SimpleNamespace(aclose=kube.close)):
            for _ in range(2):
                assert "ordinary output" in str(await read_after_expiry())
            revoke()
            with pytest.raises(ApiError, match="it takes get or approve"):
                await read_after_expiry()

    asyncio.run(follow())


def test_a_key_opens_ordinary_output_and_only_the_summary_of_a_preview(pool, team, case):
    job = case.preview["job"]
    assert "ordinary output" in pool.log(case.first["job"])
    assert SUMMARY in pool.log(job) and SECRET not in str(pool.events(job))
    viewer = create_user(pool, team, "viewer", [VIEWING])
    assert SUMMARY in viewer.troupe("logs", job)
    assert "write it" in viewer.troupe("get", job, "--profile")
    for change in ({"labels": {"troupe.run/preview": None}}, {"annotations": {"troupe.run/template": "plain"}}):
        assert "a preview keeps its label" in refusal(team.patch, job, metadata=change)


def test_the_console_shows_each_user_only_what_their_rights_allow(pool, case):
    console, one = Console(pool), f"launches/{pool.namespace}/{case.name}"
    approver, launcher, other, viewer = (
        console.client(console.user(*user))
        for user in (
            ("approver", "troupe-approver"),
            ("launcher", "troupe-launcher"),
            ("other", template_rules(["get", "approve"], "rotate")),
            ("viewer", [VIEWING]),
        )
    )
    asked = {"uid": approver.ask(one)["uid"], "job": case.preview["uid"]}
    assert SECRET in str(approver.ask(f"{one}/events", **asked))
    summaries = (
        launcher.ask(f"{one}/events", **asked),
        viewer.ask(f"jobs/{pool.namespace}/{case.preview['job']}/events", uid=case.preview["uid"]),
    )
    for page in summaries:
        assert SUMMARY in "".join(event["stdout"] for event in page["events"]) and SECRET not in str(page)
    for part in ("events", "hosts"):
        assert other.call(f"{one}/{part}", **asked | {"job": case.first["uid"]}).status_code == 403


def test_no_status_and_no_history_shows_what_a_preview_has_read(pool, team, case):
    failing = team.template(
        {"name": "stop", "fail": {"msg": SECRET}}, job={"inventory": H1}, approval={"preview": True}
    )
    printed = team.launcher("anna").troupe("launch", failing, "--name", "failing", code=3)
    assert "TASK [stop]" in printed and "failed: [h1]" in printed and SECRET not in printed
    assert SECRET in team.troupe("logs", "launch/failing")
    job = team.step("failing", failing)["preview"]["job"]
    assert "a task failed (h1)" in team.status(job)["message"] and "outputs" not in team.status(case.preview["job"])
    assert SECRET in team.troupe("get", job) and SECRET not in str(pool.read(job, "hosts"))
    history = team.troupe("history", "--host", "h1", "-o", "json")
    assert "write it" in history and "stop" in history and SECRET not in history
    assert SECRET not in str([[one.get("status") for one in team.list(kind)] for kind in ("jobs", "launches")])
    assert SECRET not in str(team.list("events"))
    assert case.first["log"]["key"] == case.preview["log"]["key"] == ""


def test_log_keys_that_an_earlier_release_stored_are_removed_from_status_and_the_output_stays_readable(pool, team):
    status = team.outcome(name := team.launch(team.template(say("still here"))))
    (ran,) = status["steps"]
    ran["log"] = team.status(ran["job"])["log"]
    pool.api.call("PATCH", path("launches", pool.namespace, name, "status"), {"status": status})
    until(lambda: not team.status(name, "launches")["steps"][0]["log"]["key"], "the key to go")
    assert "still here" in team.troupe("logs", f"launch/{name}")


def test_without_the_policy_no_token_opens_anything_and_doctor_says_why(pool, team, case):
    binding = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/troupe-logs"
    exempt = [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [pool.namespace]}]
    assert "output" not in case.desk.troupe("doctor")
    token = json.loads(fetch(f"{pool.log_url}/token")[1])["token"]
    pool.api.call("PATCH", binding, {"spec": {"matchResources": {"namespaceSelector": {"matchExpressions": exempt}}}})
    try:
        until(lambda: fetch(f"{pool.log_url}/token") == (403, MISSING_FOR_LOGS), "the operator to notice")
        unchecked = {"launchNamespace": pool.namespace, "template": "flow", "previewsOf": "rotate"}
        case.desk.create("LogRequest", name_for(token), spec=unchecked)
        assert read(pool, case.preview["uid"], token)[0] == 403
        assert MISSING_FOR_LOGS in case.desk.troupe("doctor", code=1)
        assert MISSING_FOR_LOGS in team.troupe("launch", "plain")
    finally:
        pool.api.call("PATCH", binding, {"spec": {"matchResources": None}})
        until(lambda: fetch(f"{pool.log_url}/token")[0] == 200, "the policy to be back")
    assert read(pool, case.preview["uid"], token) == (403, TOKEN_EXPIRED)


def test_the_operator_deletes_only_old_log_requests(pool, case):
    old, new = (pool.get(name_for(claim_token(pool, case.desk, "flow")), "logrequests") for _ in range(2))
    old["metadata"]["creationTimestamp"] = (datetime.now(UTC) - KEEP_REQUESTS_FOR).isoformat()

    async def expire():
        kube = await Kube.connect(str(pool.kubeconfig))
        context = operator_context(cipher=Cipher("unused"), kube=kube, home=pool.namespace)
        for body in (old, new):
            context.stores[LogRequest].on_watch_event(body, False)
        await LogRequests(context).expire()
        await kube.close()

    asyncio.run(expire())
    assert [bool(pool.get(one["metadata"]["name"], "logrequests")) for one in (old, new)] == [False, True]
