"""Tests Projects and Inventories with a real operator and RTE: their status, and the Jobs and Launches that use them."""

import json
import secrets

import pytest

from hack.processes import fetch, until
from tests.support.launching import refusal, step
from tests.support.plays import playbook, say
from tests.support.remotes import GitServer
from tests.support.zone import add_zone
from troupe_core import LOG_KEY_HEADER, REFRESH_ANNOTATION

PLAYBOOK = playbook(say("{{ inventory_hostname }} says {{ word }} from {{ origin }}"))["inline"]
PICKER = {"name": "targets", "type": "list", "as": "hosts", "choicesFrom": {"hosts": {}}}


def hosts_file(word, *hosts):
    return {"hosts": f"[web]\n{chr(10).join(hosts or ['a'])}\n[all:vars]\nansible_connection=local\nword={word}\n"}


def ready(user, name, plural="inventories", reason="Ready"):
    generation = user.get(name, plural)["metadata"]["generation"]
    return user.wait(name, plural, observedGeneration=generation, conditions=lambda found: found[0]["reason"] == reason)


def call(pool, plural, name, part="hosts", key=None):
    headers = {LOG_KEY_HEADER: key or pool.wait(name, plural, log=bool)["log"]["key"]}
    status, text = fetch(f"{pool.log_url}/{plural}/{pool.namespace}/{name}/{part}", headers=headers)[:2]
    return json.loads(text) if status == 200 else status


def create_pair(pool, git, name):
    """Creates a Project and an Inventory in a second repository. Returns a Job's spec and the two commits."""
    code = git.commit(f"{name}-code", {"site.yml": PLAYBOOK, "group_vars/all.yml": "origin: main"})
    hosts = git.commit(f"{name}-hosts", hosts_file("before"))
    pool.create("Project", name, spec={"source": git.source(f"{name}-code")})
    pool.create("Inventory", name, spec={"source": git.source(f"{name}-hosts"), "paths": ["hosts"]})
    spec = {"projectRef": {"name": name}, "playbook": {"path": "site.yml"}, "inventory": {"refs": [{"name": name}]}}
    return spec, code, hosts


def test_the_api_server_refuses_specs_that_name_no_hosts_or_two_sources(stack):
    source = {"local": {"path": "a"}}
    for kind, spec, message in (
        ("Inventory", {"source": source}, "set paths, inline or configMapRef"),
        ("Inventory", {"paths": ["a"]}, "paths needs a source or a projectRef"),
        ("Inventory", {"inline": "a", "source": source, "projectRef": {"name": "a"}}, "not both"),
        ("Inventory", {"inline": "a", "credentials": [{"hosts": "a"}]}, "set sshSecretRef"),
        ("Job", {"playbook": {"path": "a"}, "source": source, "projectRef": {"name": "a"}}, "not both"),
    ):
        assert message in refusal(stack.create, kind, "wrong", spec=spec)


def test_a_job_waits_for_what_it_names_and_its_rerun_keeps_what_it_used(pool, git):
    spec = {"projectRef": {"name": "late"}, "playbook": {"path": "site.yml"}}
    job = pool.job(**spec, inventory={"refs": [{"name": "late"}]})
    assert pool.wait(job, phase="Pending")["message"] == "waiting for the Inventory 'late'"
    _, code, hosts = create_pair(pool, git, "late")
    status = pool.succeeded(job)
    assert "a says before from main" in pool.log(job)
    assert (status["revision"], status["inventories"]) == (code, [{"name": "late", "revision": hosts}])
    ((about,),) = pool.sql("SELECT about FROM job WHERE name = %s", job)
    assert json.loads(about)["spec"]["source"]["git"]["url"].endswith("/late-code")

    project, inventory = ready(pool, "late", "projects"), ready(pool, "late")
    assert (project["revision"], project["playbooks"]) == (code, ["site.yml"])
    assert (inventory["revision"], inventory["hostCount"], inventory["groupCount"]) == (hosts, 1, 1)

    git.commit("late-hosts", hosts_file("after"))
    pool.delete("late", "projects")
    pool.delete("late", "inventories")
    rerun = pool.troupe("rerun", job)
    assert "a says before from main" in rerun.stdout, rerun.stdout + rerun.stderr


def test_templates_share_an_inventorys_list_and_a_launch_refreshes_it(pool, team):
    files = team.config_map("fleet", {"hosts": hosts_file("x", "a", "b")["hosts"] + "[db]\nc\n"})
    credentials = [{"hosts": "wbe", "becomeSecretRef": team.secret("sudo", {"password": "a long one"})}]
    team.create("Inventory", "fleet", spec={"configMapRef": files, "credentials": credentials})
    team.create("Inventory", "empty", spec={"inline": "[web]\n"})
    chooser = {"name": "site", "as": "inventory", "choices": ["fleet", "empty"], "default": "fleet"}
    for name in ("one", "two"):
        team.template(name=name, job={"limit": "web"}, parameters=[PICKER, chooser])
    unmatched = ready(team, "fleet")["conditions"][1]
    assert (unmatched["status"], unmatched["message"]) == ("False", "no host matches 'wbe' in credentials")
    assert ready(team, "empty")["hostCount"] == 0

    whole, offered = call(pool, "inventories", "fleet"), call(pool, "templates", "one")
    assert (whole["hosts"], whole["groups"]) == (["a", "b", "c"], {"web": ["a", "b"], "db": ["c"]})
    assert (offered["hosts"], offered["groups"]) == (["a", "b"], {"web": ["a", "b"]})
    assert call(pool, "templates", "one", f"hosts?known={offered['version']}") == offered | {"hosts": [], "groups": {}}
    assert call(pool, "templates", "one", "hosts?inventory=empty")["hosts"] == []
    assert call(pool, "templates", "one", "hosts?inventory=late") == 400
    assert call(pool, "inventories", "fleet", key=team.status("one", "templates")["log"]["key"]) == 403
    listings = "SELECT count(*) FROM job WHERE created_by IN ('inventory:fleet', 'template:one', 'template:two')"
    assert pool.sql(listings) == [(1,)]

    change = {"data": {"hosts": hosts_file("x", "a", "new")["hosts"] + "[db]\nc\n"}}
    team.api.call("PATCH", f"/api/v1/namespaces/{team.namespace}/configmaps/fleet", change)
    launches = team.launch("one", {"targets": ["new"]}), team.launch("two", {"targets": ["c"]})
    assert team.outcome(launches[0])["phase"] == "Succeeded"
    assert team.outcome(launches[1])["message"].endswith("must be one of a, new")
    until(lambda: not any(job["spec"].get("listHosts") for job in team.list()), "the refreshes' Jobs to be deleted")


@pytest.mark.long
def test_a_wrong_url_secret_or_plugin_file_shows_in_the_status_until_it_is_fixed(pool, git):
    pool.create("Project", "typo", spec={"source": git.source("no-such-repository")})
    pool.create("Inventory", "orphan", spec={"projectRef": {"name": "gone"}, "paths": ["hosts"]})
    pool.create("Inventory", "locked", spec={"inline": "a", "envFrom": [{"secretRef": {"name": "cloud"}}]})
    pool.create("Inventory", "plugin", spec={"configMapRef": pool.config_map("plugin", {"a.yml": "plugin: nonesuch"})})
    login = {"hosts": "all", "sshSecretRef": pool.secret("unlabelled", {"password": "not for Jobs"}, use=None)}
    pool.create("Inventory", "private", spec={"inline": "a", "credentials": [login]})
    pool.create("Template", "lost", spec={"job": {"projectRef": {"name": "gone"}, "playbook": {"path": "a.yml"}}})
    for name, plural, reason, cause in (
        ("typo", "projects", "SourceError", "no-such-repository"),
        ("orphan", "inventories", "ProjectMissing", "'gone'"),
        ("lost", "templates", "ProjectMissing", "'gone'"),
        ("private", "inventories", "SecretNotLabelled", "'unlabelled'"),
        ("locked", "inventories", "SecretMissing", "'cloud'"),
        ("plugin", "inventories", "InventoryError", "nonesuch"),
    ):
        assert cause in ready(pool, name, plural, reason)["conditions"][0]["message"]
    assert "nonesuch" in call(pool, "inventories", "plugin")["error"]

    git.commit("no-such-repository", {"site.yml": PLAYBOOK})
    assert call(pool, "projects", "typo", "refresh") == {}
    pool.api.call(
        "PATCH", f"/api/v1/namespaces/{pool.namespace}/configmaps/plugin", {"data": {"a.yml": "all: {hosts: a}"}}
    )
    pool.patch("plugin", "inventories", {"annotations": {REFRESH_ANNOTATION: "now"}})
    pool.secret("cloud", {"KEY": "a long value"})
    assert ready(pool, "typo", "projects")["playbooks"] == ["site.yml"]
    assert ready(pool, "plugin")["hostCount"] == ready(pool, "locked")["hostCount"] == 1


@pytest.mark.long
def test_an_edit_reaches_the_next_launch_but_not_one_that_has_begun_or_is_resumed(pool, team, git, tmp_path):
    spec, code, hosts = create_pair(pool, git, "kept")
    team.template(name="previewed", job=spec, approval={"preview": True})
    check = {"assert": {"that": f"'{tmp_path / 'fixed'}' is exists"}}
    team.template(name="flaky", job=spec | {"playbook": playbook(say("still {{ word }}"), check)})
    workflow = team.template(steps=[step("first", "previewed"), step("second", "flaky", "first")])
    name = team.launch(workflow)
    team.wait_for_approval_request(name, "first")

    git.commit("kept-hosts", hosts_file("moved"))
    git.commit("kept-code", {"group_vars/all.yml": "origin: next"}, branch="next")
    team.patch("kept", "projects", source=git.source("kept-code", ref="next"))
    team.patch("kept", "inventories", inline="[all:vars]\nword=edited\n")
    kim = team.approver("kim")
    kim.decide(name, "first")
    first, second = team.outcome(name)["steps"]
    assert "a says before from main" in pool.log(first["job"])
    assert "still before" in pool.log(second["job"])
    assert (second["phase"], second["revision"], second["inventories"][0]["revision"]) == ("Failed", code, hosts)

    (tmp_path / "fixed").touch()
    resumed = team.launch(workflow, resumes={"name": name})
    team.wait_for_approval_request(resumed, "second")
    kim.decide(resumed, "second")
    status = team.outcome(resumed)
    assert status["phase"] == "Succeeded" and "still before" in pool.log(status["steps"][1]["job"])

    team.create("CronJob", "nightly", spec={"schedule": "@yearly", "jobTemplate": {"spec": spec}})
    triggered = pool.troupe("trigger", "nightly")
    assert "a says edited from next" in triggered.stdout, triggered.stdout + triggered.stderr


@pytest.mark.endurance
def test_a_queued_job_keeps_its_definitions_through_a_new_key_and_a_restore_and_runs_in_a_zone(stack):
    git = GitServer(stack)
    login = stack.secret("git", git.login)
    git.source = lambda name: {"git": {"url": f"{git.url}/{name}", "secretRef": login}}
    add_zone(stack, "declared")
    stack.declare_runner(default=False)
    stack.start(0).await_replicas(1, "zone")
    stack.patch("zone", "runners", suspend=True)
    stack.wait("zone", "runners", observedGeneration=2)
    spec, _, hosts = create_pair(stack, git, "far")
    job = stack.job(**spec, slices={"size": 1})
    stack.wait(job, phase="Queued", definitions=bool)

    stack.patch("far", "inventories", inline="[all:vars]\nword=edited\n")
    stack.operator.stop()
    stack.sql("DELETE FROM definition")
    stack.encryption_secret = stack.operator.env["ENCRYPTION_SECRET"] = secrets.token_hex(16)
    stack.operator.start()
    stack.add_rte(RTE_REGISTER=0)
    stack.patch("zone", "runners", suspend=False)
    assert stack.succeeded(job)["inventories"] == [{"name": "far", "revision": hosts}]
    assert "a says before from main" in stack.log(job)
    assert (ready(stack, "far")["revision"], ready(stack, "far", "projects")["playbooks"]) == (hosts, ["site.yml"])


@pytest.mark.endurance
def test_a_template_offers_and_accepts_any_of_50000_hosts(pool, team):
    team.create("Inventory", "large", spec={"inline": "[web]\nweb[00001:40000]\n[db]\ndb[00001:10000]\n"})
    team.template(name="large", job={"inventory": {"refs": [{"name": "large"}]}, "limit": "web"}, parameters=[PICKER])
    assert team.wait("large", "inventories", 300, hostCount=bool)["hostCount"] == 50_000
    assert len(call(pool, "templates", "large")["groups"]["web"]) == 40_000
    assert team.outcome(team.launch("large", {"targets": ["web40000"]}), 300)["phase"] == "Succeeded"
