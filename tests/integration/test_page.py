"""The status page."""

import http.client
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support import browser
from tests.support.plays import Gate, local_hosts, printing, say, shell
from tests.support.stack import Stack
from troupe_cli.page.mirror import PAGE_ROWS

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def pool(servers):
    with Stack.open(servers) as opened:
        yield opened.start(operator={"ALLOW_JOINING": 1})


@pytest.fixture(scope="module")
def page(pool):
    with browser.opened(pool) as opened:
        yield opened


def visit(page, where=""):
    page.goto(f"{page.url.partition('#')[0]}#/{where}")


def confirm(page):
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")


def test_the_link_works_once_and_only_for_this_host_and_origin(pool):
    with browser.served(pool) as link:
        address = urlsplit(link)

        def ask(where, method="GET", **headers):
            connection = http.client.HTTPConnection(address.netloc)
            connection.request(method, where, headers=headers)
            return connection.getresponse()

        first = f"/?{address.query}"
        assert address.hostname == "127.0.0.1" and ask("/").status == ask(first, Host="rebound.example").status == 403
        entry = ask(first)
        home, cookie = entry.headers["Location"], entry.headers["Set-Cookie"].partition(";")[0]
        assert (
            ask(first).status
            == ask(home).status
            == ask(home, Cookie=cookie, Host=f"rebound.example:{address.port}").status
            == 403
        )
        assert "default-src 'none'" in ask(home, Cookie=cookie).headers["Content-Security-Policy"]
        abort = f"{home}api/jobs/{pool.namespace}/absent/abort"
        assert (
            ask(abort, "POST", Cookie=cookie, Origin="http://127.0.0.1:1").status
            == ask(abort, "POST", Cookie=cookie).status
            == 403
        )
        assert ask(abort, "POST", Cookie=cookie, Origin=f"http://{address.netloc}").status == 400


def test_runners_the_queue_and_approval(pool, page):
    pool.add_outbound("dmz")
    name = pool.job(runnerRef={"name": "dmz"})
    expect(page.get_by_role("region", name="localhost")).to_contain_text(f"-{pool.rte.port}0.1.0")
    expect(page.locator("#queue")).to_contain_text("waiting for the Runner 'dmz' to be approved")
    page.get_by_role("button", name="Approve").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text(pool.status("dmz", "runners")["fingerprint"])
    confirm(page)
    expect(page.locator("#history")).to_contain_text(f"{name}Succeeded")


def test_live_output_stays_text_and_abort_is_a_button(pool, page, tmp_path):
    first, second = Gate(tmp_path), Gate(tmp_path, "second")
    name = pool.job(first.task, say("<img src=x onerror=alert(1)>", name="<b>bold</b>"), second.task)
    page.get_by_role("link", name=name).press("Enter")
    output = page.get_by_role("region", name="Output")
    expect(output).to_contain_text("TASK [raw]")
    first.open()
    expect(output.locator(".c2", has_text="<img src=x onerror=alert(1)>")).to_be_visible()
    page.keyboard.press("3")
    expect(page.get_by_role("cell", name="<b>bold</b>")).to_be_visible()
    assert page.locator("main img, main b").count() == 0
    page.get_by_role("button", name="Abort").press("Enter")
    confirm(page)
    expect(page.locator("main .pill").first).to_have_text("Aborted")


@pytest.mark.long
def test_a_hundred_thousand_lines_with_search_first_failure_and_rerun(pool, page, tmp_path):
    fails = shell(f"! mkdir {tmp_path}/once", when="inventory_hostname == 'b'")
    spec = printing(pool, 100_000, fails, say("{{ item }}", loop=list(range(30))))
    name = pool.job(**spec, inventory=local_hosts("a", "b"))
    visit(page, f"jobs/{pool.namespace}/{name}")
    output = page.get_by_role("region", name="Output")
    expect(output).to_contain_text("PLAY RECAP")
    assert page.locator(".row").count() < 150
    page.keyboard.press("f")
    expect(page.locator(".row.current").first).to_be_in_viewport()
    expect(page.locator(".row.current").first).to_contain_text("failed")
    page.keyboard.press("/")
    page.keyboard.type("LINE 5432")
    expect(page.locator("#place-in-log")).to_have_text("1 of 11")
    page.keyboard.press("Enter")
    expect(page.locator(".row.current").first).to_contain_text("line 54320 ")
    page.get_by_label("Search").fill("")
    page.get_by_role("button", name="Hosts").click()
    expect(page.get_by_role("row").nth(1)).to_contain_text("bfailed")
    page.get_by_role("button", name="Rerun failed").click()
    confirm(page)
    expect(page.get_by_role("heading", level=1)).to_contain_text(f"{name}-")
    assert pool.get(page.url.rpartition("/")[2])["spec"]["hosts"] == ["b"]


def test_history_is_paged_and_filtered_in_light_and_dark(pool, page):
    for number in range(PAGE_ROWS + 5):
        pool.job(name=f"bulk-{number}", abort=True, metadata={"labels": {"parity": str(number % 2)}})
    visit(page)
    rows = page.locator("#history tbody tr")
    page.keyboard.press("/")
    page.keyboard.type("bulk")
    expect(page.get_by_text("1–50 of 55")).to_be_visible()  # noqa: RUF001
    page.get_by_role("button", name="Next").click()
    expect(rows).to_have_count(5)
    page.get_by_label("Filter Jobs").fill("parity=1")
    expect(rows).to_have_count(27)
    page.get_by_role("button", name="Succeeded").click()
    expect(page.locator("#history")).to_have_text("No finished Job matches.")
    for scheme, colour in (("light", "rgb(246, 247, 249)"), ("dark", "rgb(15, 18, 23)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)
