"""Browser tests of the Inventories screen and of the host picker, which the keyboard alone must be able to use."""

import pytest
from playwright.sync_api import expect

from hack.console import VIEWING
from tests.support import browser
from tests.support.browser import fits, rows, state, visit
from tests.support.console import Console
from tests.support.plays import say

pytestmark = pytest.mark.long
MARKUP = "<img/src=x>"
PRODUCTION = f"[web]\nweb[001:120]\n[db]\ndb1\n{MARKUP}\n[<b>]\ndb1\n[all:vars]\nansible_connection=local\n"
WHERE = {"name": "where", "as": "inventory", "choices": ["production", "staging"]}
HOSTS = {"choicesFrom": {"hosts": {}}, "optional": True}


@pytest.fixture(scope="module")
def browsers():
    with browser.Browsers.started() as started:
        yield started


@pytest.fixture(scope="module")
def console(pool, team):
    """Returns a console whose namespace has two Inventories that work, one that does not, and a Template for them."""
    pool.create("Inventory", "production", spec={"inline": PRODUCTION})
    pool.create("Inventory", "staging", spec={"configMapRef": pool.config_map("staging", {"hosts": "[web]\nstage1\n"})})
    pool.create("Inventory", "broken", spec={"inline": "lab1", "envFrom": [{"secretRef": {"name": "cloud"}}]})
    declared = [WHERE, {"name": "targets", "type": "list", "as": "hosts", **HOSTS}]
    declared += [
        {"name": "pattern", "as": "limit", **HOSTS},
        {"name": "diff", "type": "boolean", "as": "diff", "default": False},
    ]
    declared += [{"name": "verbosity", "type": "integer", "as": "verbosity", "default": 0}]
    team.template(name="deploy", parameters=declared)
    return Console(pool)


def tab_to(page, target):
    """Presses Tab until the element has the focus, which proves that the keyboard reaches it."""
    target.wait_for()
    for _ in range(40):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"Tab never reaches {target}")


def fits_a_phone(page):
    page.set_viewport_size(browser.PHONE)
    is_narrow_enough = fits(page)
    page.set_viewport_size(browser.DESKTOP)
    return is_narrow_enough


def test_the_screen_shows_groups_hosts_results_and_why_an_inventory_does_not_work(pool, console, browsers):
    pool.succeeded(pool.job(say("hello"), name="greet", inventory={"refs": [{"name": "production"}]}, limit="db1"))
    with console.page(browsers, console.user("viewer", [VIEWING]), "inventories") as page:
        expect(rows(page, "Inventories").filter(has_text="broken")).to_contain_text("'cloud'")
        expect(rows(page, "Inventories").filter(has_text="production")).to_contain_text("122")
        tab_to(page, page.get_by_role("link", name="production"))
        page.keyboard.press("Enter")
        expect(page.get_by_text("1–50 of 122")).to_be_visible()  # noqa: RUF001
        expect(page.get_by_role("link", name="deploy")).to_be_visible()
        tab_to(page, page.get_by_role("link", name="All hosts"))
        for key in ("ArrowDown", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        expect(rows(page, "Hosts").locator(".name")).to_have_text([MARKUP, "db1"])
        expect(rows(page, "Hosts").last).to_contain_text("<b>, db")
        expect(rows(page, "Hosts").last.locator(".pill")).to_have_text("ok")
        assert page.locator("main img, main b").count() == 0 and fits_a_phone(page)
        page.keyboard.press("/")
        page.keyboard.type("DB")
        expect(rows(page, "Hosts")).to_have_count(1)
        tab_to(page, page.get_by_role("link", name="db1"))
        page.keyboard.press("Enter")
        page.get_by_role("link", name="greet").press("Enter")
        expect(page.locator(".facts").get_by_role("link", name="production")).to_be_visible()
        visit(page, f"inventories/{pool.namespace}/broken")
        expect(page.get_by_role("status")).to_contain_text("'cloud'")


def test_a_launcher_picks_hosts_of_the_chosen_inventory_and_can_read_nothing_more(pool, team, console, browsers):
    launcher = console.user("launcher", "troupe-launcher")
    with console.page(browsers, launcher, f"templates/{pool.namespace}/deploy") as page:
        targets, pattern = (page.get_by_role("group", name=name, exact=True) for name in ("targets", "pattern"))
        expect(targets).to_contain_text("Choose an inventory first.")
        expect(page.get_by_role("navigation")).not_to_contain_text("Inventories")
        tab_to(page, page.get_by_label("where"))
        page.keyboard.type("s")
        tab_to(page, targets.get_by_label("stage1"))
        page.keyboard.press("Space")
        pool.api.call("PATCH", f"/api/v1/namespaces/{pool.namespace}/configmaps/staging", {"data": {"more": "stage2"}})
        tab_to(page, targets.get_by_role("button", name="Refresh"))
        page.keyboard.press("Enter")
        expect(targets.get_by_label("stage2")).to_be_visible()

        page.get_by_label("where").select_option("production")
        expect(targets).to_contain_text("No host is selected")
        expect(targets).to_contain_text("And 22 more")
        tab_to(page, targets.get_by_role("button", name="<b>"))
        for key in ("ArrowRight", "Enter"):
            page.keyboard.press(key)
        tab_to(page, targets.get_by_role("button", name="Select all 2 in db"))
        page.keyboard.press("Enter")
        expect(targets).to_contain_text(f"Selected: {MARKUP}, db1")
        tab_to(page, pattern.get_by_label("<b> 1 host"))
        for key in ("ArrowDown", "Space"):
            page.keyboard.press(key)
        expect(pattern.get_by_role("textbox")).to_have_value("db")
        pattern.get_by_role("textbox").press("End")
        page.keyboard.type(":!web*")
        pattern.get_by_label("web001").check()
        expect(pattern.get_by_role("textbox")).to_have_value("db,!web*,web001")
        page.get_by_label("verbosity").select_option(label="1 (Verbose)")
        page.get_by_label("diff").press("Space")
        assert page.locator("main img, main b").count() == 0 and fits_a_phone(page)
        pattern.get_by_role("textbox").press("Enter")
        expect(state(page)).to_have_text("Succeeded")
        (job,) = team.jobs_of(page.get_by_role("heading", level=1).inner_text())
        assert (job["status"]["hosts"]["total"], job["spec"]["verbosity"], job["spec"]["diff"]) == (2, 1, True)

    client, at = console.client(launcher), pool.namespace
    assert client.ask("inventories")["rows"] == []
    assert client.call(f"inventories/{at}/production").status_code == 403
    assert client.call(f"inventories/{at}/production/refresh", {}).status_code == 403
    assert client.call(f"templates/{at}/deploy/hosts", inventory="broken").status_code == 400


def test_troupe_ui_and_the_command_refresh_an_inventory(pool, team, console, browsers):
    def add_host(name):
        pool.api.call("PATCH", f"/api/v1/namespaces/{pool.namespace}/configmaps/staging", {"data": {name: name}})

    with browser.served(pool) as ui, browsers.page(ui.link) as page:
        visit(page, f"inventories/{pool.namespace}/staging")
        expect(rows(page, "Hosts").filter(has_text="stage1")).to_be_visible()
        add_host("stage3")
        tab_to(page, page.get_by_role("button", name="Refresh"))
        page.keyboard.press("Enter")
        expect(rows(page, "Hosts").filter(has_text="stage3")).to_be_visible()
    add_host("stage4")
    assert "stage4" in team.troupe("inventory", "staging", "--refresh")
