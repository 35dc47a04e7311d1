"""Browser tests of the Jobs list and of a Job's Output, Hosts, Tasks and Matrix tabs, served by `troupe ui`."""

import json
import re

import pytest
from playwright.sync_api import expect

from hack.processes import until
from tests.support import browser
from tests.support.browser import confirm, rows, state, visit
from tests.support.plays import BlockingTask, local_hosts, printing, say, shell
from tests.support.stack import Stack
from troupe_web.screens.listing import PAGE_ROWS

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def pool(servers):
    with Stack.open(servers) as opened:
        yield opened.start(operator={"ALLOW_JOINING": 1})


@pytest.fixture(scope="module")
def page(pool):
    with browser.ui_page(pool) as opened:
        yield opened


def show(page, pool, name, query=""):
    """Opens a Job's screen, and returns the locator of its output."""
    visit(page, f"jobs/{pool.namespace}/{name}?{query}")
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    return page.get_by_role("region", name="Output")


def open_tab(page, name):
    page.locator(f"#tab-{name}").click()
    expect(page.locator(f"#tab-{name}")).to_have_attribute("aria-current", "true")


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


def test_the_queue_lists_jobs_in_running_order_and_a_runner_can_be_approved(pool, page):
    pool.add_outbound("dmz", RTE_MAX_JOBS=1)
    pool.wait("dmz", "runners", fingerprint=bool)
    names = [pool.job(name=name, runnerRef={"name": "dmz"}) for name in ("queued-c", "queued-a", "queued-b")]
    for name in names:
        pool.wait(name, phase="Queued")
    page.reload()
    expect(rows(page, "Queue").locator(".name")).to_have_text(names)
    expect(rows(page, "Queue").first).to_contain_text("waiting for the Runner 'dmz' to be approved")
    # A poll must update a row in place. If it replaced the row between mouse down and up, the click would be lost.
    link, age = page.get_by_role("link", name=names[0]).element_handle(), rows(page, "Queue").first.locator("td").last
    expect(age).not_to_have_text(age.inner_text())
    assert link.evaluate("link => link.isConnected")
    page.get_by_role("link", name="Runners").click()
    expect(page.get_by_role("region", name="localhost")).to_contain_text(f"-{pool.rte.port}")
    page.get_by_role("button", name="Approve").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text(pool.status("dmz", "runners")["fingerprint"])
    confirm(page, "Approve")
    pool.succeeded(names[-1])
    assert sorted(names, key=lambda name: pool.events(name)[0]["at"]) == names


def test_failures_link_to_their_output_lines_across_slices_and_attempts(pool, page):
    on = "inventory_hostname == '{}'".format
    harmless = [{"fail": {}, "ignore_errors": True}, {"block": [{"fail": {}}], "rescue": [say("saved")]}]
    failing = [{"name": f"Check {host}", "fail": {"msg": f"{host} is down"}, "when": on(host)} for host in "bc"]
    spec = {"inventory": local_hosts(*"abc"), "slices": {"size": 3}, "retry": {"maxRetries": 1, "backoffSeconds": 0}}
    pool.ended(name := pool.job(*harmless, *failing, **spec))
    output, current = show(page, pool, name), page.locator(".line.current")
    page.get_by_role("button", name="First failure 4").click()
    expect(current).to_contain_text("b is down")
    page.keyboard.press("f")
    expect(current).to_contain_text("c is down")
    page.get_by_label("Attempt").select_option("2")
    expect(output).not_to_contain_text("[a]")
    page.get_by_label("Attempt").select_option("")

    page.get_by_role("link", name="Hosts").last.click()
    expect(rows(page, "Hosts").first).to_contain_text(re.compile("^bfailed.*Check b.*b is down"))
    page.get_by_label("Search the hosts").fill("nothing")
    expect(page.get_by_role("region", name="Hosts")).to_have_text("None of the 3 hosts matches.")
    page.get_by_label("Search the hosts").fill("c is")
    page.get_by_role("link", name="Output, line").click()
    page.reload()
    expect(current).to_contain_text("c is down")
    expect(current).to_be_in_viewport()
    page.go_back()
    expect(page.get_by_label("Search the hosts")).to_have_value("c is")
    expect(page.get_by_role("link", name="Output, line")).to_be_focused()

    page.keyboard.press("4")
    expect(page.get_by_role("gridcell", name="failed")).to_have_count(2)
    page.get_by_role("grid").focus()
    for key in ("ArrowDown", *["ArrowRight"] * 3):
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_contain_text("b · Check b: failed")
    page.keyboard.press("Enter")
    expect(current).to_contain_text("b is down")

    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    page.get_by_role("button", name="Copy all").click()
    assert download.value.path().read_text() == pool.troupe("logs", name).stdout
    until(lambda: clipboard(page) == download.value.path().read_text(), "the copy")
    page.get_by_role("button", name="Rerun failed").click()
    expect(page.get_by_role("dialog")).to_contain_text("runs on 2 hosts: b, c (failed)")
    confirm(page, "Run")
    expect(page.get_by_role("heading", level=1)).to_contain_text(f"{name}-")
    assert pool.get(page.get_by_role("heading", level=1).inner_text())["spec"]["hosts"] == ["b", "c"]


def test_wide_text_fits_a_phone_and_a_wrapped_line_copies_whole(pool, page):
    text = "日本語のテキスト👨‍👩‍👧" * 30
    pool.succeeded(name := pool.job(say(text), name="long-" * 49 + "name"))
    page.set_viewport_size(browser.PHONE)
    output = show(page, pool, name)
    output.get_by_text(text).click(click_count=3)
    page.keyboard.press("Control+c")
    assert clipboard(page).strip() == f'"msg": "{text}"'
    assert browser.fits(page) and output.evaluate("log => log.scrollWidth <= log.clientWidth")
    visit(page, "jobs?search=long-")
    expect(rows(page, "Ended").get_by_text("succeeded on 1 host")).to_be_visible()
    assert browser.fits(page)
    page.set_viewport_size(browser.DESKTOP)
    expect(rows(page, "Ended").get_by_text("succeeded on 1 host")).to_be_in_viewport(ratio=1)


@pytest.mark.endurance
def test_a_hundred_thousand_lines_are_searched_selected_and_followed(pool, page, tmp_path):
    gate = BlockingTask(tmp_path)
    name = pool.job(**printing(pool, 100_000, gate.task, shell("false")))
    output, current = show(page, pool, name), page.locator(".line.current")
    expect(output.get_by_text("TASK [raw]")).to_be_in_viewport()
    assert page.locator(".line").count() < 400
    page.keyboard.press("/")
    page.keyboard.type("LINE 5432")
    expect(page.locator("#log-position")).to_have_text("1 of 11")
    page.keyboard.press("Enter")
    expect(current).to_contain_text("line 54320 ")
    expect(current).to_be_in_viewport()

    page.get_by_label("Search the output").fill("")
    output.get_by_text("line 54321 ").click(position={"x": 72, "y": 5})
    output.evaluate("log => log.scrollBy(0, 2000 * 18)")
    last = output.get_by_text("line 56321 ")
    last.click(modifiers=["Shift"], position={"x": 1100, "y": 5})
    page.keyboard.press("Control+c")
    assert [line.split()[-2] for line in clipboard(page).splitlines()] == [*map(str, range(54321, 56322))]
    page.wait_for_function("() => Object.values(sessionStorage).some(place => place.includes('\"line\":56'))")
    page.reload()
    expect(last).to_be_in_viewport()

    page.keyboard.press("End")
    gate.open()
    expect(output.get_by_text("PLAY RECAP")).to_be_in_viewport()


def test_leaving_a_tab_in_the_same_frame_as_a_scroll_raises_no_error(pool, page):
    pool.succeeded(name := pool.job(inventory=local_hosts(*(f"host-{number}" for number in range(60)))))
    for tab, scroller in (("output", ".log"), ("matrix", ".matrix")):
        with page.context.new_page() as other:
            other.goto(page.url)
            show(other, pool, name, f"tab={tab}")
            expect(other.locator(scroller)).to_contain_text("host-1")
            other.locator(scroller).evaluate(
                """async (one) => {
                    await new Promise(requestAnimationFrame);
                    one.scrollTop = 100;
                    history.replaceState(history.state, "", location.hash.replace(/tab=\\w+/, "tab=hosts"));
                    dispatchEvent(new HashChangeEvent("hashchange"));
                    await new Promise(requestAnimationFrame);
                }"""
            )
            expect(rows(other, "Hosts")).to_have_count(60)
            assert other.page_errors() == []


@pytest.mark.endurance
def test_a_list_restores_its_filters_and_scroll_position_and_follows_the_theme(pool, page):
    pool.succeeded(on_host := pool.job(inventory=local_hosts("only-here")))
    for number in range(PAGE_ROWS + 5):
        pool.job(name=f"bulk-{number}", abort=True, metadata={"labels": {"parity": "1" * (number % 2 + 1)}})
    visit(page, "jobs")
    search, ended = page.get_by_label("Search the Jobs"), rows(page, "Ended")
    search.fill("only-here")
    expect(ended.locator(".name")).to_have_text([on_host])
    search.fill("bulk aborted")
    expect(page.get_by_text("1–50 of 55")).to_be_visible()  # noqa: RUF001
    link = page.get_by_role("link", name=ended.nth(PAGE_ROWS - 10).locator(".name").inner_text(), exact=True)
    # The scroll and the click share one frame, as on a busy machine, so the scroll event fires after the navigation.
    link.evaluate("link => { link.scrollIntoView({ block: 'end' }); link.focus(); link.click(); }")
    expect(state(page)).to_have_text("Aborted")
    for number in range(3):
        pool.ended(pool.job(name=f"bulk-pushing-down-{number}", abort=True))
    page.go_back()
    for _ in range(2):
        expect(page.get_by_text("1–50 of 58")).to_be_visible()  # noqa: RUF001
        expect(link).to_be_focused()
        expect(link).to_be_in_viewport()
        page.reload()
    page.get_by_role("button", name="Next").click()
    expect(ended).to_have_count(8)
    search.fill("parity=11")
    expect(ended).to_have_count(27)
    page.get_by_role("button", name="Succeeded").click()
    expect(page.get_by_role("region", name="Ended")).to_contain_text("Jobs that have ended matches.")
    for scheme, colour in (("dark", "rgb(15, 18, 23)"), ("light", "rgb(246, 247, 249)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)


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
    page.get_by_role("button", name="Copy all").click()
    logged = pool.troupe("logs", name, "--attempt", "2").stdout
    until(lambda: clipboard(page) == logged, "the copy")
    assert logged and "fatal" not in logged


def test_the_first_failure_is_found_and_control_characters_cannot_hide_or_reverse_text(pool, page):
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


def test_check_mode_says_would_change_and_tabs_keep_their_scroll_position(pool, page):
    tasks = say("ok", name="\x1b[47mon white\x1b[0m", changed_when=True), say("ok", name="\x1b[40mon black\x1b[0m")
    pool.succeeded(name := pool.job(**printing(pool, 1000, *tasks), check=True))
    output = show(page, pool, name)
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
