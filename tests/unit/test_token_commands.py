"""Tests `troupe token create`, `list` and `revoke` against a cluster in memory."""

import base64

import pytest

from tests.support.commands import refusal, rows, run
from tests.support.templates import JOB
from troupe_core.api.template import Template
from troupe_core.kube.client import ApiError, path


@pytest.fixture
def cluster(cluster):
    for name in ("deploy", "release"):
        cluster.put(Template, name, job=JOB)
    cluster.answers["POST", "/token"] = {"status": {"token": "lasting", "expirationTimestamp": "2200-01-01T00:00:00Z"}}
    # The stand-in knows only selectors of the form key=value.
    list_items = cluster.list_items
    cluster.list_items = lambda url_path, selector: list_items(url_path, f"{selector}=ci")
    return cluster


def kinds(cluster):
    return {body.get("kind") for body in cluster.objects.values()} - {None, "Template"}


def test_a_token_is_created_listed_and_revoked(cluster):
    assert run(cluster, "token", "create", "ci", "--template", "deploy", "--approve", "release").stdout == "lasting\n"
    rules = cluster.objects[path("roles", "a", "troupe-token-ci")]["rules"]
    assert [(rule.get("resourceNames"), rule["verbs"]) for rule in rules] == [
        (["deploy"], ["get", "launch"]),
        (["release"], ["get", "approve"]),
        (None, ["get", "patch", "create"]),
    ]
    assert rows(run(cluster, "token", "list").stdout)[1] == ["ci", "deploy", "release", "2026-01-01"]
    assert "exists" in refusal(cluster, "token", "create", "ci", "--template", "deploy") and len(kinds(cluster)) == 3
    assert run(cluster, "token", "revoke", "ci").exit_code == 0 and not kinds(cluster)
    assert "no tokens" in run(cluster, "token", "list").stderr


def test_a_cluster_that_limits_lifetimes_gives_the_token_through_a_secret(cluster):
    cluster.answers["POST", "/token"] = {"status": {"token": "brief", "expirationTimestamp": "2026-01-02T00:00:00Z"}}
    cluster.answers["GET", "/secrets/troupe-token-ci"] = {"data": {"token": base64.b64encode(b"stored").decode()}}
    assert run(cluster, "token", "create", "ci", "--template", "deploy").stdout == "stored\n"
    assert cluster.created[-1]["metadata"]["annotations"] == {"kubernetes.io/service-account.name": "ci"}


def test_a_failure_leaves_nothing_behind_and_other_accounts_are_never_deleted(cluster):
    assert "no Template 'typo'" in refusal(cluster, "token", "create", "ci", "--template", "typo")
    assert "--template" in refusal(cluster, "token", "create", "ci")
    assert "lower-case" in refusal(cluster, "token", "revoke", "")
    cluster.answers["POST", "/rolebindings"] = ApiError(403, "you may not grant that")
    assert "may not grant" in refusal(cluster, "token", "create", "ci", "--template", "deploy") and not kinds(cluster)
    cluster.objects[path("serviceaccounts", "a", "default")] = {"kind": "ServiceAccount", "metadata": {}}
    assert "no token 'default'" in refusal(cluster, "token", "revoke", "default") and kinds(cluster)
