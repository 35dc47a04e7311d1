"""A Job's Output, Hosts, Tasks and Matrix tabs."""

import json
import re

import pytest
from playwright.sync_api import expect

from hack.processes import until
from tests.support import browser
from tests.support.browser import rows, visit
from tests.support.plays import local_hosts, printing, say, shell
from tests.support.stack import Stack

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def pool(servers):
    with Stack.open(servers) as opened:
        yield opened.start()


@pytest.fixture(scope="module")
def page(pool):
    with browser.served(pool) as ui, browser.Browsers.started() as browsers, browsers.page(ui.link) as opened:
        yield opened


def show(page, pool, name, query=""):
    visit(page, f"jobs/{pool.namespace}/{name}?{query}")
    expect(page.get_by_role("heading", level=1)).to_have_text(name)


def open_tab(page, name):
    page.locator(f"#tab-{name}").click()
    expect(page.locator(f"#tab-{name}")).to_have_attribute("aria-current", "true")


def test_the_tabs_and_the_copy_follow_the_attempt_and_agree_with_the_profile(pool, page, tmp_path):
    flag = tmp_path / "tried"
    flaky = shell(f"[ -e {flag} ] || {{ touch {flag}; sleep 2; exit 1; }}", name="Flaky")
    tasks = say("hello", name="Greet"), flaky | {"when": "inventory_hostname == 'b'"}
    pool.succeeded(name := pool.job(*tasks, inventory=local_hosts(*"ab"), retry={"maxRetries": 1, "backoffSeconds": 0}))
    profile = json.loads(pool.troupe("get", name, "--profile", "-o", "json").stdout)["tasks"]
    show(page, pool, name, "tab=tasks&slowest=true")
    slowest = rows(page, "Tasks").first
    expect(slowest).to_contain_text(re.compile("^Flaky.*Attempt 1:1 failed1 skippedAttempt 2:1 changed"))
    expect(rows(page, "Tasks").get_by_role("link")).to_have_text([task["task"] for task in profile])
    took = [float(text.removesuffix("s")) for text in page.locator("td[data-title=Took]").all_inner_texts()]
    assert took == pytest.approx([task["seconds"] for task in profile], abs=0.02)

    page.get_by_label("Attempt").select_option("1")
    expect(slowest.locator(".tally")).to_have_text("1 failed1 skipped")
    open_tab(page, "hosts")
    expect(rows(page, "Hosts")).to_have_text([re.compile(r"^bfailed.*Flaky.*fatal: \[b]"), re.compile("^aok")])
    open_tab(page, "matrix")
    expect(page.get_by_role("gridcell", name="failed")).to_have_count(1)
    page.get_by_label("Attempt").select_option("2")
    expect(page.get_by_role("rowheader")).to_have_text(["b"])
    expect(page.get_by_role("gridcell", name="failed")).to_have_count(0)
    open_tab(page, "output")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy all").click()
    copied = until(lambda: page.evaluate("navigator.clipboard.readText()"), "the copy")
    assert copied == pool.troupe("logs", name, "--attempt", "2").stdout and "fatal" not in copied


def test_the_first_failure_is_found_and_no_text_hides_or_reverses(pool, page):
    script = shell(
        r"printf '\033[31mdisk is full\033[0m\nrc=28 \342\200\256gpj\n'; exit 28", name="\x1b[1mWrite\x1b[0m"
    )
    cleanup = {"fail": {"msg": "cannot clean up"}}
    pool.ended(name := pool.job({"block": [script], "always": [say("between"), cleanup]}))
    show(page, pool, name, "tab=hosts")
    current, message = page.locator(".line.current"), "non-zero return code: disk is full rc=28 <U+202E>gpj"
    expect(page.locator(".message")).to_contain_text(f"Task 'Write' failed on localhost: {message}")
    page.get_by_label("Search the hosts").fill("Write disk is full rc=28")
    expect(rows(page, "Hosts")).to_contain_text(message)
    page.get_by_role("link", name="Output, line").click()
    expect(current).to_contain_text("non-zero return code")
    assert not re.search("[\u202e\x1b␛]", page.locator("main").inner_text())

    page.get_by_label("Search the output").fill("between")
    expect(current).to_contain_text("between")
    page.get_by_role("button", name="First failure").click()
    expect(current).to_contain_text("non-zero return code")
    page.get_by_role("button", name="Next failure").click()
    expect(current).to_contain_text("cannot clean up")
    page.get_by_label("Search the output").fill("disk is full rc=28")
    expect(current.locator("mark")).to_contain_text("rc=28")


def test_check_mode_says_would_change_and_tabs_keep_the_place(pool, page):
    tasks = say("ok", name="\x1b[47mon white\x1b[0m", changed_when=True), say("ok", name="\x1b[40mon black\x1b[0m")
    pool.succeeded(name := pool.job(**printing(pool, 1000, *tasks), check=True))
    show(page, pool, name)
    output = page.get_by_role("region", name="Output")
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        expect(output.get_by_text("on white")).to_have_css("background-color", "rgb(229, 229, 229)")
        expect(output.get_by_text("on white")).to_have_css("color", "rgb(0, 0, 0)")
        expect(output.get_by_text("on black")).to_have_css("color", "rgb(255, 255, 255)")

    page.get_by_label("Search the output").fill("line 300 .")
    expect(page.locator(".line.current")).to_be_in_viewport()
    output.evaluate("log => log.scrollBy(0, 100 * 18)")
    expect(output.get_by_text("line 400 ")).to_be_in_viewport()
    for tab in ("hosts", "tasks"):
        open_tab(page, tab)
        expect(rows(page, tab.title()).first).to_contain_text("1 would change")
    page.keyboard.press("4")
    expect(page.get_by_role("gridcell", name="would change")).to_have_count(1)
    open_tab(page, "output")
    expect(output.get_by_text("line 400 ")).to_be_in_viewport()
    expect(page.get_by_label("Search the output")).to_have_value("line 300 .")
