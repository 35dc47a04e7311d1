"""Tests what teams do on a cluster: notifications, Templates, the console, and socket pools."""

import base64
import json
import os

import pytest

from hack.processes import until
from tests.support import scenarios
from tests.support.console import sign_in_cookie
from tests.support.launching import Team, refusal
from tests.support.plays import playbook, say, shell
from tests.support.release import output
from troupe_core.kube.client import path


def test_a_notifier_launches_a_template_through_the_webhooks_service(release):
    user, token = release.team, "a-token-for-a-webhook"
    hook = {"name": "it", "type": "Token", "secretRef": user.secret("hook", {"token": token}, use="webhook")}
    spec = {"parameters": [{"name": "failed"}], "job": {"playbook": playbook(say("{{ failed }}"))}}
    user.create("Template", "react", spec=spec | {"webhooks": [hook | {"parameters": {"failed": "/data/name"}}]})
    user.wait("react", "templates", webhooks=lambda hooks: hooks and hooks[0]["reason"] == "Ready")
    address = release.get("troupe-webhooks", "services")["spec"]["clusterIP"]
    url = f"http://any:{token}@{address}/hooks/{user.namespace}/react/it"
    user.notifier("react", url, selector={"matchLabels": {"react": "yes"}})
    user.job(name="broken", playbook={"inline": "no playbook"}, metadata={"labels": {"react": "yes"}})
    (launch,) = until(lambda: user.list("launches"), "its Launch")
    assert user.wait(launch["metadata"]["name"], "launches", phase="Succeeded")["parameters"] == {"failed": "broken"}


@pytest.fixture
def team(release):
    return Team(release.team, os.environ)


@pytest.mark.parametrize("scenario", [scenarios.help_desk, scenarios.workflow, scenarios.schedule])
def test_people_launch_templates(team, scenario):
    scenario(team)


def test_the_console_launches_for_a_user_and_its_own_account_can_do_little_else(release, team):
    """The integration tests cover the OIDC provider, so this test creates the session cookie directly."""
    team.launcher(user := "ann@example.com")
    team.state(template := team.template(say("{{ troupe_by }} {{ troupe_url }}")), "Ready")
    key = base64.b64decode(release.get("troupe-console", "secrets")["data"]["COOKIE_SECRET"]).decode()
    cookie = sign_in_cookie(release.api, release.namespace, key, user)
    headers = {"Cookie": cookie, "Origin": "https://troupe.example"}
    headers |= {"Authorization": f"Bearer {release.api.token}"} if release.api.token else {}

    def ask(where, body=None):
        connection, proxy = release.api.connect(), path("services", release.namespace, "troupe-console:http", "proxy")
        connection.request("GET" if body is None else "POST", f"{proxy}/{where}", body and json.dumps(body), headers)
        return (response := connection.getresponse()).status, response.read().decode()

    assert ask("static/vendor/preact.js")[0] == 200 and json.loads(ask("api/me")[1])["namespaces"] == [team.namespace]
    made = json.loads(ask(f"api/templates/{team.namespace}/{template}/launch", {"values": {}, "suffix": "abcdef"})[1])[
        "launch"
    ]
    (step,), link = team.outcome(made["name"])["steps"], f"launches/{team.namespace}/{made['name']}"
    assert f"{user} https://troupe.example/#/{link}" in ask(f"api/{link}/events?uid={made['uid']}&job={step['uid']}")[1]
    assert ask("auth/logout", {"": ""})[0] == 200 and ask("api/me")[0] == 401

    # The Service proxy removes the Authorization header, so AWX's launch API gets the token as its session cookie.
    token = output("troupe", "-n", team.namespace, "token", "create", "ci", "--template", template).strip()
    headers["Cookie"] = f"sessionid={token}"
    del headers["Origin"]
    (offered,) = json.loads(ask("api/v2/job_templates/")[1])["results"]
    job = json.loads(ask(f"api/v2/job_templates/{offered['id']}/launch/", {"limit": ""})[1])
    assert team.outcome(f"awx.{job['id']}")["phase"] == "Succeeded"
    assert f"system:serviceaccount:{team.namespace}:ci" in ask(f"api/v2/jobs/{job['id']}/stdout/")[1]

    team.create(
        "CronJob",
        "yearly",
        spec={"schedule": "@yearly", "jobTemplate": {"spec": {"playbook": playbook(), "vars": {"a": None}}}},
    )
    account = team.person(f"system:serviceaccount:{release.namespace}:troupe-console")
    account.patch("yearly", "cronjobs", suspend=True)
    for change in ({"jobTemplate": {"spec": {"vars": {"b": 1}}}}, {"startingDeadlineSeconds": 1}):
        assert "may only suspend" in refusal(account.patch, "yearly", "cronjobs", **change)
    assert "forbidden" in refusal(account.job) and "forbidden" in refusal(account.list, "secrets")


@pytest.fixture
def git(release):
    return release.git


def test_what_was_previewed_is_what_runs(team, git):
    scenarios.approval(team, git.source, git.commit)


def test_a_teams_own_pool_scales_from_zero_and_is_closed_to_another_team(release):
    green, other = release.green, release.team
    name = green.job(say("{{ pin }}"), varsFrom=[{"secretRef": green.secret("pin", {"pin": "team-secret"})}])
    status = green.succeeded(name, seconds=200)
    assert status["replica"].startswith("rte-troupe-rte-green-") and status["ansible"].startswith("2.16.")
    assert "********" in output("troupe", "logs", "-n", green.namespace, name)
    name = other.job(runnerRef={"name": "green", "namespace": green.namespace})
    assert other.wait(name, reason="RunnerNotAllowed")["message"].endswith("leave out spec.runnerRef")
    until(lambda: not green.list("pods"), "the pool to return to zero", 200)


def test_a_password_is_nowhere_in_clear(release, team):
    def stored_text():
        dump = release.kubectl("exec", "troupe-postgresql-0", "--", "pg_dump", "-U", "troupe", "troupe")
        return dump + release.kubectl("logs", "-l", "app.kubernetes.io/name=troupe", "--tail=-1")

    scenarios.password(team, stored_text)


@pytest.mark.parametrize("mode", ["outbound", "inbound"])
def test_a_socket_pool_works_with_no_further_values(release, mode):
    pod, *_ = pods = release.pods(f"troupe.run/runner={mode}")
    assert not {"DATABASE_URL", "ENCRYPTION_SECRET"} & {
        variable["name"] for variable in pod["spec"]["containers"][0]["env"]
    }
    secret = release.secret(f"pin-{mode}", {"pin": "a-secret-word"})
    spec = {"runnerRef": {"name": mode}, "varsFrom": [{"secretRef": secret}]}
    name = release.job(
        say("the pin is {{ pin }}"), shell("! cat /tls/tls.key /tls/*/tls.key 2>/dev/null | grep PRIVATE"), **spec
    )
    assert release.succeeded(name)["replica"] in {f"rte-{pod['metadata']['name']}-8000" for pod in pods}
    assert "the pin is ********" in release.troupe("logs", name)
