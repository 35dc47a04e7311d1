"""Tests an install with default values, its RBAC roles and isolation, and an upgrade that turns on all features."""

import copy
import json

import pytest

from hack.kubernetes import ROOT, RefusedError
from tests.support.plays import say, shell
from tests.support.release import generated_secrets, output
from tests.support.stack import User
from troupe_core.kube.client import path


def test_one_install_runs_hello(default_release):
    release = default_release
    assert f"kubectl -n {release.namespace} apply -f examples/hello.yaml" in release.notes
    release.follow("getting-started/install", [("pipx install .\n", "")], sections=["Run a first Job"])
    release.succeeded("hello")
    assert all(member["sandbox"].startswith("landlock") for member in release.replicas(2)["members"])


def test_view_gives_logs_edit_gives_jobs_and_no_role_gives_nothing(default_release):
    release = default_release
    release.kubectl("apply", "-f", ROOT / "examples/hello.yaml")
    release.succeeded("hello")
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


def test_a_playbook_in_a_pod_finds_no_credential_and_no_neighbour(default_release):
    release = default_release
    pin = release.secret("pin", {"pin": "neighbours-secret"})
    neighbours = {}
    # The Service picks a pod at random, so Jobs are started until both pods have one.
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


def test_an_upgrade_adds_a_namespace_an_operator_and_pools(default_release, all_features):
    """The guide on execution environments makes this upgrade, so that it needs none of its own."""
    release, team, others = default_release, default_release.team, copy.deepcopy(all_features)
    image = others["runners"]["rhel8"]["executionEnvironment"].pop("image")
    (release.folder / "others.json").write_text(json.dumps(others))
    secrets_before = generated_secrets(release)
    replace = [("--wait -f", "--wait --timeout=6m -f others.json -f"), ("registry.example.com/ee-rhel8:4", image)]
    release.follow("guides/execution-environment", replace, sections=["Add the pool"])
    assert generated_secrets(release) == secrets_before
    name = team.job(say("{{ pin }}"), varsFrom=[{"secretRef": team.secret("team-pin", {"pin": "team-secret"})}])
    assert team.succeeded(name)["runner"] == "default"
    assert "********" in output("troupe", "logs", "-n", team.namespace, name)
