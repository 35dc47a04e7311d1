"""Follows the guides to a Notifier's wording and to the export for auditors, and then tries what they only mention."""

import csv

import pytest
from playwright.sync_api import expect

from hack.processes import until
from tests.support import browser
from tests.support.guides import follow
from tests.support.inboxes import LOOPBACK, Inbox
from tests.support.launching import step
from tests.support.stack import Stack

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def pool(servers):
    with Stack.open(servers) as opened:
        opened.start(operator=LOOPBACK).wait("default", "histories", log=bool)
        yield opened


def test_a_failure_arrives_in_the_teams_words_and_in_the_standard_ones_if_a_template_fails(pool, tmp_path):
    def wait_for_message(job):
        return until(lambda: [text for one in inbox.taken() if job in (text := one.json["text"])], "the message")[0]

    inbox = Inbox(pool.cleanup)
    replace = [("https://chat.example.com/WEBHOOK", f"mmost://{inbox.address}/token")]
    follow("guides/notification-wording", tmp_path, pool.user_env, replace)
    assert inbox.taken()[0].json["text"].startswith("Test: [test] Launch")

    text = wait_for_message(pool.job({"fail": {"msg": "@channel"}}, metadata={"labels": {"env": "prod"}}))
    assert text.startswith("[prod] Job") and "@oncall, 1 of 1 hosts" in text and "localhost: @\u200bchannel" in text

    pool.patch("oncall", "notifiers", body="{{ 1 // hosts.ok }}")
    pool.wait("oncall", "notifiers", observedGeneration=2)
    assert wait_for_message(pool.job({"fail": {}})).startswith(f"Job {pool.namespace}/")
    ready, degraded = pool.wait("oncall", "notifiers", conditions=lambda found: len(found) == 2)["conditions"]
    assert (ready["status"], degraded["type"], degraded["reason"]) == ("True", "Degraded", "TemplateFailed")
    assert "for Failed, body: " in degraded["message"]
    pool.delete("oncall", "notifiers")


def test_the_export_names_who_did_what_and_the_console_downloads_the_same_file(pool, team, tmp_path):
    follow("guides/audit-export", tmp_path, pool.user_env)

    nested = team.template(
        steps=[step("gate", None), step("work", team.template(), "gate"), step("last", None, "work")]
    )
    name = team.launch(team.template(steps=[step("inner", nested)]), overrideWindows=True)
    team.wait_for_approval_request(name, "inner.gate")
    team.person("bob").decide(name, "inner.gate")
    team.wait_for_approval_request(name, "inner.last")
    team.troupe("abort", f"launch/{name}")
    team.outcome(name)
    team.delete(name, "launches")
    until(lambda: pool.sql("SELECT 1 FROM launch WHERE deleted_at IS NOT NULL"), "the deletion")

    with browser.ui_page(pool) as page:
        page.set_viewport_size(browser.PHONE)
        browser.visit(page, "hosts/" + pool.namespace + "/web1")
        expect(page.get_by_text("approved by bob")).to_have_count(1)
        browser.visit(page, "archive?by=owner")
        with page.expect_download() as started:
            page.get_by_role("button", name="Export CSV").press("Enter")
        downloaded = started.value.path().read_text()
        assert browser.fits(page) and started.value.suggested_filename == f"troupe-history-{pool.namespace}.csv"
    assert downloaded == "\ufeff" + team.result("history", "--by", "owner", "-o", "csv").stdout
    job, row = csv.DictReader(downloaded.removeprefix("\ufeff").splitlines())
    assert (job["step"], job["approved_by"], job["overridden_by"]) == ("inner.work", "bob", "owner")
    columns = "name", "decisions", "overridden_by", "aborted_by", "names_verified", "deleted"
    assert [row[one] for one in columns] == [name, "inner.gate: approved by bob", "owner", "owner", "True", "True"]
    assert "forbidden" in team.person("bob").troupe("history", "-o", "csv", code=1)
