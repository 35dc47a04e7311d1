"""Tests how templates are found, how a launch call becomes a Launch, and which ids jobs get."""

import asyncio
import json

import pytest

from tests.support.awx_api import CONFIG_MAP
from troupe_core.api.inventory import Inventory
from troupe_core.api.launch import Launch
from troupe_core.api.template import MAX_TOTAL_STEPS
from troupe_core.kube.client import ApiError
from troupe_core.security.encryption import Cipher
from troupe_core.security.secret_parameters import ParameterScope, TemplateKey
from troupe_web.console.awx_api import job_ids


def prompt(use, kind="string", **more):
    return {"name": f"the_{use}", "as": use, "type": kind, "optional": True} | more


def test_a_token_sees_only_its_own_templates_whatever_ids_and_names_others_copy(cluster, api):
    cluster.template("deploy", annotations={"id": 7, "name": "Deploy a/b+", "organization": "Ops"})
    cluster.template("payroll", annotations={"id": 7, "name": "Deploy a/b+"})
    cluster.template("deploy", namespace="b", annotations={"id": 7})
    assert api.names("unified_job_templates/") == ["Deploy a/b+", "release"]
    assert api.names("job_templates/?or__id=7&or__name=7") == ["Deploy a/b+"]
    assert api.names("organizations/?order_by=name") == ["Ops", "a"]
    assert api.names(f"job_templates/?organization={api.get('organizations/?name=Ops')['results'][0]['id']}") == [
        "Deploy a/b+"
    ]
    assert api.get("job_templates/Deploy%20a%2Fb%5B+%5D++Ops/")["id"] == 7
    assert api.call("POST", "job_templates/7/launch/").status == 201
    assert [(one.namespace, one.spec.template_ref.name) for one in cluster.stored(Launch)] == [("a", "deploy")]
    assert api.call("GET", "workflow_job_templates/7/").status == 404
    assert api.call("GET", "job_templates/7/", token=cluster.token("nothing")).status == 404
    clash = api.call("POST", "job_templates/7/launch/", token=cluster.token("both", "deploy", "payroll"))
    assert clash.status == 409 and "a/deploy and a/payroll" in clash.text and len(cluster.stored(Launch)) == 1


@pytest.mark.parametrize("pinned", ["", "0", "-1", "x", "2147483648"])
def test_without_a_valid_annotation_the_id_is_derived(cluster, start_replica, pinned):
    cluster.template("deploy", annotations={"id": pinned})
    ids = {start_replica(scopes=scopes).get("job_templates/")["results"][0]["id"] for scopes in (["a"], [None])}
    assert len(ids) == 1 and 2**30 <= ids.pop() < 2**31


def test_seeing_a_template_is_not_the_right_to_launch_it(cluster, api):
    for token in (
        cluster.token("approver", "deploy", verb="approve"),
        cluster.token("reader", "deploy", launches=["get"]),
    ):
        assert api.try_launch("deploy", token).status == 403
    assert not cluster.stored(Launch)


def test_each_prompt_sets_its_parameter(cluster, api):
    cluster.put(
        Inventory,
        "staging",
        metadata={"annotations": {"awx.troupe.run/id": "3", "awx.troupe.run/name": "Staging"}},
        inline="x",
    )
    uses = prompt("limit"), prompt("tags", "list"), prompt("skipTags"), prompt("check", "boolean"), prompt("ref")
    more = (
        prompt("inventory", choices=["staging", "production"]),
        prompt("verbosity", "integer"),
        prompt("diff", "boolean"),
    )
    cluster.template("deploy", *uses, *more, {"name": "count", "type": "integer"}, {"name": "day"})
    (template,) = api.get("job_templates/")["results"]
    assert sum(value is True for value in template.values()) == 9
    assert api.get(template["related"]["launch"])["variables_needed_to_start"] == ["count", "day"]
    assert api.names("inventories/") == ["Staging", "production"]
    given = {"limit": "web:!web2", "job_tags": "a,b", "skip_tags": "c", "job_type": "check", "scm_branch": "v2"}
    given |= {"inventory": 3, "verbosity": 2, "diff_mode": True}
    job = api.launch("deploy", extra_vars="\ufeff---\r\ncount: '3'\r\nday: 2026-01-02", **given)
    assert job.items() >= given.items() and json.loads(job["extra_vars"]) == {"count": 3, "day": "2026-01-02"}
    assert cluster.launch_of(job)["spec"]["by"] == "system:serviceaccount:a:ci"
    assert cluster.launch_of(job)["spec"]["parameters"] == {
        "the_limit": "web:!web2",
        "the_tags": ["a", "b"],
        "the_skipTags": "c",
        "the_check": True,
        "the_ref": "v2",
        "the_inventory": "staging",
        "the_verbosity": 2,
        "the_diff": True,
        "count": 3,
        "day": "2026-01-02",
    }
    assert "different values" in api.refusal("deploy", job_type="run", extra_vars={"the_check": True})
    assert "exactly one inventory" in api.refusal("deploy", inventory=4)
    assert "'count' is required" in api.try_launch("deploy").json["variables_needed_to_start"][0]


def test_what_the_template_does_not_offer_is_refused_unless_it_cannot_widen_the_run(cluster, api):
    cluster.template("deploy", job={"limit": "web", "tags": ["a"]})
    for field, value in {
        "limit": "db",
        "job_tags": "b",
        "skip_tags": "a",
        "job_type": "check",
        "scm_branch": "x",
        "inventory": 1,
    }.items():
        assert f"does not prompt for {field}" in api.refusal("deploy", **{field: value})
    assert "does not prompt for inventory" in api.refusal("deploy", inventory_id=1)
    assert "credentials cannot be set" in api.refusal("deploy", credentials=[1])
    assert "no parameter 'x'" in api.refusal("deploy", extra_vars={"x": None})
    for harmless in (
        {"limit": "", "extra_vars": {"ansible_eda": {"event": {}}}},
        {"limit": "all", "verbosity": 3, "diff_mode": True, "labels": [1], "credentials": []},
        {"limit": "web", "job_tags": "a", "job_type": "run"},
    ):
        job = api.launch("deploy", **harmless)
        assert job["ignored_fields"] == harmless and "parameters" not in cluster.launch_of(job)["spec"]


def test_the_limit_all_replaces_a_default(cluster, api):
    cluster.template("deploy", prompt("limit", default="canary"))
    assert api.launch("deploy", limit="all")["limit"] == "all"


def test_a_workflow_prompts_for_what_its_steps_do_and_host_names_take_no_pattern(cluster, api):
    cluster.template("deploy", prompt("hosts", "list"))
    steps = [{"name": "build", "templateRef": {"name": "deploy"}}]
    cluster.template("release", {"name": "the_hosts", "type": "list", "optional": True}, steps=steps)
    job = api.launch("release", limit="web1, web2")
    assert (job["type"], job["workflow_job"], job["limit"]) == ("workflow_job", job["id"], "web1,web2")
    assert cluster.launch_of(job)["spec"]["parameters"] == {"the_hosts": ["web1", "web2"]}
    assert "no pattern" in api.refusal("release", limit="web1,&dmz")


def test_a_workflow_refuses_a_limit_that_no_step_gets_and_a_check_mode_that_one_step_lacks(cluster, api):
    cluster.template("deploy", prompt("limit"), prompt("check", "boolean"))
    cluster.template("migrate")
    build = {"name": "build", "templateRef": {"name": "deploy"}, "parameters": {"the_limit": "all"}}
    migrate = {"name": "migrate", "templateRef": {"name": "migrate"}}
    cluster.template("release", prompt("limit"), prompt("check", "boolean"), steps=[build, migrate])
    assert "does not prompt for limit" in api.refusal("release", limit="web1")
    assert "does not prompt for job_type" in api.refusal("release", job_type="check")
    cluster.template("release", prompt("check", "boolean"), steps=[build])
    assert api.launch("release", job_type="check")["job_type"] == "check"


def test_a_nested_workflow_passes_on_only_the_prompts_that_it_takes(cluster, api):
    def workflow(name, runs, *taken):
        parameters = [prompt(*one) | {"as": "var"} for one in taken]
        cluster.template(name, *parameters, steps=[{"name": "run", "templateRef": {"name": runs}}])

    cluster.template("deploy", prompt("limit"), prompt("check", "boolean"))
    workflow("inner", "deploy", ("limit",))
    workflow("release", "inner", ("limit",), ("check", "boolean"))
    assert api.launch("release", limit="web1")["limit"] == "web1"
    assert "does not prompt for job_type" in api.refusal("release", job_type="check")
    workflow("inner", "release", ("limit",))
    assert "does not prompt for limit" in api.refusal("release", limit="web1")


def test_dependent_parameters_follow_the_rules_of_the_form(cluster, api):
    cluster.template(
        "deploy",
        {"name": "region", "choices": ["eu", "us"], "default": "eu"},
        {"name": "reason", "onlyIf": {"parameter": "region", "in": ["eu"]}},
        prompt("inventory", choicesBy={"parameter": "region", "choices": {"eu": ["eu1"], "us": ["us1"]}}),
        annotations={"id": 7},
    )
    assert api.get("job_templates/7/launch/")["variables_needed_to_start"] == ["reason"]
    inventories = {one["name"]: one["id"] for one in api.get("inventories/")["results"]}
    assert "'reason' is required" in api.refusal("deploy")
    assert "only if 'region' is eu" in api.refusal("deploy", extra_vars={"region": "us", "reason": "why"})
    assert "depend on 'region'" in api.refusal("deploy", extra_vars={"region": "us"}, inventory=inventories["eu1"])
    job = api.launch("deploy", extra_vars={"region": "us"}, inventory=inventories["us1"])
    assert cluster.launch_of(job)["spec"]["parameters"] == {"region": "us", "the_inventory": "us1"}


def test_a_file_is_given_as_text_and_is_encrypted(cluster, api):
    key = TemplateKey(Cipher("x" * 16), "a", "deploy")
    cluster.template("deploy", {"name": "table", "type": "file", "max": 12}, status={"key": key.public()})
    job = api.launch("deploy", extra_vars={"table": "Köln,1\r\n"})
    spec = cluster.launch_of(job)["spec"]
    scope = ParameterScope("a", f"awx.{job['id']}", spec["by"], "table")
    assert key.decrypt(spec["parameters"]["table"], scope).content == "Köln,1\r\n".encode()
    assert job["extra_vars"] == '{"table": "$encrypted$"}'
    for value in ("x" * 13, 7, ["a"], {"a": 1}):
        assert "'table'" in api.refusal("deploy", extra_vars={"table": value})


def test_a_secret_is_encrypted_for_the_operator_and_never_shown(cluster, api):
    key = TemplateKey(Cipher("x" * 16), "a", "deploy")
    cluster.template("deploy", {"name": "password", "type": "secret"}, status={"key": key.public()})
    job = api.launch("deploy", extra_vars={"password": "correct horse"})
    spec = cluster.launch_of(job)["spec"]
    assert (
        key.decrypt(spec["parameters"]["password"], ParameterScope("a", f"awx.{job['id']}", spec["by"], "password"))
        == "correct horse"
    )
    assert job["extra_vars"] == api.get(job["url"])["extra_vars"] == '{"password": "$encrypted$"}'
    assert "horse" not in api.refusal("deploy", extra_vars="password: [correct horse")


def test_no_status_invites_a_retry_once_a_launch_may_exist(cluster, api):
    def create_and_lose_the_answer(body):
        cluster._create("a", body, is_dry_run=False)
        raise ApiError(0, "timed out")

    cluster.answers["POST", "/launches"] = create_and_lose_the_answer
    assert api.launch("deploy")["status"] == "pending"
    for status, expected in {0: 409, 504: 409, 429: 503, 422: 400}.items():
        cluster.answers["POST", "/launches"] = ApiError(status, "no")
        assert api.try_launch("deploy").status == expected


def test_a_shutdown_waits_for_a_launch_in_progress(cluster, api, monkeypatch):
    reserve, arrived = api.backend.job_ids.reserve, asyncio.Event()

    async def reserve_during_shutdown(**options):
        arrived.set()
        await asyncio.sleep(0.05)
        return await reserve(**options)

    async def launch_and_shut_down():
        launching = asyncio.create_task(api.send("POST", "job_templates/7/launch/"))
        await arrived.wait()
        await api.client.app.shutdown()
        return len(cluster.stored(Launch)), (await launching).status

    monkeypatch.setattr(api.backend.job_ids, "reserve", reserve_during_shutdown)
    assert api.run(launch_and_shut_down()) == (1, 201)


def test_ids_are_never_given_twice_by_any_replica_even_if_the_counter_is_lost(cluster, start_replica, monkeypatch):
    replicas, urls = [start_replica(), start_replica()], ["job_templates/7/launch/", "workflow_job_templates/8/launch/"]

    async def launch_at_once():
        return await asyncio.gather(
            *(replica.send("POST", url) for _ in range(4) for replica in replicas for url in urls)
        )

    def lose_counter():
        cluster.objects[CONFIG_MAP]["metadata"] |= {"annotations": {}, "resourceVersion": "2"}

    jobs = [answer.json for answer in replicas[0].run(launch_at_once())]
    used = [job["id"] + step for job in jobs for step in range(MAX_TOTAL_STEPS + 1 if "workflow_job" in job else 2)]
    assert len({*used}) == len(used)
    lose_counter()
    assert (latest := start_replica().launch("deploy")["id"]) > max(used)

    lose_counter()
    cluster.objects = {key: body for key, body in cluster.objects.items() if body.get("kind") != "Launch"}
    monkeypatch.setattr(job_ids, "EPOCH", job_ids.EPOCH - 86400)
    assert latest < start_replica().launch("deploy")["id"] < 2**31
    monkeypatch.setattr(job_ids, "EPOCH", -(2**31))
    assert replicas[0].try_launch("deploy").status == 507
