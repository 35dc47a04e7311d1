"""An install, its roles, and an upgrade that adds what the later tests use."""

import pytest

from hack.kubernetes import ROOT, RefusedError
from tests.support.plays import say, shell
from tests.support.release import generated, output
from tests.support.stack import User
from troupe_core.kube.client import path

NO_PROVIDER = {"issuer": "https://127.0.0.1:1", "clientId": "troupe"}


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
    neighbours = {}
    # The Service picks a pod at random, and a full one passes the Job on.
    while len({*neighbours.values()}) < 2:
        name = release.job(say("up"), shell("sleep 600"), filesFrom=[{"secretRef": pin}])
        neighbours[name] = release.wait(name, phase="Running")["replica"]
    search = "cat /proc/[0-9]*/environ /var/run/secrets/*/*/token /state/*/w/*/files/*/* 2>/dev/null | tr '\\0' '\\n'"
    count = shell(f"{search} | grep -c -e RTE_TOKEN -e PGPASS -e neighbours- -e eyJ; true", register="found")
    stats = {"set_stats": {"data": {"found": "{{ found.stdout | trim }}", "uid": "{{ ansible_facts.user_uid }}"}}}
    status = release.succeeded(
        release.job({"setup": {"gather_subset": "min"}}, shell("ssh -G host && git --version"), count, stats)
    )
    assert status["outputs"] == {"found": "0", "uid": 65532}
    assert status["replica"] in neighbours.values()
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
