"""Browser tests of the launch form, which must launch exactly what the user meant, and only once."""

import pytest
from playwright.sync_api import expect

from tests.support import browser
from tests.support.browser import confirm, state, visit
from tests.support.launching import step
from tests.support.plays import local_hosts

pytestmark = pytest.mark.long
HOSTS = {"name": "targets", "title": "Servers", "type": "list", "optional": True, "choices": ["a", "b", "c"]}
INVENTORY = {"inventory": local_hosts(*"abc")}


@pytest.fixture(scope="module")
def page(pool):
    with browser.ui_page(pool) as opened:
        yield opened


def open_form(page, team, template):
    team.state(template, "Ready")
    visit(page, f"templates/{team.namespace}/{template}")
    expect(page.get_by_role("heading", level=1)).to_have_text(template)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def launched(page):
    """Waits for the screen of the new Launch, and returns its name."""
    expect(state(page)).to_be_visible()
    return page.get_by_role("heading", level=1).inner_text()


def specs_of(team, template):
    return [one["spec"] for one in team.list("launches") if one["spec"]["templateRef"]["name"] == template]


def test_enter_ticks_a_host_and_all_hosts_need_a_confirmation(page, team):
    single = team.template(parameters=[HOSTS | {"as": "hosts"}], job=INVENTORY, approval={})
    workflow = team.template(parameters=[HOSTS], steps=[step("only", single)], approval={})
    for template in (single, workflow):
        open_form(page, team, template)
        page.get_by_label("a", exact=True).press("Enter")
        expect(page.get_by_label("a", exact=True)).to_be_checked()
        button(page, "Select all 3").click()
        button(page, "Clear").click()
        button(page, "Request approval").click()
        expect(page.get_by_role("dialog")).to_contain_text("Run on all hosts?")
        confirm(page, "Cancel")
        assert specs_of(team, template) == []
    button(page, "Request approval").click()
    confirm(page, "Request approval for all hosts")
    assert "parameters" not in team.get(launched(page), "launches")["spec"]


def test_resubmitting_after_a_lost_reply_and_a_reload_creates_no_second_launch(page, team):
    template = team.template(parameters=[{"name": "why"}, {"name": "pin", "type": "secret"}], approval={})
    open_form(page, team, template)
    page.get_by_label("why").fill("first")
    page.get_by_label("pin").fill("a-secret-pin")
    page.route("**/launch?*", lambda route: (route.fetch(), route.abort()), times=1)
    button(page, "Request approval").click()
    expect(page.get_by_role("alert").filter(has_text="not known whether")).to_be_visible()
    page.reload()
    expect(page.get_by_text("You have already sent this form")).to_be_visible()
    button(page, "Request approval").click()
    first = launched(page)
    assert len(specs_of(team, template)) == 1

    open_form(page, team, template)
    page.get_by_label("why").fill("first")
    page.get_by_label("pin").fill("a-secret-pin")
    button(page, "Request approval").click()
    assert launched(page) != first


def test_launch_again_starts_from_the_earlier_values_and_names_each_mistake(page, team):
    ticket = {"name": "ticket", "pattern": r"T-\d+", "patternMessage": "Use a number like T-42."}
    declared = [{"name": "why"}, ticket, {"name": "pin", "type": "secret", "optional": True}]
    template = team.template(parameters=declared, approval={})
    open_form(page, team, template)
    for name, value in (("why", "  "), ("ticket", "T-1 "), ("pin", "a-secret-pin")):
        page.get_by_label(name).fill(value)
    button(page, "Request approval").click()
    # Leaving a field shows its error too. Only the focus proves that the reply to the submission has arrived.
    expect(page.get_by_label("why")).to_be_focused()
    expect(page.locator(".help.bad")).to_have_text(
        ["It must not be empty or only spaces.", "It must not end with a space. Use a number like T-42."]
    )
    page.get_by_label("why").fill("meant")
    page.get_by_label("ticket").fill("T-1")
    button(page, "Request approval").click()
    team.patch(launched(page), "launches", abort=True)

    page.get_by_role("link", name="Launch again").click()
    page.get_by_label("why").fill("abandoned")
    page.go_back()
    page.get_by_role("link", name="Launch again").click()
    expect(page.get_by_label("why")).to_have_value("meant")
    page.get_by_label("why").fill("changed")
    page.reload()
    expect(page.get_by_label("why")).to_have_value("changed")
    button(page, "Discard them").click()
    expect(page.get_by_label("why")).to_have_value("meant")
    button(page, "Request approval").click()
    expect(page.locator(".help.bad")).to_have_text(["It is required."])
    assert len(specs_of(team, template)) == 1


def test_a_resume_takes_a_new_parameter_and_drops_a_host_that_is_gone(page, team):
    declared = [HOSTS | {"as": "hosts"}, {"name": "why"}]
    failing = {"fail": {}, "when": "inventory_hostname != 'a' and fix is not defined"}
    template = team.template(failing, parameters=declared, job=INVENTORY)
    team.state(template, "Ready")
    earlier = team.launch(template, {"targets": [*"abc"], "why": "first"})
    assert team.outcome(earlier)["phase"] == "Failed"
    team.patch(template, "templates", parameters=[declared[0] | {"choices": ["a", "b"]}, declared[1], {"name": "fix"}])
    team.wait(template, "templates", observedGeneration=2)
    assert "'fix' needs a new value" in team.troupe("rerun", "--resume", f"launch/{earlier}", code=1)

    visit(page, f"templates/{team.namespace}/{template}?earlier={earlier}&how=resume")
    expect(page.get_by_label("why")).to_be_disabled()
    page.get_by_label("c (no longer available)").uncheck()
    page.get_by_label("fix").fill("yes")
    page.get_by_label("only on the hosts that failed").check()
    button(page, "Resume").click()
    status = team.outcome(resumed := launched(page))
    assert status["phase"] == "Succeeded", status["message"]
    assert [job["spec"]["hosts"] for job in team.jobs_of(resumed)] == [["b"]]
    page.go_back()
    expect(page.get_by_role("alert").filter(has_text=f"resumed already, as {resumed}")).to_be_visible()
