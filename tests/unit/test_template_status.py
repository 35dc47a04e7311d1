"""Tests the status that the operator gives a Template: whether it is ready, and the choices of its parameters."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.support.database import CIPHER, new_job
from tests.support.memory_cluster import MemoryCluster
from tests.support.operator_context import operator_context
from tests.support.templates import JOB, template
from troupe_core import API_VERSION, CRON_LABEL, MASK
from troupe_core.api.job import Job
from troupe_core.api.parameter import MAX_CHOICES
from troupe_core.api.template import Template
from troupe_core.kube.client import path
from troupe_core.launching.parameters import check_values
from troupe_core.runtime.errors import PermanentError
from troupe_operator.templates import controller
from troupe_web.rows import build_row

FROM_CONFIG_MAP = {"configMapKeyRef": {"name": "sites", "key": "all"}}
FROM_CRON_JOB = {"outputs": {"cronJobRef": {"name": "find"}, "key": "sites"}}


def cluster_with(source, **parameter):
    cluster = MemoryCluster()
    cluster.add(template(parameters=[{"name": "site", "choicesFrom": source, **parameter}]))
    return cluster


def set_lines(cluster, **data):
    cluster.objects[path("configmaps", "a", "sites")] = {"metadata": {}, "data": data}


def add_cron_job_run(cluster, name, day, sites, phase="Succeeded"):
    status = {"phase": phase, "completionTime": f"2026-01-0{day}T00:00:00Z", "outputs": {"sites": sites}}
    owner = {"apiVersion": API_VERSION, "kind": "CronJob", "name": "find", "uid": "1"}
    cluster.add(new_job(), status, name=name, labels={CRON_LABEL: "find"}, ownerReferences=[owner])


def reconcile(cluster):
    """Returns what the status of the Template `it` says afterwards, and the seconds until the next check."""

    async def no_webhooks(_template):
        return []

    context = operator_context(cipher=CIPHER, kube=cluster)
    seconds = asyncio.run(controller.TemplateController(context, no_webhooks).reconcile("a/it"))
    found = next(one for one in cluster.stored(Template) if one.name == "it")
    ready = next(one for one in found.status.conditions if one.type == "Ready")
    holding = [one.type for one in found.status.conditions if one.status == "True"]
    return SimpleNamespace(holding=holding, message=ready.message, choices=found.found_choices, seconds=seconds)


def test_choices_are_the_distinct_lines_of_a_config_map_which_is_polled():
    set_lines(cluster := cluster_with(FROM_CONFIG_MAP), all="\ufeffoslo\r\n\n  rome \noslo\n")
    status = reconcile(cluster)
    assert (status.holding, status.choices) == (["Ready"], {"site": ["oslo", "rome"]})
    assert status.seconds == controller.POLL_SECONDS


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        ({"other": "1"}, "the ConfigMap 'sites' has no key 'all'"),
        ({"all": "1\ntwo"}, "'two' is not"),
        ({"all": "1\n" * (MAX_CHOICES + 1)}, "use a pattern"),
    ],
    ids=["no key", "wrong type", "too many"],
)
def test_a_template_stalls_if_its_config_map_has_no_usable_choices(data, problem):
    set_lines(cluster := cluster_with(FROM_CONFIG_MAP, type="integer"), **data)
    status = reconcile(cluster)
    assert (status.holding, status.choices) == (["Stalled"], {})
    assert status.message.startswith("the choices of 'site' are not known: ")
    assert problem in status.message


def test_status_says_so_if_the_api_server_refuses_the_choices():
    set_lines(cluster := cluster_with(FROM_CONFIG_MAP), all="oslo")
    cluster.refuses = lambda method, body: method == "PUT" and "choices" in body["status"]
    status = reconcile(cluster)
    assert (status.holding, status.message, status.choices) == (["Stalled"], controller.TOO_LARGE, {})


def test_choices_come_from_the_latest_success_of_a_cron_job_and_outlast_it():
    cluster = cluster_with(FROM_CRON_JOB)
    assert reconcile(cluster).message.endswith("has no success yet: troupe trigger find")
    add_cron_job_run(cluster, "latest", 2, ["rome"])
    add_cron_job_run(cluster, "first", 1, ["oslo"])
    add_cron_job_run(cluster, "failed", 3, ["bern"], phase="Failed")
    assert reconcile(cluster).choices == {"site": ["rome"]}
    for job in cluster.stored(Job):
        asyncio.run(cluster.delete(job.body))
    status = reconcile(cluster)
    assert (status.holding, status.choices) == (["Ready"], {"site": ["rome"]})


@pytest.mark.parametrize(
    ("sites", "problem"),
    [("oslo", "is a list of values"), ([["oslo"]], "is a list of values"), ([MASK], "has a masked value")],
)
def test_an_output_that_is_not_a_list_of_plain_values_gives_no_choices(sites, problem):
    add_cron_job_run(cluster := cluster_with(FROM_CRON_JOB), "run", 1, sites)
    status = reconcile(cluster)
    assert status.holding == ["Stalled"]
    assert status.message.endswith(problem)


def test_a_workflow_names_the_template_or_the_secret_that_its_step_lacks():
    cluster = MemoryCluster()
    cluster.add(template(steps=[{"name": "one", "templateRef": {"name": "deploy"}}]))
    status = reconcile(cluster)
    assert "Ready" not in status.holding
    assert "deploy" in status.message
    cluster.add(template("deploy", job=JOB | {"varsFrom": [{"secretRef": {"name": "pin"}}]}))
    status = reconcile(cluster)
    assert status.message.startswith("in the Template 'deploy', waiting for the Secret 'pin'")
    assert (status.holding, status.seconds) == (["Reconciling"], controller.MISSING_INPUT_SECONDS)


@pytest.mark.parametrize(
    ("innermost", "needs_approval"),
    [({}, False), ({"approval": {}}, True), ({"steps": [{"name": "go", "approval": {}}]}, True)],
)
def test_a_workflow_is_listed_as_needing_the_approval_of_a_template_at_any_depth(innermost, needs_approval):
    cluster = MemoryCluster()
    cluster.add(template(steps=[{"name": "one", "templateRef": {"name": "middle"}}]))
    cluster.add(template("middle", steps=[{"name": "two", "templateRef": {"name": "innermost"}}]))
    cluster.add(template("innermost", **innermost))
    assert reconcile(cluster).holding == ["Ready"]
    workflow = next(one for one in cluster.stored(Template) if one.name == "it")
    assert build_row(workflow).shown["needsApproval"] is needs_approval


def cluster_with_mapping(source):
    cluster = MemoryCluster()
    site = {"name": "site", "choicesBy": {"parameter": "country"}, "choicesFrom": source}
    cluster.add(template(parameters=[{"name": "country"}, site]))
    return cluster


def test_a_mapping_for_choices_by_comes_from_yaml_or_from_an_output():
    set_lines(cluster := cluster_with_mapping(FROM_CONFIG_MAP), all="\ufeffno: [oslo, 1.10]\r\nit:\r\n  - rome")
    assert reconcile(cluster).choices == {"site": {"no": ["oslo", "1.10"], "it": ["rome"]}}
    (found,) = cluster.stored(Template)
    assert check_values(found.parameters, {"country": "it", "site": "rome"}, found.found_choices)["site"] == "rome"
    with pytest.raises(PermanentError, match="must be one of rome"):
        check_values(found.parameters, {"country": "it", "site": "oslo"}, found.found_choices)
    add_cron_job_run(cluster := cluster_with_mapping(FROM_CRON_JOB), "run", 1, {"no": ["oslo", 7]})
    assert reconcile(cluster).choices == {"site": {"no": ["oslo", "7"]}}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("oslo\nrome", "is not a mapping of lists"),
        ("no: oslo", "is not a mapping of lists"),
        ("no: [oslo]\nit: ]", "is not valid YAML in line 2"),
        (f"no: [&a {'x' * 1000}{', *a' * 1000}]", "use a pattern"),
    ],
    ids=["lines", "no list", "syntax", "aliases"],
)
def test_a_template_stalls_if_its_config_map_has_no_usable_mapping(text, problem):
    set_lines(cluster := cluster_with_mapping(FROM_CONFIG_MAP), all=text)
    status = reconcile(cluster)
    assert status.holding == ["Stalled"] and problem in status.message
