"""Tests how `troupe get` shows a Project, an Inventory and a CronJob, and where a Job's files came from."""

import json

from tests.support.commands import phase, refusal, rows, run
from tests.support.memory_cluster import LONG_AGO, state
from troupe_core.api.cronjob import CronJob
from troupe_core.api.inventory import Inventory
from troupe_core.api.job import Job
from troupe_core.api.maintenance_window import MaintenanceWindow
from troupe_core.api.project import Project

SOURCE = {"git": {"url": "https://git.example/ops", "ref": "main"}}
JOB = {"projectRef": {"name": "ops"}, "playbook": {"path": "site.yml"}}
JOB["inventory"] = {"refs": [{"name": "eu"}, {"name": "lab"}]}


def shown(cluster, target):
    return {row[0]: row[1:] for row in rows(run(cluster, "get", target).stdout)}


def test_a_job_shows_its_project_its_inventories_and_their_commits(cluster):
    definitions = {"projects": {"ops": SOURCE}, "inventories": {name: {"name": name} for name in ("eu", "lab")}}
    commits = {"revision": "abc", "inventories": [{"name": "eu", "revision": "def"}]}
    cluster.put(Job, "site", phase("Succeeded", definitions=definitions, **commits), **JOB)
    found = shown(cluster, "site")
    assert (found["Project:"], found["Source:"]) == (["ops"], ["https://git.example/ops at abc"])
    assert found["Inventories:"] == ["eu at def, lab"]


def test_a_project_shows_its_commit_and_playbooks(cluster):
    body = cluster.put(Project, "ops", state(revision="abc", playbooks=["site.yml"]), source=SOURCE)
    found = shown(cluster, "tproj/ops")
    assert (found["Source:"], found["Commit:"]) == (["https://git.example/ops at main"], ["abc"])
    assert "site.yml" in found and json.loads(run(cluster, "get", "project/ops", "-o", "json").stdout) == body


def test_an_inventory_shows_why_it_does_not_work_and_its_credentials(cluster):
    spec = {"projectRef": {"name": "cmdb", "directory": "hosts"}, "paths": ["eu"], "inline": "lab1"}
    spec["credentials"] = [{"hosts": "windows", "sshSecretRef": {"name": "winrm"}}]
    cluster.put(Inventory, "eu", state("InventoryError", "line 3 is wrong", hostCount=1200), **spec)
    found = shown(cluster, "inventory/eu")
    assert (found["Message:"], found["Hosts:"], found["windows"]) == (["line 3 is wrong"], ["1,200"], ["winrm", "-"])
    assert found["Source:"] == ["eu in the Project cmdb, folder hosts; inline"]
    assert "there is no Inventory 'us'" in refusal(cluster, "get", "inventory/us")


def test_a_cronjob_shows_what_it_runs_and_when(cluster):
    status = state("Scheduled", nextScheduleTime=LONG_AGO)
    cluster.put(CronJob, "nightly", status, schedule="@daily", jobTemplate={"spec": JOB})
    cluster.put(CronJob, "weekly", schedule="@weekly", launch={"templateRef": {"name": "patch"}})
    found = shown(cluster, "cronjob/nightly")
    assert (found["Schedule:"], found["Next run:"], found["Inventories:"]) == (
        ["@daily (UTC)"],
        [LONG_AGO],
        ["eu, lab"],
    )
    assert shown(cluster, "cronjob/weekly")["Template:"] == ["patch"]


def test_a_maintenance_window_is_shown_with_what_it_selects_and_its_next_opening(cluster):
    status = state(open=False, nextOpenTime="2027-06-15T12:00:00Z")
    cluster.put(MaintenanceWindow, "night", status, type="Allow", rrule="FREQ=DAILY;BYHOUR=12", duration="6h")
    found = shown(cluster, "tmw/night")
    assert (found["Schedule:"], found["Open:"]) == (["FREQ=DAILY;BYHOUR=12 (UTC)"], ["no"])
    assert found["Selects:"][0].startswith("all Jobs") and found["Next opens:"][0].startswith("2027-06-1")
