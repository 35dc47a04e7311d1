"""One release, taken through its life. The tests run in this order and build on each other."""

import base64
import contextlib
import itertools
import json
import os
import re
import threading
import time
from urllib.parse import urlencode

import pytest
import yaml
from aiohttp import web

from hack import tools
from hack.kubernetes import ROOT, RefusedError
from hack.processes import Process, fetch, free_port, until
from tests.support import scenarios
from tests.support.launching import Team, refusal
from tests.support.plays import playbook, say, shell
from tests.support.release import CHART, GitPod, Witness, output
from tests.support.stack import User
from troupe_core.kube.client import path
from troupe_core.security.sealing import Seal
from troupe_web.console.cookies import Cookie
from troupe_web.console.door import SignIn

RTES = "troupe.run/runner=default"
NO_PROVIDER = {"issuer": "https://127.0.0.1:1", "clientId": "troupe"}
OPERATORS = "app.kubernetes.io/component=operator"


@pytest.fixture(scope="module")
def witness(release):
    return Witness(release)


def generated(release):
    return {name: release.get(name, "secrets")["data"] for name in ("troupe-keys", "troupe-rte-default")}


def test_one_install_runs_hello(release):
    assert f"kubectl -n {release.namespace} apply -f examples/hello.yaml" in release.notes
    release.kubectl("apply", "-f", ROOT / "examples/hello.yaml")
    release.succeeded("hello")
    assert "Hello from Troupe" in release.troupe("logs", "hello")
    assert all(member["sandbox"].startswith("landlock") for member in release.replicas(2)["members"])
    release.first_secrets = generated(release)


def test_view_gives_logs_edit_gives_jobs_and_no_role_gives_nothing(release):
    kubeconfigs = {}
    for role in ("view", "edit", "none"):
        token = release.api.account(release.namespace, role)
        kubeconfigs[role] = release.api.write_kubeconfig(release.folder / role, release.namespace, token)
        if role != "none":
            release.kubectl(
                "create", "rolebinding", role, f"--clusterrole={role}", f"--serviceaccount={release.namespace}:{role}"
            )
    assert "Hello from Troupe" in release.troupe("--kubeconfig", kubeconfigs["view"], "logs", "hello")
    refused = release.troupe("--kubeconfig", kubeconfigs["none"], "logs", "hello", check=False)
    assert refused.returncode == 1 and "forbidden" in refused.stderr and not refused.stdout

    viewer, editor, stranger = (User(type(release.api)(config), release.namespace) for config in kubeconfigs.values())
    uid = release.get("hello")["metadata"]["uid"]
    release.succeeded(editor.job(name="by-an-editor"))
    for forbidden in (
        lambda: viewer.job(name="by-a-viewer"),
        lambda: editor.create("Runner", "mine", spec={"url": "http://mine"}),
        lambda: stranger.api.call(
            "GET", path("services", release.namespace, "troupe-logs:logs", "proxy", "jobs", uid, "events")
        ),
        lambda: stranger.api.call(
            "GET", path("services", release.namespace, "troupe-operator:http", "proxy", "metrics")
        ),
    ):
        with pytest.raises(RefusedError) as refusal:
            forbidden()
        assert refusal.value.status == 403


def test_a_playbook_in_a_pod_finds_no_credential_and_no_neighbour(release):
    pin = release.secret("pin", {"pin": "neighbours-secret"})
    neighbours = [release.job(say("up"), shell("sleep 600"), filesFrom=[{"secretRef": pin}]) for _ in range(4)]
    for name in neighbours:
        release.wait(name, phase="Running")
    search = "cat /proc/[0-9]*/environ /var/run/secrets/*/*/token /state/*/w/*/files/*/* 2>/dev/null | tr '\\0' '\\n'"
    count = shell(f"{search} | grep -c -e RTE_TOKEN -e PGPASS -e neighbours- -e eyJ; true", register="found")
    stats = {"set_stats": {"data": {"found": "{{ found.stdout | trim }}", "uid": "{{ ansible_facts.user_uid }}"}}}
    status = release.succeeded(
        release.job({"setup": {"gather_subset": "min"}}, shell("ssh -G host && git --version"), count, stats)
    )
    assert status["outputs"] == {"found": "0", "uid": 65532}
    assert status["replica"] in {release.status(name)["replica"] for name in neighbours}
    for name in neighbours:
        release.delete(name)


def test_an_upgrade_adds_a_namespace_an_operator_and_pools(release):
    release.team, release.blue, release.green = map(release.other_namespace, ("team", "blue", "green"))
    tiny = {"replicas": 1, "resources": {"requests": {"memory": "128Mi"}, "limits": {"memory": "256Mi"}}}
    tiny |= {"podSecurityContext": {"runAsUser": 1000150000}, "env": [{"name": "POOL_NOTE", "value": "from the pool"}]}
    elastic = {"maxJobs": 1, "autoscaling": {"minReplicas": 0, "maxReplicas": 3, "scaleDownSeconds": 5}}
    release.helm(
        watchNamespaces=[release.team.namespace],
        operator__replicas=2,
        webhooks__enabled=True,
        console={"enabled": True, "url": "https://troupe.example", "replicas": 1, "oidc": NO_PROVIDER},
        networkPolicy__metricsFrom=[{"ipBlock": {"cidr": "0.0.0.0/0"}}],
        runners__default={"allowedNamespaces": [release.team.namespace], "maxJobs": 2, "replicas": 3},
        runners__tiny=tiny,
        runners__elastic=elastic,
        runners__outbound={"mode": "outbound", "replicas": 2, "maxJobs": 1, "sourcesFrom": "default"},
        runners__blue={"namespace": release.blue.namespace},
        runners__green={"namespace": release.green.namespace, "autoscaling": {"maxReplicas": 2, "scaleDownSeconds": 0}},
        runners__inbound={"mode": "inbound"},
    )
    assert generated(release) == release.first_secrets
    pin = release.team.secret("pin", {"pin": "team-secret"})
    assert (
        release.team.succeeded(release.team.job(say("{{ pin }}"), varsFrom=[{"secretRef": pin}]))["runner"] == "default"
    )
    assert "********" in output("troupe", "logs", "-n", release.team.namespace, "job-1")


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
    user.delete(launch["metadata"]["name"], "launches")
    user.delete("react", "templates")


@pytest.fixture(scope="module")
def team(release):
    return Team(release.team, os.environ)


@pytest.mark.parametrize("scenario", [scenarios.help_desk, scenarios.workflow, scenarios.schedule])
def test_people_launch_templates(team, scenario):
    scenario(team)


def test_the_console_launches_for_a_user_and_its_own_account_can_do_little_else(release, team):
    """The provider is left to the local tests, so this makes the cookie that a sign-in would."""
    team.launcher(user := "ann@example.com")
    team.state(template := team.template(say("{{ troupe_by }} {{ troupe_url }}")), "Ready")
    key = base64.b64decode(release.get("troupe-console", "secrets")["data"]["COOKIE_SECRET"]).decode()
    times = dict.fromkeys(("began", "active"), time.time()) | dict.fromkeys(("ends", "checked"), time.time() + 600)
    signed_in = SignIn(who=(user, ()), subject="ann", refresh_token=None, **times)
    Cookie("troupe", SignIn, Seal(key), "Strict", is_secure=True).write(answer := web.Response(), signed_in)
    headers = {"Cookie": f"__Host-troupe={answer.cookies['__Host-troupe'].value}", "Origin": "https://troupe.example"}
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
    team.delete(made["name"], "launches")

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
    team.delete("yearly", "cronjobs")


@pytest.fixture(scope="module")
def git(release):
    return GitPod(release)


def test_what_was_previewed_is_what_runs(team, git):
    scenarios.approval(team, git.source, git.commit)


def test_both_replicas_of_a_socket_pool_run_a_source_that_another_pool_has_fetched(release, git):
    commit, spec = git.commit({"word": "relayed"}), {"source": git.source, "runnerRef": {"name": "outbound"}}
    busy = release.wait(blocker := release.job(shell("sleep 600"), **spec), phase="Running")["replica"]
    status = release.succeeded(release.job({"assert": {"that": "lookup('file', 'word') == 'relayed'"}}, **spec))
    assert status["revision"] == commit and status["replica"] != busy
    release.delete(blocker)


def test_two_teams_each_have_a_pool_that_is_closed_to_the_other(release):
    for team, runner in ((release.blue, "blue"), (release.green, "green")):
        name = team.job(say("{{ pin }}"), varsFrom=[{"secretRef": team.secret("pin", {"pin": "team-secret"})}])
        assert team.succeeded(name, seconds=200)["replica"].startswith(f"rte-troupe-rte-{runner}-")
    assert "********" in output("troupe", "logs", "-n", release.green.namespace, name)
    for other, runner in ((release.green, "green"), (release, "default")):
        name = release.blue.job(runnerRef={"name": runner, "namespace": other.namespace})
        assert release.blue.wait(name, reason="RunnerNotAllowed")["message"].endswith("leave out spec.runnerRef")
        release.blue.delete(name)
    until(lambda: not release.green.list("pods"), "the pool that autoscales to return to zero", 200, 1)


def test_a_password_is_nowhere_in_clear(release, team):
    def kept():
        dump = release.kubectl("exec", "troupe-postgresql-0", "--", "pg_dump", "-U", "troupe", "troupe")
        return dump + release.kubectl("logs", "-l", "app.kubernetes.io/name=troupe", "--tail=-1")

    scenarios.password(team, kept)


@pytest.mark.parametrize("mode", ["outbound", "inbound"])
def test_a_socket_pool_works_with_no_further_values(release, mode):
    pod, *_ = pods = release.pods(f"troupe.run/runner={mode}")
    assert not {"DATABASE_URL", "ENCRYPTION_SECRET"} & {
        variable["name"] for variable in pod["spec"]["containers"][0]["env"]
    }
    spec = {"runnerRef": {"name": mode}, "varsFrom": [{"secretRef": {"name": "pin"}}]}
    name = release.job(
        say("the pin is {{ pin }}"), shell("! cat /tls/tls.key /tls/*/tls.key 2>/dev/null | grep PRIVATE"), **spec
    )
    assert release.succeeded(name)["replica"] in {f"rte-{pod['metadata']['name']}-8000" for pod in pods}
    assert "the pin is ********" in release.troupe("logs", name)


def test_the_service_spreads_offers_past_full_replicas(release):
    release.replicas(3)
    until(lambda: len(release.pods(OPERATORS)) == 2, "the old operator to go")
    blockers = []
    for _ in range(5):
        blockers.append(release.job(shell("sleep 600")))
        release.wait(blockers[-1], phase="Running")
    full = release.metric(["troupe_offers_total", '"full"'])
    names = []
    while len(names) < 3 or release.metric(["troupe_offers_total", '"full"']) == full:
        names.append(release.job())
        release.succeeded(names[-1])
        assert len(names) < 20
    assert len({release.status(name)["replica"] for name in names}) == 1
    for name in blockers:
        release.delete(name)


@contextlib.contextmanager
def steady_stream(release, witness, prefix):
    """Keeps two short Jobs in flight. Afterwards, each must have succeeded and run exactly once."""
    names, stop = [], threading.Event()

    def feed():
        for number in itertools.count():
            names.append(release.job(witness.task(f"{prefix}-{number}"), name=f"{prefix}-{number}"))
            if number:
                release.ended(names[-2], seconds=300)
            if stop.wait(1):
                return

    (feeder := threading.Thread(target=feed)).start()
    try:
        yield names
    finally:
        stop.set()
        feeder.join()
    assert len(names) > 3
    for name in names:
        release.succeeded(name, seconds=300)
    assert sorted(word for word in witness.words() if word.startswith(prefix)) == sorted(names)


def test_restarting_every_deployment_loses_and_repeats_nothing(release, witness):
    everything = "app.kubernetes.io/component+in+(operator,rte)"
    before = release.pod_names(everything)
    with steady_stream(release, witness, "restart") as names:
        for number, runner in enumerate(("default", "default", "default", "outbound", "inbound")):
            name = f"restart-long-{number}"
            release.job(witness.task(name), shell("sleep 60"), say("the end"), name=name, runnerRef={"name": runner})
            release.wait(name, phase="Running")
            names.insert(0, name)
        release.kubectl("rollout", "restart", "deployment", "-l", everything.replace("+", " "))
        until(lambda: not before & release.pod_names(everything), "the old pods to go", 400, 1)
    for number in (0, 3, 4):
        assert "the end" in release.troupe("logs", f"restart-long-{number}")
    for mode in ("outbound", "inbound"):
        release.succeeded(release.job(runnerRef={"name": mode}))


def test_scaling_by_kubectl_and_by_helm_and_losing_an_operator_lose_nothing(release, witness):
    with steady_stream(release, witness, "scale"):
        for count in (1, 3):
            release.kubectl("scale", "deployment/troupe-rte-default", f"--replicas={count}")
            release.replicas(count)
        release.kubectl("delete", "pod", min(release.pod_names(OPERATORS)), "--grace-period=0", "--force")
        for count in (1, 2):
            release.helm(runners__default=release.values["runners.default"] | {"replicas": count})
            release.replicas(count)


def test_an_rte_that_runs_out_of_memory_abandons_its_job(release):
    tiny = {"runnerRef": {"name": "tiny"}}
    facts = (
        {"setup": {"gather_subset": "min"}},
        shell("ssh -G host && git --version"),
        say("{{ ansible_facts.user_uid }} {{ lookup('env', 'POOL_NOTE') }}"),
    )
    release.succeeded(name := release.job(*facts, **tiny))
    assert "1000150000 from the pool" in release.troupe("logs", name)
    # Memory that counts for no process, so that the kernel's victim is the largest one: the RTE.
    hog = """python -c 'import os; hoard = os.memfd_create("hoard"); [os.write(hoard, bytes(2**16)) for _ in range(2**14)]'"""
    status = release.ended(release.job(shell(hog), **tiny), seconds=200)
    assert (status["phase"], status["reason"]) == ("Abandoned", "ReplicaRestarted")
    until(lambda: "OOMKilled" in str(release.pods("troupe.run/runner=tiny")), "the kubelet to tell the cause")


def test_a_pool_scales_from_zero_and_back_and_keeps_its_busy_replica(release):
    elastic, selector = {"runnerRef": {"name": "elastic"}}, "troupe.run/runner=elastic"
    until(lambda: not release.pods(selector), "the pool to reach zero", 200, 1)
    names = [release.job(shell("sleep 600"), **elastic) for _ in range(4)]
    release.wait("elastic", "runners", seconds=200, running=3, queued=1)
    assert len(release.pods(selector)) == 3
    running = [name for name in names if release.status(name)["phase"] == "Running"]
    # Left to itself, Kubernetes removes the newest pods.
    created = {
        f"rte-{pod['metadata']['name']}-8000": pod["metadata"]["creationTimestamp"] for pod in release.pods(selector)
    }
    kept = max(running, key=lambda name: created[release.status(name)["replica"]])
    for name in reversed(names):
        if name != kept:
            release.delete(name)
    (member,) = release.replicas(1, "elastic")["members"]
    assert (member["id"], member["draining"]) == (release.status(kept)["replica"], False)
    release.delete(kept)
    until(lambda: not release.pods(selector), "the pool to return to zero", 200, 1)


def test_the_image_has_common_libraries_and_a_derived_one_needs_no_way_to_galaxy(release):
    filters = "{{ 'pw' | password_hash('sha512', 'salt') | length }}"
    programs = shell("git lfs version && python -c 'import jmespath, netaddr, paramiko, requests, winrm'")
    release.succeeded(release.job(programs, say(filters)))
    if not (image := os.environ.get("DERIVED_IMAGE")):
        pytest.skip("DERIVED_IMAGE must name a build of tests/e2e/derived")
    release.helm(runners__tiny={"replicas": 1, "image": image})
    until(
        lambda: {pod["spec"]["containers"][0]["image"] for pod in release.pods("troupe.run/runner=tiny")} == {image},
        "the roll",
        200,
        1,
    )
    project = {
        "requirements.yml": "{roles: [team.baked], collections: [team.baked]}",
        "ansible.cfg": "[defaults]\nroles_path = own\ncollections_path = own",
    }
    plays = playbook(say("{{ 3 | team.baked.ordinal }}"), roles=["team.baked"])
    name = release.job(
        source={"configMapRef": release.config_map("needy", project)}, playbook=plays, runnerRef={"name": "tiny"}
    )
    release.succeeded(name)
    assert "from the baked role" in (log := release.troupe("logs", name)) and "3rd" in log


def test_prometheus_answers_every_query_of_the_dashboard_and_the_rules(release):
    template = {"spec": {"playbook": {"inline": "[]"}}}
    release.create("CronJob", "yearly", spec={"schedule": "@yearly", "jobTemplate": template})
    proxy, port = free_port(), free_port()
    pods = release.pod_names(OPERATORS) | release.pod_names(RTES)
    targets = [
        {
            "targets": [f"127.0.0.1:{proxy}"],
            "labels": {
                "pod": pod,
                "__metrics_path__": path("pods", release.namespace, f"{pod}:8000", "proxy", "metrics"),
            },
        }
        for pod in pods
    ]
    scrape = {"job_name": "troupe", "scrape_interval": "2s", "honor_labels": True, "static_configs": targets}
    (release.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    prometheus = [
        tools.program("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    started = [
        Process(release.folder / "proxy.log", [tools.program("kubectl"), "proxy", f"--port={proxy}"]),
        Process(release.folder / "prometheus.log", prometheus, cwd=release.folder),
    ]

    def ask(query):
        code, text = fetch(f"http://127.0.0.1:{port}/api/v1/query", "POST", body=urlencode({"query": query}).encode())
        return [float(series["value"][1]) for series in json.loads(text)["data"]["result"]] if code == 200 else []

    try:
        finished = 'sum(troupe_jobs_finished_total{phase="Succeeded"})'
        until(lambda: ask("sum(up)") == [len(pods)], "the first scrapes")
        (before,) = ask(finished)
        for name in [release.job() for _ in range(5)]:
            release.succeeded(name)
        until(lambda: ask(finished) == [before + 5], "the counters to add up")
        succeeded = sum(job["status"]["phase"] == "Succeeded" for job in release.list())
        until(
            lambda: ask(f'sum(troupe_jobs{{phase="Succeeded",namespace="{release.namespace}"}})') == [succeeded],
            "the gauges",
        )

        panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
        queries = [
            re.sub(r"\$(namespace|runner)", ".*", target["expr"]).replace("$__rate_interval", "1m")
            for panel in panels
            for target in panel["targets"]
        ]
        # An alert's comparison drops the healthy series, unless it is asked for a boolean.
        rules = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
        queries += [re.sub(r" (==|>) (\d+)", r" \1 bool \2", rule["expr"]) for rule in rules]
        for query in queries:
            until(lambda query=query: any(value == value for value in ask(query)), f"data for {query}", 20)
    finally:
        for process in started:
            process.stop()


def test_a_reinstall_over_the_kept_volume_has_the_old_output(release):
    output("helm", "uninstall", "troupe", "-n", release.namespace, "--wait")
    release.values = {"watchNamespaces": [release.team.namespace]}
    release.helm("install")
    assert generated(release) == release.first_secrets
    release.delete("hello")
    assert "Hello from Troupe" in release.troupe("logs", "hello")
    assert "hello" in release.troupe("history", "--host", "localhost", "--limit", 0)
    assert re.search(r"ok +space +the ledger holds \d+Mi of 7168Mi", release.troupe("doctor", check=False).stdout)
    release.succeeded(release.job())


def test_deleting_the_namespace_finishes(release):
    release.wait(release.job(shell("sleep 3600")), phase="Running")
    release.job(runnerRef={"name": "missing"})
    release.kubectl("delete", "namespace", release.namespace, "--timeout=5m")
    assert release.api.get(f"/api/v1/namespaces/{release.namespace}") is None
