"""Follows the guides to workflows and waiting Launches, and tries the same in the console and through AWX's API."""

import json
import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from hack import tools
from hack.processes import fetch, free_port, until
from tests.support import browser
from tests.support.awx_server import ApiClient
from tests.support.browser import confirm, rows, state, visit
from tests.support.console import Console
from tests.support.guides import follow
from tests.support.launching import phases, step
from tests.support.plays import local_hosts, playbook, shell
from tests.support.stack import Stack
from tests.support.windows import OPEN, window_spec

HOOK_TOKEN = "a-token-for-a-webhook"
FROZEN = {"frozen": "yes"}
OVERRIDING = {"apiGroups": ["troupe.run"], "resources": ["maintenancewindows"], "verbs": ["override"]}
CREATING_JOBS = {"apiGroups": ["troupe.run"], "resources": ["jobs"], "verbs": ["get", "create"]}


@pytest.fixture(scope="module")
def pool(servers):
    with Stack.open(servers) as stack:
        stack.hooks = f"http://127.0.0.1:{(port := free_port())}/hooks/{stack.namespace}"
        yield stack.start(operator={"WEBHOOK_PORT": port})


@pytest.fixture(scope="module")
def console(pool):
    return Console(pool, API_ENABLED="true")


@pytest.fixture(scope="module")
def approver(team):
    """The guides bind this user's role themselves, but the API server takes a moment to honour a new binding."""
    return team.approver("approver@example.com")


@pytest.mark.endurance
def test_only_the_branch_that_an_output_chooses_runs(pool, tmp_path):
    follow("guides/branch-on-outputs", tmp_path, pool.user_env)
    assert phases(pool.status("patching-1", "launches")) == {
        "patch": "Succeeded",
        "reboot": "Skipped",
        "reload": "Succeeded",
    }


@pytest.mark.endurance
def test_a_workflow_runs_twice_within_another(pool, tmp_path):
    assert follow("guides/nested-workflows", tmp_path, pool.user_env).count("Testing v2 in staging") == 1


@pytest.mark.endurance
def test_an_approver_reads_the_instructions_the_outputs_and_the_hosts(pool, team, approver, tmp_path):
    follow("guides/informed-approvals", tmp_path, pool.user_env)
    assert team.outcome("migration-1")["steps"][-1]["hosts"]["ok"] == 2


@pytest.mark.long
def test_a_resume_takes_the_fix_and_keeps_the_step_that_succeeded(pool, git, tmp_path):
    pool.secret("git-login", git.login)
    git.commit("ops.git", {"README": ""})
    git.git("ops.git", "config", "receive.denyCurrentBranch", "updateInstead")
    identity = "--config", "user.name=Tests", "--config", "user.email=tests@troupe.example"
    subprocess.run([tools.program("git"), "clone", "-q", *identity, git.root / "ops.git", tmp_path], check=True)
    replace = [("https://git.example.com/ops.git", f"{git.url}/ops.git")]

    follow("guides/resume-after-a-fix", tmp_path, pool.user_env, replace)

    (resumed,) = (
        one["status"]["steps"]
        for one in pool.list("launches")
        if one["spec"].get("resumes", {}).get("name") == "upgrade-1"
    )
    assert [one["revision"] for one in resumed] == [git.git("ops.git", "rev-parse", ref) for ref in ("HEAD~", "HEAD")]


@pytest.mark.long
def test_the_third_launch_waits_until_one_of_two_has_ended(pool, team, tmp_path):
    follow("guides/limit-concurrent-launches", tmp_path, pool.user_env)
    assert team.outcome("restore-3")["phase"] == "Aborted"
    (job,) = team.jobs_of("restore-3")
    assert team.outcome("restore-1")["completionTime"] <= job["metadata"]["creationTimestamp"]


@pytest.mark.long
def test_an_approved_launch_waits_for_its_time_and_is_aborted_without_a_job(pool, team, approver, tmp_path):
    day = f"{datetime.now(UTC) + timedelta(days=30):%Y-%m-%d}"
    follow("guides/approve-now-run-later", tmp_path, pool.user_env, [("2027-03-06", day)])
    assert team.outcome("failover-1")["phase"] == "Aborted" and not team.jobs_of("failover-1")


@pytest.mark.long
def test_a_window_holds_launches_from_awxs_api_and_a_webhook_and_only_some_users_override_it(pool, team, console):
    marks = pool.folder / "marks"
    marks.touch()
    marks.chmod(0o666)
    hook = {"name": "call", "type": "Token", "secretRef": pool.secret("hook", {"token": HOOK_TOKEN}, use="webhook")}
    spec = {"job": {"playbook": playbook(shell(f"echo ran >>{marks}"))}, "webhooks": [hook]}
    pool.create("Template", "held", metadata={"labels": FROZEN}, spec=spec)
    team.template(name="held-workflow", steps=[step("only", "held")])
    pool.create("MaintenanceWindow", "freeze", spec=window_spec("Deny", OPEN, **FROZEN))
    pool.wait("freeze", "maintenancewindows", conditions=bool)
    for name in ("held", "held-workflow"):
        team.state(name, "Ready")
    client = ApiClient(console.url, pool.api.account(pool.namespace, "pipeline"))
    console.grant(f"system:serviceaccount:{pool.namespace}:pipeline", "troupe-launcher")
    both = "unified_job_templates/?name__in=held,held-workflow"
    offered = until(lambda: len(found := client.ask(both)["results"]) == 2 and found, "the templates")

    jobs = [client.ask(one["related"]["launch"], {"overrideWindows": True}) for one in offered]
    status, answer = fetch(f"{pool.hooks}/held/call", "POST", {"Authorization": f"Bearer {HOOK_TOKEN}"}, b"{}")
    assert status == 201, answer
    names = [json.loads(answer)["launch"], *(f"awx.{job['id']}" for job in jobs)]
    for name in names:
        assert "freeze" in pool.wait(name, "launches", reason="OutsideWindow")["message"]
    for job in jobs:
        shown = until(
            lambda job=job: "freeze" in (one := client.ask(job["url"]))["job_explanation"] and one, "the wait"
        )
        assert shown["status"] == "pending"

    user = console.client(console.user("ann", "troupe-launcher"))
    where, uid = f"templates/{pool.namespace}/held/launch", pool.get("held", "templates")["metadata"]["uid"]
    form = {"values": {}, "suffix": "abc123", "overrideWindows": True}
    refused = user.call(where, form, uid=uid)
    assert (refused.status_code, "override" in refused.text, marks.read_text()) == (403, True, "")
    overrider = console.client(console.user("bob", "troupe-launcher", [OVERRIDING]))
    assert team.outcome(overrider.ask(where, form, uid=uid)["launch"]["name"])["phase"] == "Succeeded"
    assert marks.read_text() == "ran\n"

    pool.delete("freeze", "maintenancewindows")
    assert {team.outcome(name)["phase"] for name in names} == {"Succeeded"}
    assert marks.read_text() == "ran\n" * 4


@pytest.mark.long
def test_an_approver_on_a_phone_approves_a_nested_step_and_continues_its_rollout_by_keyboard(pool, team, console):
    plan = team.template({"set_stats": {"data": {"ready": True, "note": "<b>two</b>"}, "aggregate": False}})
    slices = {"size": 2, "first": [1], "pauseAfterFirst": True}
    roll = team.template(job={"inventory": local_hosts("web1", "web2", "web3"), "slices": slices})
    gate = step("gate", None) | {"approval": {"instructions": "Ask <i>support</i> first."}}
    inner = team.template(name="stage", steps=[gate, step("roll", roll, "gate")])
    when_ready = {"after": [{"step": "plan", "output": {"key": "ready", "in": [True]}}]}
    team.state(team.template(name="outer", steps=[step("plan", plan), step("eu", inner) | when_ready]), "Ready")
    name, lead = team.launch("outer"), console.user("lead", "troupe-approver")

    with browser.Browsers.started() as browsers, console.page(browsers, lead, viewport=browser.PHONE) as page:
        visit(page, f"launches/{pool.namespace}/{name}")
        card = page.get_by_role("region", name=f"Approval of 'eu.gate' of {name}")
        expect(card).to_contain_text("Instructions: Ask <i>support</i> first.")
        expect(card.get_by_label("Outputs of earlier steps")).to_contain_text("<b>two</b>")
        expect(card).to_contain_text("It targets 3 hosts: web1, web2, web3.")
        expect(page.get_by_text("eu runs after plan on success, if its output ready is true.")).to_be_visible()
        page.get_by_role("region", name="Steps", exact=True).get_by_role("link", name="eu Needs approval").press(
            "Enter"
        )
        expect(page.get_by_role("region", name="Steps of eu").locator("strong")).to_have_text(["gate", "roll"])
        assert browser.fits(page)
        card.get_by_role("button", name="Approve").press("Enter")
        confirm(page, "Approve")

        card = page.get_by_role("region", name=f"Approval of the rollout of 'eu.roll' of {name}")
        expect(card.get_by_role("button", name="Continue")).to_be_visible()
        expect(rows(page, "Waves").locator(".pill")).to_have_text(["Succeeded", "Paused"])
        assert browser.fits(page)
        card.get_by_role("button", name="Continue").press("Enter")
        confirm(page, "Continue")
        expect(state(page)).to_have_text("Succeeded")
        expect(rows(page, "Waves").locator(".pill")).to_have_text(["Succeeded", "Succeeded"])


@pytest.mark.endurance
def test_the_console_shows_each_wait_aborts_before_the_start_and_resumes_at_the_newest_commit(pool, team, console, git):
    git.commit("fix.git", {"site.yml": playbook(shell("false"), hosts="localhost")["inline"]})
    broken = team.template(job={"source": git.source("fix.git"), "playbook": {"path": "site.yml"}})
    gated = team.template(approval={}, maxConcurrent=1)
    frozen = team.template(name="closed")
    pool.create("MaintenanceWindow", "year-end", spec=window_spec("Deny", OPEN, **{"troupe.run/template": frozen}))
    pool.wait("year-end", "maintenancewindows", conditions=bool)
    team.wait_for_approval_request(first := team.launch(gated), gated)
    failed, queued, held = team.launch(broken), team.launch(gated), team.launch(frozen)
    timed = team.launch(broken, startAt="2150-03-06T21:00:00Z", startingDeadlineSeconds=1800)
    assert team.outcome(failed)["phase"] == "Failed"
    git.commit("fix.git", {"site.yml": playbook(shell("true"), hosts="localhost")["inline"]})
    user = console.user("both", "troupe-launcher", "troupe-approver")

    with browser.Browsers.started() as browsers, console.page(browsers, user, viewport=browser.PHONE) as page:
        visit(page, "launches")
        waits = {timed: r"Scheduled.*Start time: .*2150", held: "Held.*'year-end'", queued: f"waits for '{first}'"}
        for name, text in waits.items():
            row = rows(page, "Launches").filter(has=page.get_by_role("link", name=name, exact=True))
            expect(row).to_contain_text(re.compile(text, re.DOTALL))
        visit(page, f"launches/{pool.namespace}/{held}")
        expect(page.locator(".facts").first).to_contain_text(re.compile("Held by.*year-end.*Held until", re.DOTALL))
        visit(page, f"launches/{pool.namespace}/{timed}")
        expect(page.locator(".facts").first).to_contain_text("or at most 30m later")
        assert browser.fits(page)
        page.get_by_role("button", name="Abort").press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("Nothing has started yet")
        confirm(page, "Abort")
        expect(state(page)).to_have_text("Aborted")

        visit(page, f"launches/{pool.namespace}/{failed}")
        page.get_by_role("link", name="Resume", exact=True).press("Enter")
        page.get_by_label("Take the newest commit").press("Space")
        page.get_by_role("button", name="Resume", exact=True).press("Enter")
        expect(state(page)).to_have_text("Succeeded")
        expect(page.locator(".facts").first).to_contain_text(f"{failed}, at the newest commits")


@pytest.mark.endurance
def test_the_console_shows_an_override_stops_a_rollout_and_says_that_a_rerun_overrides_nothing(pool, team, console):
    slices = {"size": 2, "first": [1], "pauseAfterFirst": True}
    roll = team.template(job={"inventory": local_hosts("web1", "web2", "web3"), "slices": slices})
    name, timed = team.launch(roll, overrideWindows=True), team.launch(roll, startAt="2150-03-06T21:00:00Z")
    job = team.job(overrideWindows=True, metadata={"annotations": {"troupe.run/created-by": team.name}})
    team.wait(timed, "launches", reason="WaitingForStartTime")
    team.patch(timed, "launches", abort=True)
    user = console.user("stopper", "troupe-approver", [CREATING_JOBS])

    with browser.Browsers.started() as browsers, console.page(browsers, user, viewport=browser.PHONE) as page:
        visit(page, "approvals")
        card = page.get_by_role("region", name=f"Approval of the rollout of {name}", exact=True)
        expect(card).to_contain_text("owner has overridden the maintenance windows")
        visit(page, f"launches/{pool.namespace}/{name}")
        expect(state(page)).to_have_text("Needs approval")
        expect(page.get_by_text("owner has overridden the maintenance windows")).to_be_visible()
        assert browser.fits(page)
        card.get_by_role("button", name="Stop").press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("The remaining hosts stay untouched.")
        confirm(page, "Stop")
        hosts = team.outcome(name)["steps"][0]["hosts"]
        assert (hosts["ok"], hosts["untouched"]) == (1, 2)
        expect(state(page)).to_have_text("Rejected")
        expect(page.locator(".facts").first).to_contain_text("Took")

        visit(page, f"launches/{pool.namespace}/{timed}")
        expect(state(page)).to_have_text("Aborted")
        expect(page.locator(".facts").first).not_to_contain_text("Took")

        visit(page, f"jobs/{pool.namespace}/{job}")
        page.get_by_role("button", name="Rerun", exact=True).press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("The earlier override is not copied")
