"""Runs AWX's own clients, unmodified, against two replicas of AWX's launch API, and replays Jenkins and Terraform."""

import json
import re
import subprocess

import pytest
import yaml

from hack import awx_clients, tools
from hack.processes import until
from tests.support.awx_server import ApiClient, AwxServer
from tests.support.console import Console
from tests.support.guides import follow
from tests.support.launching import Person, Team, refusal, step
from tests.support.plays import local_hosts, playbook, printing, say, shell
from tests.support.stack import COLOUR
from troupe_core.api.awx import hash_callback_key

KEY = "a-key-for-the-callbacks"
GREETING = say("{{ word }} from {{ inventory_hostname }}")
PARAMETERS = [{"name": "word", "default": "hello"}, {"name": "limit", "optional": True}]
ARTIFACTS = {
    "set_stats": {"data": {"JENKINS_EXPORT": [{"said": "{{ word }}"}], "said": "{{ word }}"}, "aggregate": False}
}


def add_template(pool, name, annotations=None, **spec):
    annotations = {f"awx.troupe.run/{key}": value for key, value in (annotations or {}).items()}
    pool.create("Template", name, metadata={"annotations": annotations}, spec=spec)
    Team.state(pool, name, "Ready")


def job(*tasks, hosts=("web1", "web2"), **more):
    return {"playbook": playbook(*tasks), "inventory": local_hosts(*hosts)} | more


@pytest.fixture(scope="module")
def server(pool):
    parameters = [PARAMETERS[0], PARAMETERS[1] | {"as": "limit"}]
    add_template(
        pool,
        "greet",
        {"name": "Greet all", "id": "7", "organization": "Ops"},
        parameters=parameters,
        job=job(GREETING, ARTIFACTS),
    )
    add_template(pool, "flow", {"organization": "Ops"}, parameters=PARAMETERS, steps=[step("first", "greet")])
    add_template(pool, "gated", steps=[step("sign-off", None)])
    return AwxServer(pool, replicas=2)


@pytest.fixture(scope="module")
def client(server):
    return server.client("ci", "--template", "greet", "--template", "flow", "--template", "gated")


def greetings(text):
    return re.findall(r'"msg": "(\w+ from [\w.]+)"', text)


def test_the_api_and_the_page_share_a_console_but_no_credentials(stack):
    console = Console(stack, API_ENABLED="true")
    person = console.client(console.user("ann", "troupe-launcher"))
    pipeline = ApiClient(console.url, stack.api.account(stack.namespace, "pipeline"))
    assert person.ask("me")["namespaces"] == [stack.namespace]
    assert person.get(f"{console.url}/api/v2/me/").status_code == 401
    assert pipeline.ask("tokens/", {})["token"] == pipeline.token and pipeline.call("GET", "/api/me").status_code == 401


@pytest.mark.long
def test_the_guide_with_curl_and_the_awx_command_and_then_its_token_is_revoked(pool, server):
    server.install(awx_clients.awx_command())
    env = pool.user_env | {"PATH": f"{server.programs}:{tools.search_path()}"}
    replacements = [("-n ops", f"-n {pool.namespace}"), ("https://troupe.example.com", server.url)]
    (folder := pool.folder / "guide").mkdir()
    printed = follow("guides/awx-clients", folder, env, replacements)
    assert re.findall(r"Deploying \S+ to \w+", printed) == ["Deploying 1.4 to web1", "Deploying 1.5 to web2"]

    token = re.search(r'CONTROLLER_OAUTH_TOKEN="(.+)"', (folder / ".shell-state").read_text())[1]
    revoked = ApiClient(server.url, token)
    assert [one["name"] for one in revoked.ask("unified_job_templates/")["results"]] == ["Deploy shop"]
    assert pool.troupe("token", "revoke", "jenkins").returncode == 0
    until(
        lambda: all(revoked.call("GET", "me/").status_code == 401 for _ in server.replicas),
        "the revocation",
        60,
        pause=1,
    )
    assert not any(token in process.output() for process in pool.started)


@pytest.mark.long
def test_the_awx_command(server, client):
    def awx(*arguments, **variables):
        return server.run(
            awx_clients.awx_command(), *arguments, **variables or {"CONTROLLER_OAUTH_TOKEN": client.token}
        )

    password = {"CONTROLLER_USERNAME": "ci", "CONTROLLER_PASSWORD": client.token}
    assert [one["name"] for one in json.loads(awx("job_templates", "list", **password))["results"]] == ["Greet all"]
    assert json.loads(awx("login", **password)) == {"token": client.token}
    waited = json.loads(awx("job_templates", "launch", "7", "--limit", "all:!web1", "--wait", "--interval", "1"))
    assert waited["status"] == "successful" and greetings(awx("jobs", "stdout", waited["id"])) == ["hello from web2"]

    flags = "--extra_vars", "word: hi", "--limit", "web1", "--monitor", "--interval", "1"
    monitored = COLOUR.sub("", awx("workflow_job_templates", "launch", "flow", *flags))
    (step_id,) = re.findall(r"(\d+) - first successful", monitored)
    assert greetings(client.ask(f"jobs/{step_id}/stdout/")) == ["hi from web1"]


@pytest.mark.long
def test_the_collection(pool, server, client):
    add_template(pool, "endless", job=job(shell("sleep 600")))
    launcher, approver = (
        server.client("canceller", "--template", "endless"),
        server.client("boss", "--approve", "gated"),
    )
    as_launcher = {"controller_oauthtoken": launcher.token}
    tasks = [
        {
            "awx.awx.job_launch": {
                "name": "Greet all",
                "organization": "Ops",
                "limit": "web1",
                "extra_vars": {"word": "hey"},
            },
            "register": "job",
        },
        {"awx.awx.job_launch": {"name": "endless"} | as_launcher, "register": "endless"},
        {"awx.awx.workflow_launch": {"name": "gated", "wait": False}, "register": "workflow"},
        {"awx.awx.job_wait": {"job_id": "{{ job.id }}"}, "register": "waited"},
        {"awx.awx.job_cancel": {"job_id": "{{ endless.id }}", "fail_if_not_running": True} | as_launcher},
        {
            "awx.awx.workflow_approval": {
                "workflow_job_id": "{{ workflow.id }}",
                "name": "Sign off",
                "timeout": 90,
                "controller_oauthtoken": approver.token,
            },
            "register": "approval",
        },
        {"awx.awx.job_wait": {"job_id": "{{ workflow.id }}", "job_type": "workflow_jobs"}},
        say("RESULT {{ job.id }} {{ waited.status }} {{ endless.id }} {{ approval.changed }}"),
    ]
    (site := server.home / "site.yml").write_text(playbook(*tasks, hosts="localhost")["inline"])
    password = {"CONTROLLER_USERNAME": "ci", "CONTROLLER_PASSWORD": client.token}
    printed = server.run(awx_clients.playbook_command(), site, ANSIBLE_PIPELINING="1", **password)
    greeted, cancelled = re.search(r"RESULT (\d+) successful (\d+) True", printed).groups()
    assert greetings(client.ask(f"jobs/{greeted}/stdout/")) == ["hey from web1"]
    assert launcher.ended(f"jobs/{cancelled}/")["status"] == "canceled"
    assert client.call("GET", f"jobs/{cancelled}/stdout/").status_code == 410


@pytest.mark.long
def test_a_callback_from_curl_runs_on_the_calling_host_alone(pool, server):
    parameters = [PARAMETERS[0], {"name": "host", "as": "hosts", "choicesFrom": {"hosts": {}}}]
    annotations = {"id": "9", "host-config-key-sha256": hash_callback_key(KEY)}
    add_template(
        pool, "provision", annotations, parameters=parameters, job=job(GREETING, hosts=("127.0.0.1", "127.0.0.2"))
    )

    def call_back(key):
        flags = "-sS", "--noproxy", "*", "-D", "-", "-d", f"host_config_key={key}"
        return subprocess.check_output(
            [tools.program("curl"), *flags, f"{server.url}/api/v2/job_templates/9/callback/"], text=True
        )

    tools.ensure("awx")
    assert " 403 " in call_back(KEY + "x")
    headers = call_back(KEY)
    assert " 201 " in headers, headers
    reader, url = server.client("watcher", "--template", "provision"), re.search(r"Location: (\S+)", headers)[1]
    assert reader.ended(url)["status"] == "successful"
    assert greetings(reader.ask(f"{url}stdout/")) == ["hello from 127.0.0.1"]


def read_like_jenkins(client, url):
    """Polls the events and the status as Jenkins' plugin does, and returns the lines and the finished job."""
    lines, last_id = [], 0

    def poll():
        nonlocal last_id
        job, following = client.ask(url), f"{url}job_events/?id__gt={last_id}"
        while following:
            page = client.ask(following)
            for event in page["results"]:
                assert event["id"] == last_id + 1
                lines.extend(event["stdout"].split("\r\n") if event["stdout"] else [])
                last_id = event["id"]
            following = page["next"]
        return job["finished"] and job

    return lines, until(poll, f"{url} to end", 150, pause=0.5)


@pytest.mark.long
def test_jenkins_follows_an_approved_job_through_its_slices_and_a_retry(pool, server, tmp_path):
    """The second host fails once. Its preview prints something that only an approver may read."""
    fails_once = shell(f"[ -e {tmp_path}/failed ] || ! touch {tmp_path}/failed", when="inventory_hostname == 'web2'")
    tasks = (
        say("only in the {{ 'preview' }}", when="ansible_check_mode"),
        fails_once,
        GREETING,
        say("{{ password }}"),
        ARTIFACTS,
    )
    spec = job(*tasks, slices={"size": 1}, retry={"maxRetries": 1, "when": ["Failed"], "backoffSeconds": 0})
    parameters = [PARAMETERS[0], {"name": "password", "type": "secret"}]
    add_template(pool, "careful", parameters=parameters, job=spec, approval={"preview": True})
    client, approver = server.client("plugin", "--template", "careful"), server.client("lead", "--approve", "careful")

    assert re.fullmatch(
        r"\d+\.\d+\.\d+", client.call("GET", "ping/", headers={"Authorization": None}).json()["version"]
    )
    assert client.ask("jobs/")["count"] == 0 and client.call("HEAD", "/api/o/").status_code == 404
    (template,) = client.ask("job_templates/?name=careful")["results"]
    assert client.ask(f"job_templates/{template['id']}/")["survey_enabled"]
    number = client.ask(f"job_templates/{template['id']}/launch/", {"extra_vars": "word: hi\npassword: correct-horse"})[
        "id"
    ]
    url = f"/api/v2/jobs/{number}/"
    until(lambda: approver.ask("workflow_approvals/?status=pending")["count"], "the request for approval", 150)
    assert client.ask(url)["status"] == "pending" and client.ask(f"{url}stdout/") == ""
    client.ask(f"workflow_approvals/{number}/approve/", {}, 403)
    approver.ask(f"workflow_approvals/{number}/approve/", {}, 204)

    lines, ended = read_like_jenkins(client, url)
    assert not ended["failed"] and ended["artifacts"]["JENKINS_EXPORT"] == [{"said": "hi"}]
    log = pool.log(pool.status(f"awx.{number}", "launches")["steps"][0]["job"])
    assert COLOUR.sub("", "\n".join(lines)) + "\n" == log and "Attempt 2" in log
    assert greetings(log) == ["hi from web1", "hi from web2"]
    assert "only in the preview" not in log and "correct-horse" not in log + json.dumps(ended)


@pytest.mark.long
def test_terraform_still_finds_its_job_after_the_launch_is_deleted_and_a_replica_restarts(pool, server, client):
    base = client.ask("/api/")["current_version"]
    assert client.ask(f"{base}job_templates/Greet all++Ops/")["id"] == 7
    assert [
        name
        for name, value in client.ask(f"{base}job_templates/7/launch/").items()
        if name.startswith("ask_") and value
    ] == ["ask_limit_on_launch"]
    made = client.ask(f"{base}job_templates/7/launch", {"extra_vars": '{"word": "hi"}', "limit": "web2"})
    types = {"extra_vars": str, "job_template": int, "inventory": int, "ignored_fields": dict, "job_type": str}
    assert {name: type(made[name]) for name in types} == types
    before, output = client.ended(made["url"]), client.ask(made["related"]["stdout"])
    assert before["status"] == "successful" and greetings(output) == ["hi from web2"]

    pool.delete(name := f"awx.{made['id']}", "launches")
    server.replicas[0].restart()
    for _ in server.replicas:
        assert client.ask(made["url"]) == before
    assert "\n".join(read_like_jenkins(client, made["url"])[0]) + "\n" == client.ask(
        made["related"]["stdout"] + "?format=ansi"
    )
    assert client.ask(made["related"]["stdout"]) == output and client.call("GET", "jobs/5/").status_code == 410
    account = Person(pool.api, pool.namespace, {}, f"system:serviceaccount:{pool.namespace}:ci")
    assert "reserved" in refusal(account.launch, "greet", name=name)


@pytest.mark.long
def test_the_clusters_own_keys_keep_a_valid_token_working_in_a_flood_of_forged_ones(server, client):
    flooded, new = server.replicas[1].url, server.client("newcomer", "--template", "greet")
    header, _, signature = client.token.split(".")
    forged = (ApiClient(flooded, f"{header}.e30{number}.{signature}") for number in range(130))
    assert any(one.call("GET", "me/").status_code == 429 for one in forged)
    assert ApiClient(flooded, new.token).ask("me/")["count"] == 1


@pytest.mark.endurance
def test_a_rulebook_runs_a_job_and_then_a_workflow_with_its_artifacts(server, client):
    def rule(name, condition, action, /, **arguments):
        return {"name": name, "condition": condition, "action": {action: arguments}}

    launch = {"organization": "Ops", "post_events": True}
    rules = [
        rule(
            "job",
            "event.i == 0",
            "run_job_template",
            name="Greet all",
            job_args={"extra_vars": {"word": "one"}},
            **launch,
        ),
        rule(
            "workflow",
            "event.said == 'one'",
            "run_workflow_template",
            name="flow",
            job_args={"extra_vars": {"word": "two"}, "limit": "web2"},
            **launch,
        ),
        rule("end", "event.said == 'two'", "shutdown", message="both have run", kind="now"),
    ]
    source = {"eda.builtin.generic": {"payload": [{"i": 0}], "shutdown_after": 200}}
    (rulebook := server.home / "rulebook.yml").write_text(
        yaml.safe_dump([{"name": "it", "hosts": "all", "sources": [source], "rules": rules}])
    )
    variables = {
        "EDA_CONTROLLER_URL": server.url,
        "EDA_CONTROLLER_TOKEN": client.token,
        "EDA_JOB_TEMPLATE_REFRESH_DELAY": "1",
    }
    assert "both have run" in server.run(awx_clients.rulebook_command(), "--rulebook", rulebook, **variables)
    (workflow,) = client.ask("workflow_jobs/?order_by=-id&page_size=1")["results"]
    assert greetings(client.ask(f"jobs/{workflow['id'] + 1}/stdout/")) == ["two from web2"]


@pytest.mark.endurance
def test_100_000_lines_are_whole_and_in_order_also_from_the_archive(pool, server):
    add_template(pool, "loud", job=printing(pool, 100_000) | {"inventory": local_hosts("web1")})
    client, expected = server.client("reader", "--template", "loud"), list(range(100_000))

    def awx(*arguments):
        return server.run(awx_clients.awx_command(), *arguments, CONTROLLER_OAUTH_TOKEN=client.token)

    def numbers(text):
        return [*map(int, re.findall(r"^line (\d+) ", COLOUR.sub("", text), re.MULTILINE))]

    assert numbers(awx("job_templates", "launch", "loud", "--monitor")) == expected
    (made,) = client.ask("jobs/")["results"]
    job_name = pool.status(f"awx.{made['id']}", "launches")["steps"][0]["job"]
    pool.delete(f"awx.{made['id']}", "launches")
    pool.delete(job_name)
    until(lambda: not pool.sql("SELECT 1 FROM event LIMIT 1"), "the output to be compressed")
    for replica in server.replicas:
        replica.restart()
    assert numbers(awx("jobs", "stdout", made["id"])) == expected
    assert numbers("\n".join(read_like_jenkins(client, made["url"])[0])) == expected
