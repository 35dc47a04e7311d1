"""Jobs on the page, served by `troupe ui`."""

import http.client
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from hack.processes import until
from tests.support import browser
from tests.support.browser import confirm, rows, state, visit
from tests.support.plays import Gate, local_hosts, printing, say, shell
from tests.support.stack import Stack
from troupe_web.screens.listing import PAGE_ROWS


@pytest.fixture(scope="module")
def pool(servers):
    with Stack.open(servers) as opened:
        yield opened.start(operator={"ALLOW_JOINING": 1})


@pytest.fixture(scope="module")
def page(pool):
    with browser.served(pool) as ui, browser.Browsers.started() as browsers, browsers.page(ui.link) as opened:
        opened.context.grant_permissions(["clipboard-read", "clipboard-write"])
        yield opened


def show(page, pool, name, query=""):
    visit(page, f"jobs/{pool.namespace}/{name}?{query}")
    return page.get_by_role("region", name="Output")


def clipboard(page):
    return page.evaluate("navigator.clipboard.readText()")


def test_the_link_works_once_and_only_for_this_host_and_origin(pool):
    with browser.served(pool) as ui:
        address = urlsplit(ui.link)

        def ask(where, method="GET", **headers):
            connection = http.client.HTTPConnection(address.netloc)
            connection.request(method, where, headers=headers)
            return connection.getresponse()

        first = f"/?{address.query}"
        assert address.hostname == "127.0.0.1" and ask("/").status == ask(first, Host="rebound.example").status == 403
        entry = ask(first)
        home, cookie = entry.headers["Location"], entry.headers["Set-Cookie"].partition(";")[0]
        rebound = ask(home, Cookie=cookie, Host=f"rebound.example:{address.port}")
        assert ask(first).status == ask(home).status == rebound.status == 403
        assert "default-src 'none'" in ask(home, Cookie=cookie).headers["Content-Security-Policy"]
        abort = f"{home}api/jobs/{pool.namespace}/absent/abort"
        foreign = ask(abort, "POST", Cookie=cookie, Origin="http://127.0.0.1:1")
        assert foreign.status == ask(abort, "POST", Cookie=cookie).status == 403
        assert ask(abort, "POST", Cookie=cookie, Origin=f"http://{address.netloc}").status == 404


@pytest.mark.long
def test_the_queue_is_in_the_order_of_running_and_an_rte_is_approved(pool, page):
    pool.add_outbound("dmz", RTE_MAX_JOBS=1)
    pool.wait("dmz", "runners", fingerprint=bool)
    names = [pool.job(name=name, runnerRef={"name": "dmz"}) for name in ("queued-c", "queued-a", "queued-b")]
    for name in names:
        pool.wait(name, phase="Queued")
    page.reload()
    expect(rows(page, "Queue").locator(".name")).to_have_text(names)
    expect(rows(page, "Queue").first).to_contain_text("waiting for the Runner 'dmz' to be approved")
    # A row that is drawn anew between a press and a release would lose the click.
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


def test_live_output_stays_text_and_the_task_that_hangs_is_shown(pool, page, tmp_path):
    first, second = Gate(tmp_path), Gate(tmp_path, "second")
    name = pool.job(first.task, say("<img src=x onerror=alert(1)>", name="<b>bold</b>"), second.task)
    visit(page, "jobs")
    page.get_by_role("link", name=name).press("Enter")
    output = page.get_by_role("region", name="Output")
    expect(output).to_contain_text("TASK [raw]")
    first.open()
    expect(output.get_by_text("<img src=x onerror=alert(1)>")).to_have_css("color", "rgb(20, 117, 58)")
    page.keyboard.press("3")
    expect(rows(page, "Tasks")).to_have_text(
        [re.compile(one) for one in ("^raw.*1 changed", "^<b>bold</b>", r"^raw \(2\).*1 running")]
    )
    assert page.locator("main img, main b").count() == 0
    page.get_by_role("button", name="Abort").press("Enter")
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.go_forward()
    page.get_by_role("button", name="Abort").press("Enter")
    confirm(page, "Abort")
    expect(state(page)).to_have_text("Aborted")
    expect(rows(page, "Tasks").last).to_contain_text("1 interrupted")

    # The link stays with this Job, whatever becomes of its name.
    pool.delete(name)
    expect(page.get_by_role("status")).to_contain_text("has been deleted")
    pool.succeeded(pool.job(name=name))
    page.reload()
    expect(rows(page, "Tasks").last).to_contain_text("1 interrupted")


@pytest.mark.long
def test_failures_slices_and_attempts_each_lead_to_their_lines(pool, page):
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


@pytest.mark.long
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


@pytest.mark.long
def test_a_hundred_thousand_lines_are_searched_selected_and_followed(pool, page, tmp_path):
    gate = Gate(tmp_path)
    name = pool.job(**printing(pool, 100_000, gate.task, shell("false")))
    output, current = show(page, pool, name), page.locator(".line.current")
    expect(output.get_by_text("TASK [raw]")).to_be_in_viewport()
    assert page.locator(".line").count() < 400
    page.keyboard.press("/")
    page.keyboard.type("LINE 5432")
    expect(page.locator("#place-in-log")).to_have_text("1 of 11")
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


@pytest.mark.long
def test_a_tab_is_left_in_the_frame_of_a_scroll(pool, page):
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


@pytest.mark.long
def test_a_list_keeps_its_filters_and_its_place_in_light_and_dark(pool, page):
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
    # In one frame, as on a busy machine: the scroll event comes only after the page is left.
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
