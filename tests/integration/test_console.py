"""Tests the page's two servers, the console and `troupe ui`: who can sign in, and what each user may see and do.

The last test drives a browser. It shares this module's operator and RTE, so that `make test` starts no others for it.
"""

import http.client
import json
import re
import time
from urllib.parse import urlsplit

import pytest
from joserfc.jwk import ECKey
from playwright.sync_api import expect

from hack.console import EDITING, VIEWING
from hack.kubernetes import Api
from hack.processes import until
from tests.support import browser
from tests.support.browser import confirm, rows, state, visit
from tests.support.console import Console, ConsoleClient
from tests.support.launching import refusal
from tests.support.plays import BlockingTask, playbook, say
from tests.support.stack import User
from troupe_core import TRIGGER_ANNOTATION


@pytest.fixture(scope="module")
def console(pool):
    return Console(pool, replicas=2, prefix="/troupe")


def test_sign_in_keeps_the_link_and_holds_on_every_replica_until_sign_out(console):
    assert ConsoleClient(console.url).call("me").status_code == 401
    client = console.client(ann := console.user("ann"), "/jobs/a/b?line=7&search=a%26b")
    assert client.arrival.url == f"{console.url}/#/jobs/a/b?line=7&search=a%26b"
    assert "default-src 'none'" in client.arrival.headers["Content-Security-Policy"]
    cookie = next(
        line for line in client.arrival.history[-1].raw.headers.getlist("Set-Cookie") if line.startswith("troupe=")
    )
    assert "HttpOnly" in cookie and "SameSite=Strict" in cookie and "Max-Age" not in cookie
    assert [client.ask("me")["user"] for _ in range(4)] == [ann] * 4
    assert console.client(ann, "//elsewhere.example\r\nX: y").arrival.url.startswith(f"{console.url}/#")

    thief = ConsoleClient(console.url)
    thief.cookies.update(client.cookies)
    for origin in ("http://localhost:1", "null", None):
        assert client.post(f"{console.url}/auth/logout", headers={"Origin": origin}).status_code == 403
    assert thief.call("me").ok and client.post(f"{console.url}/auth/logout").ok
    until(lambda: [thief.call("me").status_code for _ in range(2)] == [401] * 2, "both replicas to refuse the copy")
    client.get(f"{console.url}/auth/login")
    assert console.provider.requests[-1]["prompt"] == "login"
    again = console.client(ann)
    assert thief.post(f"{console.url}/auth/logout").ok and again.call("me").ok


def test_login_fails_with_a_bad_token_or_another_browsers_state_and_survives_key_rotation(console, monkeypatch):
    provider, eve = console.provider, console.user("eve")
    monkeypatch.setattr(provider, "sign", lambda claims: provider.signed(claims | {"aud": "other"}))
    client = console.client(eve)
    assert client.arrival.url.endswith("#/signed-out") and client.notice()
    assert client.call("me").status_code == 401
    monkeypatch.undo()

    # The victim follows a login link that was started in someone else's browser.
    login_url = ConsoleClient(console.url).get(f"{console.url}/auth/login").url
    (victim := ConsoleClient(console.url)).get(login_url, params={"user": eve})
    assert "another browser" in victim.notice() and victim.call("me").status_code == 401
    provider.key = ECKey.generate_key(auto_kid=True)
    assert console.client(eve).call("me").ok
    # As with Okta, only userinfo says that the address is verified.
    terse = ("iss", "aud", "sub", "exp", "iat", "nonce", "email", "groups")
    monkeypatch.setattr(provider, "sign", lambda claims: provider.signed({name: claims[name] for name in terse}))
    assert console.client(eve).call("me").ok


def test_launchers_and_approvers_can_do_only_their_own_part_and_no_log_key_or_secret_leaks(pool, team, console):
    at, secret = pool.namespace, {"name": "pin", "type": "secret"}
    fields = [secret, {"name": "count", "type": "integer", "max": 2**60}]
    with_approval = team.template(
        say("{{ pin }} {{ count }} {{ troupe_by }}"), parameters=fields, approval={"preview": True}
    )
    other = team.template()
    team.state(with_approval, "Ready")
    only = {
        "apiGroups": ["troupe.run"],
        "resources": ["templates"],
        "resourceNames": [with_approval],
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

    assert [row["name"] for row in launcher.ask("templates")["rows"]] == [with_approval]
    sent = {"suffix": "abcdef", "values": {"pin": "a-secret-pin", "count": str(2**53 + 1)}}
    assert launcher.call(f"templates/{at}/{other}/launch", sent | {"values": {}}).status_code == 403
    assert approver.call(f"templates/{at}/{with_approval}/launch", sent).status_code == 403
    errors = launcher.ask(f"templates/{at}/{with_approval}/launch", sent | {"values": {"count": "many"}})["errors"]
    assert errors["pin"] == "It is required." and "a whole number" in errors["count"]
    made = launcher.ask(f"templates/{at}/{with_approval}/launch", sent)["launch"]
    assert launcher.ask(f"templates/{at}/{with_approval}/launch", sent)["launch"] == made
    corrected = sent | {"values": sent["values"] | {"count": "1"}}
    assert "sent already" in launcher.call(f"templates/{at}/{with_approval}/launch", corrected).json()["error"]
    step, one = team.wait_for_approval_request(made["name"], with_approval), f"launches/{at}/{made['name']}"

    decision = {"step": with_approval, "approve": True, "comment": "fine"}
    for client, action in ((launcher, "decide"), (colleague, "decide"), (colleague, "abort"), (stranger, "abort")):
        assert client.call(f"{one}/{action}", decision).status_code == 403
    preview = {"uid": made["uid"], "job": step["preview"]["uid"]}
    of_job = f"jobs/{at}/{step['preview']['job']}"
    for client, where in (
        (stranger, one),
        (stranger, f"{one}/events"),
        (launcher, of_job),
        (launcher, f"{of_job}/hosts"),
    ):
        assert client.call(where, **preview).status_code == 403
    assert {launcher.call(f"archive/{at}/{part}").status_code for part in ("entries", "export")} == {403}
    assert (
        stranger.ask("me")["namespaces"]
        == stranger.ask("launches")["rows"]
        == launcher.ask("jobs")["ended"]["rows"]
        == []
    )
    (approval,) = until(lambda: approver.ask("approvals")["rows"], "the inbox")
    assert approval["launch"]["parameters"] == {"count": str(2**53 + 1)}
    assert approval["can"]["approve"] and launcher.ask(one)["approvalSteps"][0]["can"] == {
        "approve": False,
        "reject": False,
    }
    assert approver.call(f"{one}/decide", decision, uid="another").status_code == 404
    approver.ask(f"{one}/decide", decision, uid=made["uid"])

    (step,) = team.outcome(made["name"])["steps"]
    assert step["approval"]["approvedBy"] == ["lead@example.com"]
    events = until(
        lambda: launcher.call(f"{one}/events", uid=made["uid"], job=step["uid"]).json().get("events"), "its output"
    )
    assert f"******** {2**53 + 1} help@example.com" in str(events)
    viewer = console.client(console.user("viewer", [VIEWING]))
    everything = ("me", "jobs", "launches", one, of_job, f"archive/{at}/entries", f"archive/{at}/hosts")
    exported = viewer.call(f"archive/{at}/export").text
    assert '"lead@example.com"' in exported
    shown = json.dumps([viewer.ask(where) for where in everything]) + exported
    keys = [
        pool.status(*one)["log"]["key"] for one in ([step["job"]], [step["preview"]["job"]], ["default", "histories"])
    ]
    assert not [key for key in (*keys, "a-secret-pin", "eyJ") if key in shown]


@pytest.mark.long
def test_an_editor_runs_and_aborts_in_their_own_name_while_the_console_cannot_create_jobs(
    pool, team, console, tmp_path
):
    at, gate = pool.namespace, BlockingTask(tmp_path)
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

    # The "run now" annotation is still on the CronJob, and must not start another Job once the first is deleted.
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
def test_a_revoked_permission_stops_the_output_and_other_namespaces_stay_hidden(stack, pool, tmp_path):
    console, gate = Console(stack, everywhere=True, TROUPE_URL=pool.log_url), BlockingTask(tmp_path)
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
def test_a_sign_in_ends_on_expiry_or_user_removal_but_not_on_a_provider_outage(stack):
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
    # This renewal fails at userinfo, after the provider has replaced the refresh token. The new token must be kept.
    provider.sign = lambda claims: provider.signed({name: claims[name] for name in claims if name != "groups"})
    provider.has_userinfo = False
    until(lambda: staying.call("me").status_code == 502, "the failed renewal")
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


@pytest.fixture
def ui_page(pool):
    with browser.ui_page(pool) as page:
        yield page


def test_the_link_of_troupe_ui_works_once_and_only_for_its_own_host_and_origin(pool):
    with browser.served(pool) as ui:
        address = urlsplit(ui.link)

        def ask(where, method="GET", **headers):
            connection = http.client.HTTPConnection(address.netloc)
            connection.request(method, where, headers=headers)
            return connection.getresponse()

        first = f"/?{address.query}"
        assert address.hostname == "127.0.0.1" and ask("/").status == ask(first, Host="rebound.example").status == 403
        entry = ask(first)
        home, cookie = entry.headers["Location"], entry.headers["Set-Cookie"].partition(";")[0]
        rebound = ask(home, Cookie=cookie, Host=f"rebound.example:{address.port}")
        assert ask(first).status == ask(home).status == rebound.status == 403
        assert "default-src 'none'" in ask(home, Cookie=cookie).headers["Content-Security-Policy"]
        abort = f"{home}api/jobs/{pool.namespace}/absent/abort"
        foreign = ask(abort, "POST", Cookie=cookie, Origin="http://127.0.0.1:1")
        assert foreign.status == ask(abort, "POST", Cookie=cookie).status == 403
        assert ask(abort, "POST", Cookie=cookie, Origin=f"http://{address.netloc}").status == 404


def test_the_page_shows_live_output_as_text_and_shows_the_task_that_hangs(pool, ui_page, tmp_path):
    page, first, second = ui_page, BlockingTask(tmp_path), BlockingTask(tmp_path, "second")
    name = pool.job(first.task, say("<img src=x onerror=alert(1)>", name="<b>bold</b>"), second.task)
    visit(page, "jobs")
    page.get_by_role("link", name=name).press("Enter")
    output = page.get_by_role("region", name="Output")
    expect(output).to_contain_text("TASK [raw]")
    first.open()
    expect(output.get_by_text("<img src=x onerror=alert(1)>")).to_have_css("color", "rgb(20, 117, 58)")
    page.keyboard.press("3")
    expect(rows(page, "Tasks")).to_have_text(
        [re.compile(one) for one in ("^raw.*1 changed", "^<b>bold</b>", r"^raw \(2\).*1 running")]
    )
    assert page.locator("main img, main b").count() == 0
    page.get_by_role("button", name="Abort").press("Enter")
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.go_forward()
    page.get_by_role("button", name="Abort").press("Enter")
    confirm(page, "Abort")
    expect(state(page)).to_have_text("Aborted")
    expect(rows(page, "Tasks").last).to_contain_text("1 interrupted")

    # The URL keeps leading to this Job after it is deleted and another takes its name.
    pool.delete(name)
    expect(page.get_by_role("status")).to_contain_text("has been deleted")
    pool.job(name=name, suspend=True)
    page.reload()
    expect(rows(page, "Tasks").last).to_contain_text("1 interrupted")
