"""The console's Launch and Approvals screens, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.support import browser
from tests.support.browser import confirm, rows, state, visit
from tests.support.console import Console
from tests.support.launching import step
from tests.support.plays import say

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def browsers():
    with browser.Browsers.started() as started:
        yield started


@pytest.fixture(scope="module")
def console(pool):
    return Console(pool)


def test_an_approver_lands_on_the_inbox_sees_titles_and_is_told_of_the_decision(team, console, browsers):
    declared = [{"name": "nw", "title": "Number of workers", "type": "integer"}]
    template = team.template(
        say("a change", changed_when=True), parameters=declared, approval={"preview": True}, exclusive=True
    )
    team.at_gate(first := team.launch(template, {"nw": 8}), template)
    team.wait(second := team.launch(template, {"nw": 9}), "launches", reason="WaitingForLock")
    team.patch(template, "templates", parameters=[declared[0] | {"title": "Renamed"}])

    with console.page(browsers, console.user("lead", "troupe-approver")) as page:
        card = page.get_by_role("region", name=f"Approval of {first}")
        expect(card.get_by_label("Parameters")).to_have_text("Number of workers8")

        visit(page, f"launches/{team.namespace}/{second}")
        expect(page.get_by_label("Parameters")).to_have_text("Number of workers9")
        expect(page.get_by_text("Only one Launch of this Template runs at a time")).to_be_visible()
        page.get_by_role("button", name="Abort").click()
        expect(page.get_by_role("dialog")).to_contain_text("Nothing has started yet")
        confirm(page, "Abort")

        visit(page, "launches")
        page.get_by_label("Search the Launches").fill("needs approval nw=8")
        expect(rows(page, "Launches")).to_have_count(1)
        expect(rows(page, "Launches")).to_contain_text(first)

        visit(page, "approvals")
        card.get_by_role("button", name="Reject").press("Enter")
        confirm(page, "Reject")
        expect(page.get_by_text("Nothing waits for you.")).to_be_visible()
        expect(page.get_by_text(f"You have rejected {first}.")).to_be_focused()

        visit(page, f"launches/{team.namespace}/{first}")
        expect(state(page)).to_have_text("Rejected")
        expect(page.get_by_text("(1 would change)")).to_be_visible()


def test_the_graph_shows_whole_names_and_why_a_step_was_skipped_and_a_resume_is_linked(team, console, browsers):
    eu, us = (f"deploy-the-whole-production-{region}" for region in ("eu", "us"))
    flow = team.template(steps=[step(eu, team.template({"fail": {}})), step(us, team.template(), eu)])
    team.outcome(first := team.launch(flow))

    with console.page(browsers, console.user("help", "troupe-launcher"), f"launches/{team.namespace}/{first}") as page:
        names = page.get_by_role("region", name="Steps").locator("strong")
        expect(names).to_have_text([eu, us])
        assert names.evaluate_all("all => all.every((one) => one.scrollWidth <= one.clientWidth)")
        names.last.click()
        expect(page.get_by_text(f"It runs only if '{eu}' succeeds", exact=True)).to_be_visible()

        expect(page.get_by_role("link", name="Resume", exact=True)).to_be_visible()
        second = team.launch(flow, resumes={"name": first})
        expect(page.get_by_role("link", name=second, exact=True)).to_be_visible()
        expect(page.get_by_role("link", name="Resume", exact=True)).to_have_count(0)
