"""The console's server: who gets in, and what each may see and do."""

import base64
import json
import time

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey, OctKey

from hack.console import EDITING, VIEWING
from hack.kubernetes import Api
from hack.processes import until
from tests.support.console import Client, Console
from tests.support.launching import refusal
from tests.support.plays import Gate, playbook, say
from tests.support.stack import User
from troupe_core import TRIGGER_ANNOTATION


@pytest.fixture(scope="module")
def console(pool):
    return Console(pool, replicas=2, prefix="/troupe")


def test_a_link_survives_the_sign_in_which_holds_on_every_replica_until_it_is_signed_out(console):
    assert Client(console.url).call("me").status_code == 401
    client = console.client(ann := console.user("ann"), "/jobs/a/b?line=7&search=a%26b")
    assert client.arrival.url == f"{console.url}/#/jobs/a/b?line=7&search=a%26b"
    assert "default-src 'none'" in client.arrival.headers["Content-Security-Policy"]
    cookie = next(
        line for line in client.arrival.history[-1].raw.headers.getlist("Set-Cookie") if line.startswith("troupe=")
    )
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie and "Max-Age" not in cookie
    assert [client.ask("me")["user"] for _ in range(4)] == [ann] * 4
    assert console.client(ann, "//elsewhere.example\r\nX: y").arrival.url.startswith(f"{console.url}/#")

    thief = Client(console.url)
    thief.cookies.update(client.cookies)
    for origin in ("http://localhost:1", "null", None):
        assert client.post(f"{console.url}/auth/logout", headers={"Origin": origin}).status_code == 403
    assert thief.call("me").ok and client.post(f"{console.url}/auth/logout").ok
    until(lambda: [thief.call("me").status_code for _ in range(2)] == [401] * 2, "both replicas to refuse the copy")
    client.get(f"{console.url}/auth/login")
    assert console.provider.requests[-1]["prompt"] == "login"
    again = console.client(ann)
    assert thief.post(f"{console.url}/auth/logout").ok and again.call("me").ok


def unsigned(claims):
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in ({"alg": "none"}, claims))
    return ".".join(part.rstrip("=") for part in parts) + "."


def test_no_bad_token_lets_anyone_in(console, monkeypatch):
    provider, eve = console.provider, console.user("eve")
    header = {"alg": "ES256", "kid": provider.key.kid}
    changes = [{"iss": "http://127.0.0.1:1"}, {"aud": "other"}, {"aud": ["troupe", "other"], "azp": "other"}]
    changes += [{"exp": int(time.time()) - 120}, {"exp": None}, {"nbf": int(time.time()) + 600}, {"nonce": "other"}]
    changes += [{"sub": ""}, {"email": "system:admin"}]
    forgeries = [lambda claims, change=change: provider.signed(claims | change) for change in changes]
    forgeries += [
        unsigned,
        lambda claims: jwt.encode(header, claims, ECKey.generate_key()),
        lambda claims: jwt.encode(header | {"kid": "other"}, claims, ECKey.generate_key()),
        lambda claims: jwt.encode(header | {"alg": "HS256"}, claims, OctKey.import_key(provider.key.as_der(False))),
        *(lambda _, junk=junk: junk for junk in (None, "", "a.b.c", 7, {})),
    ]
    for number, forge in enumerate(forgeries):
        monkeypatch.setattr(provider, "sign", forge)
        client = console.client(eve)
        assert client.arrival.url.endswith("#/signed-out") and client.notice(), number
        assert client.call("me").status_code == 401
    monkeypatch.undo()

    # Another's answer from the provider, as in a link that they have sent.
    entrance = Client(console.url).get(f"{console.url}/auth/login").url
    (victim := Client(console.url)).get(entrance, params={"user": eve})
    assert "another browser" in victim.notice() and victim.call("me").status_code == 401
    provider.key = ECKey.generate_key(auto_kid=True)
    assert console.client(eve).call("me").ok
    # As with Okta, only userinfo says that the address is verified.
    terse = ("iss", "aud", "sub", "exp", "iat", "nonce", "email", "groups")
    monkeypatch.setattr(provider, "sign", lambda claims: provider.signed({name: claims[name] for name in terse}))
    assert console.client(eve).call("me").ok


def test_a_launcher_and_an_approver_can_do_only_their_own_part_and_get_no_key(pool, team, console):
    at, secret = pool.namespace, {"name": "pin", "type": "secret"}
    fields = [secret, {"name": "count", "type": "integer", "max": 2**60}]
    gated = team.template(say("{{ pin }} {{ count }} {{ troupe_by }}"), parameters=fields, approval={"preview": True})
    other = team.template()
    team.state(gated, "Ready")
    only = {
        "apiGroups": ["troupe.run"],
        "resources": ["templates"],
        "resourceNames": [gated],
        "verbs": ["get", "launch"],
    }
    rules = [
        only,
        {"apiGroups": ["troupe.run"], "resources": ["launches"], "verbs": ["get", "list", "create", "patch"]},
    ]
    launcher, colleague = (console.client(console.user(name, rules)) for name in ("help", "colleague"))
    console.grant("oidc:leads", "troupe-approver", "Group")
    approver = console.client(console.user("lead", groups=["leads"]))
    stranger = console.client(console.user("stranger"))

    assert [row["name"] for row in launcher.ask("templates")["rows"]] == [gated]
    sent = {"suffix": "abcdef", "values": {"pin": "a-secret-pin", "count": str(2**53 + 1)}}
    assert launcher.call(f"templates/{at}/{other}/launch", sent | {"values": {}}).status_code == 403
    assert approver.call(f"templates/{at}/{gated}/launch", sent).status_code == 403
    faults = launcher.ask(f"templates/{at}/{gated}/launch", sent | {"values": {"count": "many"}})["faults"]
    assert faults["pin"] == "It is required." and "a whole number" in faults["count"]
    made = launcher.ask(f"templates/{at}/{gated}/launch", sent)["launch"]
    assert launcher.ask(f"templates/{at}/{gated}/launch", sent)["launch"] == made
    corrected = sent | {"values": sent["values"] | {"count": "1"}}
    assert "sent already" in launcher.call(f"templates/{at}/{gated}/launch", corrected).json()["error"]
    step, one = team.at_gate(made["name"], gated), f"launches/{at}/{made['name']}"

    verdict = {"step": gated, "approve": True, "comment": "fine"}
    for client, deed in ((launcher, "decide"), (colleague, "decide"), (colleague, "abort"), (stranger, "abort")):
        assert client.call(f"{one}/{deed}", verdict).status_code == 403
    preview = {"uid": made["uid"], "job": step["preview"]["uid"]}
    of_job = f"jobs/{at}/{step['preview']['job']}"
    for client, where in (
        (stranger, one),
        (stranger, f"{one}/events"),
        (launcher, of_job),
        (launcher, f"{of_job}/hosts"),
    ):
        assert client.call(where, **preview).status_code == 403
    assert launcher.call(f"archive/{at}/entries").status_code == 403
    assert (
        stranger.ask("me")["namespaces"]
        == stranger.ask("launches")["rows"]
        == launcher.ask("jobs")["ended"]["rows"]
        == []
    )
    (gate,) = until(lambda: approver.ask("approvals")["rows"], "the inbox")
    assert gate["launch"]["parameters"] == {"count": str(2**53 + 1)}
    assert gate["can"]["approve"] and launcher.ask(one)["gates"][0]["can"] == {"approve": False, "reject": False}
    assert approver.call(f"{one}/decide", verdict, uid="another").status_code == 404
    approver.ask(f"{one}/decide", verdict, uid=made["uid"])

    (step,) = team.outcome(made["name"])["steps"]
    assert step["approval"]["approvedBy"] == ["lead@example.com"]
    events = until(
        lambda: launcher.call(f"{one}/events", uid=made["uid"], job=step["uid"]).json().get("events"), "its output"
    )
    assert f"******** {2**53 + 1} help@example.com" in str(events)
    viewer = console.client(console.user("viewer", [VIEWING]))
    everything = ("me", "jobs", "launches", one, of_job, f"archive/{at}/entries", f"archive/{at}/hosts")
    shown = json.dumps([viewer.ask(where) for where in everything])
    keys = [
        pool.status(*one)["log"]["key"] for one in ([step["job"]], [step["preview"]["job"]], ["default", "histories"])
    ]
    assert not [key for key in (*keys, "a-secret-pin", "eyJ") if key in shown]


@pytest.mark.long
def test_an_editor_aborts_and_runs_a_schedule_now_by_name_but_the_console_makes_no_job(pool, team, console, tmp_path):
    at, gate = pool.namespace, Gate(tmp_path)
    editor, viewer = (console.client(console.user(*one)) for one in (("ed", [VIEWING, EDITING]), ("vic", [VIEWING])))
    pool.create(
        "CronJob", "yearly", spec={"schedule": "@yearly", "jobTemplate": {"spec": {"playbook": playbook(gate.task)}}}
    )
    pool.wait("yearly", "cronjobs", nextScheduleTime=bool)
    trigger = f"cronjobs/{at}/yearly/trigger"
    assert viewer.call(trigger, {}).status_code == 403
    name = editor.ask(trigger, {})["name"]
    job = f"jobs/{at}/{name}"
    gate.reached()
    pool.wait("yearly", "cronjobs", active=[name])
    assert "allows no second one" in editor.call(trigger, {}).json()["error"]
    assert not viewer.ask(job)["can"]["abort"] and viewer.call(f"{job}/abort", {}).status_code == 403
    editor.ask(f"{job}/abort", {})
    assert pool.ended(name)["message"] == "aborted by ed@example.com" and editor.ask(job)["by"] == "ed@example.com"
    assert viewer.call(f"{job}/rerun", {}).status_code == 403 and not viewer.ask(job)["can"]["rerun"]

    # The request is still on the CronJob, and must not run again when its Job has gone.
    pool.delete(name)
    editor.ask(f"cronjobs/{at}/yearly/suspend", {"suspend": True})
    assert "active" not in pool.wait("yearly", "cronjobs", observedGeneration=2) and gate.entries == 1
    forged = {TRIGGER_ANNOTATION: f"{pool.get('yearly', 'cronjobs')['metadata']['uid']} {int(time.time())} boss"}
    assert "your own name" in refusal(
        team.person("ed@example.com").patch, "yearly", "cronjobs", metadata={"annotations": forged}
    )
    account = User(Api(console.settings["KUBECONFIG"]), at)
    for attempt in (
        account.job,
        lambda: account.list("secrets"),
        lambda: account.patch("localhost", "runners", suspend=True),
    ):
        assert "forbidden" in refusal(attempt)


@pytest.mark.long
def test_a_right_that_is_taken_away_stops_an_open_stream_and_other_namespaces_stay_unseen(stack, pool, tmp_path):
    console, gate = Console(stack, everywhere=True, TROUPE_URL=pool.log_url), Gate(tmp_path)
    name = pool.job(gate.task)
    gate.reached()
    stack.job(name="of-another-team")
    stack.create("Template", "theirs", spec={"job": {"playbook": playbook()}})
    pool.wait("default", "histories", log=bool)
    binding = console.grant(user := console.user(stack.namespace), [VIEWING], namespace=pool.namespace)
    client = console.client(user)
    assert client.ask("me")["namespaces"] == [pool.namespace]
    assert [row["name"] for row in client.ask("jobs")["queue"]["rows"]] == [name]
    assert client.ask("jobs", ns=stack.namespace)["queue"]["unfiltered"] == 0
    stream = {"where": f"jobs/{pool.namespace}/{name}/events", "uid": pool.get(name)["metadata"]["uid"]}
    after = client.ask(**stream)["next"]
    stack.api.call("DELETE", binding)
    until(lambda: client.call(**stream, after=after).status_code == 403, "the stream to end", 60)
    assert client.ask("jobs")["queue"]["rows"] == []
    gate.open()


@pytest.mark.long
def test_a_sign_in_ends_with_its_time_or_its_user_and_outlasts_the_providers_outage(stack):
    console = Console(stack, IDLE_SECONDS=16)
    provider, ann, bob = console.provider, console.user("ann"), console.user("bob")
    provider.gives_refresh_tokens, provider.sign = (
        False,
        lambda claims: provider.signed(claims | {"exp": claims["iat"] + 3}),
    )
    brief, provider.sign = console.client(ann), provider.signed
    regrouped = console.client(console.user("cy", groups=["ops", "other"]))
    console.user("cy", groups=["other"])
    until(lambda: regrouped.ask("me")["groups"] == ["oidc:other"], "the group to go without a refresh token")
    provider.gives_refresh_tokens = True
    staying, leaving = console.client(ann), console.client(bob)
    del provider.users[bob]
    until(
        lambda: staying.call("me").ok and leaving.call("me").status_code == brief.call("me").status_code == 401,
        "both to end",
    )
    # It fails after it has replaced the refresh token.
    provider.sign = lambda claims: provider.signed({name: claims[name] for name in claims if name != "groups"})
    provider.has_userinfo = False
    until(lambda: staying.call("me").status_code == 502, "the fault")
    provider.has_userinfo = True
    assert staying.call("me").ok
    provider.close()
    assert "cannot reach the provider" in until(lambda: staying.call("me").json().get("error"), "the outage")
    assert "troupe" in staying.cookies


def test_run_now_tells_why_the_api_server_has_refused_the_job(pool, console):
    template = {"metadata": {"labels": {"not a key": "x"}}, "spec": {"playbook": playbook()}}
    pool.create("CronJob", "mislabelled", spec={"schedule": "@yearly", "jobTemplate": template})
    pool.wait("mislabelled", "cronjobs", observedGeneration=1)
    editor = console.client(console.user("eddie", [VIEWING, EDITING]))
    assert "not a key" in editor.call(f"cronjobs/{pool.namespace}/mislabelled/trigger", {}).json()["error"]
