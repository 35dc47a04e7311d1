"""Browser tests of the console's Runners, Schedules, Timeline, Hosts and Archive screens, and of a Job's buttons."""

import contextlib
import re
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from hack.console import EDITING, VIEWING
from hack.processes import until
from tests.support import browser
from tests.support.browser import confirm, rows, state, visit
from tests.support.console import Console, grant
from tests.support.launching import refusal
from tests.support.plays import BlockingTask, local_hosts, playbook
from tests.support.stack import User
from troupe_core import TRIGGER_ANNOTATION
from troupe_core.api.job import RERUN_ALL, RERUN_FAILED

pytestmark = pytest.mark.long
FAIL_ON_B = {"fail": {"msg": "down"}, "when": "inventory_hostname == 'b'"}


@pytest.fixture(scope="module")
def console(pool):
    return Console(pool)


@pytest.fixture(scope="module")
def page(console):
    editor = console.user("ed", [VIEWING, EDITING])
    with browser.Browsers.started() as browsers, console.page(browsers, editor) as opened:
        yield opened


@contextlib.contextmanager
def paused(program):
    program.send(signal.SIGSTOP)
    try:
        yield
    finally:
        program.send(signal.SIGCONT)


def create_schedule(pool, name, *tasks, **job):
    template = {"spec": {"playbook": playbook(*tasks)} | job}
    pool.create("CronJob", name, spec={"schedule": "@yearly", "jobTemplate": template})
    pool.wait(name, "cronjobs", nextScheduleTime=bool)


def run_request_metadata(pool, annotation, name, plural, by):
    """Returns the annotation with which the console asks the operator for a run in the name of `by`."""
    value = f"{pool.get(name, plural)['metadata']['uid']} {int(time.time())} {by}"
    return {"annotations": {annotation: value}}


def test_failed_hosts_are_rerun_once_in_the_name_of_a_user_who_may_create_jobs(pool, console, page):
    pool.ended(name := pool.job(FAIL_ON_B, name="patch-web", inventory=local_hosts("a", "b")))
    visit(page, "hosts")
    expect(page.get_by_role("button", name="Failed last time 1")).to_be_visible()
    expect(page.get_by_role("button", name="Failing 0")).to_be_visible()

    patching = [VIEWING | {"verbs": ["get", "list", "patch"]}]
    refused = console.client(console.user("pat", patching)).call(f"jobs/{pool.namespace}/{name}/rerun", {})
    assert refused.status_code == 403
    for user, rules, signature in (("patcher", patching, "patcher"), ("creator", [EDITING], "boss")):
        grant(pool.api, pool.namespace, user, rules)
        person = User(pool.api.as_user(user), pool.namespace)
        for annotation in (RERUN_ALL, RERUN_FAILED):
            forged = run_request_metadata(pool, annotation, name, "jobs", signature)
            assert "needs the right to create Jobs" in refusal(person.patch, name, metadata=forged)

    visit(page, f"jobs/{pool.namespace}/{name}")
    page.get_by_role("button", name="Rerun failed").click()
    confirm(page, "Run")
    # The Job has already ended, so `wait` would give up if the operator had not answered yet.
    until(lambda: pool.status(name).get("runRequest", {}).get("state") == "Created", "the rerun to be created")
    copy = pool.status(name)["runRequest"]["name"]
    expect(page.get_by_role("heading", level=1)).to_have_text(copy)
    expect(state(page)).to_have_text("Failed")
    assert pool.get(copy)["spec"]["hosts"] == ["b"]
    assert pool.get(copy)["metadata"]["annotations"]["troupe.run/created-by"] == "ed@example.com"

    pool.delete(copy)
    pool.patch(name, metadata={"labels": {"seen": "again"}})
    visit(page, "hosts")
    expect(page.get_by_role("button", name="Failing 1")).to_be_visible()
    visit(page, "archive")
    page.get_by_label("Search the archive").fill("WEB-")
    expect(rows(page, "Archive").locator(".name")).to_have_text([copy])
    assert not pool.get(copy)


def test_a_closed_dialog_does_not_navigate_and_a_deleted_run_is_still_the_last_result(pool, page):
    create_schedule(pool, "brief", {"fail": {"msg": "down"}}, ttlSecondsAfterFinished=0)
    visit(page, where := f"cronjobs/{pool.namespace}/brief")
    page.get_by_role("button", name="Run now").click()
    dialog = page.get_by_role("dialog")
    with page.expect_response(re.compile("/trigger")) as answered, paused(pool.operator):
        dialog.get_by_role("button", name="Run now").click()
        expect(dialog).to_contain_text("Closing this does not stop it")
        expect(dialog.get_by_role("button", name="Cancel")).to_have_count(0)
        dialog.get_by_role("button", name="Close").click()
    run = answered.value.json()["name"]
    until(lambda: not pool.get(run), "the TTL to pass")
    assert page.url.endswith(where)
    page.reload()
    expect(rows(page, "Schedules").locator(".pill")).to_have_text("Failed")
    expect(page.locator(".tally")).to_contain_text("Failed 1")
    page.get_by_role("link", name="All its runs").click()
    expect(rows(page, "Archive").locator(".name")).to_have_text([run])


def test_run_now_refused_by_the_concurrency_policy_does_not_run_when_the_earlier_job_ends(pool, console, tmp_path):
    create_schedule(pool, "single", (gate := BlockingTask(tmp_path)).task)
    editor = console.client(console.user("eve", [VIEWING, EDITING]))
    first = editor.ask(f"cronjobs/{pool.namespace}/single/trigger", {})["name"]
    gate.reached()
    # This is the request of a console that has not yet seen the first Job in the CronJob's status.
    pool.patch(
        "single", "cronjobs", metadata=run_request_metadata(pool, TRIGGER_ANNOTATION, "single", "cronjobs", "eve")
    )
    answer = pool.wait("single", "cronjobs", runRequest=lambda answer: answer["state"] == "Refused")["runRequest"]
    pool.patch(first, abort=True)
    assert pool.ended(first)["message"] == "aborted on request"
    assert pool.wait("single", "cronjobs", active=None)["runRequest"] == answer and not pool.get(answer["name"])


def test_the_timeline_can_be_read_with_the_keyboard_on_a_phone_in_any_of_its_zones(pool, page):
    day, labels = datetime.now(UTC) + timedelta(days=3), {"env": "frozen"}
    freeze = {"type": "Deny", "start": "2020-01-01 00:00", "end": "2150-06-15 12:00", "timeZone": "Asia/Tokyo"}
    pool.create("MaintenanceWindow", "freeze", spec=freeze | {"selector": {"matchLabels": labels}})
    rule = f"DTSTART;TZID=Asia/Kolkata:{day:%Y%m%d}T061500 RRULE:FREQ=DAILY;COUNT=2"
    template = {"metadata": {"labels": labels}, "spec": {"playbook": playbook(FAIL_ON_B)}}
    pool.create("CronJob", "twice", spec={"rrule": rule, "jobTemplate": template})
    timed = pool.job(startAt=f"{day:%Y-%m-%d}T10:07:00Z")
    page.set_viewport_size(browser.PHONE)
    page.get_by_role("link", name="Timeline").press("Enter")

    schedule = page.get_by_role("region", name="Schedules").get_by_role("listitem").filter(has_text="twice")
    schedule.locator("summary").press("Enter")
    page.get_by_label("Time zone").select_option("Asia/Kolkata")
    expect(schedule.get_by_role("listitem")).to_contain_text(re.compile(r"6:15.*held by freeze until .*2150.*8:30"))
    expect(page.get_by_role("region", name="Maintenance windows")).to_contain_text("Now until")
    expect(page.get_by_role("region", name="At a set time")).to_contain_text(re.compile(rf"{timed}.*:37", re.DOTALL))
    assert browser.fits(page)
    page.set_viewport_size(browser.DESKTOP)
    pool.delete(timed)


def test_aborting_a_job_that_has_not_started_says_that_no_host_was_touched(pool, page):
    visit(page, f"jobs/{pool.namespace}/{pool.job(suspend=True)}")
    page.get_by_role("button", name="Abort").click()
    expect(page.get_by_role("dialog")).to_contain_text("no host has been touched")
    confirm(page, "Abort")


def test_a_killed_replica_shows_as_missing_before_and_after_its_lease_ends(pool, page):
    second = pool.add_rte()
    pool.await_replicas(2)
    visit(page, "runners")
    runner = page.get_by_role("region", name="localhost")
    expect(runner).to_contain_text("2 of 2 replicas")

    def kill(rte, seconds_ago):
        rte.stop(signal.SIGKILL)
        shift = "UPDATE replica SET heartbeat_at = now() - make_interval(secs => %s) WHERE id LIKE %s"
        pool.sql("UPDATE replica SET started_at = now() - interval '1 day'")
        pool.sql(shift, seconds_ago, f"%-{rte.port}")

    kill(second, 45)
    expect(rows(page, "Replicas").filter(has_text="Not responding")).to_contain_text(f"-{second.port}")
    expect(runner).to_contain_text(re.compile("Degraded.*1 of 2 replicas"))
    kill(second, 130)
    expect(rows(page, "Stopped lately")).to_contain_text(re.compile(rf"-{second.port}Lost2m\d*s? ago"))
    expect(runner).to_contain_text(re.compile("Degraded.*1 of 2 replicas"))
    kill(pool.rte, 130)
    expect(runner).to_contain_text(re.compile("Error.*0 of 2 replicas"))
